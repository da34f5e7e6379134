"""What a CT and a CBCT of one patient have in common: the pattern of edges under the skin.

Shading is divided out. Gas, lung and metal are compressed, so that they cannot outshout bone and
fat. The skin and the field's rim leave no edge, so weight loss and truncation move no match.
"""

from copy import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from isowatch.geometry.rigid import Points
from isowatch.geometry.volume import Volume
from isowatch.matching import grids
from isowatch.matching.grids import Cubes
from isowatch.region.body import PIXEL_MM, TISSUE_DENSITY, coarse_body, wear
from isowatch.region.shrink import FAINTEST_TISSUE_HU, Floats, Mask, refuse_oversized

BLUR_PIXELS = 0.75
BACKGROUND_PIXELS = 2.0
SHADING_MM = 14.0
BONE_CONTRAST = 0.16  # over the soft tissue round it
_DARK, _BRIGHT, _EDGE = np.float32(0.05), np.float32(0.2), np.float32(0.08)


@dataclass(frozen=True, eq=False)
class Texture:
    contrast: Cubes  # density over that of the soft tissue nearby, less one
    inside: Mask  # under the skin and within the field

    @cached_property
    def edges(self) -> Cubes:
        return self.contrast.holding(band_pass(compress(self.contrast.values), self.inside))

    @cached_property
    def bone(self) -> Mask:
        return (self.contrast.values > BONE_CONTRAST) & self.inside


@dataclass(frozen=True)
class Section:
    midline_mm: float
    width_mm: float


class Tissue:
    """A volume's body on a coarse grid, and any part of it on a fine one."""

    def __init__(self, volume: Volume) -> None:
        refuse_oversized(volume)
        self.volume = volume
        density = grids.read_density(volume, _grid_round_body(volume), BLUR_PIXELS * PIXEL_MM)
        thick = wear(wear(density.values > 1 + FAINTEST_TISSUE_HU / 1000))
        water = float(np.median(density.values[thick]).clip(0.5, 1.5)) if thick.any() else 1.0
        self.water = water  # the density that this scan gives to soft tissue
        self.density = density.holding(density.values / np.float32(water))
        self.body = coarse_body(self.density.values)
        self._hull = density.holding(grids.erode(_between(self.body)))
        self._level = density.holding(_soft_tissue_level(self.density.values, self.body) * water)
        self.coarse = self._texture(density)

    @property
    def litres(self) -> float:
        return np.count_nonzero(self.coarse.inside) * PIXEL_MM**3 / 1e6

    @property
    def length_mm(self) -> float:
        return float(np.count_nonzero(self.body.any(axis=(1, 2))) * PIXEL_MM)

    def section(self, z_mm: float) -> Section | None:
        level = np.abs(self.density.axis_mm(2) - z_mm) < 20
        amounts, x_mm = self.body[level].sum(axis=(0, 1)), self.density.axis_mm(0)
        if not amounts.any():
            return None
        width_mm = np.ptp(x_mm[amounts > 0.25 * amounts.max()])
        return Section(float(np.average(x_mm, weights=amounts)), float(width_mm))

    def sample_mm(self) -> Points:
        """Points spread through the body, 12 mm apart."""
        return self.density.positions_mm(np.argwhere(self.coarse.inside[::3, ::3, ::3]) * 3)

    def fine(self, low_mm: Points, high_mm: Points, pixel_mm: float) -> Texture:
        """The part of a box that the body's own box holds."""
        first_mm = self.density.origin_mm
        last_mm = self.density.positions_mm(np.array(self.body.shape) - 1)
        grid = grids.blank(
            low_mm.clip(first_mm, last_mm), high_mm.clip(first_mm, last_mm), pixel_mm
        )
        return self._texture(grids.read_density(self.volume, grid, BLUR_PIXELS * pixel_mm))

    def mirrored(self) -> "Tissue":
        """With left and right exchanged, about x = 0."""

        def flip(cubes: Cubes) -> Cubes:
            origin_mm = np.r_[-cubes.axis_mm(0)[-1], cubes.origin_mm[1:]]
            return Cubes(cubes.values[..., ::-1].copy(), origin_mm, cubes.pixel_mm)

        other = copy(self)
        other.volume = self.volume.mirrored()
        other.body = self.body[..., ::-1]
        other.density, other._hull, other._level = map(
            flip, (self.density, self._hull, self._level)
        )
        other.coarse = Texture(flip(self.coarse.contrast), self.coarse.inside[..., ::-1])
        return other

    def _texture(self, density: Cubes) -> Texture:
        contrast = density.values / self._level.onto(density) - 1
        return Texture(density.holding(contrast), self._hull.onto(density) > 0.4)


def compress(contrast: Floats) -> Floats:
    scale = np.where(contrast < 0, _DARK, _BRIGHT)
    compressed: Floats = scale * np.arcsinh(contrast / scale)
    return compressed


def band_pass(values: Floats, seen: Mask, sigma_pixels: float = BACKGROUND_PIXELS) -> Floats:
    edges = np.tanh((values - grids.smooth_within(values, seen, sigma_pixels)) / _EDGE)
    return np.where(seen, edges, np.float32(np.nan))


def _grid_round_body(volume: Volume) -> Cubes:
    low_mm, high_mm = grids.extent_mm(volume)
    z, y, x = (max(1, int(6 / spacing_mm)) for spacing_mm in volume.spacing_mm[::-1])
    solid = volume.hu[::z, ::y, ::x] > FAINTEST_TISSUE_HU
    thick = np.asarray(wear(solid).any(axis=0))
    if thick.any():
        for axis, centres_mm in enumerate((volume.x_mm[::x], volume.y_mm[::y])):
            first_mm, last_mm = centres_mm[thick.any(axis=axis)][[0, -1]]
            low_mm[axis] = max(low_mm[axis], first_mm - 24)
            high_mm[axis] = min(high_mm[axis], last_mm + 24)
    return grids.blank(low_mm, high_mm, PIXEL_MM)


def _between(body: Mask) -> Mask:
    """With body on both sides in its slice: takes in the lung that a small field cuts open."""
    inside = body.copy()
    for axis in (1, 2):
        after = np.logical_or.accumulate(body, axis)
        inside |= after & np.flip(np.logical_or.accumulate(np.flip(body, axis), axis), axis)
    return inside


def _soft_tissue_level(density: Floats, body: Mask) -> Floats:
    """The density that soft tissue would have at each place: cupping, glow and all."""
    tissue = grids.erode(body & (density > TISSUE_DENSITY))
    sigma = SHADING_MM / PIXEL_MM
    prior = np.float32(0.002)  # far from any tissue, the scan's own median
    weight = grids.smooth(tissue, sigma) + prior
    level = (grids.smooth(density.clip(max=1.6) * tissue, sigma) + prior) / weight
    without_bone = np.minimum(density, level + np.float32(0.03))
    return (grids.smooth(without_bone * tissue, sigma) + prior) / weight
