"""Every translation at once, by FFT."""

import numpy as np
from scipy import fft, ndimage

from isowatch.geometry.rigid import Points
from isowatch.matching.grids import Cubes
from isowatch.region.shrink import Floats


def correlate(fixed: Cubes, weights: Floats, moving: Cubes, reach: float) -> Cubes:
    """The weighted correlation of two patterns, over the shifts from `fixed` to `moving`.

    It shrinks with the root of the share of `moving` that overlaps, as its significance does.
    `reach` is the share of the smaller grid that may hang over the edge of the larger.
    """
    first, second = np.array(fixed.values.shape), np.array(moving.values.shape)
    overhang = (reach * np.minimum(first, second)).astype(int)
    size = [fft.next_fast_len(int(n), real=True) for n in np.maximum(first, second) + overhang]
    pattern, other = np.nan_to_num(fixed.values), np.nan_to_num(moving.values)
    seen = np.isfinite(moving.values).astype(np.float32)
    lowest = np.minimum(0, second - first) - overhang
    highest = np.maximum(0, second - first) + overhang
    lags = np.ix_(*(np.arange(a, b + 1) % n for a, b, n in zip(lowest, highest, size, strict=True)))

    def slide(still: Floats, sliding: Floats) -> Floats:
        spectrum = fft.rfftn(sliding, size)
        spectrum *= fft.rfftn(still, size).conj()
        products: Floats = fft.irfftn(spectrum, size)[lags]
        return products

    weighted = pattern * weights
    energy = slide(weighted**2, seen)
    energy = energy.clip(0.1 * energy.max() + 1e-6)
    scores = slide(weighted, other) / np.sqrt(energy * (np.vdot(other, other) + 1e-6))
    origin_mm = moving.origin_mm - fixed.origin_mm + lowest[::-1] * fixed.pixel_mm
    return Cubes(scores, origin_mm, fixed.pixel_mm)


def peaks_mm(scores: Cubes, count: int, apart_mm: float) -> list[Points]:
    """Where the highest scores are, no two of them close together."""
    values = scores.values.ravel()
    highest = np.argpartition(values, -min(2000, values.size))[-2000:]
    highest = highest[np.argsort(-values[highest])]
    indices = np.column_stack(np.unravel_index(highest, scores.values.shape))
    around = np.argwhere(ndimage.generate_binary_structure(3, 1)) - 1
    neighbours = (indices[:, None] + around).clip(0, np.array(scores.values.shape) - 1)
    is_peak = values[highest] >= scores.values[tuple(neighbours.T)].max(axis=0)
    found: list[Points] = []
    for position_mm in scores.positions_mm(indices[is_peak]):
        if all(np.linalg.norm(position_mm - other_mm) >= apart_mm for other_mm in found):
            found.append(position_mm)
            if len(found) == count:
                break
    return found
