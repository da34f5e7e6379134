"""What sets one patient apart: size, fat, posture and the heights of the spine's levels."""

from dataclasses import dataclass

import numpy as np

from isowatch.simulate.phantom.canvas import Floats

VERTEBRAE = (
    *(f"L{n}" for n in range(5, 0, -1)),
    *(f"T{n}" for n in range(12, 0, -1)),
    *(f"C{n}" for n in range(7, 0, -1)),
)
# The reference adult: each vertebra with its disc, upwards from the top of the sacrum.
_HEIGHTS_MM = (35, 36, 36, 35, 34, 30, 28, 27, 26, 25, 24, 23, 22, 22, 21, 20, 20)
_NECK_HEIGHTS_MM = (17, 17, 17, 17, 17, 22, 14)
DISC_Z_MM = 150.0 + np.cumsum((0, *_HEIGHTS_MM, *_NECK_HEIGHTS_MM))
SKULL_BASE_Z_MM = float(DISC_Z_MM[-1])
SKULL_VERTEX_Z_MM = 885.0
ILIAC_CREST_Z_MM = 192.0
SOLE_Z_MM = -865.0


def disc_below_mm(vertebra: str) -> float:
    return float(DISC_Z_MM[VERTEBRAE.index(vertebra)])


def spine_y_mm(z_mm: float) -> float:
    """The centre of the vertebral bodies: two lordoses, and a kyphosis between them."""
    heights_mm = (150, 200, 250, 330, 410, 480, 550, 610, 670, 735)
    return float(np.interp(z_mm, heights_mm, (22, 10, 14, 33, 47, 52, 44, 24, 6, 6)))


@dataclass(frozen=True)
class Physique:
    stature: float  # against the reference adult
    fat_mm: float  # under the skin
    belly_mm: float  # how far the abdominal wall bulges
    muscle: float  # the limbs' girth against the reference adult's
    female: bool
    arms_up: bool
    dome_z_mm: tuple[float, float]  # right, left


def draw_physique(rng: np.random.Generator) -> Physique:
    child = rng.random() < 0.15
    female = rng.random() < 0.5
    obesity = rng.beta(1.4, 6 if child else 2.8)
    right_dome_mm = rng.uniform(395, 450)
    return Physique(
        stature=rng.uniform(0.55, 0.85) if child else rng.normal(0.94 if female else 1.01, 0.035),
        fat_mm=5 + 45 * obesity,
        belly_mm=55 * obesity * rng.uniform(0.4, 1.0),
        muscle=rng.uniform(0.85, 1.1),
        female=female and not child,
        arms_up=rng.random() < 0.5,
        dome_z_mm=(right_dome_mm, right_dome_mm - rng.uniform(3, 25)),
    )


@dataclass(frozen=True)
class Warp:
    """How the reference adult stretches and bends into one patient, at a few heights."""

    reference_z_mm: Floats
    z_mm: Floats
    scale: Floats  # x and y at each height
    shift_mm: Floats  # likewise

    def height_mm(self, reference_z_mm: float) -> float:
        return float(np.interp(reference_z_mm, self.reference_z_mm, self.z_mm))


def draw_warp(rng: np.random.Generator, physique: Physique) -> Warp:
    # Soles, knees, pelvis, waist, chest, shoulders, skull base, vertex, raised hands.
    heights_mm = np.array([-950.0, -400, 0, 250, 450, 620, 735, 900, 1350])
    size = np.full(len(heights_mm), physique.stature)
    size[6:8] **= 0.35  # a child's head is nearly an adult's
    stretch = np.minimum(size[:-1], size[1:]) * rng.normal(1, 0.04, len(size) - 1)
    z_mm = np.cumsum([0, *(np.diff(heights_mm) * stretch)])
    scale = size[:, None] * rng.normal(1, 0.04, 2) * rng.normal(1, 0.025, (len(size), 2))
    scale[2, 0] *= 1.08 if physique.female else 1.0
    shift_mm = rng.normal(0, 4, (len(size), 2))
    shift_mm[6:, 1] += rng.uniform(-20, 15)  # the head rest
    return Warp(heights_mm, z_mm - z_mm[2], scale, shift_mm)
