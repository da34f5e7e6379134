"""Another build and pose for a CT: a smooth map from the scan's grid into the source's."""

from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from isowatch.geometry.volume import Vector, Volume
from isowatch.region.shrink import Floats

KNOTS = 7  # a side; odd, so that one column of them is the scan's axis


@dataclass(frozen=True)
class Grid:
    """A scan's voxel centres, measured from the isocentre. Slices are square."""

    across_mm: Floats
    z_mm: Floats

    @classmethod
    def covering(cls, diameter_mm: float, matrix: int, length_mm: float, slices: int) -> "Grid":
        across_mm, z_mm = (
            ((np.arange(count) + 0.5) / count - 0.5).astype(np.float32) * np.float32(size_mm)
            for count, size_mm in ((matrix, diameter_mm), (slices, length_mm))
        )
        return cls(across_mm, z_mm)

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.z_mm), len(self.across_mm), len(self.across_mm)

    @property
    def spacing_mm(self) -> Vector:
        pixel_mm = float(np.ptp(self.across_mm)) / (len(self.across_mm) - 1)
        slice_mm = float(np.ptp(self.z_mm)) / (len(self.z_mm) - 1)
        return round(pixel_mm, 5), round(pixel_mm, 5), round(slice_mm, 5)

    @property
    def radius_mm(self) -> Floats:
        return np.hypot(self.across_mm[:, None], self.across_mm)

    def spread(self, knots: NDArray[np.floating]) -> Floats:
        """Values at knots that run from the grid's first voxel to its last, at every voxel."""
        along, down, across = (
            _interpolation(count, size) for count, size in zip(knots.shape, self.shape, strict=True)
        )
        return down @ np.tensordot(along, knots.astype(np.float32), 1) @ across.T


@dataclass(frozen=True)
class Pose:
    grid: Grid
    knots_mm: NDArray[np.float64]  # [z, y, x, (x, y, z)]: where each knot lies in the source
    size: float  # against the source's

    @classmethod
    def draw(
        cls, rng: np.random.Generator, grid: Grid, isocentre_mm: Vector, *, reshape: bool
    ) -> "Pose":
        across_mm = np.linspace(grid.across_mm[0], grid.across_mm[-1], KNOTS)
        z, y, x = np.meshgrid(
            np.linspace(grid.z_mm[0], grid.z_mm[-1], KNOTS), across_mm, across_mm, indexing="ij"
        )
        knots_mm = np.stack([x, y, z], axis=-1)
        size = 1.0
        if reshape:
            is_child = rng.random() < 0.12
            size = rng.uniform(0.55, 0.85) if is_child else rng.uniform(0.9, 1.1)
            stretch = size * np.exp(rng.normal(0, [0.07, 0.09, 0.06]))
            turn = Rotation.from_euler("xyz", rng.normal(0, [3.5, 2.5, 4]), degrees=True)
            warp = rng.normal(0, rng.uniform(0.02, 0.12) * np.diff(across_mm)[0], knots_mm.shape)
            # One shift for each height bends the spine and changes the proportions along it.
            warp += rng.normal(0, 0.035, (KNOTS, 1, 1, 3)) * np.ptp(grid.z_mm)
            warp = ndimage.gaussian_filter1d(warp, 1.5, axis=0)  # or long bones would zigzag
            warp[..., 2] *= 0.4
            knots_mm = (knots_mm + warp) @ turn.as_matrix() / stretch
        return cls(grid, knots_mm + isocentre_mm, size)

    def sample(self, volume: Volume, outside: float) -> Floats:
        """The volume's values on the scan's grid."""
        indices = (self.knots_mm - volume.origin_mm) / volume.spacing_mm
        x, y, z = (self.grid.spread(indices[..., axis]) for axis in range(3))
        values: Floats = _trilinear(volume.hu, z, y, x, outside)
        return values

    def scan_heights(self, source_z_mm: NDArray[np.float64]) -> NDArray[np.float64]:
        """Where heights in the source fall on the scan's axis, from the isocentre."""
        axis_mm = np.maximum.accumulate(self.knots_mm[:, KNOTS // 2, KNOTS // 2, 2])
        scan_mm = np.linspace(self.grid.z_mm[0], self.grid.z_mm[-1], KNOTS, dtype=np.float64)
        beyond_mm = source_z_mm - source_z_mm.clip(axis_mm[0], axis_mm[-1])
        slope = float(np.ptp(scan_mm) / np.ptp(axis_mm))
        return np.asarray(np.interp(source_z_mm, axis_mm, scan_mm) + beyond_mm * slope)


def _interpolation(knots: int, size: int) -> Floats:
    distance = np.abs(np.linspace(0, knots - 1, size)[:, None] - np.arange(knots))
    weights: Floats = (1 - distance).clip(0).astype(np.float32)
    return weights


@numba.njit(cache=True, fastmath=True)
def _trilinear(
    voxels: NDArray[np.int16], z: Floats, y: Floats, x: Floats, outside: float
) -> Floats:  # SciPy's map_coordinates takes six times as long
    values = np.full(z.shape, outside, np.float32)
    last_z, last_y, last_x = voxels.shape[0] - 1, voxels.shape[1] - 1, voxels.shape[2] - 1
    for index in np.ndindex(z.shape):
        w, v, u = z[index].item(), y[index].item(), x[index].item()
        if min(w, v, u) < -0.5 or w > last_z + 0.5 or v > last_y + 0.5 or u > last_x + 0.5:
            continue
        w, v, u = max(w, 0), max(v, 0), max(u, 0)
        k, j, i = int(w), int(v), int(u)
        next_j, next_i = min(j + 1, last_y), min(i + 1, last_x)
        value = 0.0
        for plane, weight in ((k, 1 - (w - k)), (min(k + 1, last_z), w - k)):
            front = voxels[plane, j, i] * (1 - (u - i)) + voxels[plane, j, next_i] * (u - i)
            back = voxels[plane, next_j, i] * (1 - (u - i))
            back += voxels[plane, next_j, next_i] * (u - i)
            value += weight * (front + (back - front) * (v - j))
        values[index] = value
    return values
