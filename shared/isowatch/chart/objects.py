"""What a patient's objects say, as plain values. Times are the clinic's, and None where unknown."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isowatch.formats.header import Header
from isowatch.formats.inventory import DicomFile
from isowatch.geometry.couch import Couch
from isowatch.geometry.volume import Vector

# An adaptive session can pause for over an hour; two fractions lie six hours apart.
VISIT_GAP = timedelta(hours=2)
TREATING = ("TREATMENT", "CONTINUATION")  # of the delivery types


@dataclass(frozen=True, eq=False)
class Source:
    """One series, with the current results of its analyses."""

    files: Sequence[DicomFile]
    results: Sequence[Mapping[str, Any]] = ()
    broke_off: bool = False  # the transfer that carried it

    @property
    def header(self) -> Header:
        return self.files[0].header

    def results_of(self, kind: str) -> list[Mapping[str, Any]]:
        return [result for result in self.results if result["kind"] == kind]


@dataclass(frozen=True)
class Person:
    name: str = ""
    birth_date: date | None = None
    sex: str = ""


@dataclass(frozen=True, eq=False)
class Origin:
    """The object that something was read from."""

    source: Source
    file: DicomFile
    person: Person


@dataclass(frozen=True)
class PlannedBeam:
    number: int | None
    name: str
    machine: str
    isocentre_mm: Vector | None
    mu: float | None
    couch_rotation_deg: float
    couch_lateral_mm: float | None

    def is_(self, other: "PlannedBeam | None") -> bool:
        """Whatever MU a fraction group gives it."""
        return other is not None and (self.number, self.name) == (other.number, other.name)


@dataclass(frozen=True, eq=False)
class FractionGroup:
    number: int
    fractions: int  # 0 where unknown
    beams: tuple[PlannedBeam, ...]

    def distance_from(self, given: Sequence["Beam"]) -> tuple[int, int, float]:
        own = [beam for beam in given if beam.among(self.beams)]
        mu_apart = abs((total_mu(own) or 0) - (total_mu(self.beams) or 0)) if total_mu(own) else 0
        return -len(own), len(self.beams), mu_apart


@dataclass(frozen=True, eq=False)
class Plan:
    origin: Origin
    uid: str
    label: str
    name: str
    site_text: str  # all that it declares of its site and side
    is_clinical: bool
    at: datetime | None
    frame_uid: str
    structure_set_uid: str
    target_rois: tuple[int, ...]  # the numbers of those that it prescribes to
    predecessor_uids: tuple[str, ...]
    prior_uids: tuple[str, ...]  # of plans that it says were given before it
    groups: tuple[FractionGroup, ...]  # at least one
    dose_per_fraction_gy: float | None
    patient_position: str
    setup_move_mm: Vector | None  # of the couch, from the skin marks to the isocentre
    beams: tuple[PlannedBeam, ...]  # those that treat
    setup_beams: tuple[PlannedBeam, ...]
    isocentres_mm: tuple[Vector, ...]

    def planned(self, beam: "Beam") -> PlannedBeam | None:
        return beam.among(self.beams)

    def due(self, given: Sequence["Beam"]) -> list[PlannedBeam]:
        """The beams of the fraction groups that these belong to, with those groups' MU."""
        parts = [beam for group in self.groups_of(given) for beam in group.beams]
        return [
            replace(beam, mu=total_mu(own))
            for beam in self.beams
            if (own := [part for part in parts if part.is_(beam)])
        ]

    def mu(self, given: Sequence["Beam"]) -> float | None:
        return total_mu(self.due(given))

    def fractions(self, given: Sequence["Beam"] = ()) -> int | None:
        """Fraction groups follow each other, except those that are given together."""
        together = [group.fractions for group in self.groups_of(given)]
        return sum(group.fractions for group in self.groups) - sum(together) + max(together) or None

    def groups_of(self, given: Sequence["Beam"]) -> list[FractionGroup]:
        """The fewest that hold these beams; of several such, the nearest in beams and MU."""
        left, groups = [beam for beam in given if self.planned(beam)], []
        while left and (rest := [group for group in self.groups if group not in groups]):
            groups.append(min(rest, key=lambda group: group.distance_from(left)))
            left = [beam for beam in left if not beam.among(groups[-1].beams)]
        return groups or [self.groups[0]]

    def couch_rotation_of(self, beam: "Beam") -> float | None:
        planned = self.planned(beam)
        angles_deg = {b.couch_rotation_deg % 360 for b in ([planned] if planned else self.beams)}
        return angles_deg.pop() if len(angles_deg) == 1 else None

    def isocentre_of(self, beam: "Beam") -> Vector | None:
        if (planned := self.planned(beam)) and planned.isocentre_mm:
            return planned.isocentre_mm
        return self.isocentres_mm[0] if len(self.isocentres_mm) == 1 else None


