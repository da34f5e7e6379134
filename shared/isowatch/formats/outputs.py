"""What every DICOM object that isowatch writes has in common."""

from contextlib import suppress
from dataclasses import dataclass
from io import BytesIO
from typing import Any

import highdicom as hd
from pydicom import Dataset, uid
from pydicom.sr.coding import Code
from pydicom.valuerep import DA, TM

from isowatch import __version__
from isowatch.errors import InputError
from isowatch.formats.dicom import text
from isowatch.formats.header import MANUFACTURER

PRIVATE_SCHEME = "99ISOWATCH"
PROCESSING_EQUIPMENT = Code("109102", "DCM", "Processing Equipment")

_COPIED_TEXT = ("PatientID", "PatientName", "AccessionNumber", "StudyID", "ReferringPhysicianName")
_COPIED_IF_GIVEN = ("IssuerOfPatientID", "StudyDescription")
_REFERENCE = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")


@dataclass(frozen=True)
class Provenance:
    """Who made a result. `seed` stands for its inputs, settings, model and version."""

    seed: str
    algorithm: str
    model_version: str

    @property
    def version(self) -> str:
        return f"{__version__}, model {self.model_version}"

    def uid(self, *purpose: str) -> hd.UID:
        return hd.UID(uid.generate_uid(entropy_srcs=[self.seed, *purpose]))

    def identity(self, document: str, series_number: int, description: str) -> dict[str, Any]:
        """The arguments that each of highdicom's constructors takes."""
        equipment = hd.ContributingEquipment(
            MANUFACTURER,
            PROCESSING_EQUIPMENT,
            manufacturer_model_name=self.algorithm,
            software_versions=self.version,
        )
        return {
            "series_instance_uid": self.uid(document, "series"),
            "sop_instance_uid": self.uid(document, "instance"),
            "series_number": series_number,
            "instance_number": 1,
            "series_description": f"isowatch {description}"[:64],
            "manufacturer": MANUFACTURER,
            "manufacturer_model_name": MANUFACTURER,
            "software_versions": __version__,
            "device_serial_number": "none",
            "contributing_equipment": [equipment],
            "specific_character_set": "ISO_IR 192",  # UTF-8 holds any name that we can read
        }


def reference_to(source: Dataset) -> Dataset:
    """The UIDs that name `source`."""
    reference = Dataset()
    for keyword in _REFERENCE:
        if not text(source, keyword):
            raise InputError(f"An image has no {keyword}, so a result cannot refer to it.")
        setattr(reference, keyword, text(source, keyword))
    return reference


def patient_and_study(source: Dataset) -> Dataset:
    """A reference to `source` with its patient and study, repaired so that a copy is valid."""
    repaired = reference_to(source)
    repaired.SpecificCharacterSet = "ISO_IR 192"
    for keyword in _COPIED_TEXT + _COPIED_IF_GIVEN:
        if keyword in _COPIED_TEXT or text(source, keyword):
            setattr(repaired, keyword, text(source, keyword))
    sex = text(source, "PatientSex").upper()
    repaired.PatientSex = sex if sex in ("M", "F", "O") else ""
    repaired.PatientBirthDate = _valid_date(text(source, "PatientBirthDate"))
    repaired.StudyDate = _valid_date(text(source, "StudyDate"))
    repaired.StudyTime = ""
    with suppress(ValueError):
        repaired.StudyTime = str(TM(text(source, "StudyTime").replace(":", "")) or "")
    return repaired


def _valid_date(value: str) -> str:
    with suppress(ValueError):
        if (day := DA(value)) and day.year >= 1000:  # anonymisers write year 1
            return day.strftime("%Y%m%d")
    return ""


def encode(document: Dataset) -> bytes:
    buffer = BytesIO()
    document.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def load_standard() -> None:
    """highdicom reads its tables of the standard for the first object that it builds."""
    any_uid = hd.UID()
    hd.SOPClass(any_uid, any_uid, 1, any_uid, uid.ComprehensiveSRStorage, 1, "SR")
