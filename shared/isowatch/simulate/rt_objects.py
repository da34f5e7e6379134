"""Plans, structure sets, registrations and records, as a department's systems would send them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid

from isowatch.chart.objects import Beam
from isowatch.formats.record import item_of, plan_reference, record_of
from isowatch.geometry.rigid import invert
from isowatch.geometry.volume import Vector


@dataclass(frozen=True)
class SimulatedPatient:
    patient_id: str
    name: str
    birth_date: date
    study_uid: str
    study_at: datetime  # one study holds the whole course, so its date soon says nothing

    def sign(self, dataset: Dataset) -> Dataset:
        dataset.SpecificCharacterSet = "ISO_IR 192"
        dataset.PatientID, dataset.PatientName = self.patient_id, self.name
        dataset.PatientBirthDate, dataset.PatientSex = f"{self.birth_date:%Y%m%d}", ""
        dataset.StudyInstanceUID = self.study_uid
        dataset.update(item_of(**_when("Study", self.study_at)))
        return dataset


@dataclass(frozen=True)
class BeamDesign:
    number: int
    isocentre_mm: Vector
    mu: float
    couch_rotation_deg: float = 0.0


def plan(
    patient: SimulatedPatient,
    structures: Dataset,
    beams: Sequence[BeamDesign],
    *,
    label: str,
    machine: str,
    fractions: int,
    dose_per_fraction_gy: float,
    at: datetime,
    position: str = "HFS",
    intent: str = "CURATIVE",
    predecessor: Dataset | None = None,
) -> Dataset:
    dataset = item_of(
        SOPClassUID=uid.RTPlanStorage,
        Modality="RTPLAN",
        RTPlanLabel=label,
        PlanIntent=intent,
        RTPlanGeometry="PATIENT",
        FrameOfReferenceUID=structures.ReferencedFrameOfReferenceSequence[0].FrameOfReferenceUID,
        ReferencedStructureSetSequence=[_reference(structures)],
        PatientSetupSequence=[item_of(PatientSetupNumber=1, PatientPosition=position)],
        BeamSequence=[_planned_beam(beam, machine) for beam in beams],
        **_when("RTPlan", at),
    )
    total_mu = sum(beam.mu for beam in beams)
    metersets = [
        item_of(
            ReferencedBeamNumber=beam.number,
            BeamMeterset=beam.mu,
            BeamDose=dose_per_fraction_gy * beam.mu / total_mu,
        )
        for beam in beams
    ]
    dataset.FractionGroupSequence = [
        item_of(
            FractionGroupNumber=1,
            NumberOfFractionsPlanned=fractions,
            NumberOfBeams=len(beams),
            ReferencedBeamSequence=metersets,
        )
    ]
    if predecessor:
        dataset.ReferencedRTPlanSequence = [plan_reference(predecessor.SOPInstanceUID)]
        dataset.ReferencedRTPlanSequence[0].RTPlanRelationship = "PREDECESSOR"
    return _whole(dataset, patient)


def _planned_beam(beam: BeamDesign, machine: str) -> Dataset:
    start = item_of(
        ControlPointIndex=0,
        IsocenterPosition=list(beam.isocentre_mm),
        PatientSupportAngle=beam.couch_rotation_deg,
    )
    return item_of(
        BeamNumber=beam.number,
        BeamName=f"Arc {beam.number}",
        TreatmentMachineName=machine,
        TreatmentDeliveryType="TREATMENT",
        ControlPointSequence=[start],
    )


def structure_set(
    patient: SimulatedPatient,
    image: Dataset,
    rois: Mapping[tuple[str, str], Sequence[NDArray[np.float64]]],
    at: datetime,
) -> Dataset:
    """On the series of `image`. Each ROI is a name and a type; an outline of one row is a point."""
    frame_uid = image.FrameOfReferenceUID
    study = item_of(
        ReferencedSOPInstanceUID=image.StudyInstanceUID,
        RTReferencedSeriesSequence=[item_of(SeriesInstanceUID=image.SeriesInstanceUID)],
    )
    dataset = item_of(
        SOPClassUID=uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        StructureSetLabel="Simulated",
        ReferencedFrameOfReferenceSequence=[
            item_of(FrameOfReferenceUID=frame_uid, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[],
        ROIContourSequence=[],
        RTROIObservationsSequence=[],
        **_when("StructureSet", at),
    )
    for number, ((name, kind), outlines) in enumerate(rois.items(), 1):
        contours = [
            item_of(
                ContourGeometricType="CLOSED_PLANAR" if len(outline) > 1 else "POINT",
                NumberOfContourPoints=len(outline),
                ContourData=outline.round(2).ravel().tolist(),
            )
            for outline in outlines
        ]
        dataset.StructureSetROISequence.append(
            item_of(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame_uid)
        )
        dataset.ROIContourSequence.append(
            item_of(ReferencedROINumber=number, ContourSequence=contours)
        )
        dataset.RTROIObservationsSequence.append(
            item_of(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType=kind)
        )
    return _whole(dataset, patient)


def registration(
    patient: SimulatedPatient,
    scan: Dataset,
    planning_ct: Dataset,
    match: NDArray[np.float64],
    at: datetime,
    *,
    label: str = "ONLINEMATCH_1",
    into_scan: bool = False,
) -> Dataset:
    """`match` carries the scan into the plan; `into_scan` writes it the other way round."""
    fixed, moving, matrix = (
        (scan, planning_ct, invert(match)) if into_scan else (planning_ct, scan, match)
    )
    dataset = item_of(
        SOPClassUID=uid.SpatialRegistrationStorage,
        Modality="REG",
        ContentLabel=label,
        FrameOfReferenceUID=fixed.FrameOfReferenceUID,
        RegistrationSequence=[_registered(fixed, np.eye(4)), _registered(moving, matrix)],
        ReferencedSeriesSequence=[
            item_of(SeriesInstanceUID=i.SeriesInstanceUID) for i in (fixed, moving)
        ],
        **_when("Content", at),
    )
    return _whole(dataset, patient)


def _registered(image: Dataset, matrix: NDArray[np.float64]) -> Dataset:
    step = item_of(
        FrameOfReferenceTransformationMatrixType="RIGID",
        FrameOfReferenceTransformationMatrix=matrix.ravel().tolist(),
    )
    return item_of(
        FrameOfReferenceUID=image.FrameOfReferenceUID,
        ReferencedImageSequence=[_reference(image)],
        MatrixRegistrationSequence=[item_of(MatrixSequence=[step])],
    )


def private_registration(patient: SimulatedPatient, at: datetime) -> Dataset:
    """As XVI exports its match: Raw Data, with the numbers in attributes of its own."""
    dataset = item_of(SOPClassUID=uid.RawDataStorage, Modality="REG", **_when("Content", at))
    return _whole(dataset, patient)


def record(patient: SimulatedPatient, beams: Sequence[Beam]) -> Dataset:
    return _whole(record_of(beams), patient)


def _reference(dataset: Dataset) -> Dataset:
    return item_of(
        ReferencedSOPClassUID=dataset.SOPClassUID, ReferencedSOPInstanceUID=dataset.SOPInstanceUID
    )


def _when(stage: str, at: datetime) -> dict[str, str]:
    return {f"{stage}Date": f"{at:%Y%m%d}", f"{stage}Time": f"{at:%H%M%S}"}


def _whole(dataset: Dataset, patient: SimulatedPatient) -> Dataset:
    dataset.SOPInstanceUID, dataset.SeriesInstanceUID = (
        uid.generate_uid(None),
        uid.generate_uid(None),
    )
    dataset.Manufacturer, dataset.SeriesDescription = "Simulated", "SIMULATED by isowatch"
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return patient.sign(dataset)
