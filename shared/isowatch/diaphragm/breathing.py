"""A scan's breathing trace, and the figures that describe it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from isowatch.diaphragm.dome import SIDES, Side
from isowatch.diaphragm.motion import Array
from isowatch.diaphragm.tracker import USUAL_STEP_S, TrackedFrame

FEWEST_FRAMES = 10
SHORTEST_S = 3.0
SHORTEST_HOLD_S = 6.0  # a slow breather rests for less between two breaths
HOLD_SPREAD_MM = 5.0
SHALLOWEST_BREATH_MM = 2.5
SMOOTHING_S = 0.12
LONGEST_GAP_S = 1.1  # within a breath that still counts


@dataclass(frozen=True)
class Breathing:
    side: Side
    amplitude_mm: float  # the median breath's; without a whole breath, the 5% to 95% spread
    baseline_mm: float  # the end-exhale level
    level_mm: float  # the mean
    drift_mm: float  # of the baseline, from the scan's start to its end
    period_s: float | None
    irregularity: float | None  # the coefficients of variation of depth and length, averaged
    breaths: int
    breath_hold: bool
    duration_s: float | None
    tracked_fraction: float


@dataclass(frozen=True)
class Trace:
    """One dome's height above the isocentre in each frame; NaN where there is none."""

    side: Side
    z_mm: Array
    found: NDArray[np.bool_]  # and not predicted
    times_s: Array
    is_timed: bool  # or else the times are a guess

    @classmethod
    def of_side(cls, frames: Sequence[TrackedFrame], side: Side) -> "Trace":
        domes = [frame.dome(side) for frame in frames]
        z_mm = np.array([dome and dome.patient_z_mm for dome in domes], float)
        found = np.array([bool(dome and not dome.predicted) for dome in domes]) & np.isfinite(z_mm)
        times_s = np.array([frame.time_s for frame in frames], float)
        is_timed = bool(np.isfinite(times_s).all() and (np.diff(times_s) >= 0).all())
        is_timed &= bool(np.ptp(times_s) > 0)
        if not is_timed:
            times_s = USUAL_STEP_S * np.array([frame.index for frame in frames], float)
        return cls(side, z_mm, found, times_s - times_s[0], is_timed)

    @classmethod
    def of_scan(cls, frames: Sequence[TrackedFrame], side: Side | None = None) -> "Trace":
        """One dome's, continued by the other's where a half fan shows only that one.

        Unless a side is given, it is the right, which the liver makes the clearer, if that was
        found at least half as often as the left.
        """
        right, left = (cls.of_side(frames, each) for each in SIDES)
        side = side or ("right" if 2 * right.found.sum() >= left.found.sum() else "left")
        own, other = (right, left) if side == "right" else (left, right)
        if min(own.found.sum(), other.found.sum()) < FEWEST_FRAMES:
            return own
        both = own.found & other.found
        own_mm, other_mm = (
            trace.z_mm[both if both.sum() >= 2 * FEWEST_FRAMES else trace.found]
            for trace in (own, other)
        )
        gain = np.clip((_spread(own_mm) + 1) / (_spread(other_mm) + 1), 0.5, 2)
        borrowed_mm = np.median(own_mm) + gain * (other.z_mm - np.median(other_mm))
        z_mm = np.where(np.isnan(own.z_mm), borrowed_mm, own.z_mm)
        return cls(side, z_mm, own.found | other.found, own.times_s, own.is_timed)

    def breaths(self) -> list[tuple[float, float, float, float]]:
        """Each whole breath, from one end-inhale to the next: start, end, depth and top."""
        times_s, z_mm = self.times_s[self.found], self.z_mm[self.found]
        if len(z_mm) < FEWEST_FRAMES:
            return []
        step_s = max(float(np.median(np.diff(times_s))), 1e-3)
        smooth_mm = ndimage.gaussian_filter1d(z_mm, SMOOTHING_S / step_s, mode="nearest")
        least_mm = max(SHALLOWEST_BREATH_MM, 0.3 * _spread(z_mm))
        breaths = []
        for first, last in pairwise(_troughs(smooth_mm, least_mm)):
            if np.diff(times_s[max(first - 1, 0) : last + 2]).max() > LONGEST_GAP_S:
                continue
            top_mm = float(smooth_mm[first:last].max())
            bottom_mm = sum(z_mm[max(at - 1, 0) : at + 2].min() for at in (first, last)) / 2
            breaths.append((times_s[first], times_s[last], top_mm - bottom_mm, top_mm))
        return breaths

    def phases(self) -> Array:
        """From 0 at end-inhale to 1 at the next, evenly in time; NaN outside whole breaths."""
        phases = np.full(len(self.z_mm), np.nan)
        for start_s, end_s, _, _ in self.breaths():
            inside = (self.times_s >= start_s) & (self.times_s < end_s)
            phases[inside] = (self.times_s[inside] - start_s) / (end_s - start_s)
        return phases

    def breathing(self) -> Breathing | None:
        """None where too little was seen to tell a breath from a breath-hold."""
        times_s, z_mm = self.times_s[self.found], self.z_mm[self.found]
        steps_s = np.diff(times_s)
        seen_s = steps_s.clip(max=2 * LONGEST_GAP_S).sum()
        if len(z_mm) < FEWEST_FRAMES or seen_s < SHORTEST_S:
            return None
        starts_s, ends_s, depths_mm, tops_mm = np.reshape(self.breaths(), (-1, 4)).T
        lengths_s, whole_s = ends_s - starts_s, float(self.times_s[-1])
        slope, start_mm = np.polyfit(times_s, z_mm, 1)
        is_still = _spread(z_mm - slope * times_s - start_mm) < HOLD_SPREAD_MM
        is_held = bool(is_still and lengths_s[lengths_s < 10].sum() < seen_s / 2)
        # Images taken once a breath, as in gating, show one height too.
        if is_held and steps_s[steps_s <= 2 * LONGEST_GAP_S].sum() < SHORTEST_HOLD_S:
            return None
        count = 0 if is_held else len(depths_mm)
        if count >= 2:
            slope = np.polyfit(starts_s, tops_mm, 1)[0]
        elif not is_held:
            slope = _exhale_slope(times_s, z_mm)
        variation = [np.std(x, ddof=1) / x.mean() for x in (depths_mm, lengths_s) if count >= 2]
        return Breathing(
            side=self.side,
            amplitude_mm=float(np.median(depths_mm)) if count else _spread(z_mm),
            baseline_mm=float(
                np.median(tops_mm) if count else np.quantile(z_mm, 0.5 if is_held else 0.9)
            ),
            level_mm=float(z_mm.mean()),
            drift_mm=float(slope * whole_s),
            period_s=float(np.median(lengths_s)) if count and self.is_timed else None,
            irregularity=float(np.mean(variation)) if variation else None,
            breaths=count,
            breath_hold=is_held,
            duration_s=whole_s if self.is_timed else None,
            tracked_fraction=float(self.found.mean()),
        )


def _spread(z_mm: Array) -> float:
    return float(np.ptp(np.quantile(z_mm, [0.05, 0.95])))


def _exhale_slope(times_s: Array, z_mm: Array) -> float:
    early_mm, late_mm = (np.quantile(half, 0.9) for half in np.array_split(z_mm, 2))
    return float((late_mm - early_mm) / (np.ptp(times_s) / 2))


def _troughs(z_mm: Array, least_mm: float) -> list[int]:
    """Lowest points with a rise of `least_mm` on both sides. SciPy's takes a second to import."""
    troughs, extreme, falling = [], 0, False
    for at, height_mm in enumerate(z_mm):
        beyond_mm = (z_mm[extreme] - height_mm) * (1 if falling else -1)
        if beyond_mm > 0:
            extreme = at
        elif -beyond_mm >= least_mm:
            troughs += [extreme] * falling
            extreme, falling = at, not falling
    return troughs
