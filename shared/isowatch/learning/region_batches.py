"""Training batches. Each scan is cut, bent and re-windowed anew every time that it is drawn.

Every change is made to every class alike, so that a flat cut, a blur or a short scan says
nothing about the region.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from isowatch.learning.region_examples import Example
from isowatch.region.shrink import Floats
from isowatch.region.slabs import SLAB_PIXELS, SOFT_TISSUE_LEVEL
from isowatch.region.spans import NOT_A_PATIENT, classes_at
from isowatch.simulate.cbct_pose import Grid

SLABS_PER_BATCH = 224
LENGTHS = (4, 7, 10, 10, 12, 14, 14, 16, 18, 18, 20, 22, 28, 32)
LABEL_SMOOTHING = 0.02
LIMIT_BLUR_MM = np.linspace(-8, 8, 5)  # the landmarks are no better than this
DISTANCE_SCALE_MM = 90.0
CROPPED_SHARE = 0.25

_PLANE = Grid.covering(SLAB_PIXELS, SLAB_PIXELS, 1, 1)  # in pixels from the centre
_X, _Y = np.meshgrid(_PLANE.across_mm, _PLANE.across_mm)


def draw_batch(
    examples: Sequence[Example], rng: np.random.Generator, slabs_per_batch: int = SLABS_PER_BATCH
) -> tuple[Floats, list[Floats]]:
    """Grey levels [scan, slab, y, x], with the targets of the network's two outputs."""
    length = int(rng.choice(LENGTHS))
    scans = []
    for numbers in rng.integers(len(examples), size=(max(2, slabs_per_batch // length), 3)):
        # The first of three that is long enough, so that little work is spent on blank slabs.
        example = max(
            (examples[n] for n in numbers), key=lambda e: min(len(e.slabs.levels), length)
        )
        picks = _pick_slabs(len(example.slabs.levels), length, rng)
        inside = (picks >= 0) & (picks < len(example.slabs.levels))
        picks = picks.clip(0, len(example.slabs.levels) - 1)
        levels = _disturb(example.slabs.levels[picks], rng) * inside[:, None, None]
        classes, distances = _targets(example, example.slabs.z_mm[picks])
        blank = np.count_nonzero(levels > SOFT_TISSUE_LEVEL / 2, axis=(1, 2)) < 20
        classes[blank], distances[blank] = 0, np.nan
        scans.append((levels, classes, distances))
    inputs, *targets = (np.stack(part, dtype=np.float32) for part in zip(*scans, strict=True))
    return inputs, targets


def _pick_slabs(available: int, length: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """A stretch of the scan, at times drawn out or squeezed. It overhangs a scan that is short."""
    step = rng.uniform(0.8, 1.2) if rng.random() < 0.4 else 1.0
    step = max(0.75, min(step, available / length))
    start = rng.random() * (available - step * length)
    return np.array(np.floor(start + step * (np.arange(length) + 0.5)), np.intp)


def _targets(
    example: Example, z_mm: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    one_hot = np.eye(NOT_A_PATIENT + 1)
    if example.spans:
        classes = one_hot[classes_at(example.spans, z_mm[:, None] + LIMIT_BLUR_MM)].mean(axis=1)
    else:
        classes = one_hot[np.full(len(z_mm), NOT_A_PATIENT)]
    classes += LABEL_SMOOTHING * (1 / len(one_hot) - classes)
    return classes, np.tanh((z_mm[:, None] - example.landmark_z_mm) / DISTANCE_SCALE_MM)


def _disturb(levels: NDArray[np.uint8], rng: np.random.Generator) -> Floats:
    cropped = rng.random() < CROPPED_SHARE
    image = _bend(_rewindow(levels, rng), rng, _crop_centre(levels, rng) if cropped else (0, 0))
    if cropped:
        _crop(image, rng)
    knots = int(rng.choice([2, 3, 6]))
    image *= _PLANE.spread(1 + rng.normal(0, rng.uniform(0, 0.3 / knots), (1, knots, knots)))
    if rng.random() < 0.2:
        # A cone's ends are darker or brighter than its middle.
        from_middle = np.linspace(-1, 1, len(image), dtype=np.float32)[:, None, None]
        image *= 1 + np.float32(rng.uniform(-0.3, 0.1)) * from_middle ** rng.choice([2, 8])
    if rng.random() < 0.5:
        # Blur it, or by a negative amount sharpen it.
        blurred = ndimage.uniform_filter(image, (1, 3, 3))
        image += np.float32(rng.uniform(-0.9, 0.9)) * (blurred - image)
    if rng.random() < 0.2:
        grain = rng.standard_normal(image.shape, np.float32) * np.float32(rng.uniform(0, 5))
        image += grain * (image > 5)
    _cut(image, rng)
    return image.clip(0, 255)


def _rewindow(levels: NDArray[np.uint8], rng: np.random.Generator) -> Floats:
    """Other contrasts of lung, fat and bone against soft tissue."""
    soft = np.exp(rng.normal(0, 0.25))
    bone = np.exp(rng.normal(0, 0.3))
    knots = [0, 20 * rng.uniform(0.4, 1.6), 100 - 14 * soft, 100 + 8 * soft]
    knots.append(knots[-1] + 147 * bone)
    table = np.interp(np.arange(256), [0, 20, 86, 108, 255], knots) * rng.normal(1, 0.02)
    return np.asarray(table, np.float32)[levels]


def _crop_centre(levels: NDArray[np.uint8], rng: np.random.Generator) -> tuple[float, float]:
    """A row and column, from the middle, part of the way to some point in the body."""
    tissue = np.argwhere(levels[len(levels) // 2] > SOFT_TISSUE_LEVEL / 2) - SLAB_PIXELS / 2
    row, column = rng.choice(tissue) * rng.uniform(0, 0.75) if len(tissue) else (0, 0)
    return row, column


def _crop(image: Floats, rng: np.random.Generator) -> None:
    """Keep a box or a small round field. Most of the public limbs come cut to a box."""
    if rng.random() < 0.35:
        image *= np.hypot(_X, _Y) < rng.uniform(18, 34)
        return
    for axis in (_X, -_X, _Y, -_Y):
        if rng.random() < 0.75:
            image *= axis < rng.uniform(14, 32)


def _bend(image: Floats, rng: np.random.Generator, centre: tuple[float, float]) -> Floats:
    """Mirror, turn, stretch, shift and warp every slab alike."""
    # Any angle at times: a limb is rolled, or a patient lies on their side.
    angle = rng.uniform(-np.pi, np.pi) if rng.random() < 0.06 else rng.normal(0, 0.1)
    x = _X * np.float32(rng.choice([-1, 1]) * np.exp(rng.normal(0, 0.08)))
    y = _Y * np.float32(np.exp(rng.normal(0, 0.08)))
    warps = rng.normal(0, rng.uniform(0, 2.2), (2, 1, 7, 7)) + rng.normal(0, 3, (2, 1, 1, 1))
    warps += np.reshape(centre, (2, 1, 1, 1))
    rows, columns = (
        (turned + _PLANE.spread(warp)[0] + (SLAB_PIXELS + 1) / 2).clip(0, SLAB_PIXELS + 0.999)
        for turned, warp in (
            (np.sin(angle) * x + np.cos(angle) * y, warps[0]),
            (np.cos(angle) * x - np.sin(angle) * y, warps[1]),
        )
    )
    # With slabs last, one look-up fetches a pixel of them all.
    padded = np.pad(image.transpose(1, 2, 0), [(1, 1), (1, 1), (0, 0)])
    row, column = rows.astype(np.intp), columns.astype(np.intp)
    down, right = (part.astype(np.float32)[..., None] for part in (rows - row, columns - column))
    upper = padded[row, column] * (1 - right) + padded[row, column + 1] * right
    lower = padded[row + 1, column] * (1 - right) + padded[row + 1, column + 1] * right
    return np.ascontiguousarray((upper + (lower - upper) * down).transpose(2, 0, 1))


def _cut(image: Floats, rng: np.random.Generator) -> None:
    """Blank parts as a tilted end or lost slices do."""
    if rng.random() < 0.15:
        slope_x, slope_y = rng.normal(0, 0.04, 2)
        from_end = np.arange(len(image))[:: rng.choice([-1, 1]), None, None]
        image *= from_end > slope_x * _X + slope_y * _Y
    if rng.random() < 0.05:
        first = rng.integers(len(image))
        image[first : first + rng.integers(1, 4)] = 0
    if rng.random() < 0.25:
        # A patch of plain tissue, so that no single organ or bone is all that the network knows.
        patch = np.hypot(_X - rng.normal(0, 16), _Y - rng.normal(0, 12)) < rng.uniform(4, 12)
        image[:, patch] = np.where(image[:, patch] > 50, rng.uniform(92, 104), image[:, patch])
