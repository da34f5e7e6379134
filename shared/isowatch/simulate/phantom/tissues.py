"""The phantom's tissues, and how a grid of them becomes Hounsfield units."""

from enum import IntEnum, auto

import numba
import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from isowatch.geometry.volume import AIR_HU

TEXTURE_VOXELS = 64  # the side of the tile of texture that repeats through the body


class Tissue(IntEnum):
    AIR = 0
    FAT = auto()
    MUSCLE = auto()
    VISCERAL_FAT = auto()
    LUNG = auto()
    GAS = auto()
    BLOOD = auto()
    BRAIN = auto()
    FLUID = auto()
    LIVER = auto()
    KIDNEY = auto()
    BOWEL = auto()
    STOOL = auto()
    CARTILAGE = auto()
    ENAMEL = auto()
    # The bones come last: where one of them meets an earlier tissue, it grows a cortex.
    SPONGY_BONE = auto()
    DENSE_BONE = auto()
    MARROW = auto()


SOFT = tuple(tissue for tissue in Tissue if Tissue.AIR < tissue < Tissue.ENAMEL)
_FIRST_BONE = int(Tissue.SPONGY_BONE)


def _draw_hu(rng: np.random.Generator) -> NDArray[np.float32]:
    """For each tissue, this patient's mean HU and the strength of its texture."""
    contrast_hu = rng.uniform(40, 160) if rng.random() < 0.2 else 0.0
    fat_hu = rng.uniform(-115, -85)
    table = {
        Tissue.AIR: (AIR_HU, 0),
        Tissue.FAT: (fat_hu, 10),
        Tissue.MUSCLE: (rng.uniform(30, 55), rng.uniform(8, 20)),
        Tissue.VISCERAL_FAT: (fat_hu + 15, 22),
        Tissue.LUNG: (rng.uniform(-860, -680), 35),
        Tissue.GAS: (AIR_HU, 0),
        Tissue.BLOOD: (42 + contrast_hu, 4),
        Tissue.BRAIN: (33, 5),
        Tissue.FLUID: (10, 2),
        Tissue.LIVER: (rng.uniform(45, 65) + contrast_hu / 3, 5),
        Tissue.KIDNEY: (32 + contrast_hu, 6),
        Tissue.BOWEL: (25 + contrast_hu / 3, 18),
        Tissue.STOOL: (-120, 150),
        Tissue.CARTILAGE: (rng.uniform(70, 130), 12),
        Tissue.ENAMEL: (1900, 150),
        Tissue.SPONGY_BONE: (rng.uniform(110, 280), 40),
        Tissue.DENSE_BONE: (rng.uniform(950, 1400), 90),
        Tissue.MARROW: (rng.uniform(-70, 30), 15),
    }
    return np.array([table[tissue] for tissue in Tissue], dtype=np.float32)


def to_hounsfield(
    tissues: NDArray[np.uint8], spacing_mm: float, rng: np.random.Generator
) -> NDArray[np.int16]:
    noise = rng.standard_normal((TEXTURE_VOXELS,) * 3, dtype=np.float32)
    texture = ndimage.gaussian_filter(noise, 2.0 / spacing_mm, mode="wrap")
    # A cortex is thinner than a coarse voxel, which therefore shows less of it.
    cortex_hu = rng.uniform(400, 750) * min(2.0 / spacing_mm, 1.0)
    hu: NDArray[np.int16] = _render(tissues, _draw_hu(rng), texture / texture.std(), cortex_hu)
    for axis in range(3):
        _blur_rows(np.moveaxis(hu, axis, 1) if axis < 2 else hu.swapaxes(1, 2))
    return hu


@numba.njit(cache=True)
def _render(
    tissues: NDArray[np.uint8],
    table: NDArray[np.float32],
    texture: NDArray[np.float32],
    cortex_hu: float,
) -> NDArray[np.int16]:
    hu = np.full(tissues.shape, AIR_HU, dtype=np.int16)
    for k in range(1, tissues.shape[0] - 1):
        for j in range(1, tissues.shape[1] - 1):
            grain = texture[k % TEXTURE_VOXELS, j % TEXTURE_VOXELS]
            for i in range(1, tissues.shape[2] - 1):
                tissue = tissues[k, j, i]
                if tissue == 0:
                    continue
                value = table[tissue, 0] + table[tissue, 1] * grain[i % TEXTURE_VOXELS]
                if tissue == _FIRST_BONE:
                    softest = min(
                        min(tissues[k - 1, j, i], tissues[k + 1, j, i]),
                        min(tissues[k, j - 1, i], tissues[k, j + 1, i]),
                        min(tissues[k, j, i - 1], tissues[k, j, i + 1]),
                    )
                    value += cortex_hu * (softest < _FIRST_BONE)
                hu[k, j, i] = max(value, AIR_HU)
    return hu


@numba.njit(cache=True)
def _blur_rows(hu: NDArray[np.int16]) -> None:
    """Partial volume: a 1-4-1 blur along the middle axis, in place."""
    for plane in hu:
        before = plane[0].copy()
        for j in range(1, plane.shape[0] - 1):
            for i in range(plane.shape[1]):
                here = plane[j, i]
                plane[j, i] = (before[i] + 4 * here + plane[j + 1, i] + 3) // 6
                before[i] = here
