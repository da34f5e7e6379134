"""Values on a grid of cubes. Filters are matrix products, which BLAS does ten times as fast."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from isowatch.geometry.rigid import Matrix, Points
from isowatch.geometry.volume import AIR_HU, Volume
from isowatch.region.shrink import DENSEST_HU, Floats, Mask

_SLAB = 16  # slices converted at a time, so that they stay in the cache


@dataclass(frozen=True, eq=False)
class Cubes:
    """Indexed [z, y, x], along the patient axes. NaN marks what was not seen."""

    values: Floats
    origin_mm: Points  # x, y, z of the first centre
    pixel_mm: float

    def holding(self, values: NDArray[Any]) -> "Cubes":
        return replace(self, values=values.astype(np.float32, copy=False))

    def axis_mm(self, axis: int) -> Points:
        return np.asarray(
            self.origin_mm[axis] + self.pixel_mm * np.arange(self.values.shape[2 - axis])
        )

    def positions_mm(self, indices: NDArray[Any]) -> Points:
        """Of rows of (slice, row, column)."""
        return np.asarray(indices[..., ::-1] * self.pixel_mm + self.origin_mm)

    def at(self, points_mm: Points, outside: float = np.nan) -> Floats:
        indices = np.moveaxis((points_mm - self.origin_mm)[..., ::-1] / self.pixel_mm, -1, 0)
        values: Floats = ndimage.map_coordinates(self.values, indices, order=1, cval=outside)
        return values

    def onto(self, other: "Cubes") -> Floats:
        """The values on another grid in the same frame; the edges run on."""
        z, y, x = (
            _linear(self.axis_mm(axis), other.axis_mm(axis), self.pixel_mm) for axis in (2, 1, 0)
        )
        return _apply(self.values, z, y, x)

    def through(self, into_own_frame: Matrix, grid: "Cubes", outside: float = np.nan) -> "Cubes":
        """The values on a grid in another frame."""
        moved = sitk.Resample(
            self.to_image(),
            grid.to_image(),
            sitk.AffineTransform(
                into_own_frame[:3, :3].ravel().tolist(), into_own_frame[:3, 3].tolist()
            ),
            defaultPixelValue=outside,
        )
        return grid.holding(sitk.GetArrayFromImage(moved))

    def to_image(self) -> sitk.Image:
        image = sitk.GetImageFromArray(self.values)
        image.SetSpacing((self.pixel_mm,) * 3)
        image.SetOrigin(self.origin_mm.tolist())
        return image


def blank(low_mm: ArrayLike, high_mm: ArrayLike, pixel_mm: float) -> Cubes:
    counts = (np.subtract(high_mm, low_mm) // pixel_mm + 1).clip(1).astype(int)
    return Cubes(np.zeros(counts[::-1], np.float32), np.array(low_mm, float), pixel_mm)


def extent_mm(volume: Volume) -> tuple[Points, Points]:
    low_mm = np.array(volume.origin_mm, float)
    return low_mm, low_mm + (np.array(volume.hu.shape[::-1]) - 1) * volume.spacing_mm


def read_density(
    volume: Volume, grid: Cubes, blur_mm: float, densest_hu: float = DENSEST_HU
) -> Cubes:
    """Density against water on the grid, blurred to about the same sharpness from any source."""
    parts, weights = [], []
    for axis, centres_mm in ((2, volume.z_mm), (1, volume.y_mm), (0, volume.x_mm)):
        spacing_mm, wanted_mm = volume.spacing_mm[axis], grid.axis_mm(axis)
        step = max(1, int(0.7 * blur_mm / spacing_mm))
        sigma_mm = np.sqrt(max(blur_mm**2 - (0.4 * spacing_mm) ** 2, (0.5 * spacing_mm) ** 2))
        first, last = np.searchsorted(centres_mm, wanted_mm[[0, -1]] + sigma_mm * np.r_[-3, 3])
        first = min(first, len(centres_mm) - 1)
        parts.append(slice(first, max(last, first + 1), step))
        weights.append(_gaussian(centres_mm[parts[-1]], wanted_mm, sigma_mm))
    hu = volume.hu[tuple(parts)]
    planes = np.empty((len(hu), *grid.values.shape[1:]), np.float32)
    for start in range(0, len(hu), _SLAB):
        slab = hu[start : start + _SLAB].astype(np.float32)
        slab.clip(AIR_HU, densest_hu, out=slab)
        slab -= AIR_HU
        planes[start : start + _SLAB] = weights[1] @ slab @ weights[2].T
    return grid.holding(np.tensordot(weights[0] / np.float32(-AIR_HU), planes, 1))


def smooth(values: NDArray[Any], sigma_pixels: float) -> Floats:
    z, y, x = (_kernel(count, sigma_pixels) for count in values.shape)
    return _apply(values.astype(np.float32, copy=False), z, y, x)


def smooth_within(values: Floats, mask: Mask, sigma_pixels: float) -> Floats:
    """The local mean of the masked values alone, so that the mask's edge leaves no trace."""
    return smooth(values * mask, sigma_pixels) / (smooth(mask, sigma_pixels) + np.float32(1e-6))


def dilate(mask: Mask, steps: int = 1) -> Mask:
    for _ in range(steps):
        grown = mask.copy()
        for axis in range(3):
            target, source = np.moveaxis(grown, axis, 0), np.moveaxis(mask, axis, 0)
            target[1:] |= source[:-1]
            target[:-1] |= source[1:]
        mask = grown
    return mask


def erode(mask: Mask, steps: int = 1) -> Mask:
    return ~dilate(~mask, steps)


def _apply(values: Floats, z: Floats, y: Floats, x: Floats) -> Floats:
    return np.tensordot(z, y @ values @ x.T, 1)


@lru_cache(maxsize=64)
def _kernel(count: int, sigma: float) -> Floats:
    centres = np.arange(count, dtype=np.float64)
    return _gaussian(centres, centres, sigma)


def _gaussian(source: Points, wanted: Points, sigma: float) -> Floats:
    distance = np.abs(wanted[:, None] - source) / sigma
    weights = np.exp(-(distance**2) / 2) * (distance < 4)  # tiny weights are slow: denormals
    return np.asarray(weights / (weights.sum(axis=1, keepdims=True) + 1e-9), np.float32)


def _linear(source: Points, wanted: Points, step: float) -> Floats:
    distance = np.abs(wanted.clip(source[0], source[-1])[:, None] - source) / step
    return np.asarray((1 - distance).clip(0), np.float32)
