import numpy as np
import pandas as pd
import pytest

from isowatch.simulate.pgt import Setup, emission, range_mm
from isowatch.simulate.pgt_bound import cramer_rao
from isowatch.simulate.pgt_paper import DEFAULT, results_table, run_study
from ops.benchmarks.pgt_emission import compare


@pytest.mark.parametrize("energy_mev", [162, 227])
def test_emission_follows_geant4(public_data, energy_mev):
    gaps = compare(public_data / "prompt-gamma", energy_mev)

    assert gaps["arrival, largest gap in ps"] < 10
    assert gaps["depth, largest gap in % of gammas"] < 3
    assert gaps["time, largest gap in % of gammas"] < 3


def test_the_range_at_other_energies_follows_geant4s_in_water(public_data):
    runs = pd.read_csv(public_data / "prompt-gamma/geant4_runs.csv").query("material == 'water'")

    stopping_ratio = runs.r80_mm / range_mm(runs.energy_mev.to_numpy())

    np.testing.assert_allclose(stopping_ratio, 1.16, rtol=0.05)


def test_a_cavity_delays_only_the_emission_behind_it():
    depth_mm, arrival_ns, _ = emission(np.full(2, 162.0), np.array([0.0, 20]), 0.5)

    assert np.diff(depth_mm, axis=0)[0, [10, -1]] == pytest.approx([0, 20])
    # At half its range the proton has 108 MeV, and covers 132.7 mm in 1 ns.
    assert np.diff(arrival_ns, axis=0)[0, [10, -1]] == pytest.approx([0, 20 / 132.7], abs=0.002)


def test_the_bound_falls_with_counts_and_rises_with_nuisances_and_bunch_width():
    bounds = cramer_rao(Setup(), 162)

    assert list(vars(bounds).values()) == sorted(vars(bounds).values())
    assert cramer_rao(Setup(), 162, events=20_000).all_free_mm == pytest.approx(
        bounds.all_free_mm / 2
    )
    assert cramer_rao(Setup(bunch_sigma_ns=0.1), 162).all_free_mm < 0.7 * bounds.all_free_mm


@pytest.mark.filterwarnings("error")
def test_the_papers_methods_find_it_as_hard_as_the_experiment():
    study = run_study([0])

    rmse_mm = study.scores.rmse_mm.unstack("scope")[["162 MeV", "227 MeV"]].mean(axis=1)
    assert min(rmse_mm["mean", 1], rmse_mm["standard deviation", 1]) > 5
    assert 2.7 < rmse_mm["forward", 4] < 4  # one experiment scatters by 0.2 mm
    assert rmse_mm["random", 3] > rmse_mm["forward", 3] + 0.5
    assert study.scores.rmse_mm["both", DEFAULT, 0] < study.scores.rmse_mm["both", "forward", 20]
    assert results_table(study).loc["forward, 4", "paper, per energy"] == "< 4 (> 0.7)"
