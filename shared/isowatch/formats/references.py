"""What an object refers to."""

import re
from dataclasses import dataclass

from pydicom import Dataset

from isowatch.formats.dicom import text
from isowatch.formats.header import ROLE_BY_CLASS, Role

_UID = re.compile(r"\d+(\.\d+){2,}")
# A plan that this one replaces. A verified or concurrent plan has a course of its own.
_REPLACED = ("PREDECESSOR", "ADAPTED_FROM")


@dataclass(frozen=True)
class References:
    plan_uids: tuple[str, ...]  # for a plan, those that it replaces
    structure_set_uids: tuple[str, ...]
    series_uids: tuple[str, ...]


def references_of(dataset: Dataset) -> References:
    plans = [
        item
        for item in dataset.get("ReferencedRTPlanSequence", [])
        if text(item, "RTPlanRelationship").upper() in ("", *_REPLACED)
    ] + [
        item
        for item in dataset.get("ReferencedInstanceSequence", [])
        if ROLE_BY_CLASS.get(text(item, "ReferencedSOPClassUID")) is Role.PLAN
    ]
    plan_uids = _values(plans, "ReferencedSOPInstanceUID")
    # Varian's online match names its plan nowhere else.
    if "RegistrationSequence" in dataset and _UID.fullmatch(text(dataset, "ContentDescription")):
        plan_uids += (text(dataset, "ContentDescription"),)
    series = [
        *dataset.get("ReferencedSeriesSequence", []),
        *_nested(dataset, "StudiesContainingOtherReferencedInstances", "ReferencedSeries"),
        *_nested(dataset, "ReferencedFrameOfReference", "RTReferencedStudy", "RTReferencedSeries"),
    ]
    return References(
        plan_uids,
        _values(dataset.get("ReferencedStructureSetSequence", []), "ReferencedSOPInstanceUID"),
        _values(series, "SeriesInstanceUID"),
    )


def _nested(dataset: Dataset, *sequences: str) -> list[Dataset]:
    items = [dataset]
    for name in sequences:
        items = [inner for item in items for inner in item.get(f"{name}Sequence", [])]
    return items


def _values(items: list[Dataset], keyword: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(filter(None, (text(item, keyword) for item in items))))
