"""How far the soft tissue round the target has moved against the skeleton."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from isowatch.geometry.rigid import Matrix, Points, carry, rigid
from isowatch.matching import grids
from isowatch.matching.bone import Planned
from isowatch.matching.grids import Cubes
from isowatch.matching.refine import MIN_POINTS, Probes, climb, score
from isowatch.matching.search import correlate, peaks_mm
from isowatch.matching.texture import Tissue, band_pass, compress
from isowatch.region.shrink import Mask

PIXEL_MM = 3.0
REACH_MM = 24.0
NEAR_MM = 22.0  # tissue this far outside the target counts half
CLOSE_MM, CLOSE_CORRELATION = 10.0, 0.4
COST_PER_MM = 0.004  # in correlation: a far match must be clearly better than a near one
_GAS_CONTRAST = -0.35
_LUNG_ML = 250


@dataclass(frozen=True, eq=False)
class TissueMatch:
    shift_mm: Points  # in the plan's axes, from where the bone puts it
    correlation: float
    lead: float  # over the best match that is 8 mm or more away

    @property
    def is_plain(self) -> bool:
        return self.correlation >= 0.5 and self.lead >= 0.03

    @property
    def is_clear(self) -> bool:
        """A faint pattern must lead by more."""
        return self.is_plain or (self.correlation >= 0.25 and self.lead >= 0.07)


def match_soft_tissue(planned: Planned, scan: Tissue, bone_to_scan: Matrix) -> TissueMatch | None:
    reference = planned.reference
    margin_mm = 2 * NEAR_MM + 10
    low_mm, high_mm = reference.box_mm[0] - margin_mm, reference.box_mm[1] + margin_mm
    plan = planned.tissue.fine(low_mm, high_mm, PIXEL_MM)
    grid = plan.contrast
    corners_mm = carry(bone_to_scan, np.array(np.meshgrid(*np.c_[low_mm, high_mm])).T).reshape(
        -1, 3
    )
    day = scan.fine(corners_mm.min(axis=0), corners_mm.max(axis=0), PIXEL_MM)
    seen = day.contrast.holding(np.where(day.inside, day.contrast.values, np.nan))
    contrast = seen.through(bone_to_scan, grid).values

    # Bone would hold the match back, and bowel gas is never twice the same. Lung is anatomy.
    lung = _near_lung(planned.tissue).onto(grid) > 0.5
    free = plan.inside & ~grids.dilate(plan.bone)
    edges = []
    for values in (grid.values, contrast):
        usable = free & np.isfinite(values) & ~grids.dilate((values < _GAS_CONTRAST) & ~lung)
        edges.append(grid.holding(band_pass(compress(np.nan_to_num(values)), usable, 2.5)))
    fixed, moving = edges
    where = np.isfinite(fixed.values)
    beyond_mm = reference.beyond_mm(grid.positions_mm(np.argwhere(where)))
    nearness = 1 / (1 + (beyond_mm / NEAR_MM) ** 4)
    probes = Probes.draw(fixed, where, 5000, nearness)
    if score(probes, moving, np.eye(4)).seen < 10 * MIN_POINTS:
        return None

    weights = np.zeros_like(grid.values)
    weights[where] = nearness
    scores = correlate(
        fixed, weights, moving, reach=min(1.0, REACH_MM / PIXEL_MM / min(where.shape))
    )
    starts = [np.zeros(3), *peaks_mm(scores, 3, 8.0)]
    fits = [climb(probes, moving, rigid(start_mm), turn=False) for start_mm in starts]
    shifts_mm = np.array([fit.to_scan[:3, 3] for fit in fits])
    merits = [fit.correlation for fit in fits] - COST_PER_MM * np.linalg.norm(shifts_mm, axis=1)
    best = int(np.argmax(merits))
    rivals = [
        fit.correlation
        for fit, shift_mm in zip(fits, shifts_mm, strict=True)
        if np.linalg.norm(shift_mm - shifts_mm[best]) >= 8
    ]
    rivals += [
        score(probes, moving, rigid(shifts_mm[best] + step_mm)).correlation
        for step_mm in 8 * np.r_[np.eye(3), -np.eye(3)]
    ]
    found = fits[best].correlation

    # The organ is found. Its edges lie to one side of the target, and it is not rigid.
    close = Probes.draw(fixed, where, 4000, 1 / (1 + (beyond_mm / CLOSE_MM) ** 6))
    centre_mm = reference.centre_mm
    own = climb(close, moving, fits[best].to_scan, strain_about_mm=centre_mm, damping=0.01)
    is_better = own.correlation >= max(CLOSE_CORRELATION, 0.7 * found)
    shift_mm = carry(own.to_scan, centre_mm) - centre_mm if is_better else shifts_mm[best]
    return TissueMatch(shift_mm, found, found - max(rivals))


def _near_lung(tissue: Tissue) -> Cubes:
    density = tissue.density
    airy = grids.erode((density.values < 0.55) & (density.values > 0.04) & tissue.body)
    parts, _ = ndimage.label(airy)
    is_lung = np.bincount(parts.ravel()) * density.pixel_mm**3 / 1000 > _LUNG_ML
    is_lung[0] = False
    lung: Mask = is_lung[parts]
    return density.holding(grids.dilate(lung, 6))
