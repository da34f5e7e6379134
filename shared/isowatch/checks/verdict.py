from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    PASS = "pass"
    FLAG = "flag"
    NOT_CHECKED = "not_checked"


@dataclass(frozen=True)
class Judgement:
    verdict: Verdict
    reason: str
