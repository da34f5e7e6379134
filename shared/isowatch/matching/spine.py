"""How long a vertebra is at the target's level, from the planning CT alone."""

import numpy as np
from scipy import fft

from isowatch.matching import grids
from isowatch.matching.texture import Texture

SHORTEST_MM, LONGEST_MM = 12.0, 44.0  # a child's neck to a tall adult's lumbar spine
HALF_WIDTH_MM = 30.0
HALF_LENGTH_MM = 66.0
LEAN = 0.45  # the most that the spine curves forwards or back, for each mm along
MIN_REPETITION, MIN_DIP = 0.07, 0.25


def vertebra_mm(plan: Texture, midline_mm: float, z_mm: float) -> float | None:
    """The distance along the couch at which the midline's bone repeats; None where it does not."""
    grid = plan.contrast
    columns = np.abs(grid.axis_mm(0) - midline_mm) < HALF_WIDTH_MM
    slices = np.abs(grid.axis_mm(2) - z_mm) < HALF_LENGTH_MM
    longest = int(LONGEST_MM / grid.pixel_mm) + 1
    if slices.sum() < longest + 8 or not plan.bone[slices][..., columns].any():
        return None
    near_bone = grids.dilate(plan.bone[slices][..., columns], 2)
    edges = grids.smooth(np.nan_to_num(plan.edges.values[slices][..., columns]), 0.7)
    steps = (edges[2:] - edges[:-2]) * near_bone[1:-1]  # discs remain, and a shaft does not

    size = [fft.next_fast_len(n, real=True) for n in np.add(steps.shape, (longest + 2, 12, 4))]
    products = fft.irfftn(np.abs(fft.rfftn(steps, size)) ** 2, size)
    lags = np.arange(longest + 2)
    repetition = np.zeros(len(lags))
    for lag in lags:
        back, aside = (np.arange(-n, n + 1) for n in (round(LEAN * lag), round(LEAN * lag / 3)))
        repetition[lag] = products[lag][np.ix_(back, aside)].max()
    repetition /= (products[0, 0, 0] + 1e-6) * (1 - lags / len(steps))

    before, here, after = repetition[:-2], repetition[1:-1], repetition[2:]
    is_peak = (here >= before) & (here > after) & (lags[1:-1] * grid.pixel_mm >= SHORTEST_MM)
    # Between levels, discs meet bodies and the match is worst. Other bones have no such dip.
    is_peak &= (here > MIN_REPETITION) & (here - np.minimum.accumulate(here) > MIN_DIP)
    if not is_peak.any():
        return None
    # Two vertebrae repeat too, so the shortest clear period is the one.
    peak = np.flatnonzero(is_peak & (here >= 0.75 * here[is_peak].max()))[0]
    between = (after - before)[peak] / (2 * (2 * here - before - after)[peak])
    return float((peak + 1 + between) * grid.pixel_mm)
