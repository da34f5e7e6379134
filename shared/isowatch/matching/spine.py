"""How long a vertebra is at the target's level, from the planning CT alone."""

import numpy as np
from scipy import fft

from isowatch.matching import grids
from isowatch.matching.texture import Texture

SHORTEST_MM, LONGEST_MM = 11.0, 44.0  # a child's neck to a tall adult's lumbar spine
MIN_REPETITION = 0.12


def vertebra_mm(plan: Texture) -> float | None:
    """The distance along the couch at which the bone repeats itself; None where it does not."""
    pixel_mm = plan.contrast.pixel_mm
    bone = np.nan_to_num(plan.edges.values) * grids.dilate(plan.bone)
    steps = bone[1:] - bone[:-1]  # discs and ribs remain, and a long bone's shaft does not
    longest, lean = int(LONGEST_MM / pixel_mm) + 1, int(8 / pixel_mm)
    if len(steps) < longest + 4 or not steps.any():
        return None
    size = [fft.next_fast_len(n, real=True) for n in np.add(steps.shape, (longest, 0, 0))]
    products = fft.irfftn(np.abs(fft.rfftn(steps, size)) ** 2, size)
    aside = np.arange(-lean, lean + 1)  # the spine curves
    lags = np.arange(longest + 2)
    repetition = products[np.ix_(lags, aside % size[1], aside % size[2])].max(axis=(1, 2))
    repetition /= products[0, 0, 0] * (1 - lags / len(steps))
    before, here, after = repetition[:-2], repetition[1:-1], repetition[2:]
    is_peak = (here >= before) & (here > after) & (lags[1:-1] * pixel_mm >= SHORTEST_MM)
    if not is_peak.any() or here[is_peak].max() < MIN_REPETITION:
        return None
    # Two vertebrae repeat too, so the shortest clear period is the one.
    peak = np.flatnonzero(is_peak & (here >= 0.75 * here[is_peak].max()))[0]
    between = (after - before)[peak] / (2 * (2 * here - before - after)[peak])
    return float((peak + 1 + between) * pixel_mm)
