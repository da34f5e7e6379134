"""Which sighting, if any, is each dome: the network's score against geometry and history."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from isowatch.diaphragm.dome import SIDES
from isowatch.diaphragm.motion import HEIGHT_READINGS, Array, Heights, Place, Viewpoint
from isowatch.diaphragm.segmenter import Sighting

# Scores at which a sighting is as likely right as wrong: of a new dome, and of one seen before.
EVEN_SCORES = (0.7, 0.5)
MOST_FOR, MOST_AGAINST = 2.5, 3.0  # what history can add to the log odds, and take from them
CLUTTER_MM2 = 6000.0  # a wrong outline is as likely to fall anywhere in an area of this size
MISNAMED_SHARE = 0.15  # of its score, for an outline that the network gave to the other side
ERROR_SCALE = (1.5, 1.5)  # from the network's expected errors to standard deviations
OVERLAP_MM = (20.0, 4.0)
SHARED_OUTLINE_COST = 2.0


@dataclass(frozen=True)
class Expectation:
    """Of both apexes, as (right u, right v, left u, left v)."""

    mean_mm: Array
    covariance: Array
    known: tuple[bool, ...]  # by side: whether it has been seen yet

    @classmethod
    def of(
        cls, places: Sequence[Place], heights: Heights, view: Viewpoint, known: Sequence[bool]
    ) -> "Expectation":
        mean_mm, covariance = np.zeros(4), np.zeros((4, 4))
        scales = np.array([place.scale(view) for place in places])
        mean_mm[::2], mean_mm[1::2] = [place.u_mm(view) for place in places], scales * heights.z_mm
        covariance[::2, ::2] = np.diag([p.belief.spread(p.reading(view)) for p in places])
        covariance[1::2, 1::2] = heights.belief.spread(scales[:, None] * HEIGHT_READINGS)
        return cls(mean_mm, covariance, tuple(known))

    def support(self, chosen: Sequence[Sighting]) -> float:
        """Log odds that history adds. One breath moves both domes, so they are judged together."""
        chosen = [sighting for sighting in chosen if self.known[SIDES.index(sighting.side)]]
        if not chosen:
            return 0.0
        at = [2 * SIDES.index(sighting.side) + axis for sighting in chosen for axis in range(2)]
        miss_mm = np.ravel([(s.arc.u_mm, s.arc.v_mm) for s in chosen]) - self.mean_mm[at]
        errors_mm = np.ravel([deviations_mm(sighting) for sighting in chosen])
        spread = self.covariance[np.ix_(at, at)] + np.diag(errors_mm**2)
        surprise = miss_mm @ np.linalg.solve(spread, miss_mm) + np.linalg.slogdet(spread)[1]
        return float(len(chosen) * np.log(CLUTTER_MM2 / (2 * np.pi)) - surprise / 2)


def deviations_mm(sighting: Sighting) -> Array:
    return np.multiply(sighting.error_mm, ERROR_SCALE)


def choose(
    sightings: Sequence[Sighting], expected: Expectation, view: Viewpoint
) -> tuple[Sighting | None, ...]:
    """The likeliest (right, left)."""
    options = []
    for number, side in enumerate(SIDES):
        own = [sighting for sighting in sightings if sighting.side == side]
        if expected.known[number]:
            own += [
                replace(other, side=side, score=MISNAMED_SHARE * other.score)
                for other in sightings
                if other.side != side and not any(_overlap(other, mine) for mine in own)
            ]
        rated = [(s, _odds(s, expected.known[number]), expected.support([s])) for s in own]
        options.append(
            [(None, 0.0, 0.0), *(r for r in rated if r[1] + min(r[2], MOST_FOR) > -2 or r[1] > 0)]
        )

    def worth(pair: tuple[tuple[Sighting | None, float, float], ...]) -> float:
        (right, _, _), (left, _, _) = pair
        total = sum(odds + _bounded(support) for _, odds, support in pair)
        if right is None or left is None:
            return total
        alone = [support for _, _, support in pair]
        if min(alone) > -MOST_AGAINST:
            total += np.clip(expected.support([right, left]) - sum(alone), -MOST_AGAINST, 1)
        if _overlap(right, left):
            total -= SHARED_OUTLINE_COST
        facing = 0 if view.angle_deg is None else np.cos(np.radians(view.angle_deg))
        if abs(facing) > 0.6 and (left.arc.u_mm - right.arc.u_mm) * np.sign(facing) < 30:
            return -np.inf  # seen from the front or the back, the two lie side by side
        return float(total)

    return tuple(sighting for sighting, _, _ in max(product(*options), key=worth))


def _odds(sighting: Sighting, is_known: bool) -> float:
    score, even = min(max(sighting.score, 0.01), 0.99), EVEN_SCORES[is_known]
    return float(np.log(score / (1 - score) * (1 - even) / even))


def _bounded(support: float) -> float:
    return (
        float(MOST_FOR * np.tanh(support / MOST_FOR))
        if support > 0
        else max(support, -MOST_AGAINST)
    )


def _overlap(one: Sighting, other: Sighting) -> bool:
    apart_mm = abs(one.arc.u_mm - other.arc.u_mm), abs(one.arc.v_mm - other.arc.v_mm)
    return apart_mm[0] < OVERLAP_MM[0] and apart_mm[1] < OVERLAP_MM[1]
