"""The paper's models: linear regression of the range shift on a few selected features."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import sparse

from isowatch.errors import InputError
from isowatch.pgt.data import SAME_ENERGY_MEV, Floats, Shifts, Spectra
from isowatch.pgt.features import COUNT_DEPENDENT, FEATURE_NAMES, features
from isowatch.pgt.spectra import corrected

Selection = Literal["mean", "std", "forward", "lasso"]
INCLUSION_P = 0.2
FOLDS = 4
MAX_FEATURES = 20
SETTLING_SPOTS = 30
MIN_SPOTS = 20


@dataclass(frozen=True)
class Regression:
    energies_mev: list[float]
    intercept_mm: float
    coefficients: dict[str, float]  # mm for each unit of the feature
    residual_mm: float
    events: float  # in the median calibration spot

    def __post_init__(self) -> None:
        if unknown := self.coefficients.keys() - set(FEATURE_NAMES):
            raise ValueError(f"unknown features {sorted(unknown)}")

    def covers(self, energy_mev: float) -> bool:
        return any(abs(energy_mev - known) <= SAME_ENERGY_MEV for known in self.energies_mev)

    def apply(self, table: Floats) -> Floats:
        columns = [FEATURE_NAMES.index(name) for name in self.coefficients]
        return np.asarray(
            self.intercept_mm + table[:, columns] @ np.array(list(self.coefficients.values()))
        )

    def estimate(self, spectra: Spectra) -> Shifts:
        shift_mm = self.apply(feature_table(spectra))
        own_mm = self.residual_mm * np.sqrt(np.maximum(1, self.events / spectra.events))
        reasons = np.where(np.isfinite(shift_mm), np.array(None), "its features are undefined")
        doubts = tuple(
            f"The model's feature {name} needs as many events as the calibration had."
            for name in sorted(COUNT_DEPENDENT & self.coefficients.keys())
            if np.median(np.abs(np.log(spectra.events / self.events))) > 0.1
        )
        return Shifts(shift_mm, own_mm, sparse.csr_array((len(own_mm), 0)), reasons, doubts)


def feature_table(spectra: Spectra) -> Floats:
    return features(corrected(spectra), spectra.period_ns)


def fit_regression(spectra: Spectra, selection: Selection, feature_count: int) -> Regression:
    table = feature_table(spectra)
    defined = np.flatnonzero(np.isfinite(table).all(axis=1))
    table, spectra = table[defined], spectra[defined]
    if len(table) < MIN_SPOTS:
        raise InputError(f"A regression needs {MIN_SPOTS} usable spots, not {len(table)}.")
    names = rank_features(table, spectra.spots.range_shift_mm, selection)[:feature_count]
    if not names:
        raise InputError("No feature of these spectra follows the range shift.")
    return regress(table, spectra, names)


def regress(table: Floats, spectra: Spectra, names: Sequence[str]) -> Regression:
    from statsmodels.regression.linear_model import OLS  # slow to import, and only fits need it

    chosen = table[:, [FEATURE_NAMES.index(name) for name in names]]
    fit = OLS(spectra.spots.range_shift_mm, np.column_stack([np.ones(len(table)), chosen])).fit()
    return Regression(
        energies_mev=[energy_mev for energy_mev, _ in spectra.spots.by_energy()],
        intercept_mm=float(fit.params[0]),
        coefficients=dict(zip(names, fit.params[1:].tolist(), strict=True)),
        residual_mm=float(np.sqrt(fit.mse_resid)),
        events=float(np.median(spectra.events)),
    )


def rank_features(table: Floats, shift_mm: Floats, selection: Selection) -> list[str]:
    """The selected features, the most important first."""
    if selection in ("mean", "std"):
        return ["mean" if selection == "mean" else "standard_deviation"]
    spread = table.std(axis=0)
    standard = (table - table.mean(axis=0)) / np.where(spread > 0, spread, 1)
    ranked = (_forward if selection == "forward" else _lasso)(standard, shift_mm)
    return [FEATURE_NAMES[column] for column in ranked[:MAX_FEATURES]]


def _forward(table: Floats, shift_mm: Floats) -> list[int]:
    from statsmodels.regression.linear_model import OLS

    chosen: list[int] = []
    while len(chosen) < min(MAX_FEATURES, len(table) - 3):
        fits = {}
        for column in sorted(set(range(table.shape[1])) - set(chosen)):
            design = np.column_stack([np.ones(len(table)), table[:, [*chosen, column]]])
            # Some features are exact sums of others, such as range_50_90.
            if np.linalg.matrix_rank(design, tol=1e-6) == design.shape[1]:
                fits[column] = OLS(shift_mm, design).fit()
        # The largest |t| is the smallest p, and does not underflow.
        best = max(fits, key=lambda column: abs(fits[column].tvalues[-1]), default=None)
        if best is None or not fits[best].pvalues[-1] < INCLUSION_P:
            break
        chosen.append(best)
    return chosen


def _lasso(table: Floats, shift_mm: Floats) -> list[int]:
    from sklearn.linear_model import LassoCV
    from sklearn.model_selection import KFold

    # Shuffled, because a calibration table is sorted by shift.
    folds = KFold(FOLDS, shuffle=True, random_state=0)
    weights = np.abs(LassoCV(cv=folds, max_iter=100_000, tol=1e-3).fit(table, shift_mm).coef_)
    return [int(column) for column in np.argsort(-weights) if weights[column] > 0]
