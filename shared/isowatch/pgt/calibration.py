"""Learn the default estimator from spots of known range shift, and from nothing else."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from scipy import linalg

from isowatch.errors import InputError
from isowatch.pgt.areas import mean_shift
from isowatch.pgt.data import Floats, Shifts, Spectra, groups
from isowatch.pgt.estimator import (
    Calibration,
    EnergyCalibration,
    between,
    error_nodes_mm,
    estimate_shifts,
)
from isowatch.pgt.likelihood import BLUR, PHASE, SHIFT, Likelihood
from isowatch.pgt.stability import PhaseTrack, Stability, learn_stability
from isowatch.pgt.template import delays, to_samples, to_waves
from isowatch.pgt.template_fit import SCATTER_PRIORS, TEMPLATE, TemplateFit, with_background

MAX_FIELDS = 500  # at one energy
POOL_MM = 2.5
ERROR_MODES = 8
MAX_MISFIT_PER_EVENT = 0.01
MAX_DELAY_NS_PER_MM = 0.035  # a 7 MeV proton, and its gamma going back
MAX_BETWEEN_ERROR_MM = 3.0


def calibrate(spectra: Spectra, on_energy_done: Callable[[], object] = lambda: None) -> Calibration:
    """Fit templates, learn how steady the beam is, line the spots up, and fit again."""
    by_energy = [(energy_mev, spectra[rows]) for energy_mev, rows in spectra.spots.by_energy()]
    energies = [_Energy(*pair) for pair in by_energy]
    for energy in energies:
        energy.fit_template()
        on_energy_done()
    stability = learn_stability([track for energy in energies for track in energy.tracks])
    for energy in energies:
        energy.line_up(stability)
    evidence = np.sum([energy.fit.scatter_likelihood("width") for energy in energies], axis=0)
    stability = replace(
        stability,
        field_width=SCATTER_PRIORS["width"].given(evidence),
        spot_width=_excess_scatter(*np.hstack([energy.widths for energy in energies])),
    )
    fitted = [energy.finish(stability) for energy in energies]
    errors_mm = [
        _field_error_mm(inner.spectra, between(low, high, inner.energy_mev, 0.0), stability)
        for low, inner, high in zip(fitted, energies[1:], fitted[2:], strict=False)
    ]
    # Leaving an energy out doubles the gap, which at least doubles the error.
    by_gap = [
        max(errors_mm[max(gap - 1, 0) : gap + 1], default=np.inf) / 2
        for gap in range(len(fitted) - 1)
    ]
    return Calibration(
        fitted, stability, [mm if mm <= MAX_BETWEEN_ERROR_MM else None for mm in by_gap]
    )


class _Energy:
    """The calibration at one beam energy, step by step."""

    def __init__(self, energy_mev: float, spectra: Spectra) -> None:
        self.energy_mev, self.spectra, self.period_ns = energy_mev, spectra, spectra.period_ns
        self.shift_mm = spectra.spots.range_shift_mm
        self.fields = groups(spectra.spots.field)
        if len(self.fields) > MAX_FIELDS:
            raise InputError(f"A calibration takes at most {MAX_FIELDS} fields at one energy.")
        self.waves = to_waves(spectra.counts)
        pools = [
            (field, rows[alike])
            for field, rows in enumerate(self.fields)
            for alike in groups(np.round(self.shift_mm[rows] / POOL_MM))
        ]
        self.pool_field = np.array([field for field, _ in pools])
        self.pools = [rows for _, rows in pools]
        self.tracks: list[PhaseTrack] = []

    def fit_template(self) -> None:
        events = self.spectra.events
        shift_mm = np.array([np.average(self.shift_mm[r], weights=events[r]) for r in self.pools])
        samples = self._pooled(np.zeros(len(events)))
        # Noise alone gives the first harmonic a power of 1.
        if np.mean(np.abs(np.fft.rfft(samples)[:, 1]) ** 2 / samples.sum(axis=1)) < 10:
            raise self._no_peak()
        self.fit = TemplateFit(
            samples, self.pool_field, shift_mm.round(6), self.energy_mev, self.period_ns
        )
        self.fit.refine(("phase", "width", "shape", "response"), rounds=2)
        if self.fit.misfit_per_event() > MAX_MISFIT_PER_EVENT:
            raise self._no_peak()
        self._measure_spots()

    def line_up(self, stability: Stability) -> None:
        phase_ns = np.empty(len(self.waves))
        for rows, track in zip(self.fields, self.tracks, strict=True):
            phase_ns[rows] = track.smoothed(stability)[0]
        self.fit.samples = self._pooled(phase_ns)
        self.fit.refine(("phase", "width", "shape", "response"), rounds=1)

    def finish(self, stability: Stability) -> EnergyCalibration:
        self.fit.scatter["width"] = stability.field_width
        self.fit.refine(("phase",), rounds=1)
        if not 0 < self.fit.template.delay_ns_per_mm < MAX_DELAY_NS_PER_MM:
            raise InputError(
                f"At {self.energy_mev:g} MeV the peak does not move with range_shift_mm as protons "
                "would move it. Are the shifts in mm, and is a positive one deeper?"
            )
        limits_mm = float(self.shift_mm.min()), float(self.shift_mm.max())
        errors = self._template_errors(error_nodes_mm(limits_mm)).tolist()
        calibration = EnergyCalibration(
            self.energy_mev,
            self.fit.template,
            limits_mm,
            float(self.spectra.events.sum()),
            [[tuple(node) for node in error] for error in errors],
        )
        errors_by_field = list(_errors_by_field(self.spectra, calibration, stability))
        if sum(len(field.shift_mm) for field in errors_by_field) < len(self.shift_mm) / 2:
            raise self._no_peak()
        left = [_about_their_mean(field.shift_mm, field.own_mm**2) for field in errors_by_field]
        # A template that misses its own fields by more than it admits will miss new ones too.
        mean_mm, stated_mm = np.transpose([mean_shift(field) for field in errors_by_field])
        return replace(
            calibration,
            spot_error_mm=_excess_scatter(*np.hstack(left)),
            field_error_mm=float(np.sqrt(max(np.mean(mean_mm**2 - 2 * stated_mm**2), 0))),
        )

    def _no_peak(self) -> InputError:
        return InputError(
            f"The spectra at {self.energy_mev:g} MeV show no prompt gamma peak that follows the "
            "range shift. Is time_ns in ns, and "
            f"is the RF {1000 / self.period_ns:g} MHz (--rf-mhz)?"
        )

    def _pooled(self, phase_ns: Floats) -> Floats:
        waves = self.waves * delays(-phase_ns, self.period_ns)
        return to_samples(np.array([waves[rows].sum(axis=0) for rows in self.pools]))

    def _measure_spots(self) -> None:
        """Each spot's phase and bunch width, given its known shift."""
        likelihood = Likelihood(self.fit.template, self.period_ns)
        widths, levels_per_event = [], []
        for rows in self.fields:
            shift_mm, samples = self.shift_mm[rows], to_samples(self.waves[rows])
            start, shares = likelihood.start(self.waves[rows].sum(axis=0), float(shift_mm.mean()))
            points = np.column_stack([shift_mm, np.tile(start[1:], (len(rows), 1))])
            levels = np.outer(samples.sum(axis=1), shares)
            for _ in range(4):
                evidence = likelihood.evidence(samples, likelihood.limited(points), levels)
                mean, covariance = _given(evidence.mean, evidence.covariance, SHIFT, shift_mm)
                blur_ns2, variance = mean[:, BLUR], covariance[:, BLUR, BLUR]
                points[:, BLUR] = np.average(blur_ns2, weights=1 / variance)
                mean, covariance = _given(mean, covariance, BLUR, points[:, BLUR])
                points[:, PHASE] += np.clip(mean[:, PHASE] - points[:, PHASE], -0.3, 0.3)
                levels = evidence.levels
            spots = self.spectra.spots[rows]
            self.tracks.append(PhaseTrack(spots, mean[:, PHASE], covariance[:, PHASE, PHASE]))
            per_width = 2 * self.fit.template.bunch_ns**2
            widths.append(_about_their_mean(blur_ns2 / per_width, variance / per_width**2))
            levels_per_event.append(shares)
        self.widths, self.levels = np.hstack(widths), np.mean(levels_per_event, axis=0)

    def _template_errors(self, nodes_mm: Floats) -> Floats:
        """The fit's covariance, reduced to what it does to a spot's shift, phase and blur."""
        likelihood = Likelihood(self.fit.template, self.period_ns)
        points = likelihood.limited(np.outer(nodes_mm, [1, 0, 0]))
        levels = np.tile(self.levels * 1e6, (len(nodes_mm), 1))
        slopes, weights, covariance = likelihood.linearised(points, levels)
        by_signal = self.fit.signal_slopes(self.fit.unknowns[TEMPLATE], points[:, SHIFT])
        by_template = to_samples(with_background(by_signal, levels))
        feigned = (covariance @ (slopes * weights[:, None]) @ by_template.mT)[:, :3]
        feigned[:, PHASE] -= feigned[:, PHASE].mean(axis=0)  # a delivery's phase is free anyway
        root = linalg.cholesky(self.fit.covariance[TEMPLATE, TEMPLATE], lower=True)
        errors = feigned @ root
        # Rank the errors by how much they change a spectrum, since their units differ.
        visible = linalg.cholesky(np.linalg.inv(covariance[len(nodes_mm) // 2, :3, :3])) @ errors
        axes = np.linalg.svd(visible.reshape(-1, len(root)), full_matrices=False)[2][:ERROR_MODES]
        return np.asarray((errors @ axes.T).transpose(2, 0, 1))


def _given(mean: Floats, covariance: Floats, known: int, value: Floats) -> tuple[Floats, Floats]:
    gain = covariance[:, known] / covariance[:, known, known, None]
    conditional = covariance - gain[:, :, None] * covariance[:, None, known]
    return mean + gain * (value - mean[:, known])[:, None], conditional


def _about_their_mean(values: Floats, variances: Floats) -> Floats:
    """Residuals and their variances, as two rows."""
    if not len(values):
        return np.empty((2, 0))
    left_variances = np.maximum(variances - 1 / np.sum(1 / variances), 1e-9 * variances)
    residuals = (values - np.average(values, weights=1 / variances)) * np.sqrt(
        variances / left_variances
    )
    return np.array([residuals, variances])


def _excess_scatter(residuals: Floats, variances: Floats) -> float:
    """The standard deviation that residuals clearly show beyond their variances, or zero."""
    squares = np.minimum(residuals**2, 25 * variances)
    excess = np.average(squares - variances, weights=variances**-2)
    return float(np.sqrt(excess)) if excess > 2 * np.sqrt(2 / np.sum(variances**-2)) else 0.0


def _errors_by_field(
    spectra: Spectra, calibration: EnergyCalibration, stability: Stability
) -> Iterable[Shifts]:
    """Estimate less truth, of the fields and spots that get a number."""
    for rows in groups(spectra.spots.field):
        shifts = estimate_shifts(spectra[rows], calibration, stability)
        error_mm = shifts.shift_mm - spectra.spots.range_shift_mm[rows]
        if len(numbered := np.flatnonzero(np.isfinite(error_mm))):
            yield replace(shifts, shift_mm=error_mm)[numbered]


def _field_error_mm(
    spectra: Spectra, calibration: EnergyCalibration, stability: Stability
) -> float:
    means_mm = [
        field.shift_mm.mean() for field in _errors_by_field(spectra, calibration, stability)
    ]
    if len(means_mm) < len(groups(spectra.spots.field)):
        return np.inf
    return float(np.sqrt(np.mean(np.square(means_mm))))
