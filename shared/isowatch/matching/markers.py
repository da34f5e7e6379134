"""Implanted markers and clips: small things much denser than everything round them."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from isowatch.geometry.rigid import Matrix, Points, carry, invert
from isowatch.geometry.targets import Reference
from isowatch.geometry.volume import AIR_HU, Volume
from isowatch.matching import grids
from isowatch.matching.texture import Tissue
from isowatch.region.shrink import Mask

PIXEL_MM = 1.5
REACH_MM = 30.0  # how far they may have moved against the skeleton
BESIDE_TARGET_MM = 25.0
SAME_MARKER_MM = 4.0
MIGRATION_MM = 6.0  # of one against another
# Over the tissue round it, after blurring. A scan needs less: breathing smears a marker.
PLAN_CONTRAST, SCAN_CONTRAST = 0.25, 0.13
LEAST_HU = 500
_MOST = 12
_LUNG_SPOT = 0.5  # the least density of a marker that lies in lung
_LARGEST_HALF_BOX_MM = 90.0


def _sphere(count: int) -> Points:
    z = np.linspace(-1, 1, count + 2)[1:-1]
    angle, radius = np.arange(count) * np.pi * (3 - np.sqrt(5)), np.sqrt(1 - z**2)
    return np.column_stack([radius * np.cos(angle), radius * np.sin(angle), z])


_SHELL_MM = 8.0 * _sphere(80)
_CUBE_MM = PIXEL_MM * (np.argwhere(np.ones((9, 9, 9))) - 4)


@dataclass(frozen=True, eq=False)
class MarkerMatch:
    shift_mm: Points  # in the plan's axes, from where the bone puts them
    found: int
    planned: int


def planned_markers(reference: Reference, tissue: Tissue) -> Points:
    """The structure set's markers, centred on what the CT shows; else those seen by the target."""
    drawn_mm = np.array(reference.markers_mm, float).reshape(-1, 3)
    drawn_mm = drawn_mm[reference.beyond_mm(drawn_mm) < 3 * BESIDE_TARGET_MM]
    if not len(drawn_mm):
        low_mm, high_mm = reference.box_mm
        spots_mm, _ = find_spots(
            reference.volume, low_mm - BESIDE_TARGET_MM, high_mm + BESIDE_TARGET_MM, PLAN_CONTRAST
        )
        near = reference.beyond_mm(spots_mm) < BESIDE_TARGET_MM
        near &= reference.volume.at(spots_mm, AIR_HU) > LEAST_HU  # not a vessel in the lung
        return spots_mm[near & _clear_of_bone(spots_mm, tissue)][:_MOST]
    spots_mm, _ = find_spots(
        reference.volume, drawn_mm.min(axis=0) - 6, drawn_mm.max(axis=0) + 6, SCAN_CONTRAST
    )
    if not len(spots_mm):
        return drawn_mm
    distances_mm = np.linalg.norm(drawn_mm[:, None] - spots_mm, axis=-1)
    shown = distances_mm.min(axis=1) < 6
    # Points drawn on the ends of one coil, or on seeds that touch, are one spot.
    return np.concatenate(
        [spots_mm[np.unique(distances_mm.argmin(axis=1)[shown])], drawn_mm[~shown]]
    )


def _clear_of_bone(spots_mm: Points, tissue: Tissue) -> Mask:
    """The tip of a process or a rib is a bright spot too."""
    parts, _ = ndimage.label(tissue.coarse.bone)
    is_large = np.bincount(parts.ravel()) * tissue.density.pixel_mm**3 > 4000
    is_large[0] = False
    beside_bone = tissue.density.holding(grids.dilate(is_large[parts], 2))
    return beside_bone.at(spots_mm) < 0.5


def match_markers(markers_mm: Points, scan: Volume, bone_to_scan: Matrix) -> MarkerMatch | None:
    """None unless most of the markers are found, in their planned pattern, in one place only."""
    if not len(markers_mm):
        return None
    expected_mm = carry(bone_to_scan, markers_mm)
    spots_mm, contrasts = find_spots(
        scan, expected_mm.min(axis=0) - REACH_MM, expected_mm.max(axis=0) + REACH_MM, SCAN_CONTRAST
    )
    spots_mm, contrasts = spots_mm[: 4 * _MOST], contrasts[: 4 * _MOST]
    offsets_mm = carry(invert(bone_to_scan), spots_mm) - markers_mm[:, None]  # [marker, spot]
    options = []
    for guess_mm in offsets_mm[np.linalg.norm(offsets_mm, axis=-1) < REACH_MM]:
        misses_mm = np.linalg.norm(offsets_mm - guess_mm, axis=-1)
        paired = np.flatnonzero(misses_mm.min(axis=1) < MIGRATION_MM)
        spots = misses_mm.argmin(axis=1)[paired]
        merit = float(np.sqrt(contrasts[spots]).sum())
        options.append((merit, len(set(spots)), offsets_mm[paired, spots].mean(axis=0)))
    if not options:
        return None
    merit, found, shift_mm = max(options, key=lambda option: option[0])
    rivals = [m for m, _, other_mm in options if np.linalg.norm(other_mm - shift_mm) > MIGRATION_MM]
    if 2 * found < len(markers_mm) or merit < 1.15 * max(rivals, default=0):
        return None
    return MarkerMatch(shift_mm, found, len(markers_mm))


def find_spots(
    volume: Volume, low_mm: Points, high_mm: Points, least_contrast: float
) -> tuple[Points, Points]:
    """The centres of bright spots in a box and their contrasts, the brightest first."""
    middle_mm = (low_mm + high_mm) / 2
    half_mm = np.minimum((high_mm - low_mm) / 2, _LARGEST_HALF_BOX_MM) + 9
    first_mm, last_mm = grids.extent_mm(volume)
    corners_mm = np.clip([middle_mm - half_mm, middle_mm + half_mm], first_mm, last_mm)
    grid = grids.blank(corners_mm[0], corners_mm[1], PIXEL_MM)
    density = grids.read_density(volume, grid, PIXEL_MM, densest_hu=4000)
    excess = density.values - grids.smooth(density.values, 3.0)
    bright = np.argwhere((excess > 0.6 * least_contrast) & (density.values > _LUNG_SPOT))
    peaks = bright[(excess == ndimage.maximum_filter(excess, 3))[tuple(bright.T)]]
    peaks_mm = density.positions_mm(peaks)
    # Bone goes on in some direction, so its shell is bright somewhere.
    shells = np.quantile(density.at(peaks_mm[:, None] + _SHELL_MM, outside=9), 0.96, axis=1)
    contrasts = density.values[tuple(peaks.T)] - shells.clip(_LUNG_SPOT - SCAN_CONTRAST)

    spots_mm: list[Points] = []
    kept = []
    for index in np.argsort(-contrasts)[: np.count_nonzero(contrasts > least_contrast)]:
        around_mm = peaks_mm[index] + _CUBE_MM
        floor = density.values[tuple(peaks[index])] - 0.6 * contrasts[index]
        weights = (density.at(around_mm, outside=0) - floor).clip(0)
        centre_mm = weights @ around_mm / weights.sum()
        if all(np.linalg.norm(centre_mm - other_mm) > SAME_MARKER_MM for other_mm in spots_mm):
            spots_mm.append(centre_mm)
            kept.append(contrasts[index])
    return np.reshape(spots_mm, (-1, 3)), np.array(kept)
