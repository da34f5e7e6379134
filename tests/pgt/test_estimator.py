from dataclasses import replace

import numpy as np
import pytest

from isowatch.errors import InputError
from isowatch.pgt.data import Spectra
from isowatch.pgt.model import fit_model, ripple_warning
from isowatch.pgt.spectra import Acquisition
from isowatch.simulate.pgt import Setup, calibration_fields, simulate_spectra, static_field
from isowatch.simulate.pgt_bound import cramer_rao
from ops.benchmarks.pgt_second_generator import CASES, trial


def delivered(rng, shift_mm, setup=None, energy_mev=227, **sizes):
    return simulate_spectra(setup or Setup(), static_field("a", energy_mev, shift_mm, **sizes), rng)


def test_errors_reach_the_bound_and_match_the_stated_uncertainty(model, rng):
    truth_mm = rng.uniform(-5, 25, (12, 100))

    found = [model.estimate(delivered(rng, shifts_mm)) for shifts_mm in truth_mm]

    error_mm = np.array([shifts.shift_mm for shifts in found]) - truth_mm
    stated_mm = np.array([shifts.uncertainty_mm for shifts in found])
    assert np.sqrt(np.mean(error_mm**2)) < 1.15 * cramer_rao(Setup(), 227).as_delivered_mm
    assert 0.93 <= np.mean(np.abs(error_mm) < 1.96 * stated_mm) <= 0.97
    assert not any(shifts.doubts for shifts in found)


@pytest.mark.parametrize("shift_mm", [-10, 2.5, 15, 30])
def test_shifts_are_signed_and_continuous_between_and_beyond(model, rng, shift_mm):
    assert model.estimate(delivered(rng, shift_mm)).shift_mm.mean() == pytest.approx(
        shift_mm, abs=2
    )


@pytest.mark.parametrize(
    "change",
    [
        {"phase_ns": 3.3},
        {"bunch_sigma_ns": 0.28},
        {"flat_background": 0.6, "neutron_background": 0.067},
        {"drift_ns_per_spot": 0.002},
    ],
)
def test_a_changed_nuisance_does_not_pass_for_a_shift(model, rng, change):
    found = model.estimate(delivered(rng, 10, Setup(**change)))

    assert found.shift_mm.mean() == pytest.approx(10, abs=1.5)


def test_fewer_events_widen_the_interval_until_there_is_no_number(model, rng):
    events = np.resize([8000, 2000, 60, 0], 40)

    found = model.estimate(delivered(rng, 10, spots=40, events=events))

    assert found.own_mm[1::4].mean() / found.own_mm[::4].mean() == pytest.approx(2, rel=0.1)
    assert (np.isnan(found.shift_mm) == (events < 100)).all()
    assert set(found.reasons[events < 100]) == {"it has fewer than 100 events"}


def test_spectra_unlike_the_calibrations_are_never_trusted(model, rng):
    spectra = delivered(rng, 0)
    flat = replace(spectra, counts=rng.poisson(2.4, spectra.counts.shape).astype(float))
    other_energy = replace(spectra, counts=delivered(rng, 0, energy_mev=180).counts)

    assert np.isnan(model.estimate(flat).shift_mm).all()
    for found in (model.estimate(other_energy), model.estimate(delivered(rng, -45))):
        assert found.doubts or np.isnan(found.shift_mm).all()
    assert "detectors" in model.estimate(replace(spectra, detectors=("a", "b"))).doubts[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("bins", [[0], [3, 1000], range(0, 2048, 256), range(1500)])
def test_a_stuck_digitisers_spot_gets_no_number_and_spoils_no_other(model, rng, bins):
    spectra = delivered(rng, 10, spots=30)
    spectra.counts[20] = 0
    spectra.counts[20, bins] = 6000 // len(bins)

    found, alone = model.estimate(spectra), model.estimate(spectra[np.array([20])])

    assert np.isnan([found.shift_mm[20], alone.shift_mm[0]]).all()
    assert np.delete(found.shift_mm, 20).mean() == pytest.approx(10, abs=2)


def test_three_energies_cover_those_between_them_and_no_others(rng):
    fields = calibration_fields((190.0, 205.0, 220.0), (0, 10, 20), spots=40)
    model, _ = fit_model(
        Spectra.join([simulate_spectra(Setup(), f, rng) for f in fields]), Acquisition()
    )

    inside, outside = (model.estimate(delivered(rng, 12, energy_mev=mev)) for mev in (197, 224))

    assert inside.shift_mm.mean() == pytest.approx(12, abs=2)
    assert np.isnan(outside.shift_mm).all()


@pytest.mark.parametrize(
    "case",
    [
        "227 MeV, narrow bunch, no background",
        "double bunch, waving background",
        "restless width, density change",
        "own shift for each spot",
    ],
)
def test_it_learns_another_generators_spectra(rng, case):
    spots = trial(CASES[case], rng)

    assert np.sqrt(np.mean(spots.error.to_numpy() ** 2)) < 1.1 * CASES[case].bounds_mm()[1]
    assert 0.9 < np.mean(spots.error.abs() < 1.96 * spots.stated) < 0.99


def test_a_calibration_without_different_shifts_is_refused(rng):
    with pytest.raises(InputError, match="span less than 3 mm"):
        fit_model(delivered(rng, 5), Acquisition())


@pytest.mark.parametrize("fault", ["no peak", "shuffled shifts", "shifts in cm", "other sign"])
def test_a_calibration_that_teaches_nothing_true_is_refused(static_spectra, rng, fault):
    spectra = static_spectra[static_spectra.spots.beam_energy_mev == 227]
    shift_mm = spectra.spots.range_shift_mm
    if fault == "no peak":
        spectra = replace(spectra, counts=rng.poisson(2.4, spectra.counts.shape).astype(float))
    else:
        wrong_mm = {"shifts in cm": shift_mm / 10, "other sign": -shift_mm}
        shift_mm = wrong_mm.get(fault, rng.permutation(shift_mm))
        spectra = replace(spectra, spots=replace(spectra.spots, range_shift_mm=shift_mm))

    with pytest.raises(InputError, match="227 MeV"):
        fit_model(spectra, Acquisition())


def test_a_wandering_phase_asks_for_the_non_linearity_to_be_measured(static_spectra):
    counts, moved = static_spectra.counts.copy(), static_spectra.spots.field == "227MeV_5mm"
    counts[moved] = np.roll(counts[moved], -500, axis=1)
    wandering = replace(static_spectra, counts=counts)

    assert ripple_warning(static_spectra, Acquisition()) is None
    assert "--beam-off" in ripple_warning(wandering, Acquisition())
    assert ripple_warning(wandering, Acquisition(ripples={"": []})) is None
