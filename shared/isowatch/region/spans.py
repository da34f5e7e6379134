"""From the network's opinion of each slab to regions in the order that a body has them."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from isowatch.geometry.anatomy import Region, RegionSpan

REGIONS = tuple(Region)  # the order of the network's classes; one more follows them
NOT_A_PATIENT = len(REGIONS)

# From the feet up. Raised arms reach past the head.
BODY_ORDER = (
    Region.EXTREMITY,
    Region.PELVIS,
    Region.THORAX_ABDOMEN,
    Region.HEAD_NECK,
    Region.EXTREMITY,
)
STEP_MM = 1.0
# The cost of going from one place in that order to another, in log-probability × mm. The next
# region needs about one sure slab. An arm that joins the chest, from below or above, needs many.
CHANGE_COSTS = {(0, 1): 8.0, (1, 2): 8.0, (2, 3): 8.0, (3, 4): 8.0, (0, 2): 150.0, (2, 4): 150.0}
# A region that both begins and ends within the scan is at least as long as a newborn's.
SHORTEST_MM = (0.0, 70.0, 110.0, 110.0, 0.0)


def order_regions(
    scores: NDArray[np.float64], from_z_mm: float, to_z_mm: float
) -> tuple[RegionSpan, ...]:
    """The likeliest spans that a body can have, given log-probabilities [slab, region]."""
    steps = max(1, round((to_z_mm - from_z_mm) / STEP_MM))
    slab_at_step = (np.arange(steps) + 0.5) * len(scores) / steps - 0.5
    # leaving[s][i] is the best score of the first i steps, if state s ends there.
    leaving: list[NDArray[np.float64]] = []
    entries, totals = [], []
    for state, region in enumerate(BODY_ORDER):
        score = np.interp(slab_at_step, np.arange(len(scores)), scores[:, REGIONS.index(region)])
        running = np.concatenate([[0], np.cumsum(score * STEP_MM)])
        ways_in = np.full((state + 1, steps + 1), -np.inf)
        ways_in[state, 0] = 0  # the scan begins in this state
        for earlier, total in enumerate(leaving):
            ways_in[earlier, 1:] = total[1:] - CHANGE_COSTS.get((earlier, state), np.inf)
        gain = ways_in.max(axis=0) - running
        latest_start = (np.arange(steps + 1) - max(1, round(SHORTEST_MM[state] / STEP_MM))).clip(0)
        leaving.append(running + np.maximum.accumulate(gain)[latest_start])
        totals.append(running[-1] + gain[:-1].max())
        entries.append((gain, ways_in.argmax(axis=0), latest_start))

    edges_mm = np.linspace(from_z_mm, to_z_mm, steps + 1).tolist()
    spans = []
    state, end = int(np.argmax(totals)), steps
    while end > 0:
        gain, came_from, latest_start = entries[state]
        start = int(gain[: steps if end == steps else latest_start[end] + 1].argmax())
        spans.append(RegionSpan(BODY_ORDER[state], edges_mm[start], edges_mm[end]))
        state, end = int(came_from[start]), start
    return tuple(reversed(spans))


def region_shares(spans: Iterable[RegionSpan]) -> NDArray[np.float64]:
    """The share of the scan's length that each of `REGIONS` fills."""
    lengths_mm = np.zeros(len(REGIONS))
    for span in spans:
        lengths_mm[REGIONS.index(span.region)] += span.to_z_mm - span.from_z_mm
    return lengths_mm / float(lengths_mm.sum())


def dominant_region(spans: Iterable[RegionSpan]) -> Region:
    return REGIONS[int(region_shares(spans).argmax())]


def region_at(spans: Iterable[RegionSpan], z_mm: float) -> Region | None:
    return next((span.region for span in spans if span.from_z_mm <= z_mm <= span.to_z_mm), None)


def classes_at(spans: tuple[RegionSpan, ...], z_mm: NDArray[np.float64]) -> NDArray[np.intp]:
    """The index into `REGIONS` at each height; the end spans run on."""
    classes = np.array([REGIONS.index(span.region) for span in spans])
    return classes[np.searchsorted([span.to_z_mm for span in spans[:-1]], z_mm)]
