"""How far the skin has moved from the plan's, where both scans show it."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import ConvexHull, QhullError
from scipy.spatial.distance import cdist

from isowatch.geometry.rigid import Matrix, Points, carry
from isowatch.geometry.volume import AIR_HU, Volume
from isowatch.matching import grids
from isowatch.matching.bone import Planned
from isowatch.matching.grids import Cubes
from isowatch.matching.texture import Tissue
from isowatch.region.body import grow, wear
from isowatch.region.shrink import Floats, Mask

RAY_MM = np.arange(-34.0, 35.0, 2.0)  # outwards from the planned skin
ALONG_MM = 20.0  # above and below the target, as the beams enter there too
RIM_MM = 5.0
CONE_MM = 24.0  # over this much of each end, a CBCT's field narrows
_MOST_RAYS = 2500
_CLOSE_MM = np.arange(-14.0, 10.0)
_LEAST_STEP = 0.4  # in density, across the skin


@dataclass(frozen=True, eq=False)
class SkinChanges:
    points_mm: Points  # on the planned skin
    normals: Points
    outwards_mm: Floats
    seen_share: float


def skin_changes(planned: Planned, scan: Tissue, to_scan: Matrix) -> SkinChanges:
    points_mm, normals = _skin(planned)
    rays_mm = points_mm[:, None] + RAY_MM[:, None] * normals[:, None]
    before_mm = _skin_along(planned.tissue, rays_mm, end_mm=4)
    changes_mm = _skin_along(scan, carry(to_scan, rays_mm), CONE_MM) - before_mm
    seen = np.isfinite(changes_mm) & (np.abs(before_mm) < 12)
    return SkinChanges(
        points_mm[seen], normals[seen], changes_mm[seen], float(seen.sum() / max(1, len(seen)))
    )


def _skin(planned: Planned) -> tuple[Points, Points]:
    tissue, (low_mm, high_mm) = planned.tissue, planned.reference.box_mm
    z_mm = tissue.density.axis_mm(2)
    level = (z_mm > low_mm[2] - ALONG_MM) & (z_mm < high_mm[2] + ALONG_MM)
    indices = np.argwhere(tissue.body & ~wear(tissue.body) & level[:, None, None])
    points_mm = tissue.density.positions_mm(indices[:: 1 + len(indices) // _MOST_RAYS])
    soft = tissue.density.holding(grids.smooth(tissue.body, 2.0))
    normals = np.column_stack(
        [soft.at(points_mm - step_mm) - soft.at(points_mm + step_mm) for step_mm in 3 * np.eye(3)]
    )
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-9
    upright = np.abs(normals[:, 2]) < 0.8  # not the shoulder's top, nor the CT's cut end
    return points_mm[upright], normals[upright]


def _skin_along(tissue: Tissue, rays_mm: Points, end_mm: float) -> Floats:
    """Where each ray leaves the body. NaN if it leaves the field first, or meets more body."""
    density = tissue.density
    share = ((density.values - 0.25) / 0.4).clip(0, 1)
    filled = np.where(wear(tissue.body), 1, share * grow(tissue.body))
    profiles = density.holding(filled).at(rays_mm)
    profiles[~(_field(tissue, end_mm).at(rays_mm) > 0.5)] = np.nan
    inside = profiles >= 0.5
    leaves = inside[:, :-1] & (profiles[:, 1:] < 0.5)
    # The crossing nearest the planned skin, with clear air after it.
    leaves[:, :-2] &= profiles[:, 3:] < 0.25
    leaves[:, -2:] = False
    index = np.where(leaves, np.abs(RAY_MM[:-1]), np.inf).argmin(axis=1)
    rays = np.arange(len(profiles))
    here, beyond = profiles[rays, index], profiles[rays, index + 1]
    crossing_mm = RAY_MM[index] + 2 * (here - 0.5) / np.maximum(here - beyond, 1e-6)
    crossing_mm[leaves.sum(axis=1) != 1] = np.nan
    return _sharpened(tissue, rays_mm, crossing_mm)


def _sharpened(tissue: Tissue, rays_mm: Points, rough_mm: Points) -> Floats:
    """The first sharp edge in the volume's own voxels, where a mask stands clear of the skin.

    NaN where there is none: near a small field's rim, tissue can fade away with no skin there.
    """
    volume = tissue.volume
    along_mm = np.nan_to_num(rough_mm)[:, None] + _CLOSE_MM
    outwards = (rays_mm[:, 1] - rays_mm[:, 0]) / (RAY_MM[1] - RAY_MM[0])
    points_mm = rays_mm[:, :1] + (along_mm - RAY_MM[0])[..., None] * outwards[:, None]
    profiles = (1 - volume.at(points_mm, AIR_HU) / AIR_HU) / tissue.water
    half = np.median(profiles[:, :10], axis=1, keepdims=True).clip(0.6, 1) / 2
    falls = (profiles[:, :-1] >= half) & (profiles[:, 1:] < half)
    rays, index = np.arange(len(profiles)), falls.argmax(axis=1)
    here, beyond = profiles[rays, index], profiles[rays, index + 1]
    skin_mm = along_mm[rays, index] + (here - half[:, 0]) / np.maximum(here - beyond, 1e-6)
    reach = np.arange(1, round(max(5, 1.5 * volume.spacing_mm[0])))
    inner, outer = (
        profiles[rays[:, None], (index[:, None] + side * reach).clip(0, len(_CLOSE_MM) - 1)]
        for side in (-1, 1)
    )
    is_sharp = inner.max(axis=1) - outer.min(axis=1) > _LEAST_STEP
    found = np.isfinite(rough_mm) & falls.any(axis=1) & is_sharp
    return np.asarray(np.where(found, skin_mm, np.nan), np.float32)


def _field(tissue: Tissue, end_mm: float) -> Cubes:
    """Where the edge of tissue can be skin, and not the edge of what was reconstructed."""
    grid, (low_mm, high_mm) = tissue.density, grids.extent_mm(tissue.volume)
    x_mm, y_mm, z_mm = grid.axis_mm(0), grid.axis_mm(1)[:, None], grid.axis_mm(2)
    plane: Mask = np.ones(grid.values.shape[1:], bool)
    for circle in _field_circles(tissue.volume):
        plane &= np.hypot(x_mm - circle[0], y_mm - circle[1]) < circle[2] - RIM_MM
    occupied_mm = z_mm[tissue.body.any(axis=(1, 2))]
    end_mm = min(end_mm, (high_mm[2] - low_mm[2]) / 4)
    along = (z_mm >= occupied_mm[0] + end_mm) & (z_mm <= occupied_mm[-1] - end_mm)
    return grid.holding(along[:, None, None] & plane)


def _field_circles(volume: Volume) -> list[Points]:
    """Circles (x, y, radius) that hold all that is not padding, and that its edge follows.

    Air is often stored as the padding is, so only the shape tells a cut from skin. A scan that
    was resampled has its circle anywhere in the grid.
    """
    step = max(1, int(1.5 / volume.spacing_mm[0]))
    highest = volume.hu[:: 1 + len(volume.hu) // 24, ::step, ::step].max(axis=0)
    shown = (highest > max(highest.min(), -1000) + 20)[None]
    rows, columns = np.nonzero((shown & ~wear(shown))[0])
    edge_mm = np.column_stack([volume.x_mm[columns * step], volume.y_mm[rows * step]])
    try:
        hull = ConvexHull(edge_mm)
    except (QhullError, ValueError):
        return []
    corners_mm = edge_mm[hull.vertices]
    slack_mm = 1.5 + step * volume.spacing_mm[0] / 2

    count = len(corners_mm)
    triples = np.concatenate(
        [
            (np.arange(count)[:, None] + [0, gap, 2 * gap]) % count
            for gap in range(1, count // 3 + 1, 2)
        ]
    )
    points_mm = corners_mm[triples]
    system = np.concatenate([2 * points_mm, np.ones((len(triples), 3, 1))], axis=2)
    solved = np.linalg.solve(system, (points_mm**2).sum(axis=2, keepdims=True))[..., 0]
    low_mm, high_mm = grids.extent_mm(volume)
    centres_mm = np.r_[[(low_mm + high_mm)[:2] / 2], solved[:, :2]]
    radii_mm = np.r_[
        (high_mm - low_mm)[:2].min() / 2, np.sqrt(solved[:, 2] + (solved[:, :2] ** 2).sum(axis=1))
    ]
    outside_mm = cdist(centres_mm, corners_mm) - radii_mm[:, None]
    holds = outside_mm.max(axis=1) < 2 * slack_mm
    circles = np.c_[centres_mm, radii_mm]
    fitted = circles[holds & (radii_mm > 60) & (radii_mm < 360)]
    # Only points near the hull can follow a circle that holds it.
    depth_mm = -(edge_mm @ hull.equations[:, :2].T + hull.equations[:, 2]).max(axis=1)
    outer_mm = edge_mm[depth_mm < 3 * slack_mm]
    hugging = (np.abs(cdist(fitted[:, :2], outer_mm) - fitted[:, 2:]) < slack_mm).sum(axis=1)
    found = [circles[0]] if holds[0] else []
    if hugging.max(initial=0) * step * volume.spacing_mm[0] > 100:
        found.append(fitted[np.argmax(hugging)])
    return found
