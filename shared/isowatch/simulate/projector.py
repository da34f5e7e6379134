"""Cone-beam line integrals through a CT that may be reshaped, tilted and breathing."""

from dataclasses import dataclass, replace

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from isowatch.geometry.projection import PanelGeometry
from isowatch.geometry.volume import Vector, Volume
from isowatch.region.shrink import Floats, refuse_oversized

WATER_PER_MM = 0.02
FINEST_VOXEL_MM = 1.4  # finer CTs are averaged down in plane
STEPS_PER_SLAB = 2  # samples along a ray that share one magnification and lift
# A lift is whole from 70 mm under its level to 40 mm over it, and fades out beyond.
LIFT_ENDS_MM = (-320.0, -70.0, 40.0, 240.0)


@dataclass(frozen=True)
class Body:
    """Attenuation per mm, indexed [y, x, z] so that a panel's column reads memory in order."""

    attenuation: Floats
    occupied: NDArray[np.bool_]  # [y, x]: false where four neighbouring columns are all air
    spacing_mm: Vector
    origin_mm: Vector

    @classmethod
    def of(cls, volume: Volume, bone_gain: float = 1.3) -> "Body":
        """`bone_gain` is how much more bone stops of this beam than of the CT scanner's."""
        volume = coarsened(volume)
        excess = np.ascontiguousarray(volume.hu.transpose(1, 2, 0)).astype(np.float32) / 1000
        excess += np.float32(bone_gain - 1) * (excess - 0.1).clip(0)
        attenuation = WATER_PER_MM * (1 + excess).clip(0)
        occupied = ndimage.maximum_filter(attenuation.max(axis=2) > 0.03 * WATER_PER_MM, 3)
        return cls(attenuation, occupied, volume.spacing_mm, volume.origin_mm)

    def centres_mm(self, axis: int) -> NDArray[np.float64]:
        """Of the voxels along x (0), y (1) or z (2)."""
        count = self.attenuation.shape[(1, 0, 2)[axis]]
        return self.origin_mm[axis] + self.spacing_mm[axis] * np.arange(count, dtype=np.float64)


def coarsened(volume: Volume) -> Volume:
    """The volume on the grid that a Body has."""
    refuse_oversized(volume)
    factor = int(np.ceil(FINEST_VOXEL_MM / min(volume.spacing_mm[:2])))
    if factor == 1 or min(volume.hu.shape[1:]) < 2 * factor:
        return volume
    slices, rows, columns = np.array(volume.hu.shape) // (1, factor, factor)
    blocks = volume.hu[:, : rows * factor, : columns * factor]
    hu = blocks.reshape(slices, rows, factor, columns, factor).mean(axis=(2, 4), dtype=np.float32)
    (dx, dy, dz), (x, y, z) = volume.spacing_mm, volume.origin_mm
    origin_mm = (x + dx * (factor - 1) / 2, y + dy * (factor - 1) / 2, z)
    return Volume(hu.astype(np.int16), (dx * factor, dy * factor, dz), origin_mm)


@dataclass(frozen=True)
class Placement:
    """How a body lies on the machine. Heights on the scan's axis scale by `size[2]` alone."""

    isocentre_mm: Vector  # in the CT
    size: Vector = (1.0, 1.0, 1.0)  # against the CT's; a negative x mirrors
    roll_deg: float = 0.0
    slope: tuple[float, float] = (0.0, 0.0)  # of the CT's slices, along x and y
    lift_mm: Floats | None = None  # [y, x] on the body's grid: how far tissue has moved headwards
    lift_level_mm: float = 0.0  # the height in the CT round which it has
    cut_ends: bool = False  # air beyond the CT's ends, in place of more of its end slices

    def varied(self, rng: np.random.Generator) -> "Placement":
        """Another build and pose."""
        size = rng.uniform(0.88, 1.12) * np.exp(rng.normal(0, [0.06, 0.08, 0.07]))
        x_slope, y_slope = rng.normal(0, [0.035, 0.05]).tolist()
        return replace(
            self, size=tuple(size.tolist()), roll_deg=rng.normal(0, 3), slope=(x_slope, y_slope)
        )

    @property
    def to_ct(self) -> NDArray[np.float64]:
        """The matrix from the patient's LPS to the CT's, both from the isocentre, before a lift."""
        sin, cos = np.sin(np.radians(self.roll_deg)), np.cos(np.radians(self.roll_deg))
        turn = np.array([[cos, sin, 0], [-sin, cos, 0], [-self.slope[0], -self.slope[1], 1]])
        return np.asarray(turn / np.array(self.size)[:, None])

    def from_ct(self, body: Body, points_mm: NDArray[np.float64]) -> NDArray[np.float64]:
        """Where points [point, xyz] of the CT now are, in LPS from the isocentre."""
        moved_mm = points_mm.copy()
        if self.lift_mm is not None:
            x, y, _ = ((points_mm - body.origin_mm) / body.spacing_mm).T
            lift_mm = ndimage.map_coordinates(self.lift_mm, [y, x], order=1, mode="nearest")
            for _ in range(4):  # the lift's share depends on where the point ends up
                share = np.interp(moved_mm[:, 2] - self.lift_level_mm, LIFT_ENDS_MM, (0, 1, 1, 0))
                moved_mm[:, 2] = points_mm[:, 2] + share * lift_mm
        return np.asarray((moved_mm - self.isocentre_mm) @ np.linalg.inv(self.to_ct).T)


