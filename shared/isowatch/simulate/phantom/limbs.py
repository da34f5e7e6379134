"""Arms and legs, posed by where their joints lie."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from isowatch.simulate.phantom.canvas import SIDES, Canvas, Floats, Rows, mirrored
from isowatch.simulate.phantom.physique import SOLE_Z_MM, Physique
from isowatch.simulate.phantom.tissues import SOFT, Tissue

BONE = Tissue.SPONGY_BONE


@dataclass(frozen=True)
class Limb:
    is_leg: bool
    side: int
    joints_mm: Floats  # hip, knee, ankle and toes; or shoulder, elbow, wrist and fingertips


def draw_limbs(rng: np.random.Generator, physique: Physique) -> list[Limb]:
    limbs = []
    apart_mm, knee_lift_mm = rng.uniform(-8, 45) + physique.fat_mm / 3, rng.uniform(0, 45)
    for side in SIDES:
        ankle_x_mm = 80 + apart_mm * rng.uniform(0.8, 1.6)
        leg: Rows = [
            [88, 0, 48],
            [84 + apart_mm, 28 - knee_lift_mm, -385],
            [ankle_x_mm, 55, SOLE_Z_MM + 85],
            [ankle_x_mm + rng.uniform(0, 50), -105, SOLE_Z_MM + rng.uniform(-25, 20)],
        ]
        arm: Rows
        if physique.arms_up:
            out_mm, lift_mm = rng.uniform(165, 235), rng.uniform(-70, 10)
            arm = [[166, 22, 596], [out_mm, lift_mm, 875], [55, 20, 1060], [25, 45, 1210]]
        else:
            out_mm = 196 + 1.5 * physique.fat_mm + rng.uniform(0, 25)
            arm = [[168, 24, 570], [out_mm, 45, 275], [out_mm + 4, 10, 25], [out_mm, 0, -150]]
        limbs += [Limb(True, side, mirrored(leg, side)), Limb(False, side, mirrored(arm, side))]
    return limbs


def _along(start: Floats, end: Floats, fractions_and_radii: list[tuple[float, float]]) -> Floats:
    return np.array([[*(start + at * (end - start)), radius] for at, radius in fractions_and_radii])


def _flesh(limb: Limb, physique: Physique) -> list[Floats]:
    """The muscles' envelope round the upper and the lower long bones."""
    root, middle, end, _ = limb.joints_mm
    if limb.is_leg:
        upper = _along(root, middle, [(0.12, 70), (0.33, 76), (0.66, 62), (1, 46)])
        lower = _along(middle, end, [(0, 46), (0.3, 53), (0.65, 37), (1, 29)])
        lower[1:3, 1] += (16, 8)  # the calf lies behind the shin
    else:
        upper = _along(root, middle, [(0.03, 46), (0.33, 42), (0.66, 39), (1, 33)])
        lower = _along(middle, end, [(0, 33), (0.3, 37), (0.65, 28), (1, 22)])
    for part in (upper, lower):
        part[1:3, 3] *= physique.muscle
    return [upper, lower]


def paint_limb_outline(canvas: Canvas, limb: Limb, physique: Physique) -> None:
    fat_mm = physique.fat_mm * (0.7 if limb.is_leg else 0.45)
    tapers = (np.linspace(1, 0.6, 4), np.linspace(0.6, 0.15, 4))
    for part, taper in zip(_flesh(limb, physique), tapers, strict=True):
        canvas.tube(Tissue.FAT, np.c_[part[:, :3], part[:, 3] + 3 + fat_mm * taper], [Tissue.AIR])
    _, _, end, tip = limb.joints_mm
    if limb.is_leg:
        heel = end + np.array([0, 22, -48])
        knots = [[*heel, 32, 34, 32], [*((end + tip) / 2), 40, 34, 36], [*tip, 42, 20, 14]]
    else:
        knots = [[*end, 20, 27, 20], [*((end + tip) / 2), 17, 44, 25], [*tip, 10, 34, 12]]
    canvas.tube(Tissue.FAT, knots, [Tissue.AIR])
    canvas.tube(Tissue.MUSCLE, np.array(knots) - np.repeat([0, 5], 3))


