"""Where the lungs rest on the diaphragm in a CT, and the outline that this gives in a frame."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from isowatch.diaphragm.dome import OUTLINE_DEPTH_MM, SIDES, Arc, Side
from isowatch.geometry.anatomy import Anatomy, Landmarks
from isowatch.geometry.projection import PanelGeometry
from isowatch.geometry.volume import Volume
from isowatch.region.body import threshold_body, wear
from isowatch.region.shrink import Floats, Mask
from isowatch.simulate.projector import coarsened

SURFACE_HU = -450  # halfway from lung to the tissue under it
GAS_HU = -960
SMALLEST_LUNG_ML = 15.0
SMALLEST_UNMARKED_LUNG_ML = 200.0
SMALLEST_DOME_MM2 = 1000.0
LANDMARK_ERROR_MM = 20.0
HORN_MM = 14.0  # half its width, at most
OUTLINE_STEP_MM = 3.0


@dataclass(frozen=True)
class DomeSurface:
    points_mm: NDArray[np.float64]  # [point, xyz] in the CT
    mobility: Floats  # [y, x] on the body's grid: the share of the dome's travel that is made there

    @property
    def top_mm(self) -> NDArray[np.float64]:
        """The middle of the highest 5 mm, at the height of the highest point."""
        heights_mm = self.points_mm[:, 2]
        middle_mm = self.points_mm[heights_mm > heights_mm.max() - 5].mean(axis=0)
        return np.array([middle_mm[0], middle_mm[1], heights_mm.max()])


@dataclass(frozen=True)
class Outline:
    """The upper edge of a projected dome, in the coordinates of an Arc."""

    u_mm: NDArray[np.float64]
    v_mm: NDArray[np.float64]

    @classmethod
    def of(cls, points_mm: NDArray[np.float64], geometry: PanelGeometry) -> "Outline":
        u_mm, v_mm = np.array(geometry.head_up().project_mm(points_mm)) / geometry.magnification
        strips = ((u_mm - u_mm.min()) / OUTLINE_STEP_MM).astype(int)
        tops_mm = np.full(strips.max() + 1, -np.inf)
        np.maximum.at(tops_mm, strips, v_mm)
        highest = np.flatnonzero((v_mm == tops_mm[strips]) & (v_mm > v_mm.max() - OUTLINE_DEPTH_MM))
        highest = highest[np.unique(strips[highest], return_index=True)[1]]
        return cls(u_mm[highest], v_mm[highest])

    @property
    def arc(self) -> Arc:
        # Points that near the lower limit fade out, or the apex would jump as each one left.
        spare_mm = self.v_mm - self.v_mm.max() + OUTLINE_DEPTH_MM
        return Arc.fit(self.u_mm, self.v_mm, (spare_mm / 5).clip(0.01, 1))


def find_domes(anatomy: Anatomy) -> dict[Side, DomeSurface]:
    """The domes that the CT holds. Landmarks, where it has any, say which those are."""
    marks_mm = [anatomy.landmarks.right_dome_mm, anatomy.landmarks.left_dome_mm]
    known_mm = [mark_mm for mark_mm in marks_mm if mark_mm is not None]
    is_marked = anatomy.landmarks != Landmarks()
    if is_marked and not known_mm:
        return {}
    volume = coarsened(anatomy.volume)
    lungs = _lungs(volume, min(known_mm, default=None))
    if not lungs.any():
        return {}
    floor_mm = _floor_mm(volume, lungs)
    across_mm = volume.x_mm[lungs.any(axis=(0, 1))]
    is_right = volume.x_mm < (across_mm[0] + across_mm[-1]) / 2
    domes = {}
    for side, half, mark_mm in zip(SIDES, (is_right, ~is_right), marks_mm, strict=True):
        if mark_mm is None and is_marked:
            continue
        ceiling_mm = np.inf if mark_mm is None else mark_mm + LANDMARK_ERROR_MM
        heights_mm = np.where(half & (floor_mm < ceiling_mm), floor_mm, np.nan)
        patch = _dome_patch(heights_mm, volume.spacing_mm[0])
        if patch.sum() * np.prod(volume.spacing_mm[:2]) < SMALLEST_DOME_MM2:
            continue
        near_mm, far_mm = (_smoothed(heights_mm, patch, mm / volume.spacing_mm[0]) for mm in (2, 6))
        smooth_mm = np.where(patch, near_mm, far_mm)
        # Vessels and scars that touch the dome leave holes in the lung's floor.
        patch |= ndimage.binary_closing(patch, iterations=round(7 / volume.spacing_mm[0]))
        patch = ndimage.binary_fill_holes(patch) & (smooth_mm != 0)
        rows, columns = np.nonzero(patch)
        points_mm = np.column_stack([volume.x_mm[columns], volume.y_mm[rows], smooth_mm[patch]])
        # Motion fades towards the chest wall and the spine, which stay where they are.
        mobility = ndimage.gaussian_filter(patch.astype(np.float32), 14 / volume.spacing_mm[0])
        domes[side] = DomeSurface(
            points_mm, np.tanh(2.5 * mobility) / np.tanh(2.5 * mobility.max())
        )
    return domes


def _lungs(volume: Volume, lower_dome_mm: float | None) -> Mask:
    airy = (volume.hu < SURFACE_HU) & threshold_body(volume)
    # Worn before labelling: a thick slice can join bowel gas to the lung across the diaphragm.
    core = wear(airy & (volume.hu < SURFACE_HU - 100))
    parts, count = ndimage.label(core)
    sizes_ml = np.bincount(parts[core], minlength=count + 1) * np.prod(volume.spacing_mm) / 1000
    is_lung = np.zeros(count + 1, bool)
    boxes = ndimage.find_objects(parts)
    for part in np.flatnonzero(sizes_ml > SMALLEST_LUNG_ML):
        box = boxes[part - 1]
        if lower_dome_mm is not None:
            is_lung[part] = volume.z_mm[box[0].stop - 1] > lower_dome_mm + 3
        elif sizes_ml[part] > SMALLEST_UNMARKED_LUNG_ML:
            is_lung[part] = np.median(volume.hu[box][parts[box] == part]) > GAS_HU
    lungs: Mask = ndimage.binary_dilation(is_lung[parts], iterations=3, mask=airy)
    return lungs


def _floor_mm(volume: Volume, lungs: Mask) -> NDArray[np.float64]:
    """[y, x]: the height at which each column of voxels first enters lung; NaN if never."""
    first = lungs.argmax(axis=0)
    inside, under = (
        np.take_along_axis(volume.hu, index[None], axis=0)[0].astype(float)
        for index in (first, (first - 1).clip(0))
    )
    back = ((SURFACE_HU - inside) / (under - inside).clip(1)).clip(0, 1)
    return np.where(first > 0, volume.z_mm[first] - back * volume.spacing_mm[2], np.nan)


def _dome_patch(floor_mm: NDArray[np.float64], pixel_mm: float) -> Mask:
    """The part of a lung's floor that is diaphragm, and not heart, vessel or chest wall."""
    known = np.isfinite(floor_mm)
    smooth_mm = _smoothed(floor_mm, known, 2.0 / pixel_mm)
    slope = np.hypot(*np.gradient(smooth_mm, pixel_mm))
    known &= np.abs(floor_mm - smooth_mm) < 4
    gentle = _largest(ndimage.binary_opening(known & (slope < 1.0), iterations=2))
    if gentle.sum() < 30:
        return gentle
    y, x = np.indices(floor_mm.shape) / len(floor_mm)
    terms = np.stack([x * x, x * y, y * y, x, y, np.ones_like(x)], axis=-1)
    kept = gentle
    for _ in range(6):  # the heart rises out of the paraboloid that the rest follows
        over_mm = floor_mm - terms @ np.linalg.lstsq(terms[kept], floor_mm[kept])[0]
        kept = gentle & (over_mm < max(4.0, 2 * over_mm[kept].std()))
    # The steep flanks count too, where they fall away from the top.
    flank = known & (over_mm < 3) & (floor_mm < np.quantile(floor_mm[kept], 0.7)) & (slope < 3)
    return _without_horns(_largest(ndimage.binary_opening(kept | flank)), floor_mm, pixel_mm)


def _without_horns(patch: Mask, floor_mm: NDArray[np.float64], pixel_mm: float) -> Mask:
    """A tongue of lung that climbs round the heart is narrow, and rises from the dome's body."""
    deep = ndimage.distance_transform_edt(ndimage.binary_fill_holes(patch), pixel_mm) > HORN_MM
    if deep.sum() * pixel_mm**2 < SMALLEST_DOME_MM2 / 4:
        return patch
    away_mm, nearest = ndimage.distance_transform_edt(
        ~(_largest(deep) & patch), pixel_mm, return_indices=True
    )
    is_horn = (away_mm > 1.5 * HORN_MM) & (floor_mm > floor_mm[tuple(nearest)])
    return _largest(patch & ~is_horn)


def _largest(mask: Mask) -> Mask:
    parts, count = ndimage.label(mask)
    return np.asarray(parts == 1 + np.bincount(parts[mask])[1:].argmax()) if count else mask


def _smoothed(values: NDArray[np.float64], known: Mask, sigma: float) -> NDArray[np.float64]:
    total = ndimage.gaussian_filter(np.where(known, values, 0), sigma)
    return np.asarray(total / ndimage.gaussian_filter(known.astype(float), sigma).clip(1e-30))
