"""Numbers, times and people in a data set. What is absent or malformed is None, never zero."""

from contextlib import suppress
from datetime import datetime, time
from zoneinfo import ZoneInfo

from pydicom import Dataset

from isowatch.chart.objects import Person
from isowatch.formats.dicom import moment, numbers, text
from isowatch.geometry.couch import Couch, signed_deg
from isowatch.geometry.volume import Vector

COUCH_KEYWORDS = tuple(
    f"TableTop{axis}Position" for axis in ("Lateral", "Longitudinal", "Vertical")
)
ANGLE_KEYWORDS = ("TableTopPitchAngle", "TableTopRollAngle", "PatientSupportAngle")


def number(dataset: Dataset, keyword: str) -> float | None:
    values = numbers(dataset, keyword)
    return values[0] if len(values) == 1 else None


def whole_number(dataset: Dataset, keyword: str) -> int | None:
    value = number(dataset, keyword)
    return int(value) if value is not None and abs(value) < 2**31 else None


def vector(dataset: Dataset, keyword: str) -> Vector | None:
    values = numbers(dataset, keyword)
    return (values[0], values[1], values[2]) if len(values) == 3 else None


def three_numbers(dataset: Dataset, keywords: tuple[str, ...]) -> Vector | None:
    x, y, z = (number(dataset, keyword) for keyword in keywords)
    return None if x is None or y is None or z is None else (x, y, z)


def first_item(dataset: Dataset, *keywords: str) -> Dataset:
    """Of the first of these sequences that has one; an empty item otherwise."""
    return next(iter(items(dataset, *keywords)), Dataset())


def items(dataset: Dataset, *keywords: str) -> list[Dataset]:
    return [item for keyword in keywords for item in dataset.get(keyword) or []]


def couch_in(dataset: Dataset, keywords: tuple[str, ...] = COUCH_KEYWORDS) -> Couch | None:
    position_mm = three_numbers(dataset, keywords)
    pitch, roll, rotation = (
        None if (angle := number(dataset, keyword)) is None else signed_deg(angle)
        for keyword in ANGLE_KEYWORDS
    )
    return position_mm and Couch(position_mm, (pitch, roll, rotation))


def first_moment(*moments: datetime | None) -> datetime | None:
    """The first that is known. If it has no time of day, a later one of the same day that has."""
    dated = [at for at in moments if at and at.year >= 1900]
    timed = (at for at in dated if at.date() == dated[0].date() and at.time() != time())
    return next(timed, dated[0] if dated else None)


def on_clinic_clock(at: datetime | None, dataset: Dataset, zone: ZoneInfo) -> datetime | None:
    """A machine keeps the clinic's time, unless its object says otherwise."""
    with suppress(ValueError, OverflowError):
        if at and (offset := text(dataset, "TimezoneOffsetFromUTC")):
            own_zone = datetime.strptime(offset, "%z").tzinfo
            return at.replace(tzinfo=own_zone).astimezone(zone).replace(tzinfo=None)
    return at


def person_in(dataset: Dataset) -> Person:
    born = moment(dataset, "PatientBirth")
    return Person(
        text(dataset, "PatientName"), born and born.date(), text(dataset, "PatientSex").upper()
    )
