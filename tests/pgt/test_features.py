import numpy as np
import pytest

from isowatch.pgt.features import FEATURE_NAMES, features
from ops.benchmarks.pgt_speed import scipy_features

# Ten events in bins 1 ns wide: at 100.5 ns one, at 200.5 four, at 300.5 three, at 600.5 two.
WORKED_OUT = {
    "mean": 300.5,
    "variance": 26_000,
    "standard_deviation": 161.2452,
    "skewness": 4.2e6 / 26_000**1.5,
    "kurtosis": 1.82e9 / 26_000**2 - 3,
    "variation": 161.2452 / 300.5,
    "median": 200.5,
    "percentile_10": 100.5,
    "percentile_90": 600.5,
    "mode": 200.5,
    "mean_deviation": 120,
    "median_deviation": 120,
    "entropy": 1.846439,
    "uniformity": 0.3,
    "area": 10,
    "t1_to_t2": 463,  # 64-bin sums reach 2 from the one that starts at bin 137 to that at 600
    "fall_off": 201,
    "range_25_75": 100,
    "range_20_80": 100,
    "range_30_70": 100,
    "range_35_65": 100,
    "range_40_60": 100,
    "range_50_90": 400,
    "robust_deviation_10_90": 120,
    "robust_deviation_20_80": 2400 / 49,
    "robust_deviation_50_90": 10_000 / 81,
    "dispersion_25_75": 100 / 501,
    "dispersion_35_65": 100 / 501,
}


def test_all_28_features_match_a_worked_example():
    counts = np.zeros((1, 2048))
    counts[0, [100, 200, 300, 600]] = 1, 4, 3, 2

    found = dict(zip(FEATURE_NAMES, features(counts, 2048.0)[0], strict=True))

    assert len(found) == 28
    assert found == pytest.approx(WORKED_OUT, rel=1e-5)


def test_features_match_scipy_on_each_spots_events(static_spectra):
    counts = static_spectra.counts[::20].astype(float)

    expected = [scipy_features(row, 9.4) for row in counts]

    np.testing.assert_allclose(features(counts, 9.4), expected, rtol=1e-8)


def test_an_empty_spectrum_has_no_mean():
    assert np.isnan(features(np.zeros((1, 2048)), 9.4)[0, FEATURE_NAMES.index("mean")])
