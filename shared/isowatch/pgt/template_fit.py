"""Fit a template to calibration spectra, each field with a phase and bunch width of its own."""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import linalg, ndimage, special

from isowatch.pgt.data import Floats, Integers
from isowatch.pgt.likelihood import poisson_weights
from isowatch.pgt.spectra import lag_bins, peak_edges
from isowatch.pgt.template import (
    KNOTS,
    PROFILE,
    RESPONSE,
    SAMPLES,
    SHAPE,
    SLOW,
    SLOW_HARMONICS,
    SLOW_WAVES,
    Template,
    Waves,
    angular_frequencies,
    node_weights,
    phase_and_blur,
    to_samples,
)

TEMPLATE = slice(0, SLOW.stop)
MEAN_PHASE = SLOW.stop
MAX_NODES = 14
MIN_WIDTH = -0.3  # sharpening a template further would amplify its noise


@dataclass(frozen=True)
class ScatterPrior:
    """A log-normal belief about a standard deviation that the data then decide."""

    typical: float
    log_spread: float

    @property
    def grid(self) -> Floats:
        return np.asarray(self.typical * np.exp(self.log_spread * np.linspace(-4, 4, 81)))

    def given(self, log_likelihood: Floats) -> float:
        """The posterior's root mean square, which errs on the wide side when fields are few."""
        weights = special.softmax(log_likelihood - np.linspace(-4, 4, 81) ** 2 / 2)
        return float(np.sqrt(weights @ self.grid**2))


SCATTER_PRIORS = {
    "phase": ScatterPrior(0.05, 2.0),  # ns, between fields
    "width": ScatterPrior(0.003, 1.2),  # relative, between fields
    "shape": ScatterPrior(0.002, 1.0),
    "response": ScatterPrior(0.0001, 0.8),
}


