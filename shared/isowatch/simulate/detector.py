"""What the beam, the couch and the panel make of clean line integrals."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from isowatch.geometry.projection import PanelGeometry
from isowatch.region.shrink import Floats
from isowatch.simulate.projector import WATER_PER_MM

FULL_SCALE = 60_000.0
SCATTER_REACH_MM = 70.0
PENUMBRA_MM = 1.5
BLADE_LEAKAGE = 0.002


@dataclass(frozen=True)
class Couch:
    """A hollow top under the isocentre, in the room's coordinates."""

    drop_mm: float
    sideways_mm: float = 0.0
    thickness_mm: float = 55.0
    skin_mm: float = 2.5  # as water
    rails_mm: float | None = None  # each rail's distance from the middle

    def line_integrals(self, geometry: PanelGeometry, u_mm: NDArray[np.float64]) -> Floats:
        """One for each column."""
        angle = np.radians(geometry.angle_deg or 0.0)
        to_source = np.array([np.sin(angle), np.cos(angle)])
        rays = np.outer(u_mm, [to_source[1], -to_source[0]]) - geometry.sid_mm * to_source
        rays /= np.linalg.norm(rays, axis=1, keepdims=True)
        rays[np.abs(rays) < 1e-9] = 1e-9

        def shell_mm(centre_mm: tuple[float, float], half_mm: tuple[float, float]) -> Floats:
            chords_mm = []
            for half in (np.array(half_mm), np.array(half_mm) - self.skin_mm):
                faces = np.array([-half, half]) + centre_mm - geometry.sad_mm * to_source
                reach = faces[:, None] / rays
                chords_mm.append((reach.max(0).min(1) - reach.min(0).max(1)).clip(0))
            # Foam fills it. Real skins are never flat enough to be seen wholly edge on.
            water_mm: Floats = (chords_mm[0] - chords_mm[1]).clip(max=50) + 0.04 * chords_mm[1]
            return water_mm

        middle_mm = -self.drop_mm - self.thickness_mm / 2
        water_mm = shell_mm((self.sideways_mm, middle_mm), (260, self.thickness_mm / 2))
        for rail_mm in (-self.rails_mm, self.rails_mm) if self.rails_mm else ():
            water_mm += 2 * shell_mm((self.sideways_mm + rail_mm, middle_mm - 65), (14, 35))
        return (WATER_PER_MM * water_mm).astype(np.float32)


@dataclass(frozen=True)
class Beam:
    """The defaults are a perfect machine."""

    photons_per_mm2: float | None = None  # counted in the open field, for one frame
    scatter: float = 0.0  # scatter over primary, for each unit of a uniform line integral
    hardening: float = 0.0
    bow_tie: float = 0.0  # its line integral far from the central ray
    bow_tie_mm: float = 150.0  # on the panel, where it reaches 63% of that
    couch: Couch | None = None
    blades: tuple[float, float, float, float] = (0, 0, 0, 0)  # shares hidden: left right top bottom
    saturation: float = 1.0  # the share of the open field that fills the panel's range
    stripes: float = 0.0  # spread of the gain among the panel's read-out chips
    seed: int = 0  # of the stripes

    @classmethod
    def draw(cls, rng: np.random.Generator, drop_mm: float = 120.0) -> "Beam":
        """A clinical machine, from good to poor. The couch is `drop_mm` under the isocentre."""
        rails_mm = rng.uniform(40, 200) if rng.random() < 0.2 else None
        couch = Couch(
            drop_mm, rng.uniform(-70, 70), rng.uniform(40, 75), rng.uniform(1.5, 4), rails_mm
        )
        hidden = rng.uniform(0, [0.1, 0.1, 0.22, 0.22]) * np.repeat(rng.random(2) < (0.25, 0.4), 2)
        return cls(
            photons_per_mm2=10 ** rng.uniform(4.4, 6),
            scatter=rng.uniform(0.03, 0.4),
            hardening=rng.uniform(0, 0.025),
            bow_tie=rng.uniform(1, 2.5) * (rng.random() < 0.7),
            bow_tie_mm=rng.uniform(110, 240),
            couch=couch,
            blades=tuple(hidden.tolist()),
            saturation=10 ** rng.uniform(-1.1, 0),
            stripes=rng.uniform(0, 0.015),
            seed=int(rng.integers(2**31)),
        )

    def open_field(self, shape: tuple[int, ...]) -> tuple[float, float, float, float]:
        """The first and last column, and the first and last row, between the blades."""
        left, right, top, bottom = self.blades
        rows, columns = shape
        edges = (left * columns, (1 - right) * columns, top * rows, (1 - bottom) * rows)
        return edges[0] - 0.5, edges[1] - 0.5, edges[2] - 0.5, edges[3] - 0.5


