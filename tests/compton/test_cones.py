import numpy as np
import pytest

from isowatch.compton.camera import Reconstruction
from isowatch.compton.cones import clean, initial_energy_mev, make_cones
from isowatch.compton.events import CLASSES, has_split_deposit, merge_deposits
from isowatch.compton.quality import accuracy_report, confusion_counts
from tests.support.compton_events import ideal_doubles

NONE = [np.nan] * 4
A, B, C = [1.0, 10, -220, 10], [2.0, 20, -225, 20], [0.5, 30, -228, 10]


def events(*rows):
    return np.array(rows, dtype=np.float32)


def certain(*names):
    return np.eye(len(CLASSES), dtype=np.float32)[[CLASSES.index(name) for name in names]]


def test_cleaning_reorders_decouples_and_drops():
    hits = events([A, B, C], [A, B, C], [A, B, C], [A, B, NONE], [A, B, NONE])

    ordered, weight = clean(hits, 0.8 * certain("312", "324", "444", "21", "44"))

    np.testing.assert_array_equal(ordered, events([C, A, B], [C, B, NONE], [B, A, NONE]))
    assert weight == pytest.approx([0.8] * 3)


def test_a_doubtful_event_stays_with_little_weight():
    _, weight = clean(events([A, B, NONE]), 0.7 * certain("44") + 0.3 * certain("21"))

    assert weight == pytest.approx([0.3])


def test_each_cone_passes_through_its_source():
    hits = ideal_doubles(200, 40, 40)
    cones = make_cones(hits, np.ones(len(hits)), Reconstruction())
    towards = [0, 0, 40] - cones.apex_mm

    cosine = (towards * cones.axis).sum(axis=1) / np.linalg.norm(towards, axis=1)

    assert len(cones) == len(hits) > 100
    assert cosine == pytest.approx(cones.cosine, abs=1e-4)


def test_tracking_finds_the_energy_of_a_gamma_that_escapes():
    after_right_angle_mev = 3 / (1 + 3 / 0.511)
    triple = [1.44, 0, -220, 0], [3 - after_right_angle_mev, 0, -228, 0], [0.1, 9, -228, 0]

    assert initial_energy_mev(events(triple)) == pytest.approx([4.44], abs=1e-3)


def test_cones_need_the_window_a_lever_and_a_possible_angle():
    low, short, forbidden = [0.2, *B[1:]], [2.0, 12, -222, 11], [[3.0, *A[1:]], [0.1, *B[1:]], NONE]
    hits = events([A, B, NONE], [[0.1, *A[1:]], low, NONE], [A, short, NONE], forbidden)

    cones = make_cones(hits, np.arange(4.0), Reconstruction())

    assert (cones.weight.tolist(), cones.impossible) == ([0], 1)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)])
def test_a_split_deposit_is_one_hit_whichever_half_comes_first(order):
    split = events([[0.75, 10, -220, 10], [0.25, 10.2, -220, 10], B])[:, order]

    assert has_split_deposit(split).all()
    np.testing.assert_allclose(merge_deposits(split), events([[1, 10.05, -220, 10], B, NONE]))


def test_a_triple_taken_for_its_own_double_is_still_usable():
    truth, answers = (
        np.array([CLASSES.index(name) for name in names.split()])
        for names in ("123 213 214 214 444", "123 214 213 444 444")
    )

    report = accuracy_report(confusion_counts(events(*[[A, B, C]] * 5), truth, answers))["triples"]

    assert (report["accuracy"], report["usable_before"]) == (0.4, 0.2)
    assert report["usable_after"] == pytest.approx(2 / 3, abs=1e-3)
