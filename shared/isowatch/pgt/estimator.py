"""The default estimator: each spot's range shift from its whole spectrum.

Shift, yield and background are free for each spot. Phase is free for each delivery and energy;
how it moves from spot to spot, and how the bunch width varies, are held by what the calibration
showed, unless the data contradict it. No spot's shift is pulled towards its neighbours'.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special

from isowatch.pgt.data import (
    SAME_ENERGY_MEV,
    Flags,
    Floats,
    Integers,
    Shifts,
    Spectra,
    groups,
)
from isowatch.pgt.likelihood import BLUR, CHECK_BINS, SHIFT, Evidence, Likelihood
from isowatch.pgt.nuisances import Nuisances, Solution
from isowatch.pgt.stability import Stability
from isowatch.pgt.template import Template, node_weights, to_samples, to_waves

UNLIKE = "its spectrum is unlike the calibration's"
MAX_STEPS = 12
MAX_UNCERTAINTY_MM = 30.0
MAX_MISFIT_PER_EVENT = 0.002  # of χ²: a spectrum 4.5% off the template, root mean square
EXTRAPOLATION_ERROR = 0.08  # of the distance beyond the calibration's shifts
REACH_MM = 25.0  # how far beyond them a number is trusted
ERROR_NODES = 5
CHECK_DEGREES = CHECK_BINS - 5
# A spot that lies 1 ns of flight nearer the detector sees the path under another angle. That
# stretches the spectrum like this shift, for each ns of its duration (130°, 400 mm).
PARALLAX_MM_PER_NS2 = 15.0


@dataclass(frozen=True)
class EnergyCalibration:
    energy_mev: float
    template: Template
    shift_limits_mm: tuple[float, float]
    events: float
    # The template's own uncertainty, as the (shift, phase, blur) that it would feign: one
    # standard deviation of each independent error, at `error_nodes_mm`.
    errors: list[list[tuple[float, float, float]]]
    spot_error_mm: float = 0.0  # scatter that the calibration showed beyond counting
    field_error_mm: float = 0.0  # the same for whole fields, and that of interpolating in energy

    def __post_init__(self) -> None:
        if {len(error) for error in self.errors} != {ERROR_NODES} or self.events <= 0:
            raise ValueError(f"it needs events, and errors of {ERROR_NODES} nodes each")

    def errors_at(self, shift_mm: Floats) -> Floats:
        weights = node_weights(shift_mm, error_nodes_mm(self.shift_limits_mm))
        return np.tensordot(weights, np.transpose(self.errors, (1, 2, 0)), 1)


@dataclass(frozen=True)
class Calibration:
    energies: list[EnergyCalibration]  # rising
    stability: Stability
    # Of interpolating in each gap, found by leaving inner energies out. None where that is
    # impossible or the error too large.
    between_errors_mm: list[float | None]

    def __post_init__(self) -> None:
        if len(self.between_errors_mm) != len(self.energies) - 1:
            raise ValueError("it needs energies, and an error for each gap between them")

    @property
    def energies_mev(self) -> list[float]:
        return [energy.energy_mev for energy in self.energies]

    def covers(self, energy_mev: float) -> bool:
        return self._at(energy_mev) is not None

    def estimate(self, spectra: Spectra) -> Shifts:
        calibration = self._at(float(np.median(spectra.spots.beam_energy_mev)))
        assert calibration is not None
        return estimate_shifts(spectra, calibration, self.stability)

    def _at(self, energy_mev: float) -> EnergyCalibration | None:
        for energy in self.energies:
            if abs(energy.energy_mev - energy_mev) <= SAME_ENERGY_MEV:
                return energy
        above = int(np.searchsorted(self.energies_mev, energy_mev))
        error_mm = [None, *self.between_errors_mm, None][above]
        if error_mm is None:
            return None
        low, high = self.energies[above - 1 : above + 1]
        return between(low, high, energy_mev, error_mm)


def between(
    low: EnergyCalibration, high: EnergyCalibration, energy_mev: float, error_mm: float
) -> EnergyCalibration:
    """A calibration for an energy between two others. Flight times follow a power of the energy."""
    share = np.log(energy_mev / low.energy_mev) / np.log(high.energy_mev / low.energy_mev)
    vector = (1 - share) * low.template.to_vector() + share * high.template.to_vector()
    return replace(
        low if share < 0.5 else high,
        energy_mev=energy_mev,
        template=Template.from_vector(vector),
        field_error_mm=float(np.hypot(error_mm, max(low.field_error_mm, high.field_error_mm))),
    )


def error_nodes_mm(shift_limits_mm: tuple[float, float]) -> Floats:
    return np.linspace(shift_limits_mm[0] - REACH_MM, shift_limits_mm[1] + REACH_MM, ERROR_NODES)


def estimate_shifts(
    spectra: Spectra, calibration: EnergyCalibration, stability: Stability
) -> Shifts:
    """Shifts of one energy's spots, in one delivery or in deliveries to be compared."""
    likelihood = Likelihood(calibration.template, spectra.period_ns)
    waves = to_waves(spectra.counts)
    samples = to_samples(waves)
    deliveries = groups(spectra.spots.field)
    points: Floats = np.empty((len(waves), 3))
    levels: Floats = np.empty((len(waves), 2))
    for rows in deliveries:
        points[rows], shares = likelihood.start(waves[rows].sum(axis=0))
        levels[rows] = np.outer(waves[rows, 0].real, shares)
    nuisances = Nuisances(spectra, points, calibration.template.bunch_ns, stability)

    for step in range(MAX_STEPS):
        evidence = likelihood.evidence(samples, points, levels)
        dispersion, strange = _spot_check(evidence)
        covariance = evidence.covariance * np.where(strange, 1e6, dispersion)[:, None, None]
        feigned = calibration.errors_at(points[:, SHIFT])
        solution = nuisances.solve(evidence.mean, covariance, feigned, check=step > 0)
        move = _next_points(solution, deliveries) - points
        moved = likelihood.limited(points + np.clip(move, [-15, -0.2, -0.05], [15, 0.2, 0.05]))
        settled = np.abs(moved - points)[~strange, :2] < [1.5, 0.015]
        points, levels = moved, evidence.levels
        if step > 0 and settled.all():
            break

    low_mm, high_mm = calibration.shift_limits_mm
    beyond_mm = points[:, SHIFT] - np.clip(points[:, SHIFT], low_mm, high_mm)
    misfit_mm, doubts = _delivery_check(evidence, dispersion, ~strange, deliveries, calibration)
    shared_mm = np.column_stack(
        [
            solution.shared_mm,
            misfit_mm,
            EXTRAPOLATION_ERROR * beyond_mm,
            PARALLAX_MM_PER_NS2 * calibration.template.duration_ns * solution.flight_ns,
            np.full(len(points), calibration.field_error_mm),
        ]
    )
    own_mm = np.hypot(solution.own_mm, calibration.spot_error_mm)
    reasons = np.full(len(points), None, object)
    reasons[np.hypot(own_mm, np.linalg.norm(shared_mm, axis=1)) > MAX_UNCERTAINTY_MM] = (
        "its spectrum says too little"
    )
    reasons[strange] = UNLIKE
    numbered = np.equal(reasons, np.array(None))
    if (np.abs(beyond_mm) - 3 * own_mm > REACH_MM)[numbered].any():
        doubts.append(
            f"At {calibration.energy_mev:g} MeV, shifts lie more than {REACH_MM:g} mm beyond the "
            f"calibration's {low_mm:g} to {high_mm:g} mm."
        )
    shift_mm = np.where(numbered, solution.points[:, SHIFT], np.nan)
    return Shifts(shift_mm, own_mm, sparse.csr_array(shared_mm), reasons, tuple(doubts))


