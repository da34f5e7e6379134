"""A signed chart review as an Encapsulated PDF."""

from datetime import datetime

import highdicom as hd
from pydicom import Dataset, uid
from pydicom.valuerep import DA, TM

from isowatch.formats.outputs import PRIVATE_SCHEME, Provenance, patient_and_study


def encapsulate_review(
    pdf: bytes, title: str, signed_at: datetime, *, source: Dataset, provenance: Provenance
) -> Dataset:
    """In the study of `source`."""
    patient = patient_and_study(source)
    patient.SOPClassUID = uid.RTPlanStorage  # highdicom looks it up, and knows no Halcyon plan
    identity = provenance.identity("pdf", 9005, title.lower())
    equipment = identity.pop("contributing_equipment")
    document = hd.SOPClass(
        study_instance_uid=patient.StudyInstanceUID,
        sop_class_uid=uid.EncapsulatedPDFStorage,
        modality="DOC",
        transfer_syntax_uid=uid.ExplicitVRLittleEndian,
        **identity,
    )
    document.copy_patient_and_study_information(patient)
    document.ContributingEquipmentSequence = equipment
    document.ConversionType = "WSD"
    document.ContentDate, document.ContentTime = DA(signed_at.date()), TM(signed_at.time())
    document.AcquisitionDateTime = f"{signed_at:%Y%m%d%H%M%S%z}"
    document.BurnedInAnnotation = "YES"  # the patient's name is on each page
    document.DocumentTitle = title
    document.ConceptNameCodeSequence = [
        hd.sr.CodedConcept("CHARTREVIEW", PRIVATE_SCHEME, "Chart review")
    ]
    document.VerificationFlag = "VERIFIED"
    document.MIMETypeOfEncapsulatedDocument = "application/pdf"
    document.EncapsulatedDocument = pdf + b"\0" * (len(pdf) % 2)
    document.EncapsulatedDocumentLength = len(pdf)
    return document
