"""The patient's outline by threshold, for scans that come with no body contour."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from isowatch.geometry.volume import Volume
from isowatch.region.shrink import (
    FAINTEST_TISSUE_HU,
    Floats,
    Mask,
    refuse_oversized,
    relative_density,
    shrink,
)

PIXEL_MM = 4.0
TISSUE_DENSITY = 0.5
LUNG_DENSITY = 0.06

_IN_PLANE = np.zeros((3, 3, 3), bool)
_IN_PLANE[1] = ndimage.generate_binary_structure(2, 1)


def threshold_body(volume: Volume) -> NDArray[np.bool_]:
    """The body on the volume's grid: lungs, gas and every limb in, couch and masks out."""
    refuse_oversized(volume)
    coarse_hu = shrink(volume.hu, volume.spacing_mm, PIXEL_MM, len(volume.hu))
    density = scan_density(coarse_hu)
    coarse = coarse_body(density)
    body = np.zeros(volume.hu.shape, bool)
    if not coarse.any():
        return body
    skin_hu = int(coarse_hu[density >= TISSUE_DENSITY].min())
    # 2 is surely inside. 1 is the rim, where the scan's own pixels place the skin.
    zones = grow(coarse).astype(np.uint8) + wear(coarse)
    rows, columns = (
        ((np.arange(count) + 0.5) * spacing_mm / PIXEL_MM).astype(int).clip(max=limit - 1)
        for count, spacing_mm, limit in zip(
            volume.hu.shape[1:], volume.spacing_mm[1::-1], coarse.shape[1:], strict=True
        )
    )
    for index, hu in enumerate(volume.hu):
        zone = zones[index].take(columns, axis=1).take(rows, axis=0)
        body[index] = zone + (hu >= skin_hu) >= 2
    return body


def scan_density(coarse_hu: Floats) -> Floats:
    """Density against the thick parts alone: beside a limb, a couch and mask can outnumber it."""
    return relative_density(coarse_hu, wear(wear(coarse_hu > FAINTEST_TISSUE_HU)))


def coarse_body(density: Floats) -> Mask:
    """The body in slices of `PIXEL_MM` pixels, from their density relative to soft tissue."""
    tissue = density > TISSUE_DENSITY
    # Couch shells and masks are under 12 mm thick; a body part is 20 mm thick somewhere.
    core = wear(tissue)
    parts, count = ndimage.label(core)
    is_thick = np.zeros(count + 1, bool)
    is_thick[parts[wear(core)]] = True
    solid = grow(grow(is_thick[parts])) & tissue
    return _fill_holes(solid | _cut_lungs(density, solid))


def _cut_lungs(density: Floats, solid: Mask) -> Mask:
    """Lung that a small field cuts open: denser than air, and mostly walled by tissue."""
    hazy = wear((density > LUNG_DENSITY) & ~solid)
    parts, count = ndimage.label(hazy, _IN_PLANE)
    edge = hazy & ~wear(hazy)
    edge_length = np.bincount(parts[edge], minlength=count + 1)
    walled_length = np.bincount(parts[edge & grow(grow(solid))], minlength=count + 1)
    return grow(grow((walled_length > 0.5 * edge_length)[parts])) & (density > LUNG_DENSITY)


def _fill_holes(mask: Mask) -> Mask:
    gaps, count = ndimage.label(~mask, _IN_PLANE)
    is_inside = np.ones(count + 1, bool)
    is_inside[gaps[:, [0, -1]]] = is_inside[gaps[:, :, [0, -1]]] = False
    filled: Mask = mask | is_inside[gaps]
    return filled


def grow(mask: Mask) -> Mask:
    """Dilate each slice by a pixel. Shifted views are 20 times as fast as SciPy's dilation."""
    grown = mask.copy()
    grown[:, 1:] |= mask[:, :-1]
    grown[:, :-1] |= mask[:, 1:]
    grown[:, :, 1:] |= mask[:, :, :-1]
    grown[:, :, :-1] |= mask[:, :, 1:]
    return grown


def wear(mask: Mask) -> Mask:
    """Erode each slice by a pixel."""
    return ~grow(~mask)
