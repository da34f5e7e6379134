"""A fraction, and what it is made of."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from isowatch.chart.delivered import tallies
from isowatch.chart.objects import Attachment, Beam, Origin, Plan, Registration, Scan, total_mu
from isowatch.checks.verdict import Judgement
from isowatch.formats.header import Role
from isowatch.geometry.volume import Vector


class Purpose(StrEnum):
    SETUP = "setup"
    REPEAT = "repeat"
    VERIFICATION = "verification"
    DURING = "during"
    AFTER = "after"


@dataclass(frozen=True, eq=False)
class Match:
    """How a scan was laid on the plan at the machine."""

    matrix: NDArray[np.float64] | None = None  # scan to plan
    registration: Registration | None = None
    doubt: str = ""  # why there is no matrix


@dataclass(eq=False)
class Setup:
    """The scan that a run of beams was positioned by."""

    scan: Scan
    match: Match
    isocentre_mm: Vector | None  # the plan's
    beams: list[Beam] = field(default_factory=list)
    verification: Scan | None = None  # the last scan after the match and before the beams


@dataclass(eq=False)
class Session:
    """One plan's part of one visit."""

    plan: Plan | None
    plan_uid: str
    is_plan_assumed: bool = False  # as the one imaged, since its record names no known one
    beams: list[Beam] = field(default_factory=list)  # those that treat
    setups: list[Setup] = field(default_factory=list)
    abandoned: list[Setup] = field(default_factory=list)  # matched, then scanned and matched again
    scans: dict[Scan, Purpose] = field(default_factory=dict)
    attachments: list[Attachment] = field(default_factory=list)
    imaging_beams: list[Beam] = field(default_factory=list)
    loose_registrations: list[Registration] = field(default_factory=list)  # of no scan here
    visit_plans: tuple[Plan, ...] = ()  # all that the visit treated
    qa_instead: Plan | None = None  # whose beams, and no others, came straight after its set-up

    @property
    def events(self) -> list[Beam | Scan | Attachment]:
        return [*self.beams, *self.scans, *self.imaging_beams, *self.attachments]

    @property
    def at(self) -> datetime | None:
        return min((event.at for event in self.events if event.at), default=None)

    @property
    def planar_images(self) -> list[Attachment]:
        planar = (Role.PROJECTION, Role.PORTAL)
        return [a for a in self.attachments if a.origin.file.header.role in planar]

    @property
    def unimaged_beams(self) -> list[Beam]:
        """Those that no scan came before."""
        return [b for b in self.beams if not any(b in setup.beams for setup in self.setups)]


@dataclass(eq=False)
class Fraction:
    sessions: list[Session]  # more than one where it was interrupted and continued
    name: str = ""
    number: int | None = None  # over the course; None unless a record shows it treated
    planned_fractions: int | None = None
    adapted_from: Plan | None = None  # the scheduled plan, where this one was made for the day
    replaced_by: Plan | None = None  # the plan that should have been used by now
    group_doubts: list[Judgement] = field(default_factory=list)  # of its plan's fraction groups

    @property
    def plan(self) -> Plan | None:
        return self.sessions[0].plan

    @property
    def plan_uid(self) -> str:
        return self.sessions[0].plan_uid

    @property
    def plan_label(self) -> str:
        return self.plan.label if self.plan else next((b.plan_label for b in self.beams), "")

    @property
    def at(self) -> datetime | None:
        return self.sessions[0].at

    @property
    def machine(self) -> str:
        # A prompt-gamma delivery names its detector, not the machine.
        named = [
            event.machine
            for session in self.sessions
            for event in session.events
            if not isinstance(event, Attachment) or event in session.planar_images
        ]
        planned = [beam.machine for beam in self.plan.beams] if self.plan else []
        return next(filter(None, named + planned), "")

    @property
    def beams(self) -> list[Beam]:
        return [beam for session in self.sessions for beam in session.beams]

    @property
    def setups(self) -> list[Setup]:
        return [setup for session in self.sessions for setup in session.setups]

    @property
    def scans(self) -> dict[Scan, Purpose]:
        return {scan: p for session in self.sessions for scan, p in session.scans.items()}

    @property
    def attachments(self) -> list[Attachment]:
        return [attachment for session in self.sessions for attachment in session.attachments]

    @property
    def is_imaged(self) -> bool:
        return any(session.scans or session.planar_images for session in self.sessions)

    @property
    def delivered_mu(self) -> float | None:
        return total_mu(self.beams)

    @property
    def planned_mu(self) -> float | None:
        return self.plan.mu(self.beams) if self.plan else None

    @property
    def is_cut_short(self) -> bool:
        return any(tally.is_short for tally in tallies(self.plan, self.beams))

    def origins(self) -> Iterator[Origin]:
        """The day's own objects: not the plan and what that was made on."""
        for session in self.sessions:
            matched = [s.match.registration for s in (*session.setups, *session.abandoned)]
            for part in (*session.events, *matched, *session.loose_registrations):
                if part and part.origin:
                    yield part.origin


@dataclass(eq=False)
class Course:
    """A plan with its replans and daily adaptations."""

    plan_uids: list[str]
    fractions: list[Fraction]  # in their order

    @property
    def label(self) -> str:
        return next(filter(None, (f.plan_label for f in self.fractions)), "")

    @property
    def planned_fractions(self) -> int | None:
        treated = [fraction for fraction in self.fractions if fraction.number]
        return (treated or self.fractions)[-1].planned_fractions

    @property
    def treated_fractions(self) -> int:
        return max((fraction.number or 0 for fraction in self.fractions), default=0)