class TemplateFit:
    """Penalised least squares on pools of spots that share a field and a shift.

    The unknowns are the template's vector, the mean phase, and each field's departures in phase
    and relative bunch width. Each pool's yield and background are projected out.
    """

    def __init__(
        self,
        samples: Floats,
        field: Integers,
        shift_mm: Floats,
        energy_mev: float,
        period_ns: float,
    ) -> None:
        self.field, self.period_ns, self.energy_mev = field, period_ns, energy_mev
        fields = int(field.max()) + 1
        self.blocks = {
            "phase": slice(MEAN_PHASE + 1, MEAN_PHASE + 1 + fields),
            "width": slice(MEAN_PHASE + 1 + fields, MEAN_PHASE + 1 + 2 * fields),
            "shape": SHAPE,
            "response": RESPONSE,
        }
        self.scatter = {"phase": 3.0, "width": 0.03, "shape": 5e-4, "response": 2e-5}
        self.nodes_mm = np.unique(shift_mm)
        if len(self.nodes_mm) > MAX_NODES:
            self.nodes_mm = np.linspace(shift_mm.min(), shift_mm.max(), MAX_NODES)
        self.from_nodes = node_weights(shift_mm, self.nodes_mm)
        self.samples = samples
        self.weights = poisson_weights(ndimage.gaussian_filter1d(samples, 3, mode="wrap"))
        # The end of the emission and the split have local minima. The corrections are held
        # tight meanwhile, or they would hide a wrong one.
        guesses = product((0.8, 1.1, 1.5), (0.08, 0.35, 0.6, 0.85))
        starts = sorted(
            (self._descend(self._first_guess(*guess), 8) for guess in guesses), key=self._cost
        )
        self.unknowns = min((self._descend(start, 25) for start in starts[:3]), key=self._cost)
        self.scatter |= {name: SCATTER_PRIORS[name].typical for name in ("shape", "response")}
        self.covariance: Floats = np.empty((0, 0))

    @property
    def template(self) -> Template:
        return Template.from_vector(self.unknowns[TEMPLATE])

    def refine(self, learn: tuple[str, ...], rounds: int) -> None:
        """Fit, and between fits learn the scatter of the named blocks from the evidence."""
        for turn in range(rounds + 1):
            for name in learn if turn else ():
                self.scatter[name] = SCATTER_PRIORS[name].given(self.scatter_likelihood(name))
            expected = self._expected(self.unknowns)[0]
            self.weights = poisson_weights(expected)
            # What the template cannot follow counts as noise.
            self.weights /= max(1.0, float(np.mean(self.weights * (self.samples - expected) ** 2)))
            self.unknowns = self._descend(self.unknowns, 15)
            self.covariance = _inverse(self._normal_equations(self.unknowns)[0])

    def misfit_per_event(self) -> float:
        expected = self._expected(self.unknowns)[0]
        chi2 = np.sum(poisson_weights(expected) * (self.samples - expected) ** 2)
        return float((chi2 - expected.size - 5 * np.sqrt(2 * expected.size)) / expected.sum())

    def scatter_likelihood(self, name: str) -> Floats:
        """The log evidence for each scatter on the block's grid, the model taken as linear."""
        block = self.blocks[name]
        variances, axes = np.linalg.eigh(self.covariance[block, block])
        information = np.maximum(1 / variances - self.scatter[name] ** -2, 0)
        pull = np.where(information > 1e-6 / variances, self.unknowns[block] @ axes / variances, 0)
        prior = SCATTER_PRIORS[name].grid[:, None] ** 2
        terms = pull**2 / (information + 1 / prior) - np.log1p(prior * information)
        return np.asarray(terms.sum(axis=1) / 2)

    def signal_slopes(self, vector: Floats, shift_mm: Floats) -> Waves:
        """The waves' derivative by each of the template's numbers but the background's."""
        template = Template.from_vector(vector)
        waves = template.waves(shift_mm, self.period_ns)
        nudged = map(Template.from_vector, vector + 1e-7 * np.eye(PROFILE.stop, len(vector)))
        by_physics = np.stack([t.waves(shift_mm, self.period_ns) - waves for t in nudged], 1) / 1e-7
        bumps, shift_mm = template.bump_waves(self.period_ns), shift_mm[:, None, None]
        return np.concatenate(
            [by_physics, np.ones_like(shift_mm) * bumps, shift_mm * bumps], axis=1
        )

    def _prior(self) -> tuple[Floats, Floats]:
        """Mean and precision, from the proton's speed and the smoothness of its path alone."""
        size = self.blocks["width"].stop
        mean, spread = np.zeros(size), np.full(size, 10.0)
        duration_ns = 1.5 * (self.energy_mev / 162) ** 1.45
        mean[:8] = np.log(duration_ns), np.log(0.3), -2, -1, 0.009, 0, 0, np.log(0.03)
        spread[:8] = 0.4, 1.0, 1.2, 1.0, 0.004, 0.005, 1.5, 1.5
        spread[PROFILE], spread[SLOW] = 1.0, np.tile(0.5 / np.arange(1, SLOW_HARMONICS + 1) ** 2, 2)
        for name, block in self.blocks.items():
            spread[block] = self.scatter[name]
        precision = np.diag(spread**-2)
        bends = np.diff(np.eye(KNOTS), 2, axis=0) / np.linspace(0.1, 0.4, KNOTS - 2)[:, None]
        precision[PROFILE, PROFILE] += bends.T @ bends
        return mean, precision

    def _first_guess(self, stretch: float, split: float) -> Floats:
        unknowns = self._prior()[0]
        sample_ns = self.period_ns / SAMPLES
        by_field = np.array([self.samples[self.field == f].sum(0) for f in np.unique(self.field)])
        largest = by_field[by_field.sum(axis=1).argmax()]
        lags = np.array([lag_bins(counts, largest) for counts in by_field])
        lags = (lags + SAMPLES // 2) % SAMPLES - SAMPLES // 2
        rise, fall = (edge * sample_ns for edge in peak_edges(largest))
        # A blurred step rises by its height in √(2π) standard deviations.
        smooth = ndimage.gaussian_filter1d(largest, 1.5, mode="wrap")
        edge_ns = sample_ns * np.ptp(smooth) / np.diff(smooth).max() / np.sqrt(2 * np.pi)
        unknowns[:2] = np.log([stretch * (fall - rise), min(edge_ns, 0.25 * (fall - rise))])
        unknowns[6] = special.logit(split)
        unknowns[MEAN_PHASE] = (rise + lags.mean() * sample_ns) % self.period_ns
        unknowns[self.blocks["phase"]] = (lags - lags.mean()) * sample_ns
        return unknowns

    def _expected(self, unknowns: Floats) -> tuple[Floats, Floats, Floats, Waves, Waves]:
        """Counts; the basis and levels of signal and background; the waves and their factors."""
        template = Template.from_vector(unknowns[TEMPLATE])
        phase_ns = unknowns[MEAN_PHASE] + unknowns[self.blocks["phase"]]
        blur_ns2 = 2 * template.bunch_ns**2 * unknowns[self.blocks["width"]]
        moved = phase_and_blur(phase_ns, blur_ns2, self.period_ns)[self.field]
        signal = self.from_nodes @ template.waves(self.nodes_mm, self.period_ns)
        waves = np.stack([signal * moved, template.background_waves * moved], axis=1)
        basis = to_samples(waves)
        levels = self._projected(self.samples[:, None], basis)
        return (levels @ basis)[:, 0], basis, levels, (levels @ waves)[:, 0], moved

    def _projected(self, rows: Floats, basis: Floats) -> Floats:
        weighted = basis * self.weights[:, None]
        return np.asarray(rows @ weighted.mT @ np.linalg.pinv(basis @ weighted.mT))

    def _cost(self, unknowns: Floats) -> float:
        mean, precision = self._prior()
        penalty = float((unknowns - mean) @ precision @ (unknowns - mean))
        if np.abs(unknowns[:8] - mean[:8]).max() > 8 or np.abs(unknowns[[4, 5]]).max() > 0.1:
            return np.inf  # a step this wild would overflow
        if unknowns[self.blocks["width"]].min() < MIN_WIDTH:
            return np.inf
        residual = self.samples - self._expected(unknowns)[0]
        return float(np.sum(self.weights * residual**2)) + penalty

    def _normal_equations(self, unknowns: Floats) -> tuple[Floats, Floats]:
        expected, basis, levels, waves, moved = self._expected(unknowns)
        omega = angular_frequencies(self.period_ns)
        by_phase, by_width = -1j * omega * waves, -((omega * np.exp(unknowns[1])) ** 2) * waves
        at_nodes = self.signal_slopes(unknowns[TEMPLATE], self.nodes_mm)
        by_template = with_background(np.tensordot(self.from_nodes, at_nodes, 1), levels[:, 0])
        by_template *= moved[:, None]
        by_template[:, 1] += 2 * unknowns[self.blocks["width"]][self.field, None] * by_width
        by_field = np.stack([by_phase, by_phase, by_width], axis=1)
        slopes = to_samples(np.concatenate([by_template, by_field], axis=1))
        slopes -= self._projected(slopes, basis) @ basis
        weighted = slopes * self.weights[:, None]

        mean, matrix = self._prior()
        pull = matrix @ (mean - unknowns)
        for pool, field in enumerate(self.field):
            own = [self.blocks[name].start + field for name in ("phase", "width")]
            columns = np.r_[0 : MEAN_PHASE + 1, own]
            matrix[np.ix_(columns, columns)] += weighted[pool] @ slopes[pool].T
            pull[columns] += weighted[pool] @ (self.samples[pool] - expected[pool])
        return matrix, pull

    def _descend(self, unknowns: Floats, steps: int) -> Floats:
        """Levenberg-Marquardt, written out so that fields share only the template's columns."""
        cost, damping = self._cost(unknowns), 1e-3
        for _ in range(steps):
            matrix, pull = self._normal_equations(unknowns)
            while damping < 1e3:
                trial = unknowns + _inverse(matrix + damping * np.diag(np.diag(matrix))) @ pull
                if (trial_cost := self._cost(trial)) < cost:
                    break
                damping *= 6
            else:
                break
            gain, cost, unknowns, damping = cost - trial_cost, trial_cost, trial, damping / 10
            if gain < 0.02 and damping < 1e-6:
                break
        return unknowns


def with_background(signal_slopes: Waves, levels: Floats) -> Waves:
    """The derivative of the counts' waves by all of a template's numbers."""
    signal, background = levels.T[:, :, None, None]
    return np.concatenate([signal * signal_slopes, background * SLOW_WAVES], axis=1)


def _inverse(matrix: Floats) -> Floats:
    scale = np.outer(*[np.diag(matrix) ** -0.5] * 2)
    factor = linalg.cho_factor(matrix * scale + 1e-13 * np.eye(len(matrix)))
    return np.asarray(linalg.cho_solve(factor, np.eye(len(matrix))) * scale)
