"""A course as a source holds it: UIDs, dates and references, and no anatomy."""

from datetime import date, timedelta
from io import BytesIO

from pydicom import uid

from isowatch_services.core.peers.deliveries import queue
from isowatch_services.core.tables import Delivery
from tests.support.scans import dicom_object, item

DAY = date(2027, 1, 4)


def uids(*groups):
    return {dataset.SOPInstanceUID for group in groups for dataset in group}


def reference_to(dataset, **more):
    class_uid, sop_uid = dataset.SOPClassUID, dataset.SOPInstanceUID
    return [item(ReferencedSOPClassUID=class_uid, ReferencedSOPInstanceUID=sop_uid, **more)]


def queue_for(node, datasets):
    """For the node's first destination, with no analysis to wait for."""
    deliveries = []
    for dataset in datasets:
        dataset.save_as(file := BytesIO(), enforce_file_format=True)
        deliveries.append(Delivery(digest=node.store.keep_bytes(file.getvalue()), document="sr"))
    with node.database.write() as db:
        queue(db, node.settings.destinations[0], deliveries)


class Course:
    """Planned on `planned_on`, which stays the date of its study."""

    def __init__(self, patient_id="P1", planned_on=DAY - timedelta(weeks=6), replaces=None):
        self.patient_id, self.planned_on = patient_id, planned_on
        self.study_uid = uid.generate_uid()
        self.ct = self.scan(planned_on, 3, Manufacturer="Philips", ScanOptions="HELIX")
        frame_uid = self.ct[0].FrameOfReferenceUID
        series = item(SeriesInstanceUID=self.ct[0].SeriesInstanceUID)
        study = item(RTReferencedSeriesSequence=[series])
        self.structures = self.object(
            uid.RTStructureSetStorage,
            "RTSTRUCT",
            StructureSetDate=planned_on,
            ReferencedFrameOfReferenceSequence=[item(RTReferencedStudySequence=[study])],
        )
        self.plan = self.object(
            uid.RTPlanStorage,
            "RTPLAN",
            RTPlanDate=planned_on,
            FrameOfReferenceUID=frame_uid,
            ReferencedStructureSetSequence=reference_to(self.structures),
        )
        if replaces:
            earlier = reference_to(replaces.plan, RTPlanRelationship="PREDECESSOR")
            self.plan.ReferencedRTPlanSequence = earlier
        self.planning = [*self.ct, self.structures, self.plan]

    def object(self, sop_class, modality, **attributes):
        dataset = dicom_object(sop_class, self.patient_id, Modality=modality)
        attributes = {"StudyInstanceUID": self.study_uid, "StudyDate": self.planned_on} | attributes
        dataset.SpecificCharacterSet = "ISO_IR 192"
        dataset.update(
            {k: f"{v:%Y%m%d}" if isinstance(v, date) else v for k, v in attributes.items()}
        )
        return dataset

    def scan(self, day, slices=4, **attributes):
        shared = {
            "SeriesInstanceUID": uid.generate_uid(),
            "FrameOfReferenceUID": uid.generate_uid(),
        }
        shared |= {"AcquisitionDate": day} | attributes
        return [
            self.object(uid.CTImageStorage, "CT", ImagePositionPatient=[0, 0, 2 * index], **shared)
            for index in range(slices)
        ]

    def match(self, day, scan):
        frames = [i.FrameOfReferenceUID for i in (self.plan, scan[0])]
        return self.object(
            uid.SpatialRegistrationStorage,
            "REG",
            ContentDate=day,
            FrameOfReferenceUID=frames[0],
            RegistrationSequence=[item(FrameOfReferenceUID=frame) for frame in frames],
        )

    def record(self, day, plan=None, **attributes):
        return self.object(
            uid.RTBeamsTreatmentRecordStorage,
            "RTRECORD",
            TreatmentDate=day,
            ReferencedRTPlanSequence=reference_to(plan or self.plan),
            **attributes,
        )

    def fraction(self, day=DAY, slices=4):
        scan = self.scan(day, slices)
        return [*scan, self.match(day, scan), self.record(day)]
