"""What lies in the field besides the source CT: fat, gas, implants, arms, mask and couch."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from isowatch.region.shrink import Floats, Mask
from isowatch.simulate.cbct_pose import Grid
from isowatch.simulate.cbct_source import L2_L3, LEFT_DOME, PUBIS, SKULL_BASE

FAT, FLUID, MUSCLE, BONE, METAL = 0.9, 1.01, 1.05, 1.9, 6.0


@dataclass(frozen=True)
class StreakSource:
    centre_mm: NDArray[np.float64]  # x, y, z
    half_length_mm: float
    strength: float


@dataclass
class Scene:
    """Density against water on the scan's grid. Lengths are from the isocentre."""

    grid: Grid
    density: Floats
    depth_mm: Floats  # under the skin, negative outside it
    heights_mm: NDArray[np.float64]  # of the landmarks; NaN where unknown
    streaks: list[StreakSource] = field(default_factory=list)

    def slices_between(self, from_z_mm: float, to_z_mm: float) -> Mask:
        """Broadcasts over the scene. None are chosen when a limit is NaN."""
        return ((self.grid.z_mm > from_z_mm) & (self.grid.z_mm < to_z_mm))[:, None, None]

    def points_mm(self, where: Mask) -> NDArray[np.float64]:
        """[point, (x, y, z)] of a sample of the chosen voxels."""
        chosen = np.flatnonzero(where)
        k, j, i = np.unravel_index(chosen[:: 1 + len(chosen) // 2000], where.shape)
        across_mm = self.grid.across_mm.astype(np.float64)
        return np.column_stack([across_mm[i], across_mm[j], self.grid.z_mm[k]])

    def fill_ellipsoid(
        self, centre_mm: ArrayLike, radii_mm: ArrayLike, density: float, *, spare_bone: bool = False
    ) -> None:
        centre, radii = np.asarray(centre_mm), np.broadcast_to(radii_mm, 3)
        axes = (self.grid.across_mm, self.grid.across_mm, self.grid.z_mm)
        reach = [(axis - centre[n]) / radii[n] for n, axis in enumerate(axes)]
        near = [slice(*np.searchsorted(along, [-1.5, 1.5])) for along in reach]
        x, y, z = (along[part] for along, part in zip(reach, near, strict=True))
        distance = np.sqrt(x**2 + y[:, None] ** 2 + z[:, None, None] ** 2)
        share = ((1 - distance) * radii.min() / self.grid.spacing_mm[0] + 0.5).clip(0, 1)
        box = self.density[near[2], near[1], near[0]]
        if spare_bone:
            share *= (box < 1.15) & (self.depth_mm[near[2], near[1], near[0]] > 12)
        box += share * (density - box)


def add_fat(scene: Scene, rng: np.random.Generator) -> None:
    thickness_mm = scene.grid.spread(rng.uniform(0.4, 1, (2, 4, 4)) * rng.uniform(5, 40))
    thickness_mm *= np.where(scene.slices_between(scene.heights_mm[SKULL_BASE], np.inf), 0.15, 1)
    is_outer = scene.depth_mm < 5
    scene.depth_mm += thickness_mm
    layer = (scene.depth_mm / scene.grid.spacing_mm[0] + 0.5).clip(0, 1) * is_outer
    np.maximum(scene.density, FAT * layer, out=scene.density)


def vary_organs(scene: Scene, rng: np.random.Generator) -> None:
    """Bowel gas, a fuller bladder, contrast and masses."""
    pubis_mm = np.fmin(scene.heights_mm[PUBIS], scene.heights_mm[L2_L3] - 250)
    dome_mm = np.fmin(scene.heights_mm[LEFT_DOME], scene.heights_mm[L2_L3] + 170)
    belly = scene.slices_between(np.fmax(pubis_mm, -999) + 40, dome_mm - 30)
    deep = scene.depth_mm > 30
    belly_mm = scene.points_mm(deep & belly)
    if len(belly_mm):
        # The bowel lies in front of the spine.
        bowel_mm = belly_mm[belly_mm[:, 1] <= np.quantile(belly_mm[:, 1], 0.6)]
        largest_mm = rng.uniform(10, 32)
        for centre_mm in rng.choice(bowel_mm, rng.choice([0, 3, 8, 20])):
            density = rng.uniform(1.1, 1.6) if rng.random() < 0.1 else 0.0
            radii_mm = rng.uniform(0.4, 1, 3) * largest_mm * rng.permutation([1, 1, 1.8])
            scene.fill_ellipsoid(centre_mm, radii_mm, density, spare_bone=True)
            if rng.random() < 0.2:
                scene.streaks.append(StreakSource(centre_mm, radii_mm[2], rng.uniform(0, 0.15)))
    low_mm = scene.points_mm(deep & scene.slices_between(pubis_mm + 60, pubis_mm + 90))
    if len(low_mm) and rng.random() < 0.4:
        density = rng.uniform(1.1, 1.6) if rng.random() < 0.15 else FLUID
        centre_mm = low_mm.mean(axis=0) - (0, 20, 0)
        scene.fill_ellipsoid(centre_mm, rng.uniform(28, 50, 3), density, spare_bone=True)
    anywhere_mm = scene.points_mm(deep)
    if len(anywhere_mm) and rng.random() < 0.35:
        radii_mm = rng.uniform(0.6, 1, 3) * rng.uniform(12, 65)
        scene.fill_ellipsoid(
            rng.choice(anywhere_mm), radii_mm, rng.uniform(0.95, 1.08), spare_bone=True
        )


def add_metal(scene: Scene, rng: np.random.Generator) -> None:
    """Hip implants or fillings where the scan reaches them; otherwise rods and markers."""
    bone = (scene.density > 1.2) & (scene.depth_mm > 5)
    hip_mm, base_mm = scene.heights_mm[PUBIS] + 55, scene.heights_mm[SKULL_BASE]
    hips_mm = scene.points_mm(bone & scene.slices_between(hip_mm - 10, hip_mm + 10))
    jaw_mm = scene.points_mm(bone & scene.slices_between(base_mm - 45, base_mm - 15))
    bones_mm = scene.points_mm(bone)
    if len(hips_mm):
        middle_mm = np.median(hips_mm[:, 0])
        for side in rng.permutation([-1, 1])[: rng.integers(1, 3)]:
            head_mm = np.median(hips_mm[side * (hips_mm[:, 0] - middle_mm) >= 0], axis=0)
            _implant(scene, rng, head_mm, np.full(3, rng.uniform(18, 27)))
            _implant(scene, rng, np.add(head_mm, (side * 35, 0, -75)), np.array([9, 9, 75]))
    elif len(jaw_mm):
        teeth_mm = jaw_mm[jaw_mm[:, 1] <= np.quantile(jaw_mm[:, 1], 0.25)]
        for centre_mm in rng.choice(teeth_mm, rng.integers(1, 5)):
            _implant(scene, rng, centre_mm, rng.uniform(3, 6, 3))
    elif len(bones_mm):
        centre_mm, radius_mm = rng.choice(bones_mm), rng.uniform(3, 9)
        radii_mm = np.array([radius_mm, radius_mm, rng.choice([radius_mm, 40, 100])])
        for shift_mm in (0, rng.uniform(-40, 40))[: rng.integers(1, 3)]:
            _implant(scene, rng, np.add(centre_mm, (shift_mm, 0, 0)), radii_mm)


def _implant(
    scene: Scene,
    rng: np.random.Generator,
    centre_mm: NDArray[np.float64],
    radii_mm: NDArray[np.float64],
) -> None:
    scene.fill_ellipsoid(centre_mm, radii_mm, METAL)
    strength = rng.uniform(0.1, 0.4) * np.sqrt(radii_mm[0] / 5)
    scene.streaks.append(StreakSource(centre_mm, radii_mm[2], strength))


def add_arms(scene: Scene, rng: np.random.Generator) -> None:
    """Arms down beside the trunk, where the source has room for them."""
    outline_mm = scene.points_mm(scene.depth_mm > 0)
    if not len(outline_mm):
        return
    radius_mm = rng.uniform(30, 50)
    y_mm = outline_mm[:, 1].mean() + rng.uniform(-30, 50)
    trunk = scene.density.copy()
    for x_mm in np.add(np.quantile(outline_mm[:, 0], [0.002, 0.998]), (-radius_mm, radius_mm)):
        for share, density in ((1, FAT), (0.8, MUSCLE), (0.25, BONE), (0.12, FAT)):
            scene.fill_ellipsoid((x_mm, y_mm, 0), (share * radius_mm,) * 2 + (600,), density)
    within_ct = (scene.depth_mm > 0).any(axis=(1, 2), keepdims=True)
    is_arm = (scene.density != trunk) & (scene.depth_mm <= 0) & within_ct
    scene.density = np.where(is_arm, scene.density, trunk)
    scene.depth_mm[is_arm] = 5


def add_shell(scene: Scene, rng: np.random.Generator) -> None:
    """A thermoplastic mask or a bolus, close to the skin."""
    distance_mm = np.abs(scene.depth_mm + np.float32(rng.uniform(3, 8)))
    shell = (1 - distance_mm / np.float32(rng.uniform(2.5, 5))).clip(0) * rng.uniform(0.3, 1)
    np.maximum(scene.density, shell, out=scene.density)


def add_couch(scene: Scene, rng: np.random.Generator, *, prone: bool) -> None:
    """A hollow top that flattens the body a little, with a cushion and rails at times."""
    side = -1 if prone else 1
    x_mm = scene.grid.across_mm + np.float32(rng.uniform(-40, 40))
    y_mm = side * scene.grid.across_mm[:, None]
    body_mm = y_mm[(scene.depth_mm > 0).any(axis=(0, 2)), 0]
    if not body_mm.size or body_mm.max() == y_mm.max():
        return  # the couch is beyond the field
    back_mm = body_mm.max() - rng.uniform(0, 20 if prone else 8)
    cushion_mm = rng.choice([0, rng.uniform(5, 50)])
    under_mm = y_mm - back_mm - cushion_mm
    thickness_mm = rng.uniform(45, 75) * (1 - rng.uniform(0, 0.7) * (x_mm / 260) ** 2)
    into_mm = np.minimum(np.minimum(under_mm, thickness_mm - under_mm), 260 - np.abs(x_mm))
    skin = (1 - np.abs(into_mm - 2) / rng.uniform(2.5, 6)).clip(0) * rng.uniform(0.4, 1.2)
    couch = np.maximum(skin, (into_mm > 0) * rng.uniform(0, 0.12))
    couch += ((under_mm < 0) & (y_mm > back_mm)) * rng.uniform(0.02, 0.15)
    if rng.random() < 0.2:
        rail_mm = np.maximum(np.abs(np.abs(x_mm) - rng.uniform(40, 200)), np.abs(under_mm - 90) / 2)
        couch += (rail_mm < 14) * np.where(rail_mm > 9, 1.2, 0.1)
    behind = y_mm[:, 0] > back_mm
    scene.density[:, behind] = couch[behind]
    scene.depth_mm[:, behind] = -50
