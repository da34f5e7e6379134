"""Kalman filters for where the domes lie in the patient, and for how high breathing has them."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

# Sideways, an apex is a fixed point of the patient, plus a wander over its dome as the view turns.
PLACE_SPREAD_MM = 70.0
TYPICAL_X_MM = (-70.0, 70.0)
WANDER_MM = 6.0
WANDER_DEG = 60.0
WANDER_S = 30.0
SHIFT_MM_PER_ROOT_S = 0.5
# In height, both domes follow one damped oscillator, each with its own level and its own share.
BREATH_MM = 7.0
BREATH_RAD_PER_S = 2 * np.pi / 3.6
BREATH_DAMPING = 0.3
OWN_MM, OWN_S = 2.5, 1.5
LEVEL_MM_PER_ROOT_S = 0.7
LEVEL_SPREAD_MM, LEVELS_APART_MM = 200.0, 25.0


@dataclass
class Belief:
    """Plain lists, so that a tracker's state can be stored between frames."""

    mean: list[float]
    covariance: list[list[float]]

    def advance(self, change: Array, noise: Array) -> None:
        self.mean = (change @ self.mean).tolist()
        self.covariance = (change @ self.covariance @ change.T + noise).tolist()

    def spread(self, reading: Array) -> Array:
        """The covariance of `reading` @ state."""
        return np.asarray(reading @ self.covariance @ reading.T)

    def correct(self, reading: Array, miss_mm: float, error_mm: float) -> None:
        shared = np.asarray(self.covariance @ reading)
        gain = shared / (reading @ shared + error_mm**2)
        self.mean = (self.mean + gain * miss_mm).tolist()
        self.covariance = (self.covariance - np.outer(gain, shared)).tolist()


@dataclass(frozen=True)
class Viewpoint:
    angle_deg: float | None  # had the patient lain head first and supine
    sad_mm: float


@dataclass
class Place:
    """One apex: x, y and wander."""

    belief: Belief

    @classmethod
    def unknown(cls, side: int) -> "Place":
        spreads_mm = np.array([PLACE_SPREAD_MM, PLACE_SPREAD_MM, WANDER_MM])
        return cls(Belief([TYPICAL_X_MM[side], 0.0, 0.0], np.diag(spreads_mm**2).tolist()))

    def advance(self, turn_deg: float, step_s: float) -> None:
        kept = np.exp(-turn_deg / WANDER_DEG - step_s / WANDER_S)
        shift = SHIFT_MM_PER_ROOT_S**2 * step_s
        noise = np.diag([shift, shift, WANDER_MM**2 * (1 - kept**2)])
        self.belief.advance(np.diag([1, 1, kept]), noise)

    def allow_shift(self, size_mm: float) -> None:
        for axis in range(2):
            self.belief.covariance[axis][axis] += (3 * size_mm) ** 2

    def scale(self, view: Viewpoint) -> float:
        """How much larger than life the dome appears in the isocentre's plane."""
        if view.angle_deg is None:
            return 1.0
        x_mm, y_mm, _ = self.belief.mean
        angle = np.radians(view.angle_deg)
        nearer = (x_mm * np.sin(angle) - y_mm * np.cos(angle)) / view.sad_mm
        return float(1 / (1 - np.clip(nearer, -0.4, 0.4)))

    def reading(self, view: Viewpoint) -> Array:
        """The row that gives u from the state."""
        angle, scale = np.radians(view.angle_deg or 0), self.scale(view)
        return np.array([scale * np.cos(angle), scale * np.sin(angle), 1])

    def u_mm(self, view: Viewpoint) -> float:
        return float(self.reading(view) @ self.belief.mean)


def _unknown_heights() -> Belief:
    covariance = np.diag(_BREATHING_VARIANCES + [LEVELS_APART_MM**2 / 2] * 2)
    covariance[4:, 4:] += LEVEL_SPREAD_MM**2
    return Belief([0.0] * 6, covariance.tolist())


_BREATHING_VARIANCES = [BREATH_MM**2, (BREATH_MM * BREATH_RAD_PER_S) ** 2, OWN_MM**2, OWN_MM**2]
HEIGHT_READINGS = np.array([[1.0, 0, 1, 0, 1, 0], [1.0, 0, 0, 1, 0, 1]])


@dataclass
class Heights:
    """Both apexes: the breath and its speed, each dome's own part, and each dome's level."""

    belief: Belief = field(default_factory=_unknown_heights)

    @property
    def z_mm(self) -> Array:
        return np.asarray(HEIGHT_READINGS @ self.belief.mean)

    def advance(self, step_s: float) -> None:
        decay, pace = BREATH_DAMPING * BREATH_RAD_PER_S, BREATH_RAD_PER_S
        swing = pace * np.sqrt(1 - BREATH_DAMPING**2)
        sin, cos = np.sin(swing * step_s) / swing, np.cos(swing * step_s)
        change = np.diag([0, 0, *[np.exp(-step_s / OWN_S)] * 2, 1, 1])
        turn = np.array([[cos + decay * sin, sin], [-(pace**2) * sin, cos - decay * sin]])
        change[:2, :2] = np.exp(-decay * step_s) * turn
        # As much noise as keeps the breath's spread steady, for a step of any length.
        steady = np.diag([*_BREATHING_VARIANCES, 0, 0])
        noise = steady - change @ steady @ change.T
        noise[4:, 4:] = np.eye(2) * LEVEL_MM_PER_ROOT_S**2 * step_s
        self.belief.advance(change, noise)

    def allow_shift(self, side: int, size_mm: float) -> None:
        """The next reading of this dome moves its level, and says nothing of the breath."""
        self.belief.covariance[4 + side][4 + side] += (3 * size_mm) ** 2
