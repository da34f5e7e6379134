"""What a check concludes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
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

    def with_notes(self, notes: Sequence[str]) -> "Judgement":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes))))


_WORST_FIRST = (Verdict.FLAG, Verdict.NOT_CHECKED, Verdict.PASS, Verdict.NOT_APPLICABLE)


def worst_verdict(verdicts: Sequence[Verdict]) -> Verdict:
    return min(verdicts, key=_WORST_FIRST.index)


def worst(judgements: Sequence[Judgement]) -> Judgement:
    """The gravest, with every flag's sentence and findings, and with everyone's notes."""
    verdict = worst_verdict([judgement.verdict for judgement in judgements])
    alike = [judgement for judgement in judgements if judgement.verdict is verdict]
    chosen = max(alike, key=lambda judgement: judgement.value or 0)
    if verdict in (Verdict.FLAG, Verdict.NOT_CHECKED):
        reasons = dict.fromkeys(judgement.reason for judgement in (chosen, *alike))
        findings = dict.fromkeys(name for judgement in alike for name in judgement.findings)
        chosen = replace(chosen, reason=" ".join(reasons), findings=tuple(findings))
    return chosen.with_notes([note for judgement in judgements for note in judgement.notes])


def flag(finding: str, reason: str) -> Judgement:
    return Judgement(Verdict.FLAG, reason, findings=(finding,))


def not_checked(reason: str) -> Judgement:
    return Judgement(Verdict.NOT_CHECKED, reason)


def not_applicable(reason: str) -> Judgement:
    return Judgement(Verdict.NOT_APPLICABLE, reason)
