"""What a source holds. Every answer is filtered here: a source may ignore any matching key."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, timedelta

from pydicom import Dataset, uid

from isowatch.formats.dicom import text
from isowatch.formats.header import Role, header_of
from isowatch_services.exchange.pull.link import Link, QueryError

CT, PLAN, RECORD, STRUCTURE_SET = "CT", "RTPLAN", "RTRECORD", "RTSTRUCT"
STUDY_KEYS = ("PatientID", "StudyDate")
SERIES_KEYS = ("SeriesDate", "NumberOfSeriesRelatedInstances")
SCANNER_KEYS = ("Manufacturer", "ManufacturerModelName", "SeriesDescription")
SCAN_KIND_KEYS = ("ScanOptions", "DistanceSourceToDetector")
# The key that tells an object's day, by its modality.
DATE_KEYS = {RECORD: "TreatmentDate", PLAN: "RTPlanDate", STRUCTURE_SET: "StructureSetDate"}
IMAGE_DATE_KEY, FALLBACK_DATE_KEY = "AcquisitionDate", "ContentDate"
_MOST_SHORTCUT_ANSWERS = 20_000


@dataclass(frozen=True)
class Days:
    first: date
    last: date

    def __contains__(self, day: date | None) -> bool:
        return day is not None and self.first <= day <= self.last

    @property
    def as_key(self) -> str:
        return f"{self.first:%Y%m%d}-{self.last:%Y%m%d}"


@dataclass(frozen=True)
class Study:
    uid: str
    patient_id: str
    day: date | None = None


@dataclass(frozen=True)
class RemoteSeries:
    study: Study
    uid: str
    modality: str
    day: date | None = None  # only where it is not just a copy of the study's
    size: int | None = None

    @property
    def keys(self) -> dict[str, str]:
        return {"StudyInstanceUID": self.study.uid, "SeriesInstanceUID": self.uid}


Listing = dict[str, frozenset[date]]  # for each object of a series, the days that it may be of


def all_studies(link: Link, limit: int) -> list[Study]:
    return _studies(link.find("STUDY", _study_query(), limit=limit))


def studies_dated(link: Link, days: Days) -> list[Study]:
    """A source that caps its answers is asked for each half."""
    try:
        return _studies(link.find("STUDY", _study_query(StudyDate=days.as_key)))
    except QueryError:
        if days.first == days.last:
            raise
    middle = days.first + (days.last - days.first) / 2
    later = Days(middle + timedelta(days=1), days.last)
    return studies_dated(link, Days(days.first, middle)) + studies_dated(link, later)


def studies_of(link: Link, patient_id: str) -> list[Study]:
    found = _studies(link.find("STUDY", _study_query(PatientID=patient_id))) if patient_id else []
    return [study for study in found if study.patient_id == patient_id]


def studies_active_on(link: Link, days: Days) -> list[Study]:
    """However old they are, where the source answers queries across studies."""
    found = []
    for level, key, more in [
        ("IMAGE", DATE_KEYS[RECORD], {"Modality": RECORD}),
        ("SERIES", "SeriesDate", {}),
    ]:
        answers = _across_studies(link, level, {key: days.as_key, **more})
        found += _studies(answer for answer in answers if _day(answer, key) in days)
    return found


def series_anywhere(link: Link, level: str, key: str, wanted_uid: str) -> RemoteSeries | None:
    """Under any patient, where the source answers queries across studies."""
    for answer in _across_studies(link, level, {"SeriesInstanceUID": "", key: wanted_uid}, 100):
        series_uid = text(answer, "SeriesInstanceUID")
        if text(answer, key) == wanted_uid and series_uid and (studies := _studies([answer])):
            return RemoteSeries(studies[0], series_uid, "")
    return None


def series_of(link: Link, study: Study) -> list[RemoteSeries]:
    query = {"StudyInstanceUID": study.uid, "SeriesInstanceUID": "", "Modality": ""}
    found = {}
    for answer in link.find("SERIES", query, SERIES_KEYS):
        series_uid, day = text(answer, "SeriesInstanceUID"), _day(answer, "SeriesDate")
        size = text(answer, "NumberOfSeriesRelatedInstances")
        if series_uid and text(answer, "StudyInstanceUID") in ("", study.uid):
            found[series_uid] = RemoteSeries(
                study,
                series_uid,
                text(answer, "Modality").upper(),
                None if day == study.day else day,
                (int(size) or None) if size.isdecimal() else None,
            )
    return list(found.values())


def objects_of(link: Link, series: RemoteSeries) -> Listing:
    key = DATE_KEYS.get(series.modality, IMAGE_DATE_KEY)
    # Records, plans and structure sets are added to one series for weeks.
    series_day = None if series.modality in DATE_KEYS else series.day
    listing = {}
    for answer in link.find(
        "IMAGE", series.keys | {"SOPInstanceUID": ""}, (key, FALLBACK_DATE_KEY)
    ):
        day = _day(answer, key)
        days = [day] if day else [_day(answer, FALLBACK_DATE_KEY), series_day]
        sop_uid = text(answer, "SOPInstanceUID")
        if sop_uid and text(answer, "SeriesInstanceUID") in ("", series.uid):
            listing[sop_uid] = frozenset(filter(None, days))
    return listing


def is_planning_ct(link: Link, series: RemoteSeries) -> bool:
    """False unless the source says enough to be sure: a maker's name alone is not."""
    with suppress(QueryError):
        for answer in link.find("SERIES", series.keys, (*SCANNER_KEYS, *SCAN_KIND_KEYS)):
            is_told = any(text(answer, key) for key in SCAN_KIND_KEYS)
            if is_told and text(answer, "SeriesInstanceUID") == series.uid:
                answer.SOPClassUID, answer.SOPInstanceUID = uid.CTImageStorage, series.uid
                return header_of(answer).role is Role.PLANNING_CT
    return False


def _study_query(**matching: str) -> dict[str, str]:
    return dict.fromkeys(("StudyInstanceUID", *STUDY_KEYS), "") | matching


def _across_studies(
    link: Link, level: str, keys: dict[str, str], limit: int = _MOST_SHORTCUT_ANSWERS
) -> list[Dataset]:
    try:
        return link.find(level, _study_query(**keys), limit=limit)
    except QueryError:  # the standard lets a source refuse these
        return []


def _studies(answers: Iterable[Dataset]) -> list[Study]:
    return [
        Study(study_uid, text(answer, "PatientID"), _day(answer, "StudyDate"))
        for answer in answers
        if (study_uid := text(answer, "StudyInstanceUID"))
    ]


def _day(answer: Dataset, keyword: str) -> date | None:
    with suppress(ValueError):
        day = date.fromisoformat(text(answer, keyword).replace(".", "").replace("-", "")[:8])
        return day if day.year > 1900 else None  # databases and anonymisers write placeholders
    return None
