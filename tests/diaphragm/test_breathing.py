import numpy as np
import pytest

from isowatch.diaphragm.breathing import Trace
from isowatch.diaphragm.scan import table_rows, track_scan
from isowatch.diaphragm.surrogate import Surrogate
from isowatch.diaphragm.tracker import Tracker
from tests.support.domes import Script, both, breath_mm, scripted_frames

TIMES_S = np.arange(330) / 5.5


def trace_of(z_mm, times_s=TIMES_S, is_timed=True):
    noisy_mm = z_mm + np.random.default_rng(0).normal(0, 0.3, len(z_mm))
    return Trace("right", noisy_mm, np.isfinite(z_mm), times_s, is_timed)


def regular_mm(period_s=4.0):
    return 10 - 14 * np.sin(np.pi * TIMES_S / period_s) ** 4


def test_figures_of_regular_breathing_survive_drift_a_cough_and_a_gap():
    z_mm = regular_mm() - 3 * TIMES_S / 60
    z_mm[99] -= 20
    z_mm[200:240] = np.nan

    breathing = trace_of(z_mm).breathing()

    assert breathing.amplitude_mm == pytest.approx(14, abs=0.7)
    assert breathing.period_s == pytest.approx(4, abs=0.1)
    assert breathing.drift_mm == pytest.approx(-3, abs=0.6)
    assert breathing.baseline_mm == pytest.approx(8.7, abs=0.6)
    assert breathing.tracked_fraction == pytest.approx(290 / 330)
    assert not breathing.breath_hold


def test_irregularity_rises_with_uneven_breaths():
    breath = np.interp(TIMES_S, np.cumsum([0, *[3, 5] * 8]), np.arange(17))
    uneven_mm = -np.where(breath.astype(int) % 3, 8, 20) * np.sin(np.pi * breath) ** 4
    uneven, even = (trace_of(z_mm).breathing().irregularity for z_mm in (uneven_mm, regular_mm()))

    assert even < 0.05 < 0.12 < uneven


def test_phase_runs_from_one_end_inhale_to_the_next():
    phases = trace_of(regular_mm()).phases()

    known = np.isfinite(phases)
    miss = (phases - (TIMES_S - 2) / 4 + 0.5) % 1 - 0.5
    assert np.abs(miss[known]).max() < 0.06
    assert known.mean() > 0.9
    assert not known[0]


def test_a_sagging_breath_hold_has_a_level_and_no_period():
    breathing = trace_of(-12 + 6 * TIMES_S / 60).breathing()

    assert breathing.breath_hold
    assert breathing.period_s is None
    assert (breathing.level_mm, breathing.drift_mm) == pytest.approx((-9, 6), abs=0.3)


def test_shallow_breathing_is_no_breath_hold():
    assert not trace_of(regular_mm() / 3.5).breathing().breath_hold


@pytest.mark.parametrize("frames", [2, 25])
def test_a_glimpse_is_not_called_a_breath_hold(frames):
    assert trace_of(np.zeros(frames), TIMES_S[:frames]).breathing() is None


def test_frames_without_times_give_no_period():
    breathing = trace_of(regular_mm(), is_timed=False).breathing()

    assert breathing.amplitude_mm == pytest.approx(14, abs=0.7)
    assert breathing.period_s is None
    assert breathing.duration_s is None


def test_the_other_dome_continues_the_trace_but_never_the_tumour():
    script = Script(lambda at: [sighting for sighting in both(at) if sighting.arc.u_mm < 26])
    scan = track_scan(scripted_frames(300, offset_mm=-160), Tracker(script))
    surrogate = Surrogate(side="right", slope=(0, -0.2, 0.8), intercept_mm=(5, 1, 30))

    details = scan.details(surrogate)

    assert np.abs(scan.trace.z_mm - 20 - breath_mm(np.arange(300))).max() < 2.5
    assert details["breathing"]["tracked_fraction"] > 0.98
    assert details["domes"]["right"]["tracked_fraction"] < 0.7
    assert details["frames"][0]["tumour_mm"] == pytest.approx([5, 1 - 5.6, 30 + 22.4], abs=0.3)
    assert details["frames"][150]["tumour_mm"] is None
    assert next(table_rows(details["frames"]))["tumour_x_mm"] == 5


def test_an_image_at_each_breaths_gate_is_not_called_a_breath_hold():
    assert trace_of(np.zeros(30), 4.0 * np.arange(30)).breathing() is None