def _next_points(solution: Solution, deliveries: Sequence[Integers]) -> Floats:
    """Where to linearise next: near each estimate. Following its noise would bias it."""
    points = solution.points.copy()
    for rows in deliveries:
        shift_mm, own_mm = points[rows, SHIFT], solution.own_mm[rows]
        centre_mm = np.average(shift_mm, weights=own_mm**-2)
        true_mm2 = max(np.average((shift_mm - centre_mm) ** 2 - own_mm**2, weights=own_mm**-4), 0)
        pull_mm = (centre_mm - shift_mm) * own_mm**2 / (own_mm**2 + true_mm2)
        points[rows, SHIFT] += np.clip(pull_mm, -2.5 * own_mm, 2.5 * own_mm)
    return points


def _spot_check(evidence: Evidence) -> tuple[float, Flags]:
    """By what factor the counts are noisier than Poisson's, and the spots that do not fit."""
    # One event in a bin that expects far less is no evidence against a spot.
    chi2 = np.sum(evidence.residual**2 / (evidence.variance + 1), axis=1)
    share = np.mean(evidence.variance / (evidence.variance + 1), axis=1)
    common = evidence.residual.sum(axis=0) / evidence.variance.sum(axis=0)
    own = np.sum(
        (evidence.residual - common * evidence.variance) ** 2 / (evidence.variance + 1), axis=1
    )
    ratio = float(np.median(own / share) / special.chdtri(CHECK_DEGREES, 0.5))
    dispersion = ratio if ratio > 1.05 + 1.2 / np.sqrt(len(chi2)) else 1.0
    expected = CHECK_DEGREES * dispersion
    events = evidence.variance.sum(axis=1)
    misfits = chi2 > 3.5 * expected + 10 * MAX_MISFIT_PER_EVENT * events
    no_peak = evidence.levels[:, 0] < 4 * np.sqrt(events)
    return dispersion, misfits | no_peak


def _delivery_check(
    evidence: Evidence,
    dispersion: float,
    used: Flags,
    deliveries: Sequence[Integers],
    calibration: EnergyCalibration,
) -> tuple[Floats, list[str]]:
    """A misfit that can be seen suggests one of like size that passes for a shift."""
    error_mm, doubts = np.zeros((len(used), len(deliveries))), []
    for column, rows in enumerate(deliveries):
        if not len(kept := rows[used[rows]]):
            continue
        variance = evidence.variance[kept].sum(axis=0)
        chi2 = np.sum(evidence.residual[kept].sum(axis=0) ** 2 / variance)
        noise = dispersion * (
            special.chdtri(CHECK_DEGREES, 0.01) + 20 * variance.sum() / calibration.events
        )
        excess = max(chi2 - noise, 0)
        shape_only = np.linalg.inv(evidence.covariance[kept][:, [SHIFT, BLUR]][:, :, [SHIFT, BLUR]])
        error_mm[rows, column] = np.sqrt(excess / 3 / shape_only[:, 0, 0].sum())
        if excess > max(MAX_MISFIT_PER_EVENT * variance.sum(), CHECK_DEGREES):
            doubts.append(
                f"At {calibration.energy_mev:g} MeV the spectra are unlike the calibration's. "
                "Has the detector, the target or the beam changed?"
            )
    return error_mm, doubts
