from itertools import permutations

import numpy as np
import pytest

from isowatch.compton.camera import Camera
from isowatch.compton.classifier import Classifier, Conditions, estimate_shares
from isowatch.compton.events import CLASS_RELATED_HITS, CLASS_SLOTS, has_split_deposit, is_double
from isowatch.formats.compton_events import read_labelled_events
from isowatch.models import open_shipped_model
from tests.support.compton_events import simulated


@pytest.fixture(scope="module")
def classifier():
    return Classifier(open_shipped_model("compton"), Camera())


@pytest.fixture(scope="module")
def authors(public_data):
    path = public_data / "prompt-gamma/umbc_triples.csv.gz"
    hits, labels = read_labelled_events(path, Camera().crystals)
    return hits[:6000], labels[:6000]


def balanced(conditions):
    shares = {"triples": np.array([6, 6, 1]) / 13, "doubles": np.array([2, 1]) / 3}
    return Conditions(conditions.source_z_mm, conditions.style, shares)


def test_shares_are_recovered_from_overlapping_kinds():
    rng = np.random.default_rng(0)
    values = rng.normal(np.repeat([-1.0, 1.0], [18_000, 2000]))
    second = 1 / (1 + np.exp(-2 * values))

    shares = estimate_shares(np.column_stack([1 - second, second]), np.array([0.5, 0.5]))

    assert shares == pytest.approx([0.9, 0.1], abs=0.015)


def test_the_order_of_the_slots_does_not_matter(classifier):
    hits = simulated()[0]
    hits = hits[~is_double(hits)][:300]
    conditions = classifier.survey(hits)
    usual = classifier.probabilities(hits, conditions)
    sure = (usual.max(axis=1) > 0.5) & (CLASS_RELATED_HITS[usual.argmax(axis=1)] > 0)

    for slots in map(np.array, permutations(range(3))):
        answers = classifier.probabilities(hits[:, slots], conditions).argmax(axis=1)
        order = slots[CLASS_SLOTS[answers]]
        np.testing.assert_array_equal(order[sure], CLASS_SLOTS[usual.argmax(axis=1)][sure])


def test_correcting_for_shares_helps_at_a_high_dose_rate(classifier):
    hits, labels = simulated(kmu_per_min=180)
    conditions, triples = classifier.survey(hits), ~is_double(hits)
    corrected, plain = (
        np.mean(classifier.probabilities(hits, given).argmax(axis=1) == labels)
        for given in (conditions, balanced(conditions))
    )

    true_share = np.mean(CLASS_RELATED_HITS[labels[triples]] == 3)
    assert conditions.shares["triples"][0] == pytest.approx(true_share, abs=0.03)
    assert corrected > plain + 0.01


def test_the_authors_events_are_recognised_and_correction_does_them_no_harm(classifier, authors):
    hits, labels = authors
    conditions = classifier.survey(hits)
    corrected, plain = (
        (classifier.probabilities(hits, given).argmax(axis=1) == labels)[~has_split_deposit(hits)]
        for given in (conditions, balanced(conditions))
    )

    assert corrected.mean() > max(0.66, plain.mean() - 0.005)  # the model was fitted to these


def test_the_side_on_which_half_a_deposit_lies_is_not_used(classifier, authors):
    hits = authors[0][has_split_deposit(authors[0])]
    hits = hits[(hits[:, 0, 2] == hits[:, 1, 2]) & (hits[:, 0, 2] != hits[:, 2, 2])]
    swapped = hits.copy()
    swapped[:, [0, 1], 1:] = hits[:, [1, 0], 1:]
    conditions = classifier.survey(authors[0])

    usual, other = (classifier.probabilities(given, conditions) for given in (hits, swapped))

    assert len(hits) > 300
    np.testing.assert_allclose(usual, other, atol=1e-3)
