"""A fitted model of either kind, with what it knows of the set-up that it was fitted on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from isowatch.errors import InputError
from isowatch.pgt.data import BINS, MIN_EVENTS, Flags, Shifts, Spectra, Spots, groups
from isowatch.pgt.estimator import Calibration
from isowatch.pgt.regression import SETTLING_SPOTS, Regression, Selection, fit_regression
from isowatch.pgt.spectra import Acquisition, lag_bins

Method = Literal["spectrum"] | Selection
MIN_SHIFT_SPAN_MM = 3.0
MAX_SETTLING_SHARE = 0.3
STEADY_PHASE_NS = 1.0


@dataclass(frozen=True)
class TimingModel:
    method: Method
    acquisition: Acquisition
    detectors: list[str]
    settling_spots: int  # at each delivery's start, which get no number
    calibration: Calibration | None
    regressions: list[Regression]

    def __post_init__(self) -> None:
        if not self._estimators:
            raise ValueError("it holds neither a calibration nor a regression")

    @property
    def _estimators(self) -> Sequence[Calibration | Regression]:
        return [self.calibration] if self.calibration else self.regressions

    @property
    def energies_mev(self) -> list[float]:
        return [energy for estimator in self._estimators for energy in estimator.energies_mev]

    def estimate(self, spectra: Spectra) -> Shifts:
        """Shifts of one delivery, or of deliveries that are to be compared."""
        reasons = _unusable(spectra, self.settling_spots)
        usable = np.equal(reasons, np.array(None))
        parts = [(np.flatnonzero(~usable), Shifts.none(reasons[~usable]))]
        unfitted_mev = []
        for energy_mev, rows in spectra.spots.by_energy():
            estimator = next((e for e in self._estimators if e.covers(energy_mev)), None)
            rows = rows[usable[rows]]
            if estimator is None:
                unfitted_mev.append(energy_mev)
                parts.append((rows, Shifts.none(["its energy is not calibrated"] * len(rows))))
            elif len(rows):
                parts.append((rows, estimator.estimate(spectra[rows])))
        shifts = Shifts.merge(parts)
        doubts = list(shifts.doubts)
        if unfitted_mev:
            doubts.append(
                f"The model was fitted for {listed(self.energies_mev)} MeV, and does not cover "
                f"{listed(unfitted_mev)} MeV."
            )
        named = spectra.detectors != ("",) and self.detectors != [""]
        if len(spectra.detectors) != len(self.detectors) or (
            named and sorted(spectra.detectors) != self.detectors
        ):
            doubts.append(
                f"The events come from the detectors {sorted(spectra.detectors)}, but the model "
                f"was fitted on {self.detectors}."
            )
        return replace(shifts, doubts=tuple(doubts))


def fit_model(
    spectra: Spectra,
    acquisition: Acquisition,
    method: Method = "spectrum",
    *,
    feature_count: int = 4,
    across_energies: bool = False,
    settling_spots: int | None = None,
    on_energy_done: Callable[[], object] = lambda: None,
) -> tuple[TimingModel, Flags]:
    """The model, and the spots that it was fitted on."""
    if settling_spots is None:  # the default estimator follows the settling phase instead
        settling_spots = 0 if method == "spectrum" else SETTLING_SPOTS
    used = np.equal(_unusable(spectra, settling_spots), np.array(None))
    used &= np.isfinite(spectra.spots.range_shift_mm)
    if not used.any():
        raise InputError(f"No spot has both a range shift and {MIN_EVENTS} events in the window.")
    spectra = spectra[used]
    by_energy = list(spectra.spots.by_energy())
    for energy_mev, rows in by_energy:
        if np.ptp(spectra.spots.range_shift_mm[rows]) < MIN_SHIFT_SPAN_MM:
            raise InputError(
                f"The range shifts at {energy_mev:g} MeV span less than {MIN_SHIFT_SPAN_MM:g} mm. "
                "Each energy needs spots of different range_shift_mm, in mm."
            )
    calibration, regressions = None, []
    if method == "spectrum":
        from isowatch.pgt.calibration import calibrate  # SciPy's optimisers are slow to import

        calibration = calibrate(spectra, on_energy_done)
    else:
        for part in [spectra] if across_energies else [spectra[rows] for _, rows in by_energy]:
            regressions.append(fit_regression(part, method, feature_count))
            on_energy_done()
    detectors = sorted(spectra.detectors)
    model = TimingModel(method, acquisition, detectors, settling_spots, calibration, regressions)
    return model, used


def fit_quality(model: TimingModel, spectra: Spectra) -> list[dict[str, float]]:
    """For each energy, the error on spots of known shift, and the uncertainty stated for them."""
    fields = spectra.spots.by_field().values()
    shifts = Shifts.merge((rows, model.estimate(spectra[rows])) for rows in fields)
    error_mm = shifts.shift_mm - spectra.spots.range_shift_mm
    held = np.abs(error_mm) < 1.96 * shifts.uncertainty_mm
    return [
        {
            "energy_mev": energy_mev,
            "spots": len(numbered),
            "rmse_mm": float(np.sqrt(np.mean(error_mm[numbered] ** 2))),
            "uncertainty_mm": float(np.sqrt(np.mean(shifts.uncertainty_mm[numbered] ** 2))),
            "bias_mm": float(error_mm[numbered].mean()),
            "interval_holds": float(held[numbered].mean()),
        }
        for energy_mev, rows in spectra.spots.by_energy()
        if len(numbered := rows[np.isfinite(error_mm[rows])])
    ]


def ripple_warning(spectra: Spectra, acquisition: Acquisition) -> str | None:
    """A template takes up the digitiser's ripples only while the peak keeps its place on them."""
    lags = [0]
    for _, rows in spectra.spots.by_energy():
        sums = [spectra.counts[rows[at]].sum(axis=0) for at in groups(spectra.spots.field[rows])]
        lags += [lag_bins(counts, sums[0]) for counts in sums]
    moved_ns = max(min(lag, BINS - lag) for lag in lags) * spectra.period_ns / BINS
    if acquisition.ripples or moved_ns < STEADY_PHASE_NS:
        return None
    return (
        f"The phase moves by {moved_ns:.1f} ns between fields, so a time non-linearity would make "
        "the stated uncertainties too small. Measure it with --beam-off."
    )


def _unusable(spectra: Spectra, settling_spots: int) -> np.ndarray:
    """Why each spot cannot be used, or None."""
    reasons = np.full(len(spectra.spots), None, object)
    reasons[_settling(spectra.spots, settling_spots)] = "the accelerator was still settling"
    reasons[spectra.events < MIN_EVENTS] = f"it has fewer than {MIN_EVENTS} events"
    return reasons


def _settling(spots: Spots, settling_spots: int) -> Flags:
    settling = np.zeros(len(spots), bool)
    for rows in spots.by_field().values():
        most = int(MAX_SETTLING_SHARE * (spots.spot[rows].max() + 1))
        settling[rows] = spots.spot[rows] < min(settling_spots, most)
    return settling


def listed(values: Sequence[float]) -> str:
    return ", ".join(f"{value:g}" for value in values)
