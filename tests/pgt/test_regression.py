import numpy as np
import pytest

from isowatch.pgt.features import FEATURE_NAMES
from isowatch.pgt.model import fit_model
from isowatch.pgt.regression import rank_features
from isowatch.pgt.spectra import Acquisition
from isowatch.simulate.pgt import Setup, simulate_spectra, static_field


@pytest.mark.parametrize("selection", ["forward", "lasso"])
def test_selection_ranks_the_features_that_matter_first(rng, selection):
    table = rng.normal(size=(200, 28)) * rng.lognormal(0, 2, 28)
    shift_mm = (table / table.std(axis=0))[:, [9, 2, 20]] @ [5, -3, 1] + rng.normal(size=200)

    ranked = rank_features(table, shift_mm, selection)

    assert ranked[:3] == [FEATURE_NAMES[i] for i in (9, 2, 20)]
    assert len(ranked) < 20


@pytest.mark.parametrize(("across", "count"), [(False, 2), (True, 1)])
def test_regressions_leave_out_settling_spots_and_know_their_energies(
    static_spectra, rng, across, count
):
    model, used = fit_model(static_spectra, Acquisition(), "forward", across_energies=across)

    known, unknown = (
        model.estimate(simulate_spectra(Setup(), static_field("a", mev, 10), rng))
        for mev in (227, 200)
    )

    assert (len(model.regressions), model.energies_mev) == (count, [162, 227])
    assert (used == (static_spectra.spots.spot >= 30)).all()
    assert set(known.reasons[:30]) == {"the accelerator was still settling"}
    assert np.mean(known.shift_mm[30:]) == pytest.approx(10, abs=4)
    assert np.isnan(unknown.shift_mm).all()
    assert "does not cover 200 MeV" in unknown.doubts[0]


def test_fewer_events_widen_a_regressions_interval(static_spectra, rng):
    model, _ = fit_model(static_spectra, Acquisition(), "std", settling_spots=0)
    field = static_field("a", 227, 10, 2, np.array([4000, 1000]))

    many_mm, few_mm = model.estimate(simulate_spectra(Setup(), field, rng)).uncertainty_mm

    assert few_mm / many_mm == pytest.approx(2, rel=0.1)
