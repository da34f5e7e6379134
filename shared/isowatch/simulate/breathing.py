"""Irregular breathing, for each dome on its own."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Breathing:
    amplitude_mm: float = 15.0  # of the right dome; 0 is a breath-hold
    period_s: float = 4.0
    irregularity: float = 0.15  # the spread of depth and length among breaths, as a share
    drift_mm_per_min: float = 0.0
    left_share: float = 0.9  # the left dome's travel against the right's
    left_lag_s: float = 0.1

    @classmethod
    def draw(cls, rng: np.random.Generator) -> "Breathing":
        return cls(
            amplitude_mm=rng.uniform(7, 25),
            period_s=rng.uniform(2.8, 6),
            irregularity=rng.uniform(0.05, 0.3),
            drift_mm_per_min=rng.normal(0, 2),
            left_share=rng.uniform(0.6, 1.25),
            left_lag_s=rng.normal(0, 0.15),
        )

    def lifts_mm(
        self, times_s: NDArray[np.float64], rng: np.random.Generator
    ) -> NDArray[np.float64]:
        """[time, (right, left)]: how far each dome stands above its place in the CT."""
        count = int(3 * times_s.max() / self.period_s) + 6
        spread = rng.normal(0, self.irregularity, count).clip(-1, 1)
        ends_s = np.cumsum(self.period_s * np.exp(spread))
        ends_s -= ends_s[1] + rng.uniform(0, self.period_s)
        depths = np.exp(rng.normal(0, self.irregularity, count))
        power = rng.uniform(2, 4)  # above 2, more of each breath is spent exhaled
        lifts_mm = []
        for share, lag_s in ((1.0, 0.0), (self.left_share, self.left_lag_s)):
            breath = np.interp(times_s - lag_s, ends_s, np.arange(count))
            own_depths = depths * np.exp(rng.normal(0, self.irregularity / 3, count))
            inhaled = own_depths[breath.astype(int)] * np.abs(np.sin(np.pi * breath)) ** power
            # Most CTs are taken on a deep breath, so the domes mostly rise from there.
            lifts_mm.append(share * self.amplitude_mm * (0.75 - inhaled))
        drift_mm = self.drift_mm_per_min * times_s / 60
        return np.asarray(np.column_stack(lifts_mm) + drift_mm[:, None])
