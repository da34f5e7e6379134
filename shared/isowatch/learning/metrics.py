"""How good a classifier is, with intervals that count patients and not scans."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv

CONFIDENCE_EDGES = (0.0, 0.5, 0.7, 0.9, 0.99, 1.0)  # finer where a good model's answers crowd


@dataclass(frozen=True)
class Estimate:
    """A share with its 95% interval, and how many cases and patients it rests on."""

    value: float
    low: float
    high: float
    cases: int
    patients: int


@dataclass(frozen=True)
class ClassMetrics:
    """One class against all others. None where there is nothing to divide by."""

    accuracy: Estimate | None
    precision: Estimate | None
    recall: Estimate | None
    f1: Estimate | None


@dataclass(frozen=True)
class ConfidenceBin:
    from_probability: float
    to_probability: float
    mean_probability: float
    accuracy: Estimate


@dataclass(frozen=True)
class Reliability:
    """Whether answers given with probability p are right a share p of the time."""

    bins: tuple[ConfidenceBin, ...]
    expected_error: float  # the gap between the two, averaged over the answers


def proportion(hits: ArrayLike, patients: ArrayLike) -> Estimate | None:
    """The share of cases that are hits, with a Clopper-Pearson interval over patients.

    A patient's cases count as one observation, since the next patient may fail on every fraction.
    A bootstrap would claim 100% to 100% from five patients without an error; this gives 48% to
    100%. Patients with unequal numbers of cases count as fewer, by Kish's formula.
    """
    hit = np.asarray(hits, dtype=bool)
    if not hit.size:
        return None
    _, sizes = np.unique(np.asarray(patients), return_counts=True)
    effective_patients = sizes.sum() ** 2 / np.sum(sizes**2)
    share = float(hit.mean())
    right, wrong = share * effective_patients, (1 - share) * effective_patients
    low = betaincinv(right, wrong + 1, 0.025) if right else 0.0
    high = betaincinv(right + 1, wrong, 0.975) if wrong else 1.0
    return Estimate(share, float(low), float(high), hit.size, len(sizes))


def class_metrics(
    name: str, truths: Sequence[str], answers: Sequence[str], patients: Sequence[str]
) -> ClassMetrics:
    """An answer that is no class, such as "uncertain", misses its true class."""
    true, called, patient = np.array(truths) == name, np.array(answers) == name, np.array(patients)
    either = true | called
    return ClassMetrics(
        accuracy=proportion(true == called, patient),
        precision=proportion(true[called], patient[called]),
        recall=proportion(called[true], patient[true]),
        f1=_f1(proportion((true & called)[either], patient[either])),
    )


def _f1(overlap: Estimate | None) -> Estimate | None:
    """F1 is no proportion, but it rises with tp / (tp + fp + fn), which is one."""
    if overlap is None:
        return None
    value, low, high = (2 * x / (1 + x) for x in (overlap.value, overlap.low, overlap.high))
    return Estimate(value, low, high, overlap.cases, overlap.patients)


def confusion(
    truths: Sequence[str], answers: Sequence[str], rows: Sequence[str], columns: Sequence[str]
) -> dict[str, dict[str, int]]:
    """Counts by true class, then by answer."""
    counts = Counter(zip(truths, answers, strict=True))
    return {row: {column: counts[row, column] for column in columns} for row in rows}


def reliability(
    probabilities: ArrayLike, right: ArrayLike, patients: ArrayLike
) -> Reliability | None:
    """From the probability that the model gave to each of its answers."""
    probability, hit, patient = map(np.asarray, (probabilities, right, patients))
    if not probability.size:
        return None
    bin_numbers = np.digitize(probability, CONFIDENCE_EDGES[1:-1])
    bins = []
    for number in range(len(CONFIDENCE_EDGES) - 1):
        inside = bin_numbers == number
        if accuracy := proportion(hit[inside], patient[inside]):
            lower, upper = CONFIDENCE_EDGES[number : number + 2]
            bins.append(ConfidenceBin(lower, upper, float(probability[inside].mean()), accuracy))
    gaps = [abs(b.mean_probability - b.accuracy.value) * b.accuracy.cases for b in bins]
    return Reliability(tuple(bins), sum(gaps) / probability.size)
