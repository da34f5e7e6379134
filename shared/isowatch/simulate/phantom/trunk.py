"""The trunk's wall and what lies inside it."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.interpolate import PchipInterpolator

from isowatch.simulate.phantom.canvas import SIDES, Canvas, Floats, Rows, mirrored
from isowatch.simulate.phantom.physique import Physique, spine_y_mm
from isowatch.simulate.phantom.tissues import Tissue

CAVITY_POWER = 2.3
# Sections, as x, y, z, half width and half depth: the inside of the wall, then its muscles.
CAVITY = np.array(
    [
        [0, 12, 0, 18, 35],
        [0, 6, 45, 50, 58],
        [0, -2, 100, 72, 66],
        [0, -20, 170, 108, 58],
        [0, -14, 240, 120, 68],
        [0, -2, 320, 131, 84],
        [0, 0, 400, 135, 91],
        [0, 3, 480, 126, 87],
        [0, 12, 550, 102, 66],
        [0, 22, 590, 68, 42],
        [0, 26, 614, 36, 20],
    ],
    dtype=np.float64,
)
WALL = np.array(
    [
        [0, 15, -35, 110, 55],
        [0, 12, 20, 155, 84],
        [0, 4, 100, 150, 88],
        [0, -2, 170, 139, 86],
        [0, -4, 240, 137, 88],
        [0, 1, 320, 146, 99],
        [0, 2, 400, 152, 107],
        [0, 4, 480, 156, 110],
        [0, 14, 550, 168, 94],
        [0, 24, 600, 160, 68],
        [0, 28, 625, 105, 56],
        [0, 22, 655, 48, 46],
    ],
    dtype=np.float64,
)
INSIDE = (Tissue.VISCERAL_FAT,)
INSIDE_CHEST = (Tissue.VISCERAL_FAT, Tissue.LUNG)


def cavity_section(z_mm: ArrayLike) -> tuple[Floats, Floats, Floats]:
    """The centre's y, the half width and the half depth of the cavity at these heights."""
    _, y_mm, _, width_mm, depth_mm = PchipInterpolator(CAVITY[:, 2], CAVITY)(z_mm).T
    return y_mm, width_mm, depth_mm


def _with_belly(sections: Floats, physique: Physique) -> Floats:
    bulge_mm = physique.belly_mm * np.interp(sections[:, 2], (40, 170, 250, 380), (0, 1, 1, 0))
    return sections + np.outer(bulge_mm, [0, -0.5, 0, 0.3, 0.5])


def paint_trunk_outline(canvas: Canvas, rng: np.random.Generator, physique: Physique) -> None:
    fat_mm = physique.fat_mm * np.interp(WALL[:, 2], (0, 200, 450, 655), (0.9, 1.1, 0.7, 0.3))
    wall = _with_belly(WALL, physique)
    canvas.stack(Tissue.FAT, wall + np.outer(fat_mm + 2, [0, -0.15, 0, 1, 0.85]), power=2.4)
    breast_mm = rng.uniform(35, 60) + physique.fat_mm / 3
    for side in SIDES:
        buttock = np.array([68, 52, 35, 74, 54, 85]) + np.repeat([0, 0.7 * physique.fat_mm], 3)
        canvas.blobs(Tissue.FAT, mirrored(buttock, side))
        if physique.female:
            breast = [
                88,
                -88 - physique.fat_mm / 2,
                455,
                1.2 * breast_mm,
                breast_mm,
                1.2 * breast_mm,
            ]
            canvas.blobs(Tissue.FAT, mirrored(breast, side))
            gland = [92, -108 - physique.fat_mm / 2, 455, 24, 14, 24]
            canvas.blobs(Tissue.BOWEL, mirrored(gland, side))
    canvas.stack(Tissue.MUSCLE, wall[2:], power=2.4)
    for side in SIDES:
        hip_muscles = [
            [72, 58, 45, 62, 38, 80],
            [112, 8, 90, 36, 58, 80],
            [82, -30, 50, 36, 36, 90],
        ]
        canvas.blobs(Tissue.MUSCLE, mirrored([*hip_muscles, [48, -8, -5, 36, 48, 60]], side))


def paint_organs(canvas: Canvas, rng: np.random.Generator, physique: Physique) -> None:
    canvas.stack(Tissue.VISCERAL_FAT, _with_belly(CAVITY, physique), power=CAVITY_POWER)
    _paint_chest(canvas, rng, physique)
    _paint_abdomen(canvas, rng, physique)
    _paint_pelvic_organs(canvas, rng, physique)
    _paint_bowel(canvas, rng, physique)