def expose(
    integrals: Floats, geometry: PanelGeometry, beam: Beam, rng: np.random.Generator
) -> Floats:
    """The panel's reading, from 0 to FULL_SCALE. About 0.2 ms for 128 × 128 pixels."""
    rows, columns = integrals.shape
    u_mm, _ = geometry.to_panel_mm(np.arange(columns), 0, integrals.shape)
    if beam.couch:
        integrals = np.add(integrals, beam.couch.line_integrals(geometry, u_mm), dtype=np.float32)
    integrals = np.asarray(integrals / (1 + np.float32(beam.hardening) * integrals), np.float32)
    across = np.exp(-beam.bow_tie * (1 - np.exp(-((u_mm / beam.bow_tie_mm) ** 2))))
    left, right, top, bottom = beam.open_field(integrals.shape)
    across *= _between_blades(columns, left, right, geometry.pixel_mm[0])
    down = _between_blades(rows, top, bottom, geometry.pixel_mm[1])
    signal = np.exp(-integrals) * across.astype(np.float32) * down[:, None]
    if beam.scatter:
        gather_down, spread_down = _wide_blur(rows, round(rows * geometry.pixel_mm[1], -1))
        gather, spread = _wide_blur(columns, round(columns * geometry.pixel_mm[0], -1))
        coarse = np.float32(beam.scatter) * gather_down @ (signal * integrals) @ gather.T
        signal += spread_down @ coarse @ spread.T
    if beam.photons_per_mm2:
        photons = np.float32(beam.photons_per_mm2 * geometry.pixel_mm[0] * geometry.pixel_mm[1])
        read_out = np.float32(2e-4)  # electronic noise, as the signal that would be as noisy
        noise = rng.standard_normal(signal.shape, np.float32)
        signal += noise * np.sqrt((signal + read_out) / photons)
    if beam.stripes:
        gains = np.random.default_rng(beam.seed).normal(1, beam.stripes, (2, 8)).astype(np.float32)
        signal *= gains[0, np.arange(columns) * 8 // columns]
        signal *= gains[1, np.arange(rows) * 2 // rows, None]
    reading: Floats = (signal * np.float32(FULL_SCALE / beam.saturation)).clip(0, FULL_SCALE)
    return reading


def _between_blades(count: int, first: float, last: float, pixel_mm: float) -> Floats:
    """A blade at the panel's edge is taken to be wide open."""
    pixels = np.arange(count)
    inside = np.minimum(
        pixels - (first if first > -0.5 else -np.inf),
        (last if last < count - 0.5 else np.inf) - pixels,
    )
    passed = (0.5 + 0.5 * np.tanh(inside * pixel_mm / PENUMBRA_MM)).clip(BLADE_LEAKAGE)
    return np.asarray(passed, np.float32)


@lru_cache(maxsize=256)
def _wide_blur(count: int, length_mm: float) -> tuple[Floats, Floats]:
    """A blur along one axis, as a matrix onto a few knots and one back."""
    distance_mm = (np.linspace(0, 1, 10)[:, None] - np.linspace(0, 1, count)) * length_mm
    weights = np.exp(-((distance_mm / SCATTER_REACH_MM) ** 2)).astype(np.float32) + 0.02
    return weights / weights.sum(axis=1, keepdims=True), (weights / weights.sum(axis=0)).T
