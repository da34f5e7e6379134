"""From events to Compton cones: clean them by their classes, then apply the kinematics."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from isowatch.compton.camera import Reconstruction
from isowatch.compton.events import (
    CLASS_RELATED_HITS,
    CLASS_SLOTS,
    TRACK_MM,
    Floats,
    Hits,
    is_double,
    merge_deposits,
    reordered,
)
from isowatch.compton.kinematics import scatter_cosine, tracked_energy_mev

LEAST_CONFIDENCE = 0.1


@dataclass(frozen=True)
class Cones:
    apex_mm: Floats
    axis: Floats  # unit vectors, from the second hit through the first
    cosine: Floats  # of the half angle
    weight: Floats
    impossible: int = 0  # events left out because no scattering angle fits their energies

    def __len__(self) -> int:
        return len(self.weight)

    @classmethod
    def joined(cls, parts: list["Cones"]) -> "Cones":
        apex_mm, axis, cosine, weight = (
            np.concatenate([getattr(part, name) for part in parts])
            for name in ("apex_mm", "axis", "cosine", "weight")
        )
        return cls(apex_mm, axis, cosine, weight, sum(part.impossible for part in parts))

    def with_shuffled_angles(self, rng: Generator) -> "Cones":
        """Cones that no longer point at the source: they draw the background alone."""
        return replace(self, cosine=rng.permutation(self.cosine))


def clean(hits: Hits, probabilities: Floats) -> tuple[Hits, Floats]:
    """Reorder, decouple and drop. Gives the events that remain and the confidence in each.

    At high dose rates most events are likelier false than not. Dropping them all would leave too
    few cones, so an event stays, with little weight, while one of its orderings has a fair chance.
    """
    of_orderings = probabilities * (CLASS_RELATED_HITS > 0)
    confidence = of_orderings.max(axis=1)
    kept = confidence >= LEAST_CONFIDENCE
    labels = of_orderings[kept].argmax(axis=1)
    ordered = reordered(hits[kept], CLASS_SLOTS[labels])
    ordered[CLASS_RELATED_HITS[labels] == 2, 2] = np.nan
    return ordered, confidence[kept]


def initial_energy_mev(ordered: Hits) -> Floats:
    """A double is taken to be absorbed whole; a triple's energy comes from tracking."""
    first, second = (_unit(ordered[:, k + 1, 1:] - ordered[:, k, 1:]) for k in (0, 1))
    e1, e2 = ordered[:, 0, 0], ordered[:, 1, 0]
    tracked_mev = tracked_energy_mev(e1, e2, (first * second).sum(axis=1))
    return np.where(is_double(ordered), e1 + e2, tracked_mev)


def make_cones(
    ordered: Hits, weight: Floats, settings: Reconstruction, merge_within_mm: float = TRACK_MM
) -> Cones:
    """One cone for each event that has the energy, the lever and a possible angle."""
    ordered = merge_deposits(ordered, merge_within_mm)
    initial_mev = initial_energy_mev(ordered)
    cosine = scatter_cosine(initial_mev, ordered[:, 0, 0])
    lever_mm = ordered[:, 0, 1:] - ordered[:, 1, 1:]
    lowest_mev, highest_mev = settings.energy_window_mev
    kept = (initial_mev >= lowest_mev) & (initial_mev <= highest_mev) & (np.abs(cosine) <= 1)
    kept &= np.linalg.norm(lever_mm, axis=1) >= settings.min_lever_mm
    impossible = int((cosine < -1).sum())
    return Cones(
        ordered[kept, 0, 1:], _unit(lever_mm[kept]), cosine[kept], weight[kept], impossible
    )


def _unit(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9))