def _paint_chest(canvas: Canvas, rng: np.random.Generator, physique: Physique) -> None:
    for side, dome_z_mm in zip(SIDES, physique.dome_z_mm, strict=True):
        lung: Rows = [[92, 25, dome_z_mm - 75, 62, 80], [82, 5, 455, 68, 105], [66, 8, 530, 54, 85]]
        apex: Rows = [[46, 20, 590, 30, 40], [38, 24, 610, 8, 10]]
        canvas.stack(Tissue.LUNG, mirrored(lung + apex, side), INSIDE, power=2.6)
    for side, dome_z_mm in zip(SIDES, physique.dome_z_mm, strict=True):
        dome = mirrored([68, -6, dome_z_mm - 115, 84, 112, 115], side)
        canvas.blobs(Tissue.LIVER if side < 0 else Tissue.VISCERAL_FAT, dome, [Tissue.LUNG])
        hilum = np.array([36.0 * side, 14, 495])
        for direction in rng.normal([0.8 * side, 0.1, -0.1], [0.35, 0.7, 0.9], (9, 3)):
            _grow_vessel(canvas, rng, hilum, direction, radius_mm=4.2)
    size = rng.uniform(0.88, 1.15)
    heart_z_mm = physique.dome_z_mm[1] + 36
    heart = np.array([[-4, -14, heart_z_mm + 20, 44 * size], [40, -48, heart_z_mm - 4, 36 * size]])
    canvas.tube(Tissue.VISCERAL_FAT, heart + np.array([0, 0, 0, 4]), [Tissue.LUNG])
    canvas.tube(Tissue.BLOOD, heart, INSIDE_CHEST)
    arch: Rows = [[-6, -28, 480, 16], [-4, -24, 530, 15], [16, 8, 548, 13], [26, 38, 520, 12]]
    descent: Rows = [
        [x, spine_y_mm(z) - ahead, z, 11] for x, ahead, z in ((20, 22, 420), (8, 30, 300))
    ]
    canvas.tube(Tissue.BLOOD, [*arch, *descent, [4.0, -18, 195, 9]], (*INSIDE_CHEST, Tissue.LIVER))
    canvas.tube(Tissue.BLOOD, [[-24, -14, 570, 9], [-26, -10, 480, 11]], INSIDE_CHEST)
    canvas.tube(Tissue.BLOOD, [[-40, 6, 497, 9], [8, -8, 505, 13], [42, 14, 505, 9]], INSIDE_CHEST)
    canvas.tube(Tissue.GAS, [[0, -8, 592, 8.5], [-2, 12, 520, 8.5]])
    for side in SIDES:
        canvas.tube(Tissue.GAS, mirrored([[0, 12, 520, 7.0], [44, 22, 482, 4.5]], side))
    if rng.random() < 0.4:
        centre = rng.uniform([55, -30, 470], [95, 55, 550]) * [rng.choice(SIDES), 1, 1]
        canvas.blobs(Tissue.MUSCLE, [*centre, *rng.uniform(8, 20, 3)], [Tissue.LUNG])


def _grow_vessel(
    canvas: Canvas, rng: np.random.Generator, start: Floats, direction: Floats, radius_mm: float
) -> None:
    branches, beads = [(start, direction, radius_mm)], []
    while branches:
        start, direction, radius_mm = branches.pop()
        direction = direction / np.linalg.norm(direction)
        end = start + direction * rng.uniform(6, 11) * (radius_mm + 0.8)
        beads.append(np.c_[np.linspace(start, end, 30), np.full((30, 3), radius_mm)])
        if radius_mm > 1.3:
            branches += [(end, direction + rng.normal(0, 0.5, 3), 0.66 * radius_mm) for _ in "ab"]
    canvas.blobs(Tissue.BLOOD, np.concatenate(beads), [Tissue.LUNG])