def line_integrals(
    body: Body, placement: Placement, geometry: PanelGeometry, shape: tuple[int, int]
) -> Floats:
    """One ray through the centre of each pixel. Time grows with the count of pixels."""
    upright = geometry.head_up()
    if upright.angle_deg is None:
        raise ValueError("A projection needs an angle.")
    sin, cos = np.sin(np.radians(upright.angle_deg)), np.cos(np.radians(upright.angle_deg))
    u_mm, v_mm = upright.to_panel_mm(np.arange(shape[1]), np.arange(shape[0]), shape)
    to_source = np.array([sin, -cos, 0])
    rays_mm = np.outer(u_mm, [cos, sin, 0]) - upright.sid_mm * to_source
    source_mm = placement.to_ct @ (upright.sad_mm * to_source) + placement.isocentre_mm
    spacing_mm = np.array(body.spacing_mm)
    ends = (placement.lift_level_mm + np.array(LIFT_ENDS_MM) - body.origin_mm[2]) / spacing_mm[2]
    lift_mm = placement.lift_mm
    sums = _cast(
        body.attenuation,
        body.occupied,
        np.zeros(body.occupied.shape, np.float32) if lift_mm is None else lift_mm,
        ends.astype(np.float32),
        spacing_mm[2],
        (source_mm - body.origin_mm) / spacing_mm,
        rays_mm @ placement.to_ct.T / spacing_mm,
        (v_mm / placement.size[2] / spacing_mm[2]).astype(np.float32),
        placement.cut_ends,
    )
    lengths_mm = np.sqrt(upright.sid_mm**2 + u_mm**2 + v_mm[:, None] ** 2).astype(np.float32)
    integrals: Floats = sums.T * lengths_mm
    return np.ascontiguousarray(integrals[::-1, ::-1] if geometry.feet_first else integrals)


@numba.njit(cache=True, fastmath=True, error_model="numpy")
def _cast(
    voxels: Floats,
    occupied: NDArray[np.bool_],
    lift_mm: Floats,
    ends: Floats,
    slice_mm: float,
    source: NDArray[np.float64],
    rays: NDArray[np.float64],
    rises: Floats,
    cut_ends: bool,
) -> Floats:
    """Mean attenuation from source to panel, [column, row]. Positions are in voxels.

    The rays of one column cross the same columns of voxels, so those are blended whole, and then
    read once for each row.
    """
    depth, width, slices = voxels.shape
    sums = np.zeros((len(rays), len(rises)), np.float32)
    slab = np.zeros(slices + 3, np.float32)  # one value to spare below, and two above
    inner = slab[1 : slices + 1]
    one, zero, top = np.float32(1), np.float32(0), np.float32(slices + 1)
    rise, fall = one / (ends[1] - ends[0]), one / (ends[3] - ends[2])
    lowest, highest = ends[0], ends[3]
    for column in range(len(rays)):
        dx, dy, dz = rays[column]
        step = 1 / np.hypot(dx, dy)
        row_sums = sums[column]
        for first in range(0, int(1 / step), STEPS_PER_SLAB):
            lift, count = 0.0, 0
            for n in range(first, first + STEPS_PER_SLAB):
                x, y = source[0] + dx * n * step, source[1] + dy * n * step
                if not (0 <= x < width - 1 and 0 <= y < depth - 1 and occupied[int(y), int(x)]):
                    continue
                i, j = int(x), int(y)
                p, q = np.float32(x - i), np.float32(y - j)
                a, b, c, d = (one - p) * (one - q), p * (one - q), (one - p) * q, p * q
                va, vb = voxels[j, i], voxels[j, i + 1]
                vc, vd = voxels[j + 1, i], voxels[j + 1, i + 1]
                if count == 0:
                    inner[:] = 0
                for k in range(slices):
                    inner[k] += a * va[k] + b * vb[k] + c * vc[k] + d * vd[k]
                lift += a * lift_mm[j, i] + b * lift_mm[j, i + 1]
                lift += c * lift_mm[j + 1, i] + d * lift_mm[j + 1, i + 1]
                count += 1
            if count == 0:
                continue
            if not cut_ends:
                slab[0], slab[slices + 1] = inner[0], inner[-1]
            along = np.float32((first + (STEPS_PER_SLAB - 1) / 2) * step)
            middle, moved = np.float32(source[2] + dz * along), np.float32(lift / count / slice_mm)
            for row in range(len(rises)):
                z = middle + rises[row] * along
                share = max(zero, min(one, (z - lowest) * rise, (highest - z) * fall))
                z = min(max(z - share * moved + one, zero), top)
                below = np.uint32(z)
                low, high = slab[below], slab[below + np.uint32(1)]
                row_sums[row] += low + (z - np.float32(below)) * (high - low)
        row_sums *= np.float32(step)
    return sums
