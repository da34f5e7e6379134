"""A cone-beam scan of a breathing patient, frame by frame, with the truth about each dome."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from isowatch.diaphragm.dome import SIDES, Dome, Side, mask_under
from isowatch.errors import InputError
from isowatch.geometry.anatomy import Anatomy
from isowatch.geometry.projection import ROLL_DEG, Frame, PanelGeometry
from isowatch.geometry.volume import Vector
from isowatch.region.shrink import Floats
from isowatch.simulate.breathing import Breathing
from isowatch.simulate.detector import Beam, expose
from isowatch.simulate.domes import DomeSurface, Outline, find_domes
from isowatch.simulate.projector import WATER_PER_MM, Body, Placement, line_integrals

RAY_SPACING_MM = 1.6  # at the isocentre; a finer panel is interpolated before its noise is added
CHEST_SWELL_PER_MM = 0.0006  # the chest deepens by this share for each mm that the domes descend


@dataclass(frozen=True)
class Machine:
    sad_mm: float
    sid_mm: float
    panel_mm: tuple[float, float]  # width and height
    offset_mm: float
    arc_deg: float
    columns: int = 1024

    @property
    def shape(self) -> tuple[int, int]:
        return round(self.columns * self.panel_mm[1] / self.panel_mm[0]), self.columns

    def geometry(self, angle_deg: float, position: str = "HFS") -> PanelGeometry:
        pixel_mm = self.panel_mm[0] / self.columns
        offset_mm = (self.offset_mm, 0.0)
        return PanelGeometry(
            angle_deg % 360, self.sad_mm, self.sid_mm, (pixel_mm, pixel_mm), offset_mm, position
        )


MACHINES = {
    "elekta-full-fan": Machine(1000, 1536, (409.6, 409.6), 0, 200),
    "elekta-half-fan": Machine(1000, 1536, (409.6, 409.6), -115, 360),
    "varian-full-fan": Machine(1000, 1500, (397.3, 298.0), 0, 200),
    "varian-half-fan": Machine(1000, 1500, (397.3, 298.0), -160, 360),
}


@dataclass(frozen=True)
class Patient:
    """A CT made ready to be projected many times."""

    body: Body
    domes: dict[Side, DomeSurface]

    @classmethod
    def prepare(cls, anatomy: Anatomy, bone_gain: float = 1.3) -> "Patient":
        body = Body.of(anatomy.volume, bone_gain)
        if not (body.attenuation > WATER_PER_MM / 2).any():
            raise InputError("The CT holds no body to scan.")
        return cls(body, find_domes(anatomy))

    @property
    def dome_level_mm(self) -> float | None:
        tops_mm = [dome.top_mm[2] for dome in self.domes.values()]
        return float(np.mean(tops_mm)) if tops_mm else None

    def section_mm(self, z_mm: float) -> NDArray[np.float64]:
        """[point, xy] of the tissue in the slice nearest this height that has any."""
        for index in np.argsort(np.abs(self.body.centres_mm(2) - z_mm)):
            rows, columns = np.nonzero(self.body.attenuation[:, :, index] > WATER_PER_MM / 2)
            if rows.size:
                break
        return np.column_stack([self.body.centres_mm(0)[columns], self.body.centres_mm(1)[rows]])

    def pick_isocentre(self, rng: np.random.Generator, z_mm: float | None = None) -> Vector:
        """As for a lung or liver tumour near the domes; anywhere, if the CT has none."""
        if z_mm is None:
            level_mm = self.dome_level_mm
            ends_mm = self.body.centres_mm(2)[[0, -1]]
            z_mm = rng.uniform(*ends_mm) if level_mm is None else level_mm + rng.uniform(-50, 70)
        section_mm = self.section_mm(z_mm)
        middle_mm = section_mm.mean(axis=0)
        x_mm, y_mm = middle_mm + rng.uniform(0, 0.7) * (rng.choice(section_mm) - middle_mm)
        return float(x_mm), float(y_mm), float(z_mm)

    def couch_drop_mm(self, placement: Placement, position: str = "HFS") -> float:
        """From the isocentre down to the patient's underside."""
        roll = np.radians(ROLL_DEG[position[2:]])
        from_isocentre_mm = self.section_mm(placement.isocentre_mm[2]) - placement.isocentre_mm[:2]
        downwards = np.array([-np.sin(roll), np.cos(roll)])
        return float((from_isocentre_mm * placement.size[:2] @ downwards).max()) + 5

    def breathed(self, placement: Placement, right_mm: float, left_mm: float) -> Placement:
        """With each dome lifted so far, and the lungs and belly deformed to match."""
        if self.dome_level_mm is None:
            return placement
        lifts_mm = dict(zip(SIDES, (right_mm, left_mm), strict=True))
        lift_mm = sum(np.float32(lifts_mm[side]) * d.mobility for side, d in self.domes.items())
        lift_mm /= np.maximum(sum(dome.mobility for dome in self.domes.values()), 1)
        wide, deep, tall = placement.size
        deep *= 1 - CHEST_SWELL_PER_MM * (right_mm + left_mm) / 2
        return replace(
            placement,
            size=(wide, deep, tall),
            lift_mm=np.asarray(lift_mm / tall, np.float32),
            lift_level_mm=self.dome_level_mm,
        )


