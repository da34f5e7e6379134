"""What an object is and whose it is, read without decoding any pixels."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from pathlib import Path

from pydicom import Dataset, uid

from isowatch.errors import InputError
from isowatch.formats.dicom import moment, naming_damage, read_dicom, text
from isowatch.formats.registration import registered_frames
from isowatch.formats.structures import body_frame_uid

MANUFACTURER = "isowatch"
HALCYON_PLAN = uid.UID("1.2.246.352.70.1.70")
HALCYON_RECORD = uid.UID("1.2.246.352.70.1.71")
LIST_MODE_VERSION_UID = uid.UID("2.25.247878494377598660093605279241103054789")


class Role(StrEnum):
    CBCT = "cbct"
    PLANNING_CT = "planning_ct"
    PROJECTION = "projection"
    PORTAL = "portal"
    PLAN = "plan"
    STRUCTURE_SET = "structure_set"
    RECORD = "record"
    REGISTRATION = "registration"
    RAW_DATA = "raw_data"
    COMPTON = "compton"
    PGT = "pgt"
    OWN_OUTPUT = "own_output"
    OTHER = "other"
    UNREADABLE = "unreadable"

    @property
    def words(self) -> str:
        return _ROLE_WORDS.get(self, self.value.replace("_", " "))


_ROLE_WORDS = {
    Role.CBCT: "CBCT",
    Role.PLANNING_CT: "planning CT",
    Role.PROJECTION: "kV projection",
    Role.PORTAL: "MV portal image",
    Role.RECORD: "treatment record",
    Role.COMPTON: "Compton camera delivery",
    Role.PGT: "prompt gamma timing delivery",
    Role.OWN_OUTPUT: "isowatch result",
    Role.OTHER: "other object",
    Role.UNREADABLE: "unreadable object",
}


CT_CLASSES = (
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
)
ROLE_BY_CLASS: dict[str, Role] = {
    uid.RTImageStorage: Role.PROJECTION,
    uid.ComputedRadiographyImageStorage: Role.PROJECTION,
    uid.DigitalXRayImageStorageForPresentation: Role.PROJECTION,
    uid.DigitalXRayImageStorageForProcessing: Role.PROJECTION,
    uid.XRayAngiographicImageStorage: Role.PROJECTION,
    uid.XRayRadiofluoroscopicImageStorage: Role.PROJECTION,
    uid.RTPlanStorage: Role.PLAN,
    uid.RTIonPlanStorage: Role.PLAN,
    HALCYON_PLAN: Role.PLAN,
    uid.RTStructureSetStorage: Role.STRUCTURE_SET,
    uid.RTBeamsTreatmentRecordStorage: Role.RECORD,
    uid.RTIonBeamsTreatmentRecordStorage: Role.RECORD,
    uid.RTTreatmentSummaryRecordStorage: Role.RECORD,
    HALCYON_RECORD: Role.RECORD,
    uid.SpatialRegistrationStorage: Role.REGISTRATION,
    uid.RawDataStorage: Role.RAW_DATA,
}
_LIST_MODE_ROLES = {"COMPTON": Role.COMPTON, "PGT": Role.PGT}

_CONE_BEAM_WORDS = re.compile(
    r"cbct|cone.?beam|patient verification|pvacalibration|\bxvi\b|\bobi\b|halcyon|ethos", re.I
)
_PLANNING_MAKERS = re.compile(
    r"aria radonc|philips|siemens|\bge\b|toshiba|canon|hitachi|fujifilm|united imaging|\buih\b",
    re.I,
)
# A C-arm or gantry panel sits about 1500 mm from its source; a fan-beam CT's arc under 1200.
_CONE_BEAM_DETECTOR_MM = 1300
_TUBE_KV = (26, 500)  # a treatment beam's energy stands here as 6000, or as 6
_MEGAVOLT_WORDS = re.compile(r"(?<![a-z])mv(?![a-z])|iview|acquired_dose|fluence", re.I)
_KILOVOLT_WORDS = re.compile(r"(?<![a-z])kv(?![a-z])", re.I)


@dataclass(frozen=True)
class Header:
    role: Role
    sop_class_uid: str = ""
    sop_uid: str = ""
    series_uid: str = ""
    study_uid: str = ""
    # A structure set's is that of its body contour; a registration has two or more.
    frame_uids: tuple[str, ...] = ()
    patient_id: str = ""
    issuer: str = ""
    patient_name: str = ""
    machine: str = ""
    description: str = ""
    acquired_at: datetime | None = None  # on the machine's own clock
    position_mm: float | None = None  # a single CT slice's z
    frames: int = 1
    plan_uid: str = ""  # the plan that it refers to
    reference_uid: str = ""  # the delivery that it is to be compared with
    acquisition_uid: str = ""
    beam: int | None = None
    fraction: int | None = None
    fault: str = ""  # why the role is `unreadable`


def read_header(path: Path) -> Header:
    """Raises InputError for a file that is no DICOM object."""
    dataset = read_dicom(path, pixels=False)
    with naming_damage():
        return header_of(dataset)


def header_of(dataset: Dataset) -> Header:
    sop_class_uid, sop_uid = text(dataset, "SOPClassUID"), text(dataset, "SOPInstanceUID")
    if not (sop_class_uid and sop_uid):
        raise InputError("It is not a DICOM object: it has no SOP Class and Instance UID.")
    role = _role_of(dataset, sop_class_uid)
    position_mm = None
    with suppress(AttributeError, IndexError, TypeError, ValueError):  # the analysis says why
        position_mm = float(dataset.ImagePositionPatient[2])
    return Header(
        role=role,
        sop_class_uid=sop_class_uid,
        sop_uid=sop_uid,
        series_uid=text(dataset, "SeriesInstanceUID"),
        study_uid=text(dataset, "StudyInstanceUID"),
        frame_uids=_frames_of(dataset, role),
        patient_id=text(dataset, "PatientID"),
        issuer=text(dataset, "IssuerOfPatientID"),
        patient_name=text(dataset, "PatientName"),
        machine=text(dataset, "StationName") or text(dataset, "RadiationMachineName"),
        description=text(dataset, "SeriesDescription"),
        acquired_at=_acquired_at(dataset),
        position_mm=position_mm,
        frames=_number(dataset, "NumberOfFrames") or 1,
        plan_uid=_referenced_uid(dataset, Role.PLAN),
        reference_uid=_referenced_uid(dataset, Role.RAW_DATA),
        acquisition_uid=text(dataset, "AcquisitionUID"),
        beam=_number(dataset, "ReferencedBeamNumber"),
        fraction=_number(dataset, "CurrentFractionNumber"),
    )


def _role_of(dataset: Dataset, sop_class_uid: str) -> Role:
    if sop_class_uid == uid.RawDataStorage:
        ours = text(dataset, "CreatorVersionUID") == LIST_MODE_VERSION_UID
        return (
            _LIST_MODE_ROLES.get(text(dataset, "ContentLabel"), Role.RAW_DATA)
            if ours
            else Role.RAW_DATA
        )
    if text(dataset, "Manufacturer") == MANUFACTURER and sop_class_uid not in CT_CLASSES:
        return Role.OWN_OUTPUT
    if is_portal_image(dataset):
        return Role.PORTAL
    if sop_class_uid not in CT_CLASSES:
        return ROLE_BY_CLASS.get(sop_class_uid, Role.OTHER)
    if "LOCALIZER" in text(dataset, "ImageType"):
        return Role.OTHER
    return Role.PLANNING_CT if _is_planning_ct(dataset) else Role.CBCT


def is_portal_image(dataset: Dataset) -> bool:
    """kV and MV images both say PORTAL. One with no sign of either counts as kV."""
    if text(dataset, "SOPClassUID") != uid.RTImageStorage:
        return False
    for source in (*(dataset.get("ExposureSequence") or [])[:1], dataset):
        with suppress(ValueError):
            if (kvp := float(text(source, "KVP"))) > 0:
                return not _TUBE_KV[0] <= kvp <= _TUBE_KV[1]
    keywords = ("ImageType", "RTImageLabel", "RTImageDescription", "ManufacturerModelName")
    words = " ".join(text(dataset, keyword) for keyword in keywords)
    return bool(_MEGAVOLT_WORDS.search(words)) and not _KILOVOLT_WORDS.search(words)


def _is_planning_ct(dataset: Dataset) -> bool:
    """No one tag tells. A scanner with no sign of either kind counts as a CBCT, to be looked at."""
    if "HELI" in text(dataset, "ScanOptions").upper() or "SpiralPitchFactor" in dataset:
        return True
    maker = f"{text(dataset, 'Manufacturer')} {text(dataset, 'ManufacturerModelName')}"
    if _CONE_BEAM_WORDS.search(maker) or not _PLANNING_MAKERS.search(maker):
        return False
    with suppress(ValueError):
        if float(text(dataset, "DistanceSourceToDetector")) > _CONE_BEAM_DETECTOR_MM:
            return False
    return not _CONE_BEAM_WORDS.search(
        " ".join(text(dataset, keyword) for keyword in ("ImageType", "SeriesDescription"))
    )


def _frames_of(dataset: Dataset, role: Role) -> tuple[str, ...]:
    if role is Role.REGISTRATION:
        return registered_frames(dataset)
    if role is Role.STRUCTURE_SET:
        return () if (body_frame := body_frame_uid(dataset)) is None else (body_frame,)
    frame_uid = text(dataset, "FrameOfReferenceUID")
    return (frame_uid,) if frame_uid else ()


def _number(dataset: Dataset, keyword: str) -> int | None:
    with suppress(ValueError):
        return int(text(dataset, keyword))
    return None


def _referenced_uid(dataset: Dataset, role: Role) -> str:
    for item in dataset.get("ReferencedInstanceSequence", []):
        if ROLE_BY_CLASS.get(text(item, "ReferencedSOPClassUID")) is role:
            return text(item, "ReferencedSOPInstanceUID")
    return ""


def _acquired_at(dataset: Dataset) -> datetime | None:
    # Never the study's date: it can be years older than the scan.
    for stage in ("Acquisition", "Treatment", "StructureSet", "Series", "Content"):
        if (found := moment(dataset, stage)) and found.year >= 1900:
            return found
    return None
