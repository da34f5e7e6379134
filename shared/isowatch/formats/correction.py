"""An object as another patient's, with a record of whose it was (PS3.3 C.12.1.1.9)."""

from collections.abc import Mapping
from datetime import datetime
from pathlib import Path

from pydicom import Dataset
from pydicom.datadict import tag_for_keyword

from isowatch.errors import InputError
from isowatch.formats.dicom import read_dicom, text
from isowatch.formats.header import MANUFACTURER

_PATIENT_GROUP = 0x0010
_IDENTITY = ("PatientID", "IssuerOfPatientID", "PatientName", "PatientBirthDate", "PatientSex")


def patient_of(dataset: Dataset) -> dict[str, str]:
    return {keyword: text(dataset, keyword) for keyword in _IDENTITY}


def save_corrected(original: Path, copy: Path, values: Mapping[str, str], at: datetime) -> None:
    """Sets `values`, by keyword, and drops all else that described the former patient.

    The series' and the instance's UIDs stay, so references to the object hold.
    """
    dataset = read_dicom(original)
    try:
        _correct(dataset, values, at)
        dataset.save_as(copy, enforce_file_format=True)
    except Exception as error:  # pydicom raises whatever its encoder trips on
        if isinstance(error, OSError) and error.errno:
            raise
        raise InputError(f"A corrected copy cannot be written: {error}") from error


def _correct(dataset: Dataset, values: Mapping[str, str], at: datetime) -> None:
    if not all(value.isascii() for value in values.values()):
        dataset.decode()  # by its own character set, before that is changed
        values = {**values, "SpecificCharacterSet": "ISO_IR 192"}
    named = {tag_for_keyword(keyword) for keyword in values}
    former = Dataset()
    for tag in list(dataset.keys()):
        if tag.group == _PATIENT_GROUP or tag in named:
            element = dataset[tag]
            del dataset[tag]
            if element.keyword != "SpecificCharacterSet":  # there it would govern the item
                former.add(element)
    for keyword, value in values.items():
        if value or keyword != "IssuerOfPatientID":
            setattr(dataset, keyword, value)
    record = Dataset()
    record.SourceOfPreviousValues = ""
    record.AttributeModificationDateTime = f"{at:%Y%m%d%H%M%S.%f%z}"
    record.ModifyingSystem = MANUFACTURER
    record.ReasonForTheAttributeModification = "CORRECT"
    record.ModifiedAttributesSequence = [former]
    dataset.OriginalAttributesSequence = [*dataset.get("OriginalAttributesSequence", []), record]
