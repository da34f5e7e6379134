"""Head and neck: skull, brain, face, jaw, teeth, sinuses and airway."""

import numpy as np

from isowatch.simulate.phantom.canvas import SIDES, Canvas, mirrored, smooth_path
from isowatch.simulate.phantom.physique import SKULL_BASE_Z_MM, SKULL_VERTEX_Z_MM, Physique
from isowatch.simulate.phantom.tissues import SOFT, Tissue

CRANIUM = np.array([0, 2, SKULL_VERTEX_Z_MM - 68, 72, 92, 68])
POSTERIOR_FOSSA = np.array([0, 36, SKULL_BASE_Z_MM + 42, 56, 50, 42])
FACE = np.array(
    [
        [0, -52, 672, 18, 22],
        [0, -38, 690, 42, 50],
        [0, -25, 730, 58, 68],
        [0, -14, 775, 68, 76],
        [0, -4, 820, 66, 84],
    ]
)
NECK = np.array(
    [[0, 25, 600, 85, 66], [0, 16, 645, 56, 56], [0, 10, 690, 50, 54], [0, 14, 765, 56, 60]]
)


def paint_head_outline(canvas: Canvas, physique: Physique) -> None:
    fat_mm = 3 + physique.fat_mm / 4
    canvas.stack(Tissue.FAT, NECK + np.array([0, 0, 0, fat_mm, fat_mm]))
    canvas.stack(Tissue.FAT, FACE + np.array([0, 0, -2, fat_mm, fat_mm / 2]))
    canvas.blobs(Tissue.FAT, [part + np.repeat([0, 6], 3) for part in (CRANIUM, POSTERIOR_FOSSA)])
    canvas.stack(Tissue.MUSCLE, NECK)
    canvas.stack(Tissue.MUSCLE, FACE)
    canvas.tube(Tissue.MUSCLE, [[0, -86, 797, 6, 7, 8], [0, -101, 760, 15, 14, 10]])
    for side in SIDES:
        canvas.blobs(Tissue.CARTILAGE, mirrored([77, 14, 775, 6, 15, 28], side), [Tissue.AIR])
        fat_plane = [[44, 16, 620, 12], [31, 10, 680, 7], [30, -6, 745, 8]]
        canvas.tube(Tissue.FAT, mirrored(fat_plane, side))
        canvas.tube(Tissue.BLOOD, mirrored([[20, -14, 570, 6], [29, -2, 740, 4]], side))


def paint_head(canvas: Canvas, rng: np.random.Generator) -> None:
    _paint_face(canvas, rng)
    skull_mm = rng.uniform(4.5, 8)
    canvas.blobs(Tissue.DENSE_BONE, [CRANIUM, POSTERIOR_FOSSA])
    cavities = [part - np.repeat([0, skull_mm], 3) for part in (CRANIUM, POSTERIOR_FOSSA)]
    canvas.blobs(Tissue.BRAIN, cavities)
    canvas.tube(Tissue.BRAIN, [[0, 24, 725, 10], [0, 22, 760, 15]])  # the foramen magnum
    canvas.tube(Tissue.SPONGY_BONE, [[0, 3, 744, 12, 6, 7], [0, -18, 775, 15, 13, 11]])
    canvas.blobs(Tissue.GAS, [0, -27, 771, *(rng.uniform(0.6, 1.1) * np.array([14, 12, 9]))])
    ventricle_mm = rng.uniform(3, 8)
    for side in SIDES:
        ventricle = [[9, -28, 822], [11, 2, 835], [24, 38, 818]]
        canvas.tube(Tissue.FLUID, np.c_[mirrored(ventricle, side), [ventricle_mm] * 3])
        canvas.tube(Tissue.DENSE_BONE, mirrored([[18, 0, 764, 6], [54, 20, 768, 12]], side))
        canvas.blobs(Tissue.SPONGY_BONE, mirrored([55, 22, 753, 10, 12, 18], side))
        mastoid_cells = rng.normal([54 * side, 22, 760], [3, 4, 6], (14, 3))
        canvas.blobs(Tissue.GAS, np.c_[mastoid_cells, np.full((14, 3), 2.6)])
        canvas.tube(Tissue.GAS, mirrored([[44, 6, 767, 3], [80, 8, 767, 4]], side))
        canvas.blobs(Tissue.DENSE_BONE, mirrored([31, -60, 790, 23, 27, 22], side))
        canvas.blobs(Tissue.FAT, mirrored([31, -66, 790, 19, 28, 18], side), list(Tissue)[1:])
        canvas.blobs(Tissue.FLUID, mirrored([32, -74, 790, 12, 12, 12], side))
        canvas.blobs(Tissue.GAS, mirrored([10, -83, 816, rng.uniform(4, 13), 4, 9], side))
    canvas.tube(Tissue.CARTILAGE, [[0, -24, 648, 17], [0, -26, 668, 19]], SOFT)
    airway = [[0, -8, 590, 9, 9, 9], [0, -22, 650, 6, 9, 8], [0, -17, 700, 13, 7, 8]]
    canvas.tube(Tissue.GAS, [*airway, [0, -20, 748, 13, 9, 8]])


def _paint_face(canvas: Canvas, rng: np.random.Generator) -> None:
    gape_mm = rng.uniform(4, 16) if rng.random() < 0.25 else 0.0
    canvas.blobs(Tissue.SPONGY_BONE, [0, -60, 738, 29, 29, 7], power=2.5)
    canvas.blobs(Tissue.GAS, [0, -55, 727, 17, 22, 2 + gape_mm / 2])
    toothless = rng.random() < 0.15
    for side in SIDES:
        chin_z_mm = 696 - gape_mm
        jaw = [[0, -82, chin_z_mm, 7, 6, 14], [24, -67, chin_z_mm + 1, 6, 7, 14]]
        angle = [[44, -24, 706, 4, 13, 12], [48, -19, 735, 3.5, 15, 10], [52, -9, 762, 8, 5, 6]]
        canvas.tube(Tissue.DENSE_BONE, mirrored(jaw + angle, side))
        cheekbone = [[40, -72, 768, 8], [58, -50, 769, 5], [64, -8, 770, 3]]
        canvas.tube(Tissue.DENSE_BONE, mirrored(cheekbone, side))
        canvas.blobs(Tissue.DENSE_BONE, mirrored([27, -58, 757, 19, 23, 20], side))
        sinus = Tissue.GAS if rng.random() < 0.9 else Tissue.FLUID
        canvas.blobs(sinus, mirrored([27, -58, 757, 16, 20, 17], side))
        nostril = [[7, -103, 755, 4, 5, 5], [6, -62, 765, 4, 12, 18], [7, -28, 752, 6, 8, 8]]
        canvas.tube(Tissue.GAS, mirrored(nostril, side))
        if not toothless:
            arch = smooth_path(mirrored([[4, -85], [21, -70], [28, -38]], side), 7)
            for z_mm in (727, 713 - gape_mm):
                teeth = np.c_[arch, np.tile([z_mm, 3.8, 3.8, 8], (7, 1))]
                canvas.blobs(Tissue.ENAMEL, teeth[rng.random(7) < 0.9])
