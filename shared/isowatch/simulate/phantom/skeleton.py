"""The bones of the trunk: spine, rib cage, shoulder girdles and pelvis."""

import numpy as np

from isowatch.simulate.phantom.canvas import SIDES, Canvas, Rows, mirrored
from isowatch.simulate.phantom.physique import (
    DISC_Z_MM,
    ILIAC_CREST_Z_MM,
    VERTEBRAE,
    Physique,
    disc_below_mm,
    spine_y_mm,
)
from isowatch.simulate.phantom.tissues import Tissue
from isowatch.simulate.phantom.trunk import CAVITY_POWER, cavity_section

BONE = Tissue.SPONGY_BONE


def paint_skeleton(canvas: Canvas, rng: np.random.Generator, physique: Physique) -> None:
    _paint_rib_cage(canvas, rng)
    _paint_spine(canvas)
    sacrum = [[0, 26, 133, 48, 19, 14], [0, 55, 108, 46, 15, 14], [0, 74, 70, 28, 9, 10]]
    canvas.tube(BONE, [*sacrum, [0, 66, 25, 5, 4, 5]])
    canvas.tube(Tissue.FLUID, [[0, 50, 145, 8], [0, 68, 108, 5], [0, 80, 75, 3]])
    for side in SIDES:
        _paint_shoulder_girdle(canvas, side, physique.arms_up)
        _paint_hip_bone(canvas, side, flare_mm=rng.normal(0, 4))


def _paint_spine(canvas: Canvas) -> None:
    canal = []
    for name, bottom_mm, top_mm in zip(VERTEBRAE, DISC_Z_MM[:-1], DISC_Z_MM[1:], strict=True):
        z_mm, half_mm = (bottom_mm + top_mm) / 2, (top_mm - bottom_mm) / 2
        y_mm = spine_y_mm(z_mm)
        width_mm = float(np.interp(z_mm, (160, 340, 560, 680), (25, 21, 14, 11)))
        depth_mm = 0.75 * width_mm
        disc = [0, spine_y_mm(bottom_mm), bottom_mm, width_mm, depth_mm, 0.3 * half_mm]
        canvas.blobs(Tissue.CARTILAGE, disc, power=3)
        waist = ((-0.76, 1.0), (0, 0.88), (0.76, 1.0))
        body = [
            [0, spine_y_mm(z_mm + at * half_mm), z_mm + at * half_mm, width_mm * f, depth_mm * f]
            for at, f in waist
        ]
        canvas.stack(BONE, body, power=2.3)
        canal_y_mm = y_mm + depth_mm + 9
        canal.append([0, canal_y_mm, z_mm, 8.5, 7.5, 7.5])
        canvas.blobs(BONE, [0, canal_y_mm, z_mm + 1, 16, 14, 0.55 * half_mm], power=2.6)
        spine_mm, droop_mm, wing_mm = {"L": (36, 6, 40), "T": (36, 18, 31), "C": (24, 6, 26)}[
            name[0]
        ]
        tip = [0, canal_y_mm + spine_mm, z_mm - droop_mm, 3.5, 5, 0.5 * half_mm]
        canvas.tube(BONE, [[0, canal_y_mm + 11, z_mm, 3, 4, 0.5 * half_mm], tip])
        sweep_mm = {"L": 4, "T": 12, "C": -10}[name[0]]
        for side in SIDES:
            wing = [[13, canal_y_mm, z_mm + 2, 5], [wing_mm, canal_y_mm + sweep_mm, z_mm + 3, 3.5]]
            canvas.tube(BONE, mirrored(wing, side))
            facet = [15, canal_y_mm + 6, bottom_mm, 5.5, 5.5, 0.6 * half_mm]
            canvas.blobs(BONE, mirrored(facet, side))
    canvas.tube(Tissue.FLUID, canal)


