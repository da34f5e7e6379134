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
_SPOTS_IN_CACHE = 16
_CHUNK = 32


def features(counts: Floats, period_ns: float) -> Floats:
    """A row of `FEATURE_NAMES` for each spectrum, in powers of ns. Bins may be negative."""
    spots, bins = counts.shape
    bin_ns = period_ns / bins
    time_ns = (np.arange(bins) + 0.5) * bin_ns
    counts = np.asarray(counts, float)
    with np.errstate(divide="ignore", invalid="ignore"):
        blocks = np.array_split(counts, max(1, spots // _SPOTS_IN_CACHE))
        *percentiles, mode, high_bins, fall_off, entropy, uniformity = map(
            np.concatenate, zip(*map(_scan, blocks), strict=True)
        )
        at = dict(zip(PERCENTILES, percentiles, strict=True))
        ns = {percent: time_ns[bin_] for percent, bin_ in at.items()}
        area, *sums = (counts @ np.vander(time_ns - period_ns / 2, 5, True)).T
        m1, m2, m3, m4 = sums / area
        mean, variance = m1 + period_ns / 2, m2 - m1**2
        deviation = _Deviations(counts, time_ns).between
        first, last = np.zeros(spots, int), np.full(spots, bins - 1)
        named = {
            "mean": mean,
            "variance": variance,
            "skewness": (m3 - 3 * m1 * m2 + 2 * m1**3) / variance**1.5,
            "kurtosis": (m4 - 4 * m1 * m3 + 6 * m1**2 * m2 - 3 * m1**4) / variance**2 - 3,
            "standard_deviation": np.sqrt(variance),
            "variation": np.sqrt(variance) / mean,
            "median": ns[50],
            "percentile_10": ns[10],
            "percentile_90": ns[90],
            "mode": time_ns[mode],
            "mean_deviation": deviation(first, last),
            "median_deviation": deviation(first, last, ns[50]),
            "entropy": entropy,
            "uniformity": uniformity,
            "area": area,
            "t1_to_t2": high_bins * bin_ns,
            "fall_off": fall_off * bin_ns,
            **{f"range_{a}_{b}": ns[b] - ns[a] for a, b in RANGES},
            **{f"robust_deviation_{a}_{b}": deviation(at[a], at[b]) for a, b in ROBUST_RANGES},
            **{f"dispersion_{a}_{b}": (ns[b] - ns[a]) / (ns[b] + ns[a]) for a, b in DISPERSIONS},
        }
    return np.column_stack([named[name] for name in FEATURE_NAMES])


def _scan(counts: Floats) -> tuple[np.ndarray, ...]:
    """All that takes a pass over the bins, for so few spots that they stay in the cache."""
    below = np.zeros((len(counts), counts.shape[1] + 1))
    np.cumsum(counts, axis=1, out=below[:, 1:])
    wanted = np.outer(PERCENTILES, below[:, -1])[:, :, None] / 100
    percentiles = (below[:, 1:] >= wanted).argmax(axis=2)

    # window[i] holds bins i to i + 63; the slope is the later half's sum less the earlier's.
    half = SLOPE_BINS // 2
    halves = below[:, half:] - below[:, :-half]
    fall_off = (halves[:, half:] - halves[:, :-half]).argmin(axis=1) + half
    window = below[:, SLOPE_BINS:] - below[:, :-SLOPE_BINS]
    high = window >= window.max(axis=1, keepdims=True) / 2
    high_bins = high.shape[1] - 1 - high[:, ::-1].argmax(axis=1) - high.argmax(axis=1)

    positive = np.maximum(counts, 1e-100)
    total = positive.sum(axis=1)
    entropy = np.log2(total) - np.vecdot(positive, np.log2(positive)) / total
    uniformity = np.vecdot(positive, positive) / total**2
    return *percentiles, counts.argmax(axis=1), high_bins, fall_off, entropy, uniformity


class _Deviations:
    """Mean absolute deviations of any range of bins, from running sums over chunks of bins."""

    def __init__(self, counts: Floats, time_ns: Floats) -> None:
        self.time_ns = time_ns
        self.rows = np.arange(len(counts))
        self.chunks = counts.reshape(len(counts), -1, _CHUNK)
        self.factors = np.vander(time_ns, 2, True).reshape(-1, _CHUNK, 2)  # 1 and the time
        sums = self.chunks.transpose(1, 0, 2) @ self.factors
        self.before = np.cumsum(sums, axis=0) - sums

    def between(self, first: Integers, last: Integers, centre_ns: Floats | None = None) -> Floats:
        """Of bins `first` to `last`, by default from their own mean."""
        start = self._below(first)
        count, moment = self._below(last + 1) - start
        centre_ns = moment / count if centre_ns is None else centre_ns
        split = np.clip(np.searchsorted(self.time_ns, centre_ns), first, last + 1)
        count_below, moment_below = self._below(split) - start
        return np.asarray(
            (moment - 2 * moment_below - centre_ns * (count - 2 * count_below)) / count
        )

    def _below(self, stop: Integers) -> Floats:
        """Each spot's counts, and counts × time, in the bins before its `stop`."""
        chunk = np.minimum(stop // _CHUNK, len(self.factors) - 1)
        part = self.chunks[self.rows, chunk] * (
            np.arange(_CHUNK) < (stop - chunk * _CHUNK)[:, None]
        )
        return np.asarray(
            self.before[chunk, self.rows] + (part[:, None] @ self.factors[chunk])[:, 0]
        ).T
