import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from isowatch.learning.metrics import class_metrics, confusion, proportion, reliability


def test_five_faultless_patients_do_not_prove_perfection():
    estimate = proportion([True] * 5, range(5))

    assert (estimate.value, estimate.high) == (1, 1)
    assert estimate.low == pytest.approx(0.025 ** (1 / 5))


def test_more_fractions_of_the_same_patients_do_not_narrow_the_interval():
    hits, patients = [True, True, True, False], list("abcd")

    once, daily = proportion(hits, patients), proportion(hits * 30, patients * 30)

    assert (daily.low, daily.high) == pytest.approx((once.low, once.high))
    assert (daily.cases, daily.patients) == (120, 4)


def test_the_interval_covers_the_truth_when_patients_fail_wholesale():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(200):
        fractions = rng.integers(1, 35, 20)
        hits = np.repeat(rng.random(20) < 0.9, fractions)
        estimate = proportion(hits, np.repeat(np.arange(20), fractions))
        covered.append(estimate.low <= 0.9 <= estimate.high)

    assert np.mean(covered) >= 0.95


def test_class_metrics_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    truths, answers = rng.choice(list("abc"), 60), rng.choice([*"abc", "uncertain"], 60)

    found = class_metrics("b", truths, answers, [str(n % 9) for n in range(60)])

    expected = np.ravel(precision_recall_fscore_support(truths, answers, labels=["b"])[:3])
    assert [found.precision.value, found.recall.value, found.f1.value] == pytest.approx(expected)
    assert found.f1.low < found.f1.value < found.f1.high


def test_a_class_without_cases_has_no_figures_and_not_perfect_ones():
    found = class_metrics("b", ["a"], ["a"], ["p"])

    assert (found.precision, found.recall, found.f1) == (None, None, None)


def test_confusion_has_the_truth_in_its_rows():
    assert confusion("aab", "abb", "ab", "ab") == {"a": {"a": 1, "b": 1}, "b": {"a": 0, "b": 1}}


def test_overconfidence_shows_as_calibration_error():
    found = reliability([1.0] * 4 + [0.5] * 4, [True, False] * 4, range(8))

    assert [(b.mean_probability, b.accuracy.value) for b in found.bins] == [(0.5, 0.5), (1, 0.5)]
    assert found.expected_error == pytest.approx(0.25)
