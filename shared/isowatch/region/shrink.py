"""Averaging a volume onto a coarse grid, at a cost that hardly depends on its matrix size."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from isowatch.errors import InputError
from isowatch.geometry.volume import AIR_HU, MAX_LENGTH_MM, MAX_WIDTH_MM, Vector, Volume

Floats = NDArray[np.float32]
Mask = NDArray[np.bool_]

FAINTEST_TISSUE_HU = -650
# Metal is clipped before averaging, or one filling would whiten the voxels round it.
DENSEST_HU = 2000


def shrink(
    voxels: NDArray[Any], spacing_mm: Vector, pixel_mm: float, slab_count: int
) -> NDArray[np.float32]:
    """Means over square pixels that start at the grid's first corner, and over equal slabs."""
    # Two samples a pixel along each axis average enough of the noise away.
    step_x, step_y = (max(1, int(pixel_mm / 2 / spacing)) for spacing in spacing_mm[:2])
    sampled = voxels[:, step_y // 2 :: step_y, step_x // 2 :: step_x]
    slices, rows, columns = sampled.shape
    across = _averages(columns, pixel_mm / (spacing_mm[0] * step_x)).T
    down = _averages(rows, pixel_mm / (spacing_mm[1] * step_y))
    slabs = np.empty((slab_count, len(down), across.shape[1]), np.float32)
    for slab, weights in zip(slabs, _averages(slices, slices / slab_count), strict=True):
        used = np.flatnonzero(weights > 1e-4)
        part = slice(used[0], used[-1] + 1)
        values = sampled[part].astype(np.float32).clip(AIR_HU, DENSEST_HU)
        slab[:] = down @ np.tensordot(weights[part], values, 1) @ across
    return slabs


def _averages(count: int, width: float) -> Floats:
    """The matrix that averages `count` cells into bins of `width` cells each."""
    starts = np.arange(max(1, round(count / width)))[:, None] * width
    cells = np.arange(count)
    overlap = (np.minimum(starts + width, cells + 1) - np.maximum(starts, cells)).clip(0)
    weights: Floats = (overlap / overlap.sum(axis=1, keepdims=True)).astype(np.float32)
    return weights


def relative_density(hu: Floats, is_tissue: Mask) -> Floats:
    """Air as 0 and the scan's own soft tissue as 1: a CBCT's can be hundreds of HU off."""
    tissue = hu[:, ::2, ::2][is_tissue[:, ::2, ::2]]
    tissue_hu = float(np.median(tissue).clip(-500, 500)) if tissue.size else 0.0
    return (hu - np.float32(AIR_HU)) / np.float32(tissue_hu - AIR_HU)


def refuse_oversized(volume: Volume) -> None:
    width_mm, depth_mm, length_mm = np.multiply(volume.hu.shape[::-1], volume.spacing_mm)
    if max(width_mm, depth_mm) > MAX_WIDTH_MM or length_mm > MAX_LENGTH_MM:
        raise InputError(
            f"The volume measures {width_mm:.0f} × {depth_mm:.0f} × {length_mm:.0f} mm, but a scan"
            f" is at most {MAX_WIDTH_MM} mm across and {MAX_LENGTH_MM} mm long. Check its spacing."
        )
