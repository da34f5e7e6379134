"""What real frames show and the CTs lack: arms, gas, implants, flat phantoms, display curves."""

import numpy as np
from PIL import Image
from scipy import ndimage

from isowatch.projection.normalise import Floats
from isowatch.simulate.projector import WATER_PER_MM


class Sheet:
    """Line integrals to paint on, in mm at the isocentre from the sheet's middle."""

    def __init__(self, integrals: Floats, pixel_mm: float, rng: np.random.Generator) -> None:
        self.integrals, self.pixel_mm, self.rng = integrals, pixel_mm, rng
        rows, columns = (np.arange(n, dtype=np.float32) - (n - 1) / 2 for n in integrals.shape)
        self.u_mm, self.v_mm = columns * pixel_mm, -rows[:, None] * pixel_mm

    def smooth_noise(self, grain_mm: float) -> Floats:
        shape = np.array(self.integrals.shape)
        knots = self.rng.standard_normal((shape * self.pixel_mm // grain_mm + 2).astype(int), "f4")
        size = shape[::-1].tolist()
        return np.asarray(Image.fromarray(knots).resize(size, Image.Resampling.BICUBIC))

    def axes_mm(self, turn: float, reach: float = 1.0) -> tuple[Floats, Floats]:
        """Across and along something that lies at a random place, turned from upright."""
        u_mm, v_mm = (mm - reach * self.rng.uniform(-1, 1) * mm.max() for mm in self._grid)
        sin, cos = np.float32(np.sin(turn)), np.float32(np.cos(turn))
        return u_mm * cos + v_mm * sin, v_mm * cos - u_mm * sin

    @property
    def _grid(self) -> tuple[Floats, Floats]:
        return self.u_mm, self.v_mm

    def add_arm(self) -> None:
        across_mm, _ = self.axes_mm(self.rng.normal(0, 0.2))
        for radius_mm in (self.rng.uniform(30, 52), self.rng.uniform(8, 12)):  # flesh, then bone
            self.integrals += 2 * WATER_PER_MM * np.sqrt((radius_mm**2 - across_mm**2).clip(0))

    def add_gas(self, from_mm: float, to_mm: float) -> None:
        """Bowel gas between two heights."""
        rng = self.rng
        loops = (self.smooth_noise(rng.uniform(14, 50)) - rng.uniform(0.2, 1.4)).clip(0, 1)
        inside = (np.minimum(self.v_mm - from_mm, to_mm - self.v_mm) / 25).clip(0, 1)
        thick = (self.integrals - 2.5).clip(0, 1)
        self.integrals -= rng.uniform(0.25, 1.0) * np.sqrt(loops) * inside * thick

    def add_solid(self, half_mm: tuple[float, float], depth: float, reach: float = 1.0) -> None:
        """A disc or a plate. A negative `depth` is a hole."""
        turn = self.rng.uniform(0, np.pi) * (self.rng.random() < 0.7)
        across_mm, along_mm = self.axes_mm(turn, reach)
        if self.rng.random() < 0.5:
            inside_mm = (1 - np.hypot(across_mm / half_mm[0], along_mm / half_mm[1])) * min(half_mm)
        else:
            inside_mm = np.minimum(half_mm[0] - np.abs(across_mm), half_mm[1] - np.abs(along_mm))
        self._paint(inside_mm, depth)

    def add_implants(self) -> None:
        """Prostheses, rods, ports, leads, fillings and a radiograph's markers."""
        for _ in range(self.rng.integers(1, 4)):
            width_mm = 10 ** self.rng.uniform(0, 1.4)
            length_mm = width_mm if self.rng.random() < 0.5 else self.rng.uniform(width_mm, 90)
            self.add_solid((width_mm, length_mm), self.rng.uniform(0.3, 2.5))

    def add_flat_phantom(self) -> None:
        """A plate with rings, bars and inserts, such as those for contrast and resolution."""
        rng = self.rng
        half_mm, turn = rng.uniform(40, 130), rng.uniform(0, np.pi) * rng.integers(2)
        across_mm, along_mm = self.axes_mm(turn, 0.2)
        round_mm = np.hypot(across_mm, along_mm)
        square_mm = np.maximum(np.abs(across_mm), np.abs(along_mm) * rng.choice([1, 1, 1.4]))
        depth = 10 ** rng.uniform(-1, 0.4)
        for share in (1, *rng.uniform(0.15, 1, rng.integers(5))):  # nested discs and squares
            inside_mm = share * half_mm - (round_mm if rng.random() < 0.6 else square_mm)
            self._paint(inside_mm, depth * (1 if share == 1 else rng.normal(0.2, 0.7)))
        for _ in range(rng.integers(3)):  # rings, and circles of dots
            radius_mm, size_mm = rng.uniform(0.3, 0.95) * half_mm, rng.uniform(1, 6)
            count = int(rng.integers(6, 30) * rng.integers(2))
            round_ring = np.arctan2(across_mm, along_mm) * count / (2 * np.pi)
            aside_mm = (round_ring - round_ring.round()) * 2 * np.pi * radius_mm / max(count, 1)
            self._paint(size_mm - np.hypot(round_mm - radius_mm, aside_mm), rng.normal(0, depth))
        if rng.random() < 0.5:  # bars, or a grid
            pitch_mm = rng.uniform(6, 25)
            bars_mm = np.abs(across_mm % pitch_mm - pitch_mm / 2)
            if rng.random() < 0.5:
                bars_mm = np.minimum(bars_mm, np.abs(along_mm % pitch_mm - pitch_mm / 2))
            patch_mm = rng.uniform(0.2, 1) * half_mm - square_mm
            self._paint(np.minimum(pitch_mm / 5 - bars_mm, patch_mm), rng.normal(0, depth))
        self._add_inserts(half_mm, depth)

    def add_round_phantom(self) -> None:
        """A ball, or a cylinder that lies any way."""
        rng = self.rng
        radius_mm = rng.uniform(30, 170)
        across_mm, along_mm = self.axes_mm(rng.choice([0, 0, 0, np.pi / 2, rng.uniform(0, 3)]), 0.5)
        depth_mm = rng.uniform(1.3, 2.6)
        if rng.random() < 0.35:
            across_mm = np.hypot(across_mm, along_mm * rng.uniform(0.7, 1))
        else:
            depth_mm *= (0.5 + (rng.uniform(50, 200) - np.abs(along_mm)) / 15).clip(0, 1)
        self.integrals += WATER_PER_MM * depth_mm * np.sqrt((radius_mm**2 - across_mm**2).clip(0))
        self._add_inserts(radius_mm, 0.5)

    def add_small_field(self) -> None:
        """A beam through a cone or between jaws, or no beam at all."""
        self.integrals += np.float32(self.rng.uniform(2, 8))
        if self.rng.random() < 0.6:  # scatter fades into the dark
            self.integrals += np.hypot(*self.axes_mm(0, 0.15)) / self.rng.uniform(15, 80)
        for _ in range(self.rng.integers(4)):
            self.add_solid((self.rng.uniform(4, 60),) * 2, -self.rng.uniform(1, 5), 0.2)
        if self.rng.random() < 0.5:  # leakage between the leaves
            self.add_solid((self.rng.uniform(1, 5), 300), -self.rng.uniform(0.3, 2), 0.2)

    def _add_inserts(self, half_mm: float, depth: float) -> None:
        for _ in range(self.rng.integers(0, 10) * self.rng.integers(2)):
            size_mm = half_mm * 10 ** self.rng.uniform(-1.4, -0.5)
            halves_mm = (size_mm, size_mm * self.rng.choice([1, 1, 0.2]))
            self.add_solid(halves_mm, self.rng.normal(0.4, 1.2) * depth, half_mm / 220)

    def _paint(self, inside_mm: np.ndarray, depth: float) -> None:
        self.integrals += np.float32(depth) * (0.5 + inside_mm / self.pixel_mm).clip(0, 1)

    def end_at(self, height_mm: float, side: int, *, air: bool) -> None:
        """As if the CT ended there, above (1) or below (-1)."""
        beyond_mm = side * (self.v_mm - height_mm)
        if air:  # the cone sees the cut face at a slant
            ramp_mm = self.pixel_mm + abs(height_mm) * self.rng.uniform(0.1, 0.3)
            self.integrals *= (0.5 - beyond_mm / ramp_mm).clip(0, 1)
        else:
            last = self.integrals[np.abs(beyond_mm).argmin()].copy()
            self.integrals[beyond_mm[:, 0] > 0] = last

    def warp(self, turn: float, sway_mm: float) -> None:
        """Turn about the middle, and bend: mostly sideways, so that heights stay nearly true."""
        sin, cos = np.sin(turn), np.cos(turn)
        u_mm = self.u_mm * cos + self.v_mm * sin + sway_mm * self.smooth_noise(110)
        v_mm = self.v_mm * cos - self.u_mm * sin + sway_mm / 4 * self.smooth_noise(80)
        at = [(self.v_mm.max() - v_mm) / self.pixel_mm, (u_mm - self.u_mm[0]) / self.pixel_mm]
        self.integrals = ndimage.map_coordinates(self.integrals, at, order=1, mode="nearest")


def as_exported(reading: Floats, rng: np.random.Generator) -> Floats:
    """What a reader makes of a frame whose pixels are not plainly proportional to radiation."""
    brightest = float(reading.max()) or 1.0
    attenuation = -np.log((reading / brightest).clip(3e-4))
    choice = rng.random()
    if choice < 0.2:  # inverted from another top than the reader takes
        return reading + brightest * 10 ** rng.uniform(-3, -0.3)
    if choice < 0.5:  # line integrals that nothing declares
        top = attenuation.max() * (1 + 10 ** rng.uniform(-3, 0.3))
        return np.asarray(top - attenuation, np.float32)
    # A radiograph: edges enhanced, windowed, and put through a film's curve.
    attenuation -= rng.uniform(0, 0.7) * ndimage.uniform_filter(attenuation, rng.integers(5, 25))
    low, high = np.quantile(attenuation[::3, ::3], [rng.uniform(0, 0.15), rng.uniform(0.93, 1)])
    shown = ((attenuation - low) / (high - low + 1e-6)).clip(0, 1) ** rng.uniform(0.6, 1.7)
    return np.asarray(np.exp(-rng.uniform(2, 5) * shown), np.float32)
