"""What a chart review gathers. Dates and times are the clinic's."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import date, datetime, timedelta
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from isowatch.checks.verdict import Verdict
from isowatch.keys import key_of

_MU_SHARE, _LEAST_MU = 0.01, 1.0  # a record rounds each beam's meterset


@dataclass(frozen=True)
class CheckLine:
    check: str
    verdict: str
    reason: str
    standing: str = ""  # what a reviewer made of it
    is_settled: bool = False

    @property
    def is_concern(self) -> bool:
        return self.verdict not in (Verdict.PASS, Verdict.NOT_APPLICABLE)


@dataclass(frozen=True)
class FractionLine:
    key: str
    at: datetime
    number: int | None = None
    machine: str = ""
    plan_label: str = ""
    is_treated: bool = True  # by a treatment record
    is_imaged: bool = True
    delivered_mu: float | None = None
    planned_mu: float | None = None
    overrides: tuple[str, ...] = ()
    interruptions: tuple[str, ...] = ()
    checks: tuple[CheckLine, ...] = ()
    is_escalated: bool = False
    is_commissioned: bool = True  # its machine, when it was checked
    # shift_mm (left, posterior, superior), outline_mm, amplitude_mm and range_mm, where measured
    trend: Mapping[str, Any] = field(default_factory=dict)

    @property
    def day(self) -> date:
        return self.at.date()

    @property
    def name(self) -> str:
        if not self.is_treated:
            # Prompt gammas show that a beam was on, record or none.
            return "Imaged only" if self.is_imaged else "Unrecorded fraction"
        return f"Fraction {self.number}" if self.number else "Fraction"

    @property
    def verdict(self) -> Verdict:
        verdicts = {check.verdict for check in self.checks}
        if Verdict.FLAG in verdicts:
            return Verdict.FLAG
        is_clear = Verdict.PASS in verdicts and not self.concerns
        return Verdict.PASS if is_clear else Verdict.NOT_CHECKED

    @property
    def concerns(self) -> list[CheckLine]:
        return [check for check in self.checks if check.is_concern]

    @property
    def unsettled(self) -> list[str]:
        flags = [
            f"{check.check}: {check.reason} ({check.standing})"
            for check in self.checks
            if check.verdict == Verdict.FLAG and not check.is_settled
        ]
        return flags or (["escalated with no outcome yet."] if self.is_escalated else [])

    @property
    def mu_words(self) -> str:
        if self.is_imaged and not self.is_treated:
            return "none"
        if self.delivered_mu is None:
            return "not recorded"
        planned = "?" if self.planned_mu is None else f"{self.planned_mu:,.1f}"
        return f"{self.delivered_mu:,.1f} of {planned}"

    @property
    def events(self) -> list[str]:
        events = [*(f"Override: {text}" for text in self.overrides), *self.interruptions]
        if self.is_treated and self.delivered_mu is not None and self.planned_mu is not None:
            excess_mu = self.delivered_mu - self.planned_mu
            if abs(excess_mu) > max(_LEAST_MU, _MU_SHARE * self.planned_mu):
                side = "more" if excess_mu > 0 else "less"
                events.insert(0, f"{abs(excess_mu):,.1f} MU {side} than planned.")
        return events

    @cached_property
    def digest(self) -> str:
        """Changes where a reviewer must see it again: not with its number or a sign-off."""
        checks = sorted((check.check, check.verdict, check.reason) for check in self.checks)
        delivery = self.is_treated, self.delivered_mu, self.planned_mu, self.events
        return key_of(self.at.timestamp(), self.machine, self.plan_label, delivery, checks)[:16]


@dataclass(frozen=True)
class Signature:
    reviewer: str
    at: datetime
    comment: str = ""
    is_final: bool = False

    @property
    def day(self) -> date:
        return self.at.date()

    @property
    def title(self) -> str:
        return "Final chart review" if self.is_final else "Chart review"


@dataclass(frozen=True)
class Gap:
    after: date
    until: date | None  # None while it lasts
    weekdays: int

    def __str__(self) -> str:
        days = f"{self.weekdays} weekday{'s' * (self.weekdays > 1)}"
        span = f"between {self.after} and {self.until}" if self.until else f"since {self.after}"
        return f"No treatment on {days} {span}."


@dataclass(frozen=True)
class Summary:
    patient_name: str
    patient_id: str
    course: str
    planned_fractions: int | None
    fractions: Sequence[FractionLine]  # all of the course, in order
    today: date
    earlier: Sequence[Signature] = ()
    reviewed: Mapping[str, str] = field(default_factory=dict)  # each fraction's digest as signed
    known_findings: Sequence[str] = ()

    @cached_property
    def treated(self) -> list[FractionLine]:
        return [line for line in self.fractions if line.is_treated]

    @property
    def is_complete(self) -> bool:
        return 0 < (self.planned_fractions or 0) <= len(self.treated)

    @property
    def is_closed(self) -> bool:
        """Its last review was final, and nobody has been treated since."""
        is_final = bool(self.earlier) and self.earlier[-1].is_final
        return is_final and all(line.day <= self.earlier[-1].day for line in self.treated)

    @cached_property
    def gathered(self) -> list[FractionLine]:
        """Those that no review has shown as they now stand, however early they were treated."""
        return [line for line in self.fractions if self.reviewed.get(line.key) != line.digest]

    @property
    def removed(self) -> set[str]:
        """The keys of fractions that were reviewed and have since left the course."""
        return self.reviewed.keys() - {line.key for line in self.fractions}

    def why_again(self, line: FractionLine) -> str:
        if line.key in self.reviewed:
            return "changed since it was reviewed"
        is_late = self.earlier and line.at < self.earlier[-1].at
        return "arrived after the last review" if is_late else ""

    @property
    def gaps(self) -> list[Gap]:
        days = sorted({line.day for line in self.treated})
        spans: list[tuple[date, date | None]] = list(pairwise(days))
        if days and not (self.is_complete or self.is_closed):
            spans.append((days[-1], None))
        return [
            Gap(after, until, missed)
            for after, until in spans
            if (missed := int(np.busday_count(after + timedelta(1), until or self.today))) > 0
        ]

    @property
    def progress(self) -> list[tuple[str, str]]:
        """The course's headlines, each with its name."""
        facts = [
            ("Fractions", self.fraction_words),
            ("MU", self._mu_words()),
            ("Gaps", " ".join(map(str, self.gaps)) or "None."),
        ]
        if machines := {line.machine for line in self.fractions if not line.is_commissioned}:
            names = ", ".join(sorted(machine or "an unnamed machine" for machine in machines))
            facts.append(("Not commissioned", f"The checks on {names}, when they ran."))
        if self.earlier:
            last = self.earlier[-1]
            facts.append(("Last review", f"{last.at:%Y-%m-%d %H:%M}, by {last.reviewer}."))
        return facts

    @property
    def facts(self) -> list[tuple[str, str]]:
        return [*self.progress, ("In this review", self._gathered_words())]

    @property
    def warnings(self) -> list[str]:
        """Of the whole course, so that a flag left open shows in each review until it is met."""
        warnings = [
            f"{line.name} of {line.day}, {words}"
            for line in self.fractions
            for words in line.unsettled
        ]
        if len(self.treated) > (self.planned_fractions or len(self.treated)):
            warnings.insert(0, f"More fractions than planned: {self.fraction_words}")
        if self.removed:
            warnings.append(f"Reviewed fractions that have left this course: {len(self.removed)}.")
        return warnings

    @property
    def fraction_words(self) -> str:
        planned = (
            f"of {self.planned_fractions}" if self.planned_fractions else "of an unknown number"
        )
        return f"{len(self.treated)} treated {planned} planned."

    @property
    def token(self) -> str:
        """Stands for all that a reviewer is shown."""
        return key_of(repr(asdict(self)))

    def _mu_words(self) -> str:
        pairs = [
            (line.delivered_mu, line.planned_mu)
            for line in self.treated
            if line.delivered_mu is not None and line.planned_mu is not None
        ]
        if not pairs:
            return "Not known."
        delivered_mu, planned_mu = np.sum(pairs, axis=0)
        words = f"{delivered_mu:,.1f} delivered of {planned_mu:,.1f} planned for these fractions."
        if unknown := len(self.treated) - len(pairs):
            return f"{words} That leaves out {unknown} whose MU are not known."
        if (left := (self.planned_fractions or 0) - len(self.treated)) > 0:
            words += f" The whole course has {planned_mu + left * pairs[-1][1]:,.1f}."
        return words

    def _gathered_words(self) -> str:
        if not self.gathered:
            return "No new fraction."
        verdicts = [line.verdict for line in self.gathered]
        return (
            f"{self.gathered[0].day} to {self.gathered[-1].day}:"
            f" {verdicts.count(Verdict.PASS)} passed, {verdicts.count(Verdict.FLAG)} flagged,"
            f" {verdicts.count(Verdict.NOT_CHECKED)} not fully checked."
        )
