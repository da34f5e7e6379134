"""Where a scan's skeleton lies in the planning CT: anywhere, then closely round the target."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from isowatch.geometry.rigid import Matrix, Points, apart_mm, carry, invert, rigid
from isowatch.geometry.targets import Reference
from isowatch.matching import grids
from isowatch.matching.grids import Cubes
from isowatch.matching.markers import planned_markers
from isowatch.matching.refine import MIN_POINTS, Fit, Probes, climb, polish, score
from isowatch.matching.search import correlate, peaks_mm
from isowatch.matching.texture import Texture, Tissue
from isowatch.region.shrink import Mask

CANDIDATES = 5
CANDIDATES_APART_MM = 11.0  # less than a cervical vertebra
SOFT_TISSUE_WEIGHT = 0.4
HALF_BOX_MM = np.array([110.0, 130.0, 80.0])
NEAR_MM = 30.0  # bone this much further from the target than the nearest counts half
BLOCK_MM = 50.0
HEAD_WIDTH_MM = 200.0
TELLING_SHARPNESS, TELLING_ML = 0.25, 150.0
TISSUE_HANDICAP = 0.15  # soft tissue correlates less than bone, even in the right patient


@dataclass(frozen=True, eq=False)
class BoneMatch:
    to_scan: Matrix
    likeness: float  # a correlation, mostly of the bone near the target
    tissue_likeness: float  # of what is not bone
    bone_ml: float  # that both scans show there
    sharpness: float  # the correlation lost by sliding 10 mm along the least certain direction
    plan: Texture


class Planned:
    """A reference made ready to be searched. It can serve many scans."""

    def __init__(self, reference: Reference) -> None:
        self.reference = reference
        self.tissue = Tissue(reference.volume)
        self.skeleton = _skeleton(self.tissue.coarse, 1)
        self._fine: dict[float, Texture] = {}

    @cached_property
    def probes(self) -> Probes:
        """Mostly on bone. Along a bare shaft, only the others can tell one level from the next."""
        texture = self.tissue.coarse
        weights = np.where(self.skeleton, 1, 0.08)[texture.inside]
        return Probes.draw(texture.edges, texture.inside, 30_000, weights)

    @cached_property
    def markers_mm(self) -> Points:
        return planned_markers(self.reference, self.tissue)

    def fine(self, centre_mm: Points, pixel_mm: float) -> Texture:
        box_mm = (centre_mm - HALF_BOX_MM, centre_mm + HALF_BOX_MM)
        if not np.array_equal(centre_mm, self.reference.centre_mm):
            return self.tissue.fine(*box_mm, pixel_mm)
        if pixel_mm not in self._fine:
            self._fine[pixel_mm] = self.tissue.fine(*box_mm, pixel_mm)
        return self._fine[pixel_mm]


def search(
    planned: Planned, scan: Tissue, turned: Matrix | None = None, count: int = CANDIDATES
) -> list[Fit]:
    """The likeliest places for the scan in the whole CT, every level of the spine included.

    `turned` is a rotation from the plan to the scan, for frames that are far from parallel.
    """
    edges = scan.coarse.edges
    if turned is None:
        turned = np.eye(4)
    else:
        corners_mm = carry(invert(turned), _corners_mm(edges))
        upright = grids.blank(corners_mm.min(axis=0), corners_mm.max(axis=0), edges.pixel_mm)
        edges = edges.through(turned, upright)
    weights = np.where(planned.skeleton, np.float32(1), np.float32(SOFT_TISSUE_WEIGHT))
    scores = correlate(planned.tissue.coarse.edges, weights, edges, reach=0.5)
    shifts_mm = peaks_mm(scores, count, CANDIDATES_APART_MM)
    return [settle(planned, scan, turned @ rigid(shift_mm)) for shift_mm in shifts_mm]


def settle(planned: Planned, scan: Tissue, to_scan: Matrix) -> Fit:
    """The best fit of the whole skeleton near a start."""
    edges = scan.coarse.edges
    shown = planned.probes[np.isfinite(edges.at(carry(to_scan, planned.probes.points_mm)))]
    fit = climb(shown[:: 1 + len(shown) // 3000], edges, to_scan)
    return score(planned.probes, edges, fit.to_scan)


def strength(fit: Fit) -> float:
    """A sliver can correlate well by chance, so the overlap counts too."""
    return float(fit.correlation * fit.seen**0.3)


def match_bone(planned: Planned, scan: Tissue, start: Matrix, centre_mm: Points) -> BoneMatch:
    """Refine a start on the bone round a point of the plan: the target, if the scan shows it."""
    coarsest_mm = max(*planned.reference.volume.spacing_mm[:2], *scan.volume.spacing_mm[:2])
    pixel_mm = 2.0 if coarsest_mm < 2.9 else 3.0
    plan = planned.fine(centre_mm, pixel_mm)
    corners_mm = carry(start, _corners_mm(plan.contrast))
    day = scan.fine(corners_mm.min(axis=0) - 6, corners_mm.max(axis=0) + 6, pixel_mm)

    def near_probes(texture: Texture, skeleton: Mask, shown: Cubes, count: int) -> Probes:
        points_mm = texture.contrast.positions_mm(np.argwhere(skeleton))
        seen = np.isfinite(shown.at(carry(start, points_mm)))
        if not seen.any():
            return Probes.draw(texture.edges, skeleton, 0)
        beyond_mm = planned.reference.beyond_mm(
            points_mm + (planned.reference.centre_mm - centre_mm)
        )
        # The nearest 30 ml count in full, so that a lone rib or clip cannot decide.
        enough = min(int(30_000 / texture.contrast.pixel_mm**3), int(seen.sum()) - 1)
        further_mm = (beyond_mm - np.partition(beyond_mm[seen], enough)[enough]).clip(0)
        return Probes.draw(texture.edges, skeleton, count, seen / (1 + (further_mm / NEAR_MM) ** 4))

    rough = near_probes(planned.tissue.coarse, planned.skeleton, scan.coarse.edges, 3000)
    skeleton = _skeleton(plan, 2 if pixel_mm < 2.5 else 1)
    probes = near_probes(plan, skeleton, scan.coarse.edges, 6000)
    fit = climb(probes, day.edges, climb(rough, scan.coarse.edges, start, damping=0.05).to_scan)
    fit = polish(plan.edges, probes, day.edges, fit)

    bone = Probes.draw(plan.edges, skeleton, 12_000)
    soft = Probes.draw(plan.edges, plan.inside & ~skeleton, 12_000)
    shown = score(bone, day.edges, fit.to_scan).seen / max(1, len(bone))
    bone_ml = float(shown * np.count_nonzero(skeleton) * pixel_mm**3 / 1000)
    weakest = np.linalg.eigh(probes.slopes.T @ probes.slopes)[1][:, 0]
    bone_sharpness, tissue_sharpness = (
        _loss_by_sliding(some, day.edges, fit.to_scan, weakest) for some in (probes, soft)
    )
    bone_likeness = _likeness(bone, day.edges, fit.to_scan)
    # One skull is much like another if its parts may move, and they cannot.
    section = planned.tissue.section(centre_mm[2])
    if section and section.width_mm < HEAD_WIDTH_MM:
        bone_likeness = (bone_likeness + _likeness(bone, day.edges, fit.to_scan, steps=0)) / 2
    tissue_likeness = _likeness(soft, day.edges, fit.to_scan)
    # One thigh's shaft is like any other, and so is a scrap of bone. Then the muscles must tell.
    trust = 0.9 * np.clip(min(bone_sharpness / TELLING_SHARPNESS, bone_ml / TELLING_ML), 0, 1)
    blend = trust * bone_likeness + (1 - trust) * (tissue_likeness + TISSUE_HANDICAP)
    return BoneMatch(
        fit.to_scan,
        float(min(bone_likeness, blend)),
        tissue_likeness,
        bone_ml,
        max(bone_sharpness, tissue_sharpness),
        plan,
    )


def same_place(first: Fit, second: Fit, point_mm: Points) -> bool:
    return apart_mm(first.to_scan, second.to_scan, point_mm) < CANDIDATES_APART_MM / 2


def _skeleton(texture: Texture, collar_pixels: int) -> Mask:
    """Bone with a collar, which holds its edges. Where there is next to none, all tissue."""
    skeleton = grids.dilate(texture.bone, collar_pixels) & texture.inside
    enough = np.count_nonzero(skeleton) * texture.contrast.pixel_mm**3 > 10_000
    return skeleton if enough else texture.inside


def _corners_mm(cubes: Cubes) -> Points:
    return cubes.positions_mm(np.array(list(product(*((0, n - 1) for n in cubes.values.shape)))))


def _likeness(probes: Probes, scan: Cubes, to_scan: Matrix, steps: int = 2) -> float:
    """The correlation in blocks that each move a little, since a patient is not rigid.

    The worst third is left out: contrast agent, a jaw, a hip or an artefact spoils some.
    """
    probes = probes[np.isfinite(scan.at(carry(to_scan, probes.points_mm)))]
    if len(probes) < MIN_POINTS:
        return 0.0
    cells = ((probes.points_mm - probes.points_mm.min(axis=0)) // BLOCK_MM).astype(int)
    blocks = cells @ (1, 100, 10_000)
    numbers, sizes = np.unique(blocks, return_counts=True)
    large = sizes >= min(2 * MIN_POINTS, sizes.max())
    fits = [
        climb(probes[blocks == n], scan, to_scan, turn=False, steps=steps) for n in numbers[large]
    ]
    ranked = np.sort(np.repeat([fit.correlation for fit in fits], sizes[large]))
    return float(ranked[len(ranked) // 3 :].mean())


def _loss_by_sliding(probes: Probes, scan: Cubes, to_scan: Matrix, direction: Points) -> float:
    here, *slid = (
        score(probes, scan, to_scan @ rigid(slide_mm * direction)).correlation
        for slide_mm in (0, -10, 10)
    )
    return here - max(slid)
