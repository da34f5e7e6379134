"""Prompt-gamma tables inside DICOM Raw Data objects. docs/prompt-gamma.md has the encoding."""

import shutil
import zipfile
from collections.abc import Mapping
from datetime import datetime
from io import BytesIO
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, model_validator
from pydicom import Dataset, FileMetaDataset, uid

from isowatch import __version__
from isowatch.errors import InputError
from isowatch.formats.dicom import read_dicom
from isowatch.formats.dicom_text import LongString, ShortString
from isowatch.formats.files import ZIP_ERRORS, file_digest
from isowatch.formats.header import LIST_MODE_VERSION_UID, MANUFACTURER, Role
from isowatch.formats.outputs import PRIVATE_SCHEME
from isowatch.formats.tables import column_names
from isowatch.formats.toml_files import Section

MAX_TABLE_BYTES = 2**30
PRIVATE_GROUP, PRIVATE_CREATOR, TABLES_ELEMENT = 0x7FE1, "ISOWATCH LIST MODE", 0x01
EVENTS, SPOTS = "events", "spots"

Uid = Annotated[str, StringConstraints(strip_whitespace=True, max_length=64, pattern=r"^[0-9.]+$")]


class Delivery(Section):
    """Whose and which delivery some tables are. Nothing that is left out is guessed."""

    detector: ShortString = ""
    patient_id: LongString = ""
    issuer: LongString = ""
    patient_name: LongString = ""
    study_uid: Uid | None = None
    plan_uid: Uid | None = None
    beam: int | None = Field(default=None, ge=0, lt=2**31)
    fraction: int | None = Field(default=None, ge=1, lt=2**31)
    reference_uid: Uid | None = None
    acquired_at: datetime | None = None

    @model_validator(mode="after")
    def _tied_in_full(self) -> Self:
        if self.plan_uid and not (self.patient_id and self.beam is not None and self.fraction):
            raise ValueError("a plan needs patient_id, beam and fraction with it")
        return self


def kind_of_events(path: Path) -> Role | None:
    """By the table's columns; None for any other table."""
    names = set(column_names(path))
    return Role.COMPTON if "e1" in names else Role.PGT if "time_ns" in names else None


def content_identity(tables: Mapping[str, Path], delivery: Delivery) -> str:
    """The same for the same tables and description, whenever they are wrapped."""
    return " ".join([delivery.model_dump_json(), *(file_digest(tables[n]) for n in sorted(tables))])


def wrap(
    tables: Mapping[str, Path], delivery: Delivery, identity: str, saved_at: datetime
) -> Dataset:
    """The UIDs follow from `identity`. `saved_at` stands in for a time that was not given."""
    kind = kind_of_events(tables[EVENTS])
    if kind is None:
        raise InputError(
            f"{tables[EVENTS].name} is no table of prompt-gamma events: it has neither a Compton"
            " camera's column e1 nor a timing detector's time_ns."
        )
    if sum(path.stat().st_size for path in tables.values()) > MAX_TABLE_BYTES:
        raise InputError(f"The tables exceed {MAX_TABLE_BYTES >> 30} GiB. Use gzip or Parquet.")
    dataset = _described(delivery, kind, identity, delivery.acquired_at or saved_at)
    dataset.AcquisitionUID = uid.generate_uid(entropy_srcs=[file_digest(tables[EVENTS])])
    payload = BytesIO()
    with zipfile.ZipFile(payload, "w") as archive:
        for name in sorted(tables):
            archive.writestr(zipfile.ZipInfo(name), tables[name].read_bytes())
    block = dataset.private_block(PRIVATE_GROUP, PRIVATE_CREATOR, create=True)
    block.add_new(TABLES_ELEMENT, "OB", payload.getvalue())
    return dataset


def unwrap(path: Path, folder: Path) -> dict[str, Path]:
    """The object's tables, as files in `folder`."""
    dataset = read_dicom(path)
    folder.mkdir(exist_ok=True)
    try:
        payload = dataset.private_block(PRIVATE_GROUP, PRIVATE_CREATOR)[TABLES_ELEMENT].value
        with zipfile.ZipFile(BytesIO(payload or b"")) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
                raise InputError(f"Its tables exceed {MAX_TABLE_BYTES >> 30} GiB.")
            tables = {name: folder / name for name in {EVENTS, *{SPOTS} & {*archive.namelist()}}}
            for name, table in tables.items():
                with archive.open(name) as source, table.open("wb") as target:
                    shutil.copyfileobj(source, target)
    except InputError:
        raise
    except (KeyError, TypeError, *ZIP_ERRORS) as error:
        raise InputError(f"Its tables are missing or damaged: {error}") from error
    return tables


def _described(delivery: Delivery, kind: Role, identity: str, moment: datetime) -> Dataset:
    def derived(purpose: str) -> str:
        return uid.generate_uid(entropy_srcs=[identity, purpose])

    day, time = f"{moment:%Y%m%d}", f"{moment:%H%M%S}"
    empty = ("PatientBirthDate", "PatientSex", "AccessionNumber", "ReferringPhysicianName")
    optional = {
        "IssuerOfPatientID": delivery.issuer or None,
        "ReferencedBeamNumber": delivery.beam,
        "CurrentFractionNumber": delivery.fraction,
        "ReferencedInstanceSequence": _references(delivery) or None,
    }
    attributes: dict[Any, Any] = {
        **dict.fromkeys((*empty, "StudyID", "StudyDate", "StudyTime", "Laterality"), ""),
        **{keyword: value for keyword, value in optional.items() if value is not None},
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": uid.RawDataStorage,
        "SOPInstanceUID": derived("instance"),
        "SeriesInstanceUID": derived("series"),
        "StudyInstanceUID": delivery.study_uid or derived("study"),
        "PatientID": delivery.patient_id,
        "PatientName": delivery.patient_name,
        "Modality": "OT",
        "SeriesNumber": 1,
        "InstanceNumber": 1,
        "SeriesDescription": kind.words,
        "Manufacturer": MANUFACTURER,
        "SoftwareVersions": __version__,
        "StationName": delivery.detector,
        "ContentDate": day,
        "ContentTime": time,
        "ContentLabel": kind.upper(),
        "CreatorVersionUID": LIST_MODE_VERSION_UID,
        "AcquisitionContextSequence": [],
    }
    dataset = Dataset()
    dataset.update(attributes)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return dataset


def _references(delivery: Delivery) -> list[Dataset]:
    items = []
    for sop_class, sop_uid, code, meaning in [
        (uid.RTIonPlanStorage, delivery.plan_uid, "PLAN", "Plan delivered"),
        (uid.RawDataStorage, delivery.reference_uid, "REFERENCE", "Reference delivery"),
    ]:
        if sop_uid:
            item, purpose = Dataset(), Dataset()
            purpose.CodeValue, purpose.CodeMeaning = code, meaning
            purpose.CodingSchemeDesignator = PRIVATE_SCHEME
            item.ReferencedSOPClassUID, item.ReferencedSOPInstanceUID = sop_class, sop_uid
            item.PurposeOfReferenceCodeSequence = [purpose]
            items.append(item)
    return items
