"""A plan on a CT or a phantom: a target, an isocentre and perhaps markers."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from isowatch.checks.protocol import Matched
from isowatch.geometry.anatomy import Anatomy, Region
from isowatch.geometry.rigid import Points, as_vector, random_direction
from isowatch.geometry.targets import Reference, Target
from isowatch.geometry.volume import AIR_HU, Vector, Volume
from isowatch.matching import grids
from isowatch.matching.grids import Cubes
from isowatch.region.body import PIXEL_MM
from isowatch.region.shrink import Floats
from isowatch.region.spans import REGIONS, classes_at
from isowatch.simulate.cbct_source import ScanSource

BONE_DENSITY = 1.2
PLANNED_LENGTH_MM = 440.0


class Body:
    """An anatomy made ready for many plans and days."""

    def __init__(self, anatomy: Anatomy) -> None:
        self.source = ScanSource.prepare(anatomy)

    @cached_property
    def density(self) -> Cubes:
        volume = self.source.volume
        return grids.read_density(volume, grids.blank(*grids.extent_mm(volume), PIXEL_MM), 2.0)

    @cached_property
    def depth_mm(self) -> Cubes:
        """Under the skin; negative outside it."""
        depth = self.source.depth
        lifted = Volume(depth.hu.clip(-60), depth.spacing_mm, depth.origin_mm)
        low_mm, high_mm = grids.extent_mm(self.source.volume)
        grid = grids.blank(low_mm - np.r_[40, 40, 0], high_mm + np.r_[40, 40, 0], PIXEL_MM)
        return grid.holding((grids.read_density(lifted, grid, 3.0).values - 1) * -AIR_HU)

    @cached_property
    def from_bone_mm(self) -> Cubes:
        bone = self.density.values > BONE_DENSITY
        # Rings of dilation are ten times as fast as a distance transform, and near enough.
        distance_mm = np.zeros(bone.shape, np.float32)
        for ring in range(10):
            distance_mm += ~bone * np.float32(PIXEL_MM * 0.85)
            bone = grids.dilate(bone) if ring % 3 < 2 else ndimage.maximum_filter(bone, 3)
        return self.density.holding(grids.smooth(distance_mm, 0.6))

    def region_at(self, z_mm: float) -> Region:
        return REGIONS[int(classes_at(self.source.spans, np.array([z_mm]))[0])]


@dataclass(frozen=True, eq=False)
class SimulatedPlan:
    body: Body
    reference: Reference
    matched: Matched
    region: Region
    target_mm: Points
    radii_mm: Points
    has_nodule: bool


def simulate_plan(
    body: Body,
    rng: np.random.Generator,
    *,
    region: Region | None = None,
    matched: Matched = Matched.BONE,
    target_mm: Vector | None = None,
    isocentre_mm: Vector | None = None,
    side: str | None = None,
    on_spine: bool = False,
) -> SimulatedPlan:
    """Plan on the body's own CT. Whatever is not given is drawn at random.

    A bone target lies at a bone, and others away from bone. `side` is "left" or "right", and
    `on_spine` asks for a vertebra. A third of the isocentres drawn are 20 to 50 mm off the target.
    """
    centre_mm = np.array(
        target_mm or isocentre_mm or _pick_target(body, rng, region, matched, side, on_spine), float
    )
    radii_mm = rng.uniform(12, 32) * rng.uniform(0.8, 1.25, 3)
    if isocentre_mm is None:
        aside_mm = rng.uniform(20, 50) if rng.random() < 1 / 3 else rng.uniform(0, 4)
        isocentre_mm = as_vector(centre_mm + aside_mm * random_direction(rng), 1)

    source = body.source.volume
    kept = np.flatnonzero(np.abs(source.z_mm - centre_mm[2]) <= PLANNED_LENGTH_MM / 2)
    origin_mm = (*source.origin_mm[:2], float(source.z_mm[kept[0]]))
    volume = Volume(source.hu[kept[0] : kept[-1] + 1].copy(), source.spacing_mm, origin_mm)
    has_nodule = matched is not Matched.BONE and bool(body.density.at(centre_mm[None])[0] < 0.5)
    if has_nodule:
        paint(volume, centre_mm, 0.5 * radii_mm.min(), 20)
    markers_mm = []
    if matched is Matched.MARKERS:
        turn = rng.uniform(0, 2 * np.pi)
        for number in range(rng.integers(1, 5)):
            angle = turn + number * np.pi / 2
            offset_mm = rng.uniform(8, 12) * np.r_[np.cos(angle), np.sin(angle), rng.uniform(-1, 1)]
            markers_mm.append(as_vector(centre_mm + offset_mm, 2))
            paint_marker(volume, np.array(markers_mm[-1]), rng.uniform(1300, 3000))
    target = Target.ellipsoid("PTV", as_vector(centre_mm), as_vector(radii_mm), volume.z_mm)
    reference = Reference(volume, isocentre_mm, (target,), tuple(markers_mm))
    region = body.region_at(isocentre_mm[2])
    return SimulatedPlan(body, reference, matched, region, centre_mm, radii_mm, has_nodule)


def paint(volume: Volume, centre_mm: Points, radius_mm: float, hu: float) -> None:
    box, distance_mm = _around(volume, centre_mm, radius_mm + 4)
    share = ((radius_mm - distance_mm) / volume.spacing_mm[0] + 0.5).clip(0, 1)
    volume.hu[box] = np.maximum(volume.hu[box], volume.hu[box] + share * (hu - volume.hu[box]))


def paint_marker(volume: Volume, centre_mm: Points, peak_hu: float) -> None:
    """`peak_hu` is that in voxels of 2 mm. Coarser ones dilute it, but never out of sight."""
    sigma_mm = max(1.3, 0.5 * max(volume.spacing_mm))
    box, distance_mm = _around(volume, centre_mm, 3 * sigma_mm)
    added = peak_hu * (1.3 / sigma_mm) * np.exp(-((distance_mm / sigma_mm) ** 2) / 2)
    volume.hu[box] += added.astype(np.int16)


def _around(volume: Volume, centre_mm: Points, reach_mm: float) -> tuple[tuple[slice, ...], Floats]:
    offsets = (volume.z_mm - centre_mm[2], volume.y_mm - centre_mm[1], volume.x_mm - centre_mm[0])
    box = tuple(slice(*np.searchsorted(along, [-reach_mm, reach_mm])) for along in offsets)
    z, y, x = np.ix_(*(along[part] for along, part in zip(offsets, box, strict=True)))
    return box, np.sqrt(z**2 + y**2 + x**2).astype(np.float32)


def _pick_target(
    body: Body,
    rng: np.random.Generator,
    region: Region | None,
    matched: Matched,
    side: str | None,
    on_spine: bool,
) -> Vector:
    z_mm = body.source.pick_isocentre(rng, 200, region)[2]
    grid = body.density
    level = int(np.abs(grid.axis_mm(2) - z_mm).argmin())
    rows, columns = np.indices(grid.values.shape[1:]).reshape(2, -1)
    points_mm = grid.positions_mm(np.column_stack([np.full_like(rows, level), rows, columns]))
    depth_mm = body.depth_mm.at(points_mm, outside=-60)
    points_mm, depth_mm = points_mm[depth_mm > 0], depth_mm[depth_mm > 0]
    from_bone_mm = body.from_bone_mm.at(points_mm, outside=0)
    left_mm, back_mm = (points_mm - points_mm.mean(axis=0))[:, :2].T
    wishes = [depth_mm > min(22, 0.5 * depth_mm.max())]
    if side:
        wishes.append((left_mm if side == "left" else -left_mm) > 45)
    if on_spine:
        wishes += [from_bone_mm < 4, np.abs(left_mm) < 20, back_mm > 0]
    elif matched is Matched.BONE:
        wishes.append(from_bone_mm < 10)
    else:
        wishes += [from_bone_mm > 14, from_bone_mm > 22]
    chosen = np.ones(len(points_mm), bool)
    for wish in wishes:
        chosen = chosen & wish if (chosen & wish).any() else chosen
    return as_vector(rng.choice(points_mm[chosen]) + rng.uniform(-2, 2, 3), 1)
