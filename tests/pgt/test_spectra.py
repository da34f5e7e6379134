from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

from isowatch.errors import InputError
from isowatch.pgt.data import BINS, Events
from isowatch.pgt.energy import energies_from_charge
from isowatch.pgt.features import FEATURE_NAMES
from isowatch.pgt.linearity import measure_ripples, true_times
from isowatch.pgt.regression import feature_table
from isowatch.pgt.spectra import (
    Acquisition,
    accumulate_layers,
    check_period,
    corrected,
    make_spectra,
)
from isowatch.simulate.pgt import Setup, scanned_field, simulate_spectra, static_field
from isowatch.simulate.pgt_events import Detector, simulate_events

PERIOD_NS = 1000 / 106.3
SPOTS = static_field("a", 227, 0, spots=2).spots


def test_times_fold_into_2048_bins_of_the_period():
    time_ns = np.array([0.001, PERIOD_NS + 0.001, -0.001, PERIOD_NS / 2 + 0.001])

    counts = make_spectra(Events(np.array([0, 0, 1, 1]), time_ns), SPOTS, Acquisition()).counts

    assert counts.shape == (2, 2048)
    assert (counts[0, 0], counts[1, 2047], counts[1, 1024], counts.sum()) == (2, 1, 1, 4)


def test_charges_become_energies_while_the_gain_sags(rng):
    field = static_field("a", 227, 0, spots=40)
    table = next(simulate_events(Setup(), field, rng))
    clock_s = table.spot.to_numpy() * 0.072
    charge = Detector(3).charge(table.energy_mev.to_numpy(), clock_s, rng)
    events = Events(table.spot.to_numpy(), table.time_ns.to_numpy(), charge, clock_s)

    ratio = energies_from_charge(events, field.spots) / table.energy_mev

    assert np.ptp(charge / table.energy_mev) > 0.04 * np.mean(charge / table.energy_mev)
    assert np.quantile(np.abs(ratio - 1), 0.9) < 0.008


def test_charges_without_a_line_are_refused(rng):
    events = Events(np.zeros(50_000, int), np.zeros(50_000), rng.exponential(900, 50_000))

    with pytest.raises(InputError, match=r"no 4\.44 MeV line"):
        make_spectra(events, SPOTS, Acquisition())


def test_beam_off_events_undo_the_digitisers_non_linearity(rng):
    flat_ns = Detector(0).digitised(rng.uniform(0, PERIOD_NS, 1_000_000), PERIOD_NS)
    true_ns = np.linspace(0.1, 9.3, 1000)
    read_ns = Detector(0).digitised(true_ns, PERIOD_NS)

    mended_ns = true_times(read_ns, measure_ripples(flat_ns, PERIOD_NS), PERIOD_NS)

    assert np.std(read_ns - true_ns) > 0.01
    assert np.std(mended_ns - true_ns) < np.std(read_ns - true_ns) / 5
    with pytest.raises(InputError, match="Was the beam on"):
        measure_ripples(rng.normal(4, 1, 200_000), PERIOD_NS)


@pytest.mark.parametrize("turn", [0, 700, 1900])
def test_phase_background_and_wrapping_leave_the_features_alone(turn):
    peak = 30 * np.exp(-(((np.arange(BINS) - 1000) / 90) ** 2) / 2)
    spectra = make_spectra(Events(np.array([0]), np.array([0.0])), SPOTS, Acquisition())
    clean = replace(spectra, counts=np.tile(peak, (2, 1)))
    moved = replace(spectra, counts=np.roll(clean.counts, turn, axis=1) + 4)
    columns = [FEATURE_NAMES.index(name) for name in ("mean", "standard_deviation", "area")]

    found = feature_table(moved)[0, columns]

    np.testing.assert_allclose(found, feature_table(clean)[0, columns], rtol=0.003)
    assert found[1:] == pytest.approx([90 * PERIOD_NS / BINS, peak.sum()], rel=0.01)
    assert corrected(moved)[:, :100].sum() == 0


def test_detectors_with_other_cables_add_up_in_step(rng):
    detector = np.repeat([0, 1], 20_000)
    time_ns = rng.normal(3, 0.4, 40_000) + 5.2 * detector
    events = Events(0 * detector, time_ns, detector=detector, detectors=("a", "b"))

    counts = make_spectra(events, SPOTS, Acquisition()).counts[0]

    assert counts.sum() == 40_000
    assert np.std(np.repeat(np.arange(BINS), counts.astype(int))) * PERIOD_NS / BINS < 0.405


@pytest.mark.parametrize("bins", [256, 2048, 4096])
def test_ready_made_spectra_are_spread_over_the_bins(bins):
    counts = np.where(np.arange(bins) < bins // 4, 8.0, 0.0)
    events = Events(np.ones(bins, int), np.arange(bins) * PERIOD_NS / bins, counts=counts)

    spectrum = make_spectra(events, SPOTS, Acquisition()).counts[1]

    np.testing.assert_allclose(spectrum, np.repeat([8 * bins / BINS, 0, 0, 0], 512), atol=1e-3)


@pytest.mark.parametrize("layer_known", [True, False])
def test_repeated_layers_accumulate_although_logged_places_scatter(rng, layer_known):
    spectra = simulate_spectra(Setup(), scanned_field(Setup(), "a", 227, 0, side=3, layers=4), rng)
    spots = replace(spectra.spots, x_mm=spectra.spots.x_mm + rng.uniform(0, 1, 36))
    spots = spots if layer_known else replace(spots, layer=np.full(36, np.nan))

    summed = accumulate_layers(replace(spectra, spots=spots))

    assert summed.spots.spot.tolist() == list(range(9))
    np.testing.assert_array_equal(summed.counts, spectra.counts.reshape(4, 9, -1).sum(axis=0))


@pytest.mark.parametrize(
    ("span_ns", "refused"),
    [(PERIOD_NS, False), (3 * PERIOD_NS, False), (1e6, False), (13.7, True), (9.4e-9, True)],
)
def test_times_of_another_rf_or_unit_are_refused(rng, span_ns, refused):
    time_ns = rng.uniform(0, span_ns, 10_000)

    with pytest.raises(InputError, match="RF") if refused else nullcontext():
        check_period(time_ns, PERIOD_NS)