def _paint_rib_cage(canvas: Canvas, rng: np.random.Generator) -> None:
    slope = rng.uniform(0.75, 1.15)
    for number in range(1, 13):
        head_z_mm = disc_below_mm(f"T{number}") + 17
        fall_mm = slope * np.interp(number, (1, 4, 8, 12), (40, 75, 105, 110))
        bony_end_deg = np.interp(number, (1, 6, 10, 11, 12), (150, 145, 112, 85, 58))
        angles_deg = np.linspace(24, 172, 20)
        z_mm = head_z_mm - fall_mm * angles_deg / 180
        z_mm += np.maximum(angles_deg - bony_end_deg, 0) * max(number - 3, 0) * 0.26
        y_mm, width_mm, depth_mm = cavity_section(z_mm)
        sine, cosine = np.sin(np.radians(angles_deg)), np.cos(np.radians(angles_deg))
        reach = (np.abs(sine) ** CAVITY_POWER + np.abs(cosine) ** CAVITY_POWER) ** (
            -1 / CAVITY_POWER
        )
        arc = np.c_[
            (width_mm + 4) * sine * reach,
            y_mm + (depth_mm + 4) * cosine * reach,
            z_mm,
            np.tile([4.0, 4.0, 6.5], (len(z_mm), 1)),
        ]
        head = [17, spine_y_mm(head_z_mm) + 12, head_z_mm, 4.5, 4.5, 5]
        bony = int(np.sum(angles_deg <= bony_end_deg))
        for side in SIDES:
            if number <= 10:
                canvas.tube(Tissue.CARTILAGE, mirrored(arc[bony - 1 :], side))
            canvas.tube(BONE, mirrored([head, *arc[:bony]], side))
    sternum_z_mm = np.array([405, 440, 490, 535, 562])
    y_mm, _, depth_mm = cavity_section(sternum_z_mm)
    radii_mm = [[5, 3, 6], [16, 6, 8], [14, 6, 8], [14, 6, 8], [25, 8, 10]]
    canvas.tube(BONE, np.c_[np.zeros(5), y_mm - depth_mm - 5, sternum_z_mm, radii_mm])


def _paint_shoulder_girdle(canvas: Canvas, side: int, arms_up: bool) -> None:
    lift_mm, swing_mm = (22, 30) if arms_up else (0, 0)
    clavicle: Rows = [
        [20, -44, 576, 10],
        [75, -36, 590 + lift_mm / 2, 6],
        [120, 4, 600 + lift_mm, 6],
    ]
    canvas.tube(BONE, mirrored([*clavicle, [158.0, 18, 604 + lift_mm, 7]], side))
    socket = [142, 34, 572 + lift_mm, 11]
    blade: list[Rows] = [
        [[92 + swing_mm, 98 - swing_mm / 2, 455, 4], [102 + swing_mm, 93 - swing_mm / 2, 456, 4]],
        [[72 + swing_mm / 2, 99, 525, 2.5], [132, 64, 525 + lift_mm, 4]],
        [[70, 86, 588, 2.5], [130, 42, 580 + lift_mm, 4]],
    ]
    canvas.sheet(BONE, mirrored(blade, side))
    canvas.blobs(BONE, mirrored([*socket[:3], 8, 14, 19], side))
    ridge = [[74, 96, 565, 4], [135, 66, 590 + lift_mm, 6], [172, 32, 604 + lift_mm, 6]]
    canvas.tube(BONE, mirrored(ridge, side))


def _paint_hip_bone(canvas: Canvas, side: int, flare_mm: float) -> None:
    crest_mm = ILIAC_CREST_Z_MM - 7
    wing: list[Rows] = [
        [[88, -18, 68, 12], [80, 8, 72, 15], [68, 32, 78, 10], [52, 58, 92, 7]],
        [[106, -38, 105, 6], [98, 4, 122, 3.5], [66, 42, 128, 7], [44, 72, 118, 9]],
        [[122 + flare_mm, -52, 135, 7], [128 + flare_mm, 0, crest_mm - 4, 7],
         [84, 52, crest_mm, 7], [42, 76, 145, 8]],
    ]  # fmt: skip
    canvas.sheet(BONE, mirrored(wing, side))
    canvas.blobs(BONE, mirrored([80, 2, 52, 27, 33, 34], side))
    canvas.tube(BONE, mirrored([[68, -18, 48, 12], [38, -44, 34, 8], [13, -54, 28, 10]], side))
    ischium = [[72, 22, 40, 14], [62, 34, -6, 14], [34, -10, -8, 6], [12, -46, 9, 9]]
    canvas.tube(BONE, mirrored(ischium, side))
    canvas.blobs(BONE, mirrored([11, -50, 20, 9, 10, 20], side))
