"""How the accelerator's phase and bunch width move within a delivery."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from isowatch.pgt.data import LIGHT_MM_PER_NS, Floats, Integers, Spots

WALK_TERMS = 4
NEAREST_DETECTOR_MM = 400.0


@dataclass(frozen=True)
class Stability:
    """Standard deviations, learned from the calibration."""

    spot_phase_ns: float
    settling_ns: float  # further scatter of the phase at the first spot,
    settling_spots: float  # which falls by 1/e in this many
    drift_ns_per_spot: float
    walk_ns_per_root_spot: float
    spot_width: float = 0.0  # relative
    field_width: float = 0.0

    def __post_init__(self) -> None:
        if self.settling_spots <= 0:
            raise ValueError("settling_spots is not positive")

    def phase_variance(self, spot: Integers) -> Floats:
        settling_ns = self.settling_ns * np.exp(-spot / self.settling_spots)
        return np.asarray(self.spot_phase_ns**2 + settling_ns**2)

    def drift_modes(self, spot: Integers) -> Floats:
        """One standard deviation of each slow movement of the phase, a column for each."""
        length = np.ptp(spot) + 1
        along = (spot - spot.min() + 0.5) / length
        waves = np.pi * np.arange(1, WALK_TERMS + 1)
        # A floor, so that data which contradict a steady calibration have a mode to widen.
        drift = max(self.drift_ns_per_spot * length, 1e-4) * (along - 0.5)
        walk = max(self.walk_ns_per_root_spot * np.sqrt(2 * length), 1e-4)
        return np.column_stack([drift, walk * np.cos(np.outer(along, waves)) / waves])


def position_modes(spots: Spots) -> Floats:
    """How a spot's place may change its gammas' flight time, wherever the detector stands."""
    x_mm, y_mm = spots.x_mm - spots.x_mm.mean(), spots.y_mm - spots.y_mm.mean()
    curvature = np.column_stack([x_mm**2, x_mm * y_mm, y_mm**2]) / (2 * NEAREST_DETECTOR_MM)
    return np.asarray(
        np.column_stack([x_mm, y_mm, curvature - curvature.mean(axis=0)]) / LIGHT_MM_PER_NS
    )


def spreading_modes(spots: Spots) -> Floats:
    """How a spot off the axis may blur the sum of detectors that stand on different sides."""
    x_ns, y_ns = spots.x_mm / LIGHT_MM_PER_NS, spots.y_mm / LIGHT_MM_PER_NS
    return np.asarray(0.4 * np.column_stack([x_ns**2, x_ns * y_ns, y_ns**2]))


@dataclass(frozen=True)
class PhaseTrack:
    """One delivery's phases, measured with the range shifts known."""

    spots: Spots
    phase_ns: Floats
    variance_ns2: Floats

    def smoothed(self, stability: Stability) -> tuple[Floats, float]:
        """Each spot's likeliest phase about the delivery's, and the track's log likelihood."""
        slow = [np.ones((len(self.spots), 1)), stability.drift_modes(self.spots.spot)]
        modes = np.hstack([*slow, position_modes(self.spots)])
        jitter = stability.phase_variance(self.spots.spot)
        weights = 1 / (self.variance_ns2 + jitter)
        centred_ns = self.phase_ns - np.median(self.phase_ns)
        matrix = np.eye(modes.shape[1]) + (modes.T * weights) @ modes
        amounts = np.linalg.solve(matrix, modes.T @ (weights * centred_ns))
        left_ns = centred_ns - modes @ amounts
        misfit = weights @ left_ns**2 + amounts @ amounts
        log_likelihood = (np.log(weights).sum() - np.linalg.slogdet(matrix)[1] - misfit) / 2
        return modes[:, 1:] @ amounts[1:] + jitter * weights * left_ns, float(log_likelihood)


def learn_stability(tracks: Sequence[PhaseTrack]) -> Stability:
    """Maximum likelihood. Settling is kept only where the tracks clearly show it."""
    from scipy import optimize  # slow to import, and only fits need it

    typical = np.array([0.01, 0.1, 1e-4, 1e-3])

    def stability(scaled: Floats, settling_spots: float) -> Stability:
        jitter, settling, drift, walk = (np.abs(scaled) * typical).tolist()
        return Stability(
            jitter, settling if settling_spots else 0.0, settling_spots or 1.0, drift, walk
        )

    def cost(scaled: Floats, settling_spots: float) -> float:
        candidate = stability(scaled, settling_spots)
        return 5.0 * bool(settling_spots) - sum(track.smoothed(candidate)[1] for track in tracks)

    fits = {
        spots: optimize.minimize(cost, np.ones(4), (spots,), "L-BFGS-B", options={"ftol": 1e-6})
        for spots in (0.0, 4.0, 8.0, 16.0, 32.0)
    }
    best = min(fits, key=lambda spots: fits[spots].fun)
    return stability(fits[best].x, best)
