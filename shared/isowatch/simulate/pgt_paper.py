"""The paper's static experiment, repeated on simulated data, with the default estimator added."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from isowatch.pgt.calibration import calibrate
from isowatch.pgt.data import Floats, Spectra
from isowatch.pgt.features import FEATURE_NAMES
from isowatch.pgt.regression import (
    MAX_FEATURES,
    SETTLING_SPOTS,
    feature_table,
    rank_features,
    regress,
)
from isowatch.simulate.pgt import PAPER_ENERGIES_MEV, Setup, calibration_fields, simulate_spectra
from isowatch.simulate.pgt_bound import cramer_rao

TRAINING_SPOTS = 50
RANDOM_SETS = 100
BOTH = "both"
SCOPES = (*(f"{energy_mev:g} MeV" for energy_mev in PAPER_ENERGIES_MEV), BOTH)
DEFAULT = "whole spectrum"
_ONE_FEATURE = ("> 5 (< 0.5)", "> 7 (< 0.1)")
_SELECTED = ("< 4 (> 0.7)", "< 5 (> 0.6)")
_CONTROL = ("0.5 to 1.4 above 3 selected",) * 2
# The table's rows by model and features, and the paper's RMSE in mm (R²) per energy and across.
ROWS = {
    ("mean", 1): _ONE_FEATURE,
    ("standard deviation", 1): _ONE_FEATURE,
    ("mean and standard deviation", 2): _CONTROL,
    ("random", 3): _CONTROL,
    **{(name, count): _SELECTED for name in ("forward", "lasso") for count in (4, MAX_FEATURES)},
    (DEFAULT, 0): ("", ""),
}


@dataclass(frozen=True)
class Study:
    scores: pd.DataFrame  # rmse_mm and r2 by scope, model and features: the repeats' mean
    first_features: dict[
        str, list[str]
    ]  # those most often among the first four, by model and scope
    bound_mm: dict[str, float]


def run_study(seeds: Iterable[int]) -> Study:
    """Each seed is one whole experiment: 50 training and 20 validation spots of eight fields."""
    setup, scores = Setup(), []
    chosen: dict[str, Counter[str]] = {}
    for seed in seeds:
        rng = np.random.default_rng(seed)
        spectra = Spectra.join([simulate_spectra(setup, f, rng) for f in calibration_fields()])
        spectra = spectra[spectra.spots.spot >= SETTLING_SPOTS]
        training = spectra.spots.spot < SETTLING_SPOTS + TRAINING_SPOTS
        table, truth_mm = feature_table(spectra), spectra.spots.range_shift_mm
        default_mm = np.empty(len(table))
        calibration = calibrate(spectra[training])
        for rows in spectra.spots.by_field().values():
            default_mm[rows] = calibration.estimate(spectra[rows]).shift_mm

        at_energy = [spectra.spots.beam_energy_mev == energy for energy in PAPER_ENERGIES_MEV]
        for scope, within in zip(SCOPES, [*at_energy, np.True_], strict=True):
            fit, check = within & training, within & ~training
            fitted = spectra[fit]
            sets = _feature_sets(table[fit], truth_mm[fit], rng)
            for model, count, names in sets:
                found_mm = regress(table[fit], fitted, names).apply(table[check])
                scores.append((scope, model, count, *_score(found_mm, truth_mm[check])))
                if count == 4:
                    chosen.setdefault(f"{model}, {scope}", Counter()).update(names)
            scores.append((scope, DEFAULT, 0, *_score(default_mm[check], truth_mm[check])))
    bounds_mm = [cramer_rao(setup, energy).as_delivered_mm for energy in PAPER_ENERGIES_MEV]
    keys = ["scope", "model", "features"]
    return Study(
        pd.DataFrame(scores, columns=[*keys, "rmse_mm", "r2"]).groupby(keys).mean(),
        {key: [name for name, _ in counts.most_common(4)] for key, counts in chosen.items()},
        dict(zip(SCOPES, [*bounds_mm, float(np.sqrt(np.mean(np.square(bounds_mm))))], strict=True)),
    )


def results_table(study: Study) -> pd.DataFrame:
    """Our RMSE in mm (R²) beside the paper's."""
    rows = {}
    for (model, count), (per_energy, across) in ROWS.items():
        low, high, both = (
            "{:.2f} ({:.2f})".format(*study.scores.to_dict("index")[scope, model, count].values())
            for scope in SCOPES
        )
        label = f"{model}, {'up to ' * (count == MAX_FEATURES)}{count}" if count > 2 else model
        rows[label] = [low, high, per_energy, both, across]
    low, high, both = (f"{bound_mm:.2f}" for bound_mm in study.bound_mm.values())
    rows["Cramér-Rao bound"] = [low, high, "", both, ""]
    columns = [*SCOPES[:2], "paper, per energy", "both energies", "paper, both"]
    return pd.DataFrame.from_dict(rows, orient="index", columns=columns)


def _feature_sets(
    table: Floats, shift_mm: Floats, rng: np.random.Generator
) -> list[tuple[str, int, list[str]]]:
    sets = [
        ("mean", 1, ["mean"]),
        ("standard deviation", 1, ["standard_deviation"]),
        ("mean and standard deviation", 2, ["mean", "standard_deviation"]),
    ]
    sets += [
        ("random", 3, rng.choice(FEATURE_NAMES, 3, False).tolist()) for _ in range(RANDOM_SETS)
    ]
    for selection in ("forward", "lasso"):
        ranked = rank_features(table, shift_mm, selection)
        sets += [(selection, count, ranked[:count]) for count in range(1, MAX_FEATURES + 1)]
    return sets


def _score(found_mm: Floats, truth_mm: Floats) -> tuple[float, float]:
    square_mm2 = float(np.mean((found_mm - truth_mm) ** 2))
    return square_mm2**0.5, 1 - square_mm2 / float(np.var(truth_mm))
