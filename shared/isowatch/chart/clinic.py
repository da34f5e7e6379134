"""What a clinic's config says of its machines, protocols and QA patients."""

from dataclasses import dataclass, field
from datetime import date
from fnmatch import fnmatchcase
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import tzlocal
from pydantic import BeforeValidator, Field, StringConstraints

from isowatch.checks.protocol import Imaging, Matched, Technique
from isowatch.checks.verdict import Check
from isowatch.formats.toml_files import Section, plain_word

Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=253)]
Tolerance = Annotated[float | None, Field(gt=0, le=200)]
Plain = BeforeValidator(plain_word)
Lower = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
Weekday = Annotated[
    Literal["mon", "tue", "wed", "thu", "fri", "sat", "sun"],
    BeforeValidator(lambda day: day.strip().lower()[:3] if isinstance(day, str) else day),
]


class Machine(Section):
    name: Name
    aliases: tuple[Name, ...] = ()  # its imager's station name, where that differs
    # Which angle a kV image's GantryAngle holds.
    kv_angle: Annotated[Literal["source", "gantry", "gantry-90", "gantry+90"], Lower] = "source"

    @property
    def names(self) -> set[str]:
        return {name.casefold() for name in (self.name, *self.aliases)}


class ProtocolRule(Section):
    """What it leaves out follows from the plan's region and dose per fraction."""

    name: Name
    machine: Name = "*"
    plan_label: Name = "*"
    technique: Annotated[Technique, Plain] | None = None
    matched: Annotated[Matched, Plain] | None = None
    imaging: Annotated[Imaging, Plain] | None = None
    breath_hold: bool = False
    skip: tuple[Annotated[Check, Plain], ...] = ()
    alignment_mm: Tolerance = None
    alignment_deg: Tolerance = None
    outline_mm: Tolerance = None
    couch_mm: Tolerance = None
    couch_deg: Tolerance = None
    shift_mm: Tolerance = None
    shift_deg: Tolerance = None
    shift_trend_mm: Tolerance = None
    motion_mm: Tolerance = None


class Checks(Section):
    qa_patients: tuple[Name, ...] = ()
    treatment_days: tuple[Weekday, ...] = ("mon", "tue", "wed", "thu", "fri")
    holidays: tuple[date, ...] = ()
    silent_after_h: float = Field(default=26.0, gt=0, le=1000)

    def is_treatment_day(self, day: date) -> bool:
        weekday = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")[day.weekday()]
        return weekday in self.treatment_days and day not in self.holidays


@dataclass(frozen=True)
class Clinic:
    time_zone: ZoneInfo = field(default_factory=tzlocal.get_localzone)
    machines: tuple[Machine, ...] = ()
    protocols: tuple[ProtocolRule, ...] = ()
    checks: Checks = field(default_factory=Checks)

    def machine(self, name: str) -> Machine | None:
        return next((m for m in self.machines if name.strip().casefold() in m.names), None)

    def machine_name(self, name: str) -> str:
        machine = self.machine(name)
        return machine.name if machine else name

    def are_different_machines(self, first: str, second: str) -> bool:
        """Only the config can tell: one machine's imager and its record use different names."""
        known = self.machine(first), self.machine(second)
        return None not in known and known[0] is not known[1]

    def is_qa_patient(self, patient_id: str) -> bool:
        return any(matches(patient_id, pattern) for pattern in self.checks.qa_patients)

    def protocol_rule(self, machine: str, plan_label: str) -> ProtocolRule | None:
        """The first that fits."""
        known = self.machine(machine)
        for rule in self.protocols:
            on_machine = any(
                matches(n, rule.machine) for n in (known.names if known else [machine])
            )
            if on_machine and matches(plan_label, rule.plan_label):
                return rule
        return None


def matches(text: str, pattern: str) -> bool:
    """In any letter case. `*` and `?` are the only wildcards."""
    return fnmatchcase(text.casefold(), pattern.casefold().replace("[", "[[]"))
