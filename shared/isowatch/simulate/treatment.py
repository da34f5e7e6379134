"""One simulated patient in a department: each step writes the DICOM objects that it would leave."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date, datetime, timedelta
from typing import Any

import numpy as np
from pydicom import Dataset, uid

from isowatch.chart.objects import Beam
from isowatch.checks.protocol import Matched
from isowatch.checks.verdict import Check
from isowatch.formats.record import item_of, plan_reference
from isowatch.geometry.anatomy import Region
from isowatch.geometry.couch import Couch, couch_axes, moved
from isowatch.geometry.rigid import Matrix, as_vector, carry, invert, rigid, rotation_deg
from isowatch.geometry.volume import Vector, Volume
from isowatch.simulate import rt_objects
from isowatch.simulate.dicom_series import ct_series
from isowatch.simulate.fraction_images import (
    Body,
    Day,
    SimulatedPlan,
    SimulatedScan,
    simulate_plan,
    simulate_scan,
)
from isowatch.simulate.phantom import make_patient
from isowatch.simulate.rt_objects import BeamDesign, SimulatedPatient

MINUTE = timedelta(minutes=1)


@dataclass(frozen=True)
class Planned:
    anatomy: SimulatedPlan
    ct: Dataset  # one of its slices
    structures: Dataset
    dataset: Dataset
    beams: tuple[BeamDesign, ...]

    @property
    def uid(self) -> str:
        return str(self.dataset.SOPInstanceUID)


@dataclass(frozen=True)
class Taken:
    simulated: SimulatedScan
    images: list[Dataset]
    couch: Couch


@dataclass(frozen=True)
class Truth:
    """A fraction that was treated."""

    patient_id: str
    plan_uid: str
    first_beam_at: datetime
    error: Check | None  # the check that should find what was planted in it


@dataclass
class Treatment:
    patient_id: str
    region: Region
    machine: str
    rng: np.random.Generator
    start: datetime
    voxel_mm: float = 2.0
    position: str = "HFS"
    objects: list[Dataset] = field(default_factory=list)
    truths: list[Truth] = field(default_factory=list)
    table_rows: list[Beam] = field(default_factory=list)  # where the system exports no records

    def __post_init__(self) -> None:
        self.anatomy = make_patient(self.rng, self.voxel_mm)
        self.body = Body(self.anatomy)
        born = date(1940, 1, 1) + timedelta(days=int(self.rng.integers(18_000)))
        name, planned_at = f"Simulated^{self.patient_id}", self.start - timedelta(days=21)
        self.patient = SimulatedPatient(
            self.patient_id, name, born, uid.generate_uid(None), planned_at
        )
        self._usual_couch_mm = self.rng.normal((15, 950, -130), (25, 80, 15))
        self._counts: dict[str, int] = {}

    @property
    def scan_voxel_mm(self) -> float | None:
        """None gives the machine's own matrix."""
        return self.voxel_mm

    def aim(self, body: Body | None = None, **wishes: Any) -> SimulatedPlan:
        matched = Matched.BONE if self.region is Region.HEAD_NECK else Matched.SOFT_TISSUE
        wishes = {"region": self.region, "matched": matched} | wishes
        return simulate_plan(body or self.body, self.rng, **wishes)

    def plan(
        self,
        label: str,
        fractions: int,
        anatomy: SimulatedPlan | None = None,
        at: datetime | None = None,
        **design: Any,
    ) -> Planned:
        """With a planning CT and a structure set of its own."""
        anatomy, at = anatomy or self.aim(), at or self.patient.study_at
        ct = self.series(anatomy.reference.volume, at, scanner="planning_ct", machine="CT1")[0]
        rois = {(t.name, "PTV"): t.contours_mm for t in anatomy.reference.targets}
        structures = self.send(rt_objects.structure_set(self.patient, ct, rois, at + 60 * MINUTE))
        unplanned = Planned(anatomy, ct, structures, Dataset(), ())
        return self.another_plan(unplanned, label, fractions, at=at + 180 * MINUTE, **design)

    def another_plan(
        self,
        on: Planned,
        label: str,
        fractions: int,
        *,
        isocentres_mm: Sequence[Vector] = (),
        **design: Any,
    ) -> Planned:
        """On the same image and structures, with two arcs for each isocentre."""
        points_mm = isocentres_mm or [on.anatomy.reference.isocentre_mm]
        beams = tuple(
            BeamDesign(number, point_mm, round(self.rng.uniform(150, 320), 1))
            for number, point_mm in enumerate((p for p in points_mm for _ in range(2)), 1)
        )
        design.setdefault("dose_per_fraction_gy", 2.0)
        design.setdefault("at", self.patient.study_at + 240 * MINUTE)
        dataset = rt_objects.plan(
            self.patient,
            on.structures,
            beams,
            label=label,
            machine=self.machine,
            fractions=fractions,
            position=self.position,
            **design,
        )
        return replace(on, dataset=self.send(dataset), beams=beams)

    def usual_day(self, **changes: Any) -> Day:
        spread_mm = 2.0 if self.region is Region.HEAD_NECK else 3.5
        day = Day(
            setup_mm=as_vector(self.rng.normal(0, spread_mm, 3)),
            setup_deg=as_vector(self.rng.normal(0, 0.7, 3)),
            soft_tissue_mm=as_vector(self.rng.normal(0, 1.8, 3)),
            prone=self.position.endswith("P"),
        )
        return replace(day, **changes)

    def scan(
        self,
        plan: Planned,
        at: datetime,
        day: Day | None = None,
        *,
        of: SimulatedPlan | None = None,
        couch: Couch | None = None,
    ) -> Taken:
        """`of` puts other anatomy at the isocentre, and it is matched as if it were the plan's."""
        simulated = simulate_scan(
            of or plan.anatomy, self.rng, day or self.usual_day(), voxel_mm=self.scan_voxel_mm
        )
        if of:
            offset_mm = np.subtract(plan.anatomy.reference.isocentre_mm, of.reference.isocentre_mm)
            simulated = replace(simulated, match=rigid(offset_mm) @ simulated.match)
        couch = couch or Couch(as_vector(self.rng.normal(self._usual_couch_mm, 4), 1), (0, 0, 0))
        return Taken(simulated, self.cbct(simulated.volume, plan, at, couch), couch)

    def cbct(
        self, volume: Volume, plan: Planned, at: datetime, couch: Couch, **more: Any
    ) -> list[Dataset]:
        lateral_mm, longitudinal_mm, vertical_mm = couch.position_mm
        pitch_deg, roll_deg, rotation = couch.angles_deg
        headers = item_of(
            ReferencedInstanceSequence=[plan_reference(plan.uid)],
            TableTopLateralPosition=lateral_mm,
            TableTopLongitudinalPosition=longitudinal_mm,
            TableHeight=-vertical_mm,
            TableTopPitchAngle=pitch_deg,
            TableTopRollAngle=roll_deg,
            PatientSupportAngle=rotation,
        )
        images = self.series(volume, at, machine=self.machine, **more)
        for image in images:
            image.update(headers)
        return images

    def series(self, volume: Volume, at: datetime, **how: Any) -> list[Dataset]:
        images = ct_series(
            volume,
            patient_id="",
            patient_name="",
            acquired_at=at,
            patient_position=self.position,
            **how,
        )
        return [self.send(self.patient.sign(image)) for image in images]

    def match(
        self, taken: Taken, plan: Planned, at: datetime, off_mm: Vector = (0, 0, 0), **how: Any
    ) -> Matrix:
        """A therapist's match, which is never exact."""
        matrix = rigid(self.rng.normal(off_mm, 0.3)) @ taken.simulated.match
        self.send(
            rt_objects.registration(self.patient, taken.images[0], plan.ct, matrix, at, **how)
        )
        return matrix

    def couch_at(self, taken: Taken, matrix: Matrix, isocentre_mm: Vector) -> Couch:
        axes = couch_axes(self.position)
        assert axes is not None
        move_mm = taken.simulated.isocentre_mm - carry(invert(matrix), isocentre_mm)
        return moved(taken.couch, axes, self.rng.normal(move_mm, 0.1), rotation_deg(matrix))

    def beams(
        self, plan: Planned, at: datetime, taken: Taken | None = None, matrix: Matrix | None = None
    ) -> list[Beam]:
        """The plan's next fraction, given in full where the match says."""
        number = self._counts[plan.uid] = self._counts.get(plan.uid, 0) + 1
        couch = Couch(as_vector(self._usual_couch_mm, 1), (0, 0, 0))
        return [
            Beam(
                plan.uid,
                "",
                self.machine,
                at + 2 * index * MINUTE,
                beam.number,
                f"Arc {beam.number}",
                number,
                mu=beam.mu,
                termination="NORMAL",
                couch=couch
                if taken is None or matrix is None
                else self.couch_at(taken, matrix, beam.isocentre_mm),
            )
            for index, beam in enumerate(plan.beams)
        ]

    def treat(self, beams: Sequence[Beam], error: Check | None = None) -> None:
        self.send(rt_objects.record(self.patient, beams))
        self.note(beams, error)

    def note(self, beams: Sequence[Beam], error: Check | None = None) -> None:
        assert beams[0].at is not None
        self.truths.append(Truth(self.patient_id, beams[0].plan_uid, beams[0].at, error))

    def set_up(
        self,
        plan: Planned,
        at: datetime,
        day: Day | None = None,
        off_mm: Vector = (0, 0, 0),
        of: SimulatedPlan | None = None,
    ) -> list[Beam]:
        """Scan and match, and return the beams that would follow."""
        taken = self.scan(plan, at, day, of=of)
        matrix = self.match(taken, plan, at + 3 * MINUTE, off_mm, into_scan=self.rng.random() < 0.3)
        return self.beams(plan, at + 10 * MINUTE, taken, matrix)

    def ordinary(self, plan: Planned, times: Sequence[datetime]) -> None:
        for at in times:
            self.treat(self.set_up(plan, at))

    def send(self, dataset: Dataset) -> Dataset:
        self.objects.append(dataset)
        return dataset

    def lose(self, datasets: Sequence[Dataset]) -> None:
        self.objects = [kept for kept in self.objects if not any(kept is lost for lost in datasets)]
