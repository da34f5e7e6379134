import numpy as np
import pytest

from isowatch.compton import reconstruction
from isowatch.compton.camera import Camera
from isowatch.compton.falloff import FallOff
from isowatch.compton.measurement import Measurement
from isowatch.compton.reconstruction import RangeFinder
from isowatch.models import open_shipped_model
from tests.support.compton_events import ideal_doubles, simulated


def fall_off(hits, batches=1):
    finder = RangeFinder(open_shipped_model("compton"), Camera(), hits)
    for batch in np.array_split(hits, batches):
        finder.add(batch)
    return finder.finish()


def doubt(hits):
    return Measurement(Camera(), len(hits), len(hits), {}, {}, fall_off(hits)).doubt


@pytest.mark.parametrize(("end_mm", "entrance_mm"), [(-5, 150), (25, 150), (-60, 60)])
def test_both_ends_are_found_in_events_that_our_simulator_did_not_make(end_mm, entrance_mm):
    found = fall_off(ideal_doubles(10_000, end_mm, entrance_mm))

    assert found.z_mm == pytest.approx(end_mm, abs=4)
    assert found.entrance_z_mm == pytest.approx(entrance_mm, abs=6)


def test_the_stated_uncertainty_is_the_scatter():
    found = [fall_off(ideal_doubles(1500, -5, seed=seed)) for seed in range(30)]

    scatter_mm = np.std([one.z_mm for one in found], ddof=1)

    assert scatter_mm == pytest.approx(np.mean([one.uncertainty_mm for one in found]), rel=0.35)


def test_a_dead_row_of_crystals_does_not_move_the_range():
    hits = ideal_doubles(20_000, -5)
    in_row = np.abs(hits[:, :2, 3].mean(axis=1) - 41) < 14

    assert fall_off(hits[~in_row]).z_mm == pytest.approx(fall_off(hits).z_mm, abs=1.5)


def test_a_long_delivery_fitted_in_parts_gives_the_range_of_the_whole(monkeypatch):
    hits = ideal_doubles(10_000, -5)
    whole = fall_off(hits)
    monkeypatch.setattr(reconstruction, "ORIGINS_AT_ONCE", 2000)

    parts = fall_off(hits, batches=10)

    assert parts.events == whole.events
    assert parts.z_mm == pytest.approx(whole.z_mm, abs=whole.uncertainty_mm)
    assert parts.uncertainty_mm == pytest.approx(whole.uncertainty_mm, rel=0.2)


def test_events_that_point_nowhere_give_no_range():
    hits, rng = simulated()[0].copy(), np.random.default_rng(0)
    assert doubt(hits) is None
    centre = np.nanmean(hits[:, :, 3:], axis=1, keepdims=True)
    facing = rng.choice([-1, 1], (len(hits), 1, 1))
    hits[:, :, 3:] = rng.permutation(centre) + facing * (hits[:, :, 3:] - centre)

    assert "no beam" in doubt(hits)


def test_a_beam_that_goes_on_past_the_camera_gives_no_range():
    assert doubt(ideal_doubles(10_000, -500)) is not None


@pytest.mark.parametrize(
    ("beam_x_mm", "aside"), [(0, False), (15, False), (-60, True), (120, True)]
)
def test_a_beam_beside_the_stated_line_is_noticed(beam_x_mm, aside):
    hits = ideal_doubles(1000, -5, beam_x_mm=beam_x_mm)

    assert RangeFinder(open_shipped_model("compton"), Camera(), hits).runs_aside() == aside


def test_a_reference_at_another_dose_rate_makes_the_shift_less_certain():
    def measured(z_mm, uncertainty_mm, true_share):
        found = FallOff(z_mm, uncertainty_mm, 150, 50, 9000)
        return Measurement(Camera(), 10**5, 5000, {}, {"triples": {"true": true_share}}, found)

    assert measured(-9, 3, 0.5).shift_from(measured(-5, 4, 0.5)) == pytest.approx((4, 5))
    assert measured(-9, 3, 0.05).shift_from(measured(-5, 4, 0.5))[1] > 7
