"""The paper's 28 features of a timing spectrum, for many spots at once."""

import numpy as np

from isowatch.pgt.data import Floats, Integers

PERCENTILES = (10, 20, 25, 30, 35, 40, 50, 60, 65, 70, 75, 80, 90)
RANGES = ((25, 75), (20, 80), (30, 70), (35, 65), (40, 60), (50, 90))
ROBUST_RANGES = ((10, 90), (20, 80), (50, 90))
DISPERSIONS = ((25, 75), (35, 65))
SLOPE_BINS = 64
FEATURE_NAMES = (
    *("mean", "variance", "skewness", "kurtosis", "standard_deviation", "variation"),
    *("median", "percentile_10", "percentile_90", "mode"),
    *(
        "mean_deviation",
        "median_deviation",
        "entropy",
        "uniformity",
        "area",
        "t1_to_t2",
        "fall_off",
    ),
    *(f"range_{low}_{high}" for low, high in RANGES),
    *(f"robust_deviation_{low}_{high}" for low, high in ROBUST_RANGES),
    *(f"dispersion_{low}_{high}" for low, high in DISPERSIONS),
)
COUNT_DEPENDENT = frozenset({"area", "entropy", "uniformity"})
_SPOTS_IN_CACHE = 64


def features(counts: Floats, period_ns: float) -> Floats:
    """A row of `FEATURE_NAMES` for each spectrum, in powers of ns. Bins may be negative."""
    blocks = np.array_split(counts, max(1, len(counts) // _SPOTS_IN_CACHE))
    with np.errstate(divide="ignore", invalid="ignore"):
        named = [_block_features(np.asarray(block, float), period_ns) for block in blocks]
    return np.concatenate([np.column_stack([b[name] for name in FEATURE_NAMES]) for b in named])


def _block_features(counts: Floats, period_ns: float) -> dict[str, Floats]:
    spots, bins = counts.shape
    bin_ns = period_ns / bins
    time_ns = (np.arange(bins) + 0.5) * bin_ns
    sums = _RunningSums(counts, time_ns)
    area = sums.counts[:, -1]

    m1, m2, m3, m4 = (counts @ np.vander(time_ns - period_ns / 2, 5, True)[:, 1:]).T / area
    mean, variance = m1 + period_ns / 2, m2 - m1**2
    at = dict(zip(PERCENTILES, sums.percentile_bins(), strict=True))
    ns = {percent: time_ns[bin_] for percent, bin_ in at.items()}
    first, last = np.zeros(spots, int), np.full(spots, bins - 1)

    positive = np.maximum(counts, 0)
    total = positive.sum(axis=1)
    log_counts = np.log2(np.maximum(positive, 1e-300))

    # window[i] holds bins i to i + 63; the slope is the later half's sum less the earlier's.
    half = SLOPE_BINS // 2
    window = sums.counts[:, SLOPE_BINS:] - sums.counts[:, :-SLOPE_BINS]
    earlier = sums.counts[:, half:-half] - sums.counts[:, :-SLOPE_BINS]
    high = window >= window.max(axis=1, keepdims=True) / 2

    return {
        "mean": mean,
        "variance": variance,
        "skewness": (m3 - 3 * m1 * m2 + 2 * m1**3) / variance**1.5,
        "kurtosis": (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / variance**2 - 3,
        "standard_deviation": np.sqrt(variance),
        "variation": np.sqrt(variance) / mean,
        "median": ns[50],
        "percentile_10": ns[10],
        "percentile_90": ns[90],
        "mode": time_ns[counts.argmax(axis=1)],
        "mean_deviation": sums.deviation(first, last),
        "median_deviation": sums.deviation(first, last, ns[50]),
        "entropy": np.log2(total) - np.vecdot(positive, log_counts) / total,
        "uniformity": np.vecdot(positive, positive) / total**2,
        "area": area,
        "t1_to_t2": (high.shape[1] - 1 - high[:, ::-1].argmax(axis=1) - high.argmax(axis=1))
        * bin_ns,
        "fall_off": ((window - 2 * earlier).argmin(axis=1) + half) * bin_ns,
        **{f"range_{a}_{b}": ns[b] - ns[a] for a, b in RANGES},
        **{f"robust_deviation_{a}_{b}": sums.deviation(at[a], at[b]) for a, b in ROBUST_RANGES},
        **{f"dispersion_{a}_{b}": (ns[b] - ns[a]) / (ns[b] + ns[a]) for a, b in DISPERSIONS},
    }


class _RunningSums:
    """Sums of counts and of counts × time below each bin, from which any range's follow."""

    def __init__(self, counts: Floats, time_ns: Floats) -> None:
        self.time_ns = time_ns
        self.rows = np.arange(len(counts))
        self.counts, self.moments = np.zeros((2, len(counts), len(time_ns) + 1))
        np.cumsum(counts, axis=1, out=self.counts[:, 1:])
        np.cumsum(counts * time_ns, axis=1, out=self.moments[:, 1:])

    def percentile_bins(self) -> Integers:
        """For each of `PERCENTILES`, the first bin by which that share has been counted."""
        wanted = np.outer(PERCENTILES, self.counts[:, -1]) / 100
        return np.array([(self.counts[:, 1:] >= level[:, None]).argmax(axis=1) for level in wanted])

    def deviation(self, first: Integers, last: Integers, centre_ns: Floats | None = None) -> Floats:
        """Mean absolute deviation of bins `first` to `last`, by default from their own mean."""
        count, moment = self._between(first, last + 1)
        centre_ns = moment / count if centre_ns is None else centre_ns
        split = np.clip(np.searchsorted(self.time_ns, centre_ns), first, last + 1)
        count_below, moment_below = self._between(first, split)
        return (moment - 2 * moment_below - centre_ns * (count - 2 * count_below)) / count

    def _between(self, start: Integers, stop: Integers) -> tuple[Floats, Floats]:
        return (
            self.counts[self.rows, stop] - self.counts[self.rows, start],
            self.moments[self.rows, stop] - self.moments[self.rows, start],
        )
