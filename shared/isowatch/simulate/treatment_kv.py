"""The kV images of a simulated treatment: a set-up pair, or a CBCT's projections."""

from dataclasses import replace
from datetime import datetime

import numpy as np

from isowatch.formats import rt_image
from isowatch.geometry.rigid import as_vector
from isowatch.geometry.volume import Vector
from isowatch.simulate.breathing import Breathing
from isowatch.simulate.projections import MACHINES, Patient, ProjectionScan
from isowatch.simulate.treatment import Planned, Treatment

_PANEL = replace(MACHINES["elekta-full-fan"], columns=256)


class KvImager:
    def __init__(self, treatment: Treatment) -> None:
        self._treatment, self.patient = treatment, Patient.prepare(treatment.anatomy)

    def pair(self, plan: Planned, at: datetime) -> None:
        scan = self._scan(plan.anatomy.reference.isocentre_mm)
        self._send(replace(scan, machine=replace(_PANEL, arc_deg=180), frames=2, start_deg=0), at)

    def projections(
        self, at: datetime, isocentre_mm: Vector, breathing: Breathing, raised_mm: float = 0
    ) -> None:
        """`raised_mm` is how much higher than in the planning CT the diaphragm stands."""
        scan = self._scan(as_vector(np.subtract(isocentre_mm, (0, 0, raised_mm))))
        self._send(replace(scan, breathing=breathing, frames=90, frames_per_s=4), at)

    def _scan(self, isocentre_mm: Vector) -> ProjectionScan:
        treatment = self._treatment
        return ProjectionScan.draw(
            self.patient, treatment.rng, _PANEL, isocentre_mm, treatment.position
        )

    def _send(self, scan: ProjectionScan, at: datetime) -> None:
        treatment = self._treatment
        shared = rt_image.ProjectionScan(machine=treatment.machine, started_at=at)
        image = rt_image.rt_image([simulated.frame for simulated in scan], shared, 1)
        treatment.send(treatment.patient.sign(image))