def paint_limb_muscles(
    canvas: Canvas, limb: Limb, rng: np.random.Generator, physique: Physique
) -> None:
    for part in _flesh(limb, physique):
        core = part * np.array([1, 1, 1, 0.62])
        canvas.tube(Tissue.MUSCLE, core, [Tissue.FAT])
        # Separate bellies round the core leave the planes of fat that a real limb shows.
        for angle in rng.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, 6, endpoint=False):
            belly = part + np.outer(part[:, 3], [0.56 * np.cos(angle), 0.56 * np.sin(angle), 0, 0])
            belly[:, 3] *= rng.uniform(0.38, 0.48) * np.array([0.8, 1, 1, 0.55])
            canvas.tube(Tissue.MUSCLE, belly, [Tissue.FAT])


def paint_limb_bones(canvas: Canvas, limb: Limb) -> None:
    root, middle, end, tip = limb.joints_mm
    outwards, back, up = np.diag([float(limb.side), 1.0, 1.0])
    if limb.is_leg:
        trochanter = root + 46 * outwards + 8 * back - 30 * up
        canvas.blobs(Tissue.CARTILAGE, [*root, 27, 27, 27])
        canvas.tube(BONE, [[*root, 23], [*((root + trochanter) / 2), 15], [*trochanter, 21]])
        _paint_long_bone(canvas, trochanter, middle + 32 * up, (21, 14, 25))
        for offset_mm in (-20, 20):
            canvas.blobs(BONE, [*(middle + offset_mm * outwards + 22 * up), 19, 29, 21])
        canvas.blobs(BONE, [*(middle - 39 * back + 32 * up), 20, 9, 21])
        canvas.blobs(BONE, [*(middle - 17 * up), 36, 26, 14], power=2.6)
        _paint_long_bone(canvas, middle - 32 * up, end + 14 * up, (26, 12, 19))
        fibula_mm = 30 * outwards + 15 * back
        _paint_long_bone(canvas, middle + fibula_mm - 42 * up, end + 0.75 * fibula_mm, (10, 6, 9))
        canvas.blobs(BONE, [*(end - 22 * up), 18, 24, 14])
        canvas.blobs(BONE, [*(end + 16 * back - 53 * up), 16, 30, 16])
        fan, radius_mm = outwards, 6.0
    else:
        canvas.blobs(Tissue.CARTILAGE, [*root, 26, 26, 26], SOFT)
        forearm = (end - middle) / np.linalg.norm(end - middle)
        _paint_long_bone(canvas, root, middle - 12 * forearm, (23, 10.5, 15))
        canvas.blobs(BONE, [*(middle - 10 * forearm), 27, 13, 12])
        for offset in (-11 * back, 11 * back):
            _paint_long_bone(canvas, middle + offset + 14 * forearm, end + offset, (11, 6.5, 9))
        fan, radius_mm = back, 4.5
    for ray in range(-2, 3):
        bone = np.linspace(end + 7 * ray * fan, tip + 14 * ray * fan, 21)
        for first, last in pairwise((1, 5, 13, 17, 20)):
            canvas.tube(BONE, np.c_[bone[[first + 1, last]], [radius_mm] * 2], SOFT)


def _paint_long_bone(
    canvas: Canvas, start: Floats, end: Floats, radii_mm: tuple[float, float, float]
) -> None:
    first_mm, shaft_mm, last_mm = radii_mm
    waist = [(0.15, 1.15 * shaft_mm), (0.5, shaft_mm), (0.82, 1.15 * shaft_mm)]
    canvas.tube(BONE, _along(start, end, [(0, first_mm), *waist, (1, last_mm)]))
    shaft = _along(start, end, waist)
    canvas.tube(Tissue.DENSE_BONE, shaft)
    canal = [(0.08, 0.8 * shaft_mm), (0.5, 0.5 * shaft_mm), (0.9, 0.85 * shaft_mm)]
    canvas.tube(Tissue.MARROW, _along(start, end, canal))