@dataclass(frozen=True)
class TrueDome:
    dome: Dome  # the parabola fitted to the outline; `patient_z_mm` is the surface's highest point
    columns: NDArray[np.float64]  # the outline itself
    rows: NDArray[np.float64]
    in_view: bool  # the apex is on the panel and between the blades
    partly_in_view: bool  # some of the outline is

    def mask(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        return mask_under(self.columns, self.rows, shape, head_up=self.dome.curvature > 0)


@dataclass(frozen=True)
class SimulatedFrame:
    frame: Frame
    domes: dict[Side, TrueDome]  # of those that the CT holds, in view or not


@dataclass(frozen=True)
class ProjectionScan:
    """Iterate over it for the frames, which are made one at a time and are the same each time."""

    patient: Patient
    placement: Placement
    machine: Machine
    beam: Beam
    breathing: Breathing
    frames: int = 330
    frames_per_s: float = 5.5
    start_deg: float = 180.0
    clockwise: bool = True
    position: str = "HFS"
    seed: int = 0

    @classmethod
    def draw(
        cls,
        patient: Patient,
        rng: np.random.Generator,
        machine: Machine,
        isocentre_mm: Vector | None = None,
        position: str = "HFS",
    ) -> "ProjectionScan":
        """A clinical scan. Change any part of it with `dataclasses.replace`."""
        placement = Placement(isocentre_mm or patient.pick_isocentre(rng))
        return cls(
            patient,
            placement,
            machine,
            Beam.draw(rng, patient.couch_drop_mm(placement, position)),
            Breathing.draw(rng),
            start_deg=rng.uniform(0, 360),
            clockwise=rng.random() < 0.5,
            position=position,
            seed=int(rng.integers(2**31)),
        )

    def __len__(self) -> int:
        return self.frames

    def __iter__(self) -> Iterator[SimulatedFrame]:
        rng = np.random.default_rng(self.seed)
        times_s = np.arange(self.frames, dtype=np.float64) / self.frames_per_s
        step_deg = (1 if self.clockwise else -1) * self.machine.arc_deg / self.frames
        for index, lifts_mm in enumerate(self.breathing.lifts_mm(times_s, rng)):
            geometry = self.machine.geometry(self.start_deg + index * step_deg, self.position)
            placement = self.patient.breathed(self.placement, *lifts_mm)
            reading = expose(self._integrals(placement, geometry), geometry, self.beam, rng)
            frame = Frame(reading.round().astype(np.uint16), geometry, float(times_s[index]))
            truth = {
                side: self._truth(placement.from_ct(self.patient.body, dome.points_mm), geometry)
                for side, dome in self.patient.domes.items()
            }
            yield SimulatedFrame(frame, truth)

    def _integrals(self, placement: Placement, geometry: PanelGeometry) -> Floats:
        shape = np.array(self.machine.shape)
        size_mm = shape * geometry.pixel_mm[0]
        rays = np.minimum(shape, size_mm / geometry.magnification // RAY_SPACING_MM).astype(int)
        coarse = replace(geometry, pixel_mm=tuple((size_mm / rays)[::-1].tolist()))
        integrals = line_integrals(self.patient.body, placement, coarse, tuple(rays.tolist()))
        fine = Image.fromarray(integrals).resize(shape[::-1].tolist(), Image.Resampling.BICUBIC)
        return np.asarray(fine).clip(0)

    def _truth(self, points_mm: NDArray[np.float64], geometry: PanelGeometry) -> TrueDome:
        shape = self.machine.shape
        outline = Outline.of(points_mm, geometry)
        dome = Dome.of(outline.arc, geometry, shape)
        scale = geometry.magnification * (-1 if geometry.feet_first else 1)
        columns, rows = geometry.to_pixels(scale * outline.u_mm, scale * outline.v_mm, shape)
        left, right, top, bottom = self.beam.open_field(shape)
        return TrueDome(
            replace(dome, patient_z_mm=float(points_mm[:, 2].max())),
            columns,
            rows,
            in_view=left <= dome.column <= right and top <= dome.row <= bottom,
            partly_in_view=bool(
                ((columns >= left) & (columns <= right) & (rows >= top) & (rows <= bottom)).any()
            ),
        )
