"""From a raw frame to what the network sees, with no air scan."""

from dataclasses import dataclass
from functools import cache
from math import ceil, floor

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from isowatch.errors import InputError
from isowatch.geometry.projection import Frame

Floats = NDArray[np.float32]

GRID = 80
GRID_MM = 3.3  # at the isocentre
CHANNELS = 4
LOG_RANGE = (0.5, 7.5)  # the paper's
_FEWEST_PIXELS = 8
_BRIGHTEST_SHARE = 0.005
_BLANK_SPREAD = 0.004


@dataclass(frozen=True)
class GridImage:
    """Log attenuation, head up, on the part of the network's grid that the frame covers.

    The grid's middle is the mid-plane. `box` is that part in the head-up frame's pixels.
    """

    attenuation: Floats
    top: int
    left: int
    box: tuple[float, float, float, float]  # left, top, right, bottom

    @property
    def window(self) -> tuple[slice, slice]:
        rows, columns = self.attenuation.shape
        return slice(self.top, self.top + rows), slice(self.left, self.left + columns)

    @property
    def is_blank(self) -> bool:
        return bool(self.attenuation.std() < _BLANK_SPREAD)

    def channels(self) -> Floats:
        """The attenuation, its coarse local contrast, where the panel is, and its fine contrast.

        Local contrast is much the same under any bow-tie, scatter or display curve. The fine one
        brings out bone, which the edges of the body and of the blades would otherwise drown.
        """
        values = self.attenuation - self.attenuation.mean()
        spread = float(values.std())
        grid = np.zeros((GRID, GRID, CHANNELS), np.float32)
        shown = grid[self.window]
        shown[..., 0] = values / (spread + 0.1)
        shown[..., 1] = _contrast(values, 22.0, 22.0, 0.02 * spread + 0.002)
        shown[..., 2] = 1
        shown[..., 3] = _contrast(values, 6.0, 11.0, 0.005 * spread + 0.001)
        return grid


def log_normalise(intensity: Floats) -> Floats:
    """The paper's log attenuation, cut to its range.

    The brightest pixels stand in for the air scan, and take the range's lower end.
    """
    flat = intensity.ravel()
    rank = flat.size - 1 - int(_BRIGHTEST_SHARE * flat.size)
    brightest = np.partition(flat, rank)[rank]
    if not brightest > 0:
        return np.full(intensity.shape, LOG_RANGE[1], np.float32)
    share = (intensity / brightest).clip(np.float32(np.exp(LOG_RANGE[0] - LOG_RANGE[1])), 1)
    return np.asarray(LOG_RANGE[0] - np.log(share), np.float32)


def to_grid(frame: Frame) -> GridImage:
    """A frame without geometry is fitted whole, and its middle row is taken as the mid-plane."""
    if frame.intensity.ndim != 2:
        raise InputError(f"A frame has rows and columns, not {frame.intensity.ndim} dimensions.")
    frame = frame.head_up()
    rows, columns = frame.intensity.shape
    if geometry := frame.geometry:
        along, down = (GRID_MM * geometry.magnification / mm for mm in geometry.pixel_mm)
        mid_row = rows / 2 + geometry.offset_mm[1] / geometry.pixel_mm[1]
    else:
        along = down = max(rows, columns) / GRID
        mid_row = rows / 2
    top, height, from_row = _covered(rows, mid_row, down)
    left, width, from_column = _covered(columns, columns / 2, along)
    if min(height, width, rows, columns) < _FEWEST_PIXELS:
        raise InputError("The frame shows too little round its mid-plane to be classified.")
    box = (
        from_column,
        from_row,
        min(from_column + width * along, columns),
        min(from_row + height * down, rows),
    )
    small = np.asarray(_shrink(frame.intensity, (width, height), box))
    if not np.isfinite(small).all():
        raise InputError("The frame has pixels that are not finite.")
    return GridImage(log_normalise(small), top, left, box)


def _covered(count: int, middle: float, step: float) -> tuple[int, int, float]:
    """The first cell that the pixels fill, how many they fill, and the pixel where it begins."""
    first = max(0, ceil(GRID / 2 - middle / step - 1e-6))
    end = min(GRID, floor(GRID / 2 + (count - middle) / step + 1e-6))
    return first, end - first, max(0.0, middle + (first - GRID / 2) * step)


def _shrink(
    pixels: np.ndarray, size: tuple[int, int], box: tuple[float, float, float, float]
) -> Image.Image:
    # Summing rows first is several times quicker than converting every pixel.
    block = max(1, int((box[3] - box[1]) / size[1] / 2))
    rows = len(pixels) // block
    summed = pixels[: rows * block].reshape(rows, block, -1).sum(axis=1, dtype=np.float32)
    box = (box[0], box[1] / block, box[2], min(box[3] / block, rows))
    return Image.fromarray(summed).resize(size, Image.Resampling.BILINEAR, box, reducing_gap=2)


def _contrast(values: Floats, grain_mm: float, reach_mm: float, least: float) -> Floats:
    """Detail finer than `grain_mm`, over its own strength within `reach_mm`."""

    def blurred(image: Floats, sigma_mm: float) -> Floats:
        return _blur(image.shape[0], sigma_mm) @ image @ _blur(image.shape[1], sigma_mm).T

    detail = values - blurred(values, grain_mm)
    strength = 1.25 * blurred(np.abs(detail), reach_mm) + least
    return np.asarray(detail / strength, np.float32).clip(-3, 3)


@cache
def _blur(count: int, sigma_mm: float) -> Floats:
    distance = np.subtract.outer(np.arange(count), np.arange(count)) * GRID_MM / sigma_mm
    weights = np.exp(-0.5 * distance**2) * (np.abs(distance) < 4)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True), np.float32)
