"""What the network sees of a scan: the masked body, as a stack of coarse axial slabs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from isowatch.errors import InputError
from isowatch.geometry.volume import Volume
from isowatch.region.body import PIXEL_MM, TISSUE_DENSITY, coarse_body, grow, scan_density
from isowatch.region.shrink import (
    FAINTEST_TISSUE_HU,
    Floats,
    Mask,
    refuse_oversized,
    shrink,
)

SLAB_MM = 8.0
SLAB_PIXELS = 96
SOFT_TISSUE_LEVEL = 100  # the grey level of density 1; air is 0
MIN_BODY_AREA_MM2 = 400


@dataclass(frozen=True)
class Slabs:
    """Grey levels [slab, y, x], feet to head, centred on the body, with blank ends left out."""

    levels: NDArray[np.uint8]
    corner_mm: tuple[float, float]  # x and y of the first pixel's outer corner
    from_z_mm: float
    to_z_mm: float

    @property
    def z_mm(self) -> NDArray[np.float64]:
        edges_mm = np.linspace(self.from_z_mm, self.to_z_mm, len(self.levels) + 1)
        return (edges_mm[1:] + edges_mm[:-1]) / 2

    @property
    def filled(self) -> Mask:
        """False for a blank slab within the scan."""
        return np.asarray(self.levels.any(axis=(1, 2)))


def cut_slabs(volume: Volume, body: Mask | None = None) -> Slabs | None:
    """None when the scan holds nothing solid."""
    refuse_oversized(volume)
    if body is not None and body.shape != volume.hu.shape:
        raise InputError(f"The body mask has shape {body.shape}, its volume {volume.hu.shape}.")
    solid = _solid_slices(volume)
    if not solid.size:
        return None
    kept = slice(solid[0], solid[-1] + 1)
    length_mm = (kept.stop - kept.start) * volume.spacing_mm[2]
    count = max(1, round(length_mm / SLAB_MM))
    density = scan_density(shrink(volume.hu[kept], volume.spacing_mm, PIXEL_MM, count))
    mask = coarse_body(density)
    if body is not None:
        contour = shrink(body[kept], volume.spacing_mm, PIXEL_MM, count) > 0.25
        mask = _prefer_contour(contour, mask, density)
    occupied = np.flatnonzero(mask.sum(axis=(1, 2)) * PIXEL_MM**2 >= MIN_BODY_AREA_MM2)
    if not occupied.size:
        return None
    first, end = occupied[0], occupied[-1] + 1
    levels = (density * grow(mask) * SOFT_TISSUE_LEVEL)[first:end].clip(0, 255).round()
    centred, row, column = _centre(levels.astype(np.uint8), mask.sum(axis=0))
    x_mm, y_mm, z_mm = np.subtract(volume.origin_mm, np.divide(volume.spacing_mm, 2))
    z_mm += kept.start * volume.spacing_mm[2]
    return Slabs(
        centred,
        (float(x_mm + column * PIXEL_MM), float(y_mm + row * PIXEL_MM)),
        float(z_mm + first * length_mm / count),
        float(z_mm + end * length_mm / count),
    )


def _solid_slices(volume: Volume) -> NDArray[np.intp]:
    step = max(1, int(PIXEL_MM / max(volume.spacing_mm[:2])))
    pixels = np.count_nonzero(volume.hu[:, ::step, ::step] > FAINTEST_TISSUE_HU, axis=(1, 2))
    pixel_mm2 = volume.spacing_mm[0] * volume.spacing_mm[1] * step**2
    return np.flatnonzero(pixels * pixel_mm2 >= MIN_BODY_AREA_MM2)


def _prefer_contour(contour: Mask, by_threshold: Mask, density: Floats) -> Mask:
    """The contour where it fits. It may end before the scan does, or be badly registered."""
    tissue = by_threshold & (density > TISSUE_DENSITY)
    fits = (contour & tissue).sum(axis=(1, 2)) > 0.8 * tissue.sum(axis=(1, 2))
    return np.where(fits[:, None, None], contour, by_threshold)


def _centre(
    levels: NDArray[np.uint8], weights: NDArray[np.intp]
) -> tuple[NDArray[np.uint8], int, int]:
    """The square round the centre of `weights`, with its first row and column."""
    row, column = (
        round(np.average(np.arange(len(profile)), weights=profile))
        for profile in (weights.sum(axis=1), weights.sum(axis=0))
    )
    half = SLAB_PIXELS // 2
    padded = np.pad(levels, [(0, 0), (half, half), (half, half)])
    square = padded[:, row : row + SLAB_PIXELS, column : column + SLAB_PIXELS]
    return square.copy(), row - half, column - half
