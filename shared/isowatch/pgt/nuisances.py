"""Phase and bunch width, which the spots of a delivery determine together."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from isowatch.pgt.data import Floats, Spectra, groups
from isowatch.pgt.likelihood import PHASE, SHIFT
from isowatch.pgt.stability import Stability, position_modes, spreading_modes

CONFLICT_Z = 3.3


@dataclass(frozen=True)
class Solution:
    points: Floats
    own_mm: Floats
    shared_mm: Floats
    flight_ns: Floats  # the part of each spot's phase that its place explains


class Nuisances:
    """Phase and blur as sums of modes with unit priors, plus scatter from spot to spot."""

    def __init__(
        self, spectra: Spectra, start: Floats, bunch_ns: float, stability: Stability
    ) -> None:
        spots = spectra.spots
        self.base = np.column_stack([start[:, PHASE], np.zeros(len(spots))])
        blur_per_width = 2 * bunch_ns**2
        self.scatter = np.column_stack(
            [
                stability.phase_variance(spots.spot),
                np.full(len(spots), (blur_per_width * stability.spot_width) ** 2),
            ]
        )
        by_place = position_modes(spots)
        self.places = by_place.shape[1]
        modes = [np.stack([by_place, np.zeros_like(by_place)], axis=1)]
        if len(spectra.detectors) > 1:
            spreading = spreading_modes(spots)
            modes.append(np.stack([np.zeros_like(spreading), spreading], axis=1))
        for rows in groups(spots.field):
            drift = stability.drift_modes(spots.spot[rows])
            own = np.zeros((len(spots), 2, 2 + drift.shape[1]))
            own[rows, 0, 0] = 10.0  # ns: as good as free
            own[rows, 1, 1] = blur_per_width * max(stability.field_width, 1e-4)
            own[rows, 0, 2:] = drift
            modes.append(own)
        self.modes = np.concatenate(modes, axis=2)

    def solve(self, mean: Floats, covariance: Floats, feigned: Floats, check: bool) -> Solution:
        """Generalised least squares. The shifts are free, so only phase and blur fit the modes.

        `feigned` holds what each of the template's errors does to each spot's `mean`.
        """
        seen = mean[:, 1:] - self.base
        # The data and the template's errors pass through the same linear steps, side by side.
        columns = np.concatenate([seen[:, :, None], feigned[:, 1:]], axis=2)
        modes, scatter = self.modes, self.scatter
        for attempt in range(4):
            weights = np.linalg.inv(covariance[:, 1:, 1:] + scatter[:, :, None] * np.eye(2))
            weighted = (weights @ modes).reshape(-1, modes.shape[2]).T
            spread = np.linalg.inv(
                np.eye(len(weighted)) + weighted @ modes.reshape(-1, len(weighted))
            )
            amounts = spread @ (weighted @ columns.reshape(-1, columns.shape[2]))
            left = columns - modes @ amounts
            if not check or attempt == 3:
                break
            widening = _mode_widening(amounts, spread)
            extra = _extra_scatter(left[:, :, 0], weights) if (widening == 1).all() else np.zeros(2)
            if (widening == 1).all() and not extra.any():
                break
            modes, scatter = modes * widening, scatter + extra

        gain = np.vecmat(covariance[:, SHIFT, 1:], weights)
        corrections = np.vecmat(gain, left)
        own_mm2 = covariance[:, SHIFT, SHIFT] - np.vecdot(gain, covariance[:, SHIFT, 1:])
        nuisances = mean[:, 1:] - left[:, :, 0] + scatter * np.matvec(weights, left[:, :, 0])
        from_modes = np.vecmat(gain, modes) @ linalg.cholesky((spread + spread.T) / 2, lower=True)
        return Solution(
            points=np.column_stack([mean[:, SHIFT] - corrections[:, 0], nuisances]),
            own_mm=np.sqrt(own_mm2),
            shared_mm=np.hstack([from_modes, feigned[:, SHIFT] - corrections[:, 1:]]),
            flight_ns=modes[:, 0, : self.places] @ amounts[: self.places, 0],
        )


def _mode_widening(amounts: Floats, spread: Floats) -> Floats:
    """Set free the mode whose prior the data contradict most, if they contradict any."""
    learned = np.maximum(1 - np.diag(spread), 1e-12)
    z = np.abs(amounts[:, 0]) / np.sqrt(learned + np.sum(amounts[:, 1:] ** 2, axis=1))
    widening, worst = np.ones(len(z)), np.argmax(z)
    if z[worst] > CONFLICT_Z:
        widening[worst] = max(2 * abs(amounts[worst, 0]) / learned[worst], 2.0)
    return widening


def _extra_scatter(left: Floats, weights: Floats) -> Floats:
    """Variance of phase and blur that the spots show beyond what the calibration allows."""
    precision = np.diagonal(weights, axis1=1, axis2=2)
    z2 = np.matvec(weights, left) ** 2 / precision
    outlier = z2 > 4.5**2
    excess = np.sum((np.minimum(z2, 4.5**2) - 1) * precision, axis=0)
    clear = excess > CONFLICT_Z * np.sqrt(2 * np.sum(precision**2, axis=0))
    # Phase and blur trade against each other, so blame one at a time.
    clear &= excess / np.linalg.norm(precision, axis=0) >= np.max(
        excess / np.linalg.norm(precision, axis=0)
    )
    outlier &= z2 >= z2.max(axis=1, keepdims=True)
    return np.asarray(clear * excess / np.sum(precision**2, axis=0) + outlier * z2 / precision)
