"""What a check concludes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any


class Check(StrEnum):
    """Those that every fraction gets, in the order of their report."""

    ALIGNMENT = "alignment"
    APPLIED = "applied"
    IDENTITY = "identity"
    SITE = "site"
    SHIFT = "shift"
    ANATOMY = "anatomy"
    MOTION = "motion"
    COMPLETENESS = "completeness"


class Verdict(StrEnum):
    PASS = "pass"
    FLAG = "flag"
    NOT_CHECKED = "not_checked"
    NOT_APPLICABLE = "not_applicable"  # by the plan or the config, never for want of data


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
    # The one number that decided it, where there is one. More is worse, so it can be bounded.
    value: float | None = None
    tolerance: float | None = None
    unit: str = ""
    # What was found, as short names such as "vertebra_off". Only a flag has any.
    findings: tuple[str, ...] = ()
    numbers: Mapping[str, Any] = field(default_factory=dict)  # JSON values, units in the names
    notes: tuple[str, ...] = ()