def _paint_abdomen(canvas: Canvas, rng: np.random.Generator, physique: Physique) -> None:
    right_mm, left_mm = physique.dome_z_mm
    for side in SIDES:
        psoas = [[26, 30, 310, 7], [40, 14, 200, 19], [62, -14, 110, 19], [80, -30, 50, 15]]
        canvas.tube(Tissue.MUSCLE, mirrored(psoas, side))
        z_mm = rng.normal(285 + 8 * side, 10)
        kidney = [[58, 46, z_mm + 30, 22], [68, 34, z_mm, 27], [76, 24, z_mm - 30, 21]]
        canvas.tube(Tissue.KIDNEY, mirrored(kidney, side), INSIDE)
        canvas.blobs(Tissue.FAT, mirrored([57, 26, z_mm, 15, 10, 20], side), [Tissue.KIDNEY])
        iliac_vessels = [[6, -16, 195, 9], [42, 2, 125, 8], [62, -48, 50, 7]]
        canvas.tube(Tissue.BLOOD, mirrored(iliac_vessels, side), INSIDE)
    canvas.tube(Tissue.BLOOD, [[-20, -14, 195, 10], [-26, 4, 380, 12]], INSIDE)
    right_lobe = [-76, -8, right_mm - 72, 72, 88, rng.uniform(80, 105)]
    canvas.blobs(Tissue.LIVER, [right_lobe, [0, -52, right_mm - 55, 72, 38, 42]], INSIDE)
    canvas.blobs(Tissue.FLUID, [-58, -52, right_mm - 130, 14, 18, 24], (*INSIDE, Tissue.LIVER))
    canvas.blobs(Tissue.LIVER, [100, 42, left_mm - 62, 30, 44, rng.uniform(42, 60)], INSIDE)
    full_mm = rng.uniform(24, 42)
    stomach = [[62, -4, left_mm - 42, full_mm], [58, -42, left_mm - 100, 0.8 * full_mm]]
    canvas.tube(Tissue.BOWEL, [*stomach, [-8, -48, left_mm - 125, 14]], INSIDE)
    bubble = [60, -42, left_mm - 85, *(full_mm * rng.uniform(0.3, 1) * np.array([0.8, 0.5, 1]))]
    canvas.blobs(Tissue.GAS, bubble, [Tissue.BOWEL])
    canvas.tube(Tissue.KIDNEY, [[-18, -22, 285, 14], [20, -24, 305, 10], [80, 16, 325, 9]], INSIDE)


def _paint_pelvic_organs(canvas: Canvas, rng: np.random.Generator, physique: Physique) -> None:
    rectum_mm = rng.uniform(12, 22)
    rectum = np.array([[0, 30, 5, 11], [0, 42, 50, rectum_mm], [6, 34, 100, 0.8 * rectum_mm]])
    canvas.tube(Tissue.BOWEL, rectum, INSIDE)
    contents = Tissue.GAS if rng.random() < 0.5 else Tissue.STOOL
    canvas.tube(contents, rectum[1:] - np.array([0, 0, 0, 5]), [Tissue.BOWEL])
    womb_or_prostate = [0, 10, 78, 24, 20, 34] if physique.female else [0, -4, 26, 22, 19, 20]
    canvas.blobs(Tissue.MUSCLE, womb_or_prostate, INSIDE)
    full_mm = rng.uniform(22, 48)
    bladder = np.array([0, -22, 38 + 0.9 * full_mm, 1.1 * full_mm, full_mm, full_mm])
    canvas.blobs(Tissue.MUSCLE, bladder, INSIDE)
    canvas.blobs(Tissue.FLUID, bladder - np.repeat([0, 3], 3), (*INSIDE, Tissue.MUSCLE))


def _paint_bowel(canvas: Canvas, rng: np.random.Generator, physique: Physique) -> None:
    front_mm = -58 - 0.7 * physique.belly_mm
    colon = np.array(
        [
            [-72, -28, 150], [-96, -8, 210], [-84, -36, 265], [-30, front_mm, 245],
            [40, front_mm, 255], [102, -20, 315], [106, 6, 240], [84, -18, 160],
            [30, -36, 128], [6, 30, 104],
        ]
    )  # fmt: skip
    colon = np.c_[colon + rng.normal(0, 7, colon.shape), rng.uniform(13, 24, len(colon))]
    canvas.tube(Tissue.STOOL, colon, INSIDE)
    gassiness = rng.uniform(0.1, 0.7)
    for knot in colon[rng.random(len(colon)) < gassiness]:
        pockets = np.c_[rng.normal(knot[:3], 12, (4, 3)), rng.uniform(8, 17, (4, 3))]
        canvas.blobs(Tissue.GAS, pockets, [Tissue.STOOL])
    for start in rng.uniform([-70, front_mm, 115], [90, -12, 280], (26, 3)):
        loop = np.c_[start + np.cumsum(rng.normal(0, [20, 10, 16], (4, 3)), axis=0), [11] * 4]
        canvas.tube(Tissue.BOWEL, loop, INSIDE)
        if rng.random() < gassiness:
            canvas.tube(Tissue.GAS, loop[:2] - np.array([0, 3, 0, 4]), [Tissue.BOWEL])
