"""What is expected of a plan's fractions. One tolerance cannot serve a spine and a liver."""

from dataclasses import dataclass
from enum import StrEnum


class Technique(StrEnum):
    CONVENTIONAL = "conventional"
    STEREOTACTIC = "stereotactic"


class Matched(StrEnum):
    BONE = "bone"
    SOFT_TISSUE = "soft_tissue"
    MARKERS = "markers"


class Imaging(StrEnum):
    DAILY = "daily"
    WEEKLY = "weekly"
    FIRST = "first"  # the first fraction only
    NONE = "none"


@dataclass(frozen=True)
class Protocol:
    name: str
    technique: Technique
    matched: Matched
    imaging: Imaging
    alignment_mm: float  # the worst displacement of any target
    alignment_deg: float
    outline_mm: float  # change of the body's outline
    couch_mm: float  # between the couch that the match called for and the couch at a beam
    couch_deg: float
    shift_mm: float  # a day's correction
    shift_deg: float
    shift_trend_mm: float  # the median correction of the last fractions
    motion_mm: float  # change of the breathing amplitude, baseline or breath-hold level
    breath_hold: bool = False
    skip: tuple[str, ...] = ()  # checks that the config calls not applicable