@dataclass(frozen=True, eq=False)
class StructureSet:
    origin: Origin
    uid: str
    frame_uids: tuple[str, ...]
    series_uids: tuple[str, ...]
    acquisition_isocentre_mm: Vector | None
    laser_isocentre_mm: Vector | None


@dataclass(frozen=True, eq=False)
class Scan:
    """One acquisition: a CT series, or the several series of a 4D scan's phases."""

    origin: Origin
    sources: tuple[Source, ...]
    frame_uid: str
    at: datetime | None
    machine: str
    plan_uid: str
    patient_position: str
    protocol_text: str
    event_uid: str
    phase: str  # what marks it as one series of a 4D scan
    couch: Couch | None
    isocentre_mm: Vector | None
    laser_isocentre_mm: Vector | None = None  # where the patient was first set up

    @property
    def files(self) -> list[DicomFile]:
        return [file for source in self.sources for file in source.files]

    @property
    def series_uid(self) -> str:
        return self.origin.file.header.series_uid


@dataclass(frozen=True, eq=False)
class RegisteredFrame:
    frame_uid: str
    image_uids: frozenset[str]
    matrix: NDArray[np.float64]  # into the registration's own frame


@dataclass(frozen=True, eq=False)
class Registration:
    origin: Origin
    at: datetime | None
    label: str
    plan_uid: str
    frame_uids: tuple[str, ...]
    series_uids: tuple[str, ...]
    frames: tuple[RegisteredFrame, ...]
    fault: str = ""  # why it cannot be used


@dataclass(frozen=True)
class Beam:
    """One beam of a treatment record."""

    plan_uid: str
    plan_label: str  # a table of treatments may name its plans by label alone
    machine: str
    at: datetime | None
    number: int | None = None
    name: str = ""
    fraction_number: int | None = None
    delivery: str = "TREATMENT"
    mu: float | None = None
    termination: str = ""
    couch: Couch | None = None
    overrides: tuple[str, ...] = ()
    origin: Origin | None = field(default=None, compare=False)

    @property
    def treats(self) -> bool:
        return self.delivery in TREATING

    @property
    def plan_key(self) -> str:
        return self.plan_uid or self.plan_label.casefold()

    @property
    def is_interrupted(self) -> bool:
        return self.termination in ("OPERATOR", "MACHINE")

    @property
    def is_named(self) -> bool:
        return self.number is not None or bool(self.name)

    @property
    def words(self) -> str:
        return f"beam {self.name or self.number or 'without a name'}"

    def among(self, planned: Sequence[PlannedBeam]) -> PlannedBeam | None:
        """By number, or else by name; never by its place in the list."""
        if self.number is not None:
            return next((b for b in planned if b.number == self.number), None)
        named = [b for b in planned if b.name and b.name.casefold() == self.name.casefold()]
        return named[0] if len(named) == 1 else None


def total_mu(beams: Sequence[Beam | PlannedBeam]) -> float | None:
    known = [beam.mu for beam in beams if beam.mu is not None]
    return sum(known) if known and len(known) == len(beams) else None


def recorded_number(beams: Sequence[Beam]) -> int | None:
    """Of their fraction."""
    return next(filter(None, (beam.fraction_number for beam in beams)), None)


@dataclass(frozen=True, eq=False)
class Attachment:
    """Anything else of a visit: kV or MV images, prompt gammas, or a record that is damaged."""

    origin: Origin
    at: datetime | None
    machine: str
    plan_uid: str
    fault: str = ""


@dataclass
class PatientRecord:
    plans: dict[str, Plan] = field(default_factory=dict)
    structure_sets: dict[str, StructureSet] = field(default_factory=dict)
    planning_cts: list[Scan] = field(default_factory=list)
    scans: list[Scan] = field(default_factory=list)
    registrations: list[Registration] = field(default_factory=list)
    beams: list[Beam] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)
    faults: dict[str, str] = field(default_factory=dict)  # of plans and structure sets, by UID

    def frame_of(self, plan: Plan) -> str:
        structures = self.structure_sets.get(plan.structure_set_uid)
        return plan.frame_uid or next(iter(structures.frame_uids if structures else ()), "")

    def reference_of(self, plan: Plan) -> Scan | None:
        """The image that a plan was made on."""
        structures = self.structure_sets.get(plan.structure_set_uid)
        named = structures.series_uids if structures else ()
        for scan in (*self.planning_cts, *self.scans):
            if any(source.header.series_uid in named for source in scan.sources):
                return scan
        on_frame = [ct for ct in self.planning_cts if ct.frame_uid == self.frame_of(plan)]
        return on_frame[0] if len(on_frame) == 1 and on_frame[0].frame_uid else None
