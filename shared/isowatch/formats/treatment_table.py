"""Treatments as a table, from systems that export no records. Each row becomes one record."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from pydicom import Dataset, FileMetaDataset, uid

from isowatch.chart.objects import Beam
from isowatch.errors import InputError
from isowatch.formats.record import record_of
from isowatch.formats.table_times import read_days, read_times
from isowatch.formats.tables import Column, column_names, read_table
from isowatch.geometry.couch import ANGLE_NAMES, AXIS_NAMES, Couch

MAX_ROWS = 100_000
_MM_PER_UNIT = {"mm": 1.0, "cm": 10.0}
_LONGEST_TEXT = 64  # as DICOM's
_UNDECODED = re.compile(r"\\x[89a-f][0-9a-f]")  # as the table reader shows such a byte
_STATUSES = {  # to a delivery type and a termination status
    "": ("TREATMENT", ""),
    **dict.fromkeys(("complete", "completed", "normal"), ("TREATMENT", "NORMAL")),
    **dict.fromkeys(("interrupted", "partial"), ("TREATMENT", "OPERATOR")),
    **dict.fromkeys(("continued", "continuation"), ("CONTINUATION", "NORMAL")),
    "setup": ("SETUP", "NORMAL"),
}
_TEXTS = (
    "time",
    "plan_uid",
    "plan_label",
    "issuer",
    "patient_name",
    "birth_date",
    "beam",
    "status",
    "override",
)
_NUMBERS = (
    "fraction",
    "mu",
    *(f"couch_{axis}_{unit}" for axis in AXIS_NAMES for unit in _MM_PER_UNIT),
    *(f"couch_{angle}_deg" for angle in ANGLE_NAMES),
)
_COLUMNS = [
    *(Column(name, "text") for name in ("patient_id", "date", "machine")),
    *(Column(name, "text", required=False, gaps=True) for name in _TEXTS),
    *(Column(name, required=False, gaps=True) for name in _NUMBERS),
]


def is_treatment_table(path: Path) -> bool:
    try:
        names = set(column_names(path))
    except InputError:
        return False
    return "patient_id" in names and not names.isdisjoint({"date", "machine", "mu", "plan_label"})


def records_of(path: Path) -> list[Dataset]:
    """A row's UID follows from its patient, plan, beam and time, so a correction replaces it."""
    _require_units(path)
    table = read_table(path, _COLUMNS, max_rows=MAX_ROWS)
    texts = [name for name in _TEXTS if name in table]
    table[texts] = table[texts].astype(object).fillna("")
    table["at"] = read_times(table["date"], table.get("time"), path)
    if "birth_date" in table:
        table["birth_date"] = read_days(table["birth_date"], path)
    records: dict[str, Dataset] = {}
    for line, cells in table.to_dict("index").items():
        row = {str(name): cell for name, cell in cells.items() if not pd.isna(cell) and cell != ""}
        try:
            record = _record(row)
        except ValueError as error:
            raise InputError(f"{path.name}, line {line}: {error}") from error
        if records.setdefault(record.SOPInstanceUID, record) != record:
            raise InputError(
                f"{path.name}, line {line}: an earlier row has the same patient, plan, beam and"
                " time, but other values. Give each beam its name or number in a column `beam`."
            )
    return list(records.values())


def _require_units(path: Path) -> None:
    """An ignored couch column would leave the couch unverified, with no word of why."""
    for name in column_names(path):
        if name.startswith("couch") and name not in _NUMBERS:
            couch_columns = ", ".join(known for known in _NUMBERS if known.startswith("couch"))
            raise InputError(f"{path.name}: rename the column {name} to one of {couch_columns}.")


def _record(row: Mapping[str, Any]) -> Dataset:
    for name, cell in row.items():
        if not isinstance(cell, str) or name == "override":
            continue
        if _UNDECODED.search(cell):
            raise ValueError(f"{name} is not in UTF-8. Save the table as CSV UTF-8.")
        if len(cell) > _LONGEST_TEXT or "\\" in cell:
            raise ValueError(f"{name} has a backslash, or more than {_LONGEST_TEXT} characters.")
    beam = _beam(row)
    patient = row.get("issuer", ""), row["patient_id"]
    record = record_of([beam])
    record.SpecificCharacterSet = "ISO_IR 192"
    record.Manufacturer = "Table of treatments"
    record.IssuerOfPatientID, record.PatientID = patient
    record.PatientName = row.get("patient_name", "")
    record.PatientBirthDate = f"{row['birth_date']:%Y%m%d}" if "birth_date" in row else ""
    record.StudyInstanceUID = _uid("study", *patient)
    record.SeriesInstanceUID = _uid("series", *patient, f"{beam.at:%Y%m%d}")
    plan = beam.plan_uid or beam.plan_label.casefold()
    record.SOPInstanceUID = _uid("beam", *patient, plan, row.get("beam", ""), str(beam.at))
    record.file_meta = FileMetaDataset()
    record.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return record


def _uid(*parts: str) -> uid.UID:
    return uid.generate_uid(entropy_srcs=["\0".join(("treatment table", *parts))])


def _beam(row: Mapping[str, Any]) -> Beam:
    if not (row.get("plan_uid") or row.get("plan_label")):
        raise ValueError("it names no plan. Give a plan_label or a plan_uid.")
    if not re.fullmatch(r"[\d.]*", row.get("plan_uid", "")):
        raise ValueError(f"plan_uid is {row['plan_uid']!r}. Put a plan's name under plan_label.")
    status = row.get("status", "").lower()
    if status not in _STATUSES:
        raise ValueError(
            f"status is {status!r}. Write one of {', '.join(filter(None, _STATUSES))}."
        )
    fraction = row.get("fraction")
    if fraction is not None and (fraction % 1 or not 0 <= fraction < 10_000):
        raise ValueError(f"fraction is {fraction:g}. Write the fraction's number, such as 12.")
    if row.get("mu", 0) < 0:
        raise ValueError("mu is negative.")
    name = row.get("beam", "")
    whole = re.fullmatch(r"([0-9]{1,6})(\.0)?", name)  # a column with gaps is saved as decimals
    return Beam(
        plan_uid=row.get("plan_uid", ""),
        plan_label=row.get("plan_label", ""),
        machine=row["machine"],
        at=row["at"].to_pydatetime(),
        number=int(whole[1]) if whole else None,
        name="" if whole else name,
        fraction_number=None if fraction is None else int(fraction),
        delivery=_STATUSES[status][0],
        mu=row.get("mu"),
        termination=_STATUSES[status][1],
        couch=_couch(row),
        overrides=(row["override"],) if "override" in row else (),
    )


def _couch(row: Mapping[str, Any]) -> Couch | None:
    given = {
        axis: row[f"couch_{axis}_{unit}"] * scale
        for axis in AXIS_NAMES
        for unit, scale in _MM_PER_UNIT.items()
        if f"couch_{axis}_{unit}" in row
    }
    if not given:
        return None
    if missing := [axis for axis in AXIS_NAMES if axis not in given]:
        raise ValueError(f"the couch has no {missing[0]} value. Give all three, or none.")
    pitch, roll, rotation = (row.get(f"couch_{angle}_deg") for angle in ANGLE_NAMES)
    position_mm = given["lateral"], given["longitudinal"], given["vertical"]
    return Couch(position_mm, (pitch, roll, rotation))
