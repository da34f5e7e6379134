"""A grid of tissue labels, painted in the coordinates of one reference adult.

The reference adult is 1750 mm tall, with z = 0 at the bottom of the pubic symphysis and x = y = 0
on the trunk's axis. Each slice of the grid maps to it by its own height, scale and shift, which is
how one set of shapes becomes a child, a tall adult or a curved spine.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numba
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.interpolate import PchipInterpolator

from isowatch.simulate.phantom.tissues import Tissue

Floats = NDArray[np.float64]
Rows = list[list[float]]
SIDES = (-1, 1)  # the sign of x: the patient's right, then left


def mirrored(rows: ArrayLike, side: int) -> Floats:
    """Rows that begin with an x on the left, moved to the given side."""
    moved = np.array(rows, dtype=np.float64)
    moved[..., 0] *= side
    return moved


def smooth_path(knots: ArrayLike, count: int) -> Floats:
    """`count` rows along a smooth curve through the rows of `knots`."""
    rows = np.asarray(knots, dtype=np.float64)
    curve = PchipInterpolator(np.linspace(0, 1, len(rows)), rows)
    return np.asarray(curve(np.linspace(0, 1, count)))


@dataclass(frozen=True)
class Canvas:
    tissues: NDArray[np.uint8]  # [z, y, x]
    reference_z_mm: Floats  # of each slice, increasing
    to_voxels: Floats  # of each slice: x and y voxels per reference mm, then the axis's voxel

    def blobs(
        self, tissue: Tissue, rows: ArrayLike, over: Iterable[Tissue] = Tissue, power: float = 2.0
    ) -> None:
        """Ellipsoids, as rows of x, y, z and three radii. A higher `power` squares them off."""
        blobs = np.ascontiguousarray(rows, dtype=np.float64).reshape(-1, 6)
        repaint = _repaint_table(tissue, over)
        _fill_blobs(self.tissues, self.reference_z_mm, self.to_voxels, blobs, power, repaint)

    def tube(self, tissue: Tissue, knots: ArrayLike, over: Iterable[Tissue] = Tissue) -> None:
        """A smooth tube through rows of x, y, z and either one radius or three."""
        rows = np.asarray(knots, dtype=np.float64)
        if rows.shape[1] == 4:
            rows = rows[:, [0, 1, 2, 3, 3, 3]]
        lengths_mm = np.linalg.norm(np.diff(rows[:, :3], axis=0), axis=1)
        thinnest_mm = np.minimum(rows[:-1, 3:], rows[1:, 3:]).min(axis=1)
        steps = np.max(lengths_mm / np.maximum(thinnest_mm / 3, 1.0))
        self.blobs(tissue, smooth_path(rows, int(steps * len(lengths_mm)) + 2), over)

    def sheet(self, tissue: Tissue, knots: ArrayLike) -> None:
        """A curved plate through a grid of x, y, z and half thickness."""
        surface = smooth_path(smooth_path(knots, 70).swapaxes(0, 1), 70)
        self.blobs(tissue, surface[..., [0, 1, 2, 3, 3, 3]])

    def stack(
        self, tissue: Tissue, knots: ArrayLike, over: Iterable[Tissue] = Tissue, power: float = 2.0
    ) -> None:
        """A solid with elliptical sections, as rows of x, y, rising z and two radii."""
        rows = np.asarray(knots, dtype=np.float64)
        first, last = np.searchsorted(self.reference_z_mm, rows[[0, -1], 2])
        sections = PchipInterpolator(rows[:, 2], rows)(self.reference_z_mm[first:last])
        repaint = _repaint_table(tissue, over)
        for index, (x, y, _, radius_x, radius_y) in enumerate(sections, first):
            plane, to_voxels = self.tissues[index], self.to_voxels[index]
            _fill_ellipse(plane, to_voxels, x, y, radius_x, radius_y, power, repaint)


def _repaint_table(tissue: Tissue, over: Iterable[Tissue]) -> NDArray[np.uint8]:
    table = np.arange(len(Tissue), dtype=np.uint8)
    table[list(over)] = tissue
    return table


@numba.njit(cache=True)
def _fill_ellipse(
    plane: NDArray[np.uint8],
    to_voxels: Floats,
    x: float,
    y: float,
    radius_x: float,
    radius_y: float,
    power: float,
    repaint: NDArray[np.uint8],
) -> None:
    column, half_width = x * to_voxels[0] + to_voxels[2], radius_x * to_voxels[0]
    row, half_depth = y * to_voxels[1] + to_voxels[3], radius_y * to_voxels[1]
    if half_depth <= 0:
        return
    front = max(int(np.ceil(row - half_depth)), 0)
    for j in range(front, min(int(row + half_depth) + 1, plane.shape[0])):
        reach = half_width * max(1 - abs((j - row) / half_depth) ** power, 0.0) ** (1 / power)
        right = max(int(np.ceil(column - reach)), 0)
        for i in range(right, min(int(column + reach) + 1, plane.shape[1])):
            plane[j, i] = repaint[plane[j, i]]


@numba.njit(cache=True)
def _fill_blobs(
    tissues: NDArray[np.uint8],
    reference_z_mm: Floats,
    to_voxels: Floats,
    blobs: Floats,
    power: float,
    repaint: NDArray[np.uint8],
) -> None:
    for n in range(len(blobs)):
        x, y, z, radius_x, radius_y, radius_z = blobs[n]
        first = np.searchsorted(reference_z_mm, z - radius_z)
        for k in range(first, np.searchsorted(reference_z_mm, z + radius_z)):
            height = abs(reference_z_mm[k] - z) / radius_z
            size = max(1 - height**power, 0.0) ** (1 / power)
            _fill_ellipse(
                tissues[k], to_voxels[k], x, y, radius_x * size, radius_y * size, power, repaint
            )
