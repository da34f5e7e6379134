"""What each spot's spectrum says, by its Poisson statistics, of shift, phase and bunch width."""

from dataclasses import dataclass

import numpy as np

from isowatch.pgt.data import Floats
from isowatch.pgt.template import (
    SAMPLES,
    Template,
    Waves,
    angular_frequencies,
    phase_and_blur,
    to_samples,
)

SHIFT, PHASE, BLUR = range(3)  # in mm, ns and ns²
SHIFT_GRID_MM = np.arange(-60.0, 91.0, 2.5)
CHECK_BINS = 32
_BLOCK = 128
# So wide that they only keep a spectrum without a peak from making its matrix singular.
_WIDEST = np.array([1e3, 10.0, 10.0, np.inf, np.inf])


@dataclass(frozen=True)
class Evidence:
    """A Gaussian for each spot's (shift, phase, blur), with its yield and background left free."""

    mean: Floats  # (spots, 3)
    covariance: Floats  # (spots, 3, 3)
    levels: Floats  # (spots, 2): signal events, and background events in a sample
    residual: Floats  # (spots, CHECK_BINS): counts that none of the five explains
    variance: Floats  # of the counts in those bins


class Likelihood:
    def __init__(self, template: Template, period_ns: float) -> None:
        self.template = template
        self.period_ns = period_ns
        self._table = template.waves(SHIFT_GRID_MM, period_ns)
        self._slopes = np.gradient(self._table, SHIFT_GRID_MM, axis=0)

    def start(self, waves: Waves, shift_mm: float | None = None) -> tuple[Floats, Floats]:
        """A first point, and signal and background for each event, from spots' summed waves."""
        grid_mm = SHIFT_GRID_MM if shift_mm is None else np.array([shift_mm])
        shapes = self._interpolated(self._table, grid_mm)[:, 1:]
        norms = np.linalg.norm(shapes, axis=1)
        overlap = np.pad(waves[1:] * shapes.conj(), ((0, 0), (1, 0)))
        match = np.fft.irfft(overlap, 4 * SAMPLES) * 2 * SAMPLES / norms[:, None]
        best, lag = np.unravel_index(np.argmax(match), match.shape)
        share = np.clip(match[best, lag] / norms[best] / waves[0].real, 0.01, 1)
        point = np.array([grid_mm[best], lag * self.period_ns / (4 * SAMPLES), 0.0])
        return point, np.array([share, (1 - share) / SAMPLES])

    def limited(self, points: Floats) -> Floats:
        """The nearest points at which the template is defined."""
        bunch_ns2 = self.template.bunch_ns**2
        low, high = [SHIFT_GRID_MM[0], -np.inf, -bunch_ns2 / 2], [SHIFT_GRID_MM[-1], np.inf, 1.0]
        return np.clip(points, low, high)

    def evidence(self, samples: Floats, points: Floats, levels: Floats) -> Evidence:
        """One step of Fisher scoring from each spot's point."""
        blocks = [
            self._block(samples[i : i + _BLOCK], points[i : i + _BLOCK], levels[i : i + _BLOCK])
            for i in range(0, len(samples), _BLOCK)
        ]
        return Evidence(*(np.concatenate(parts) for parts in zip(*blocks, strict=True)))

    def linearised(self, points: Floats, levels: Floats) -> tuple[Floats, Floats, Floats]:
        """The counts' derivatives by the five unknowns, their weights, and the covariance."""
        omega = angular_frequencies(self.period_ns)
        moved = phase_and_blur(points[:, PHASE], points[:, BLUR], self.period_ns)
        shape = self._interpolated(self._table, points[:, SHIFT]) * moved
        by_shift = self._interpolated(self._slopes, points[:, SHIFT]) * moved
        background = self.template.background_waves * moved
        waves = levels[:, :1] * shape + levels[:, 1:] * background
        by_nuisances = [waves * (-1j * omega), waves * (-(omega**2) / 2), shape, background]
        slopes = to_samples(np.stack([levels[:, :1] * by_shift, *by_nuisances], axis=1))
        weights = poisson_weights(np.vecmat(levels, slopes[:, 3:]))
        information = (slopes * weights[:, None]) @ slopes.mT + np.diag(_WIDEST**-2)
        return slopes, weights, np.linalg.inv(information)

    def _block(self, samples: Floats, points: Floats, levels: Floats) -> tuple[Floats, ...]:
        slopes, weights, covariance = self.linearised(points, levels)
        step = np.matvec(covariance, np.matvec(slopes, weights * samples))
        residual = samples - np.vecmat(step, slopes)
        levels = np.maximum(step[:, 3:], np.outer(samples.sum(axis=1), [1e-3, -np.inf]))
        coarse = (
            v.reshape(len(samples), CHECK_BINS, -1).sum(axis=2) for v in (residual, 1 / weights)
        )
        return points + step[:, :3], covariance[:, :3, :3], levels, *coarse

    @staticmethod
    def _interpolated(table: Waves, shift_mm: Floats) -> Waves:
        place = np.interp(shift_mm, SHIFT_GRID_MM, np.arange(len(SHIFT_GRID_MM)))
        below = np.minimum(place.astype(int), len(SHIFT_GRID_MM) - 2)
        return np.asarray(
            table[below] + (place - below)[:, None] * (table[below + 1] - table[below])
        )


def poisson_weights(expected: Floats) -> Floats:
    """The floor keeps a stray event in an empty part of the period from ruling a fit."""
    return np.asarray(1 / np.maximum(expected, 0.01 * np.abs(expected).max(axis=-1, keepdims=True)))
