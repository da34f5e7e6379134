"""Every cone that an event could stand for: each ordering with each plausible initial energy.

The features say nothing of where the event lies along the beam, nor of which way the beam runs.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from isowatch.compton.camera import Crystals, Faces
from isowatch.compton.events import (
    TRACK_MM,
    TRIPLE_ORDERINGS,
    Floats,
    Hits,
    has_split_deposit,
    in_any_slot,
    is_double,
    merge_deposits,
    separations_mm,
)
from isowatch.compton.features import compiled, log, near, place_in_crystal, squashed
from isowatch.compton.kinematics import ELECTRON_MEV, scatter_cosine, tracked_energy_mev

PROMPT_LINES_MEV = (0.718, 2.0, 4.44, 6.13)
ENERGIES = 3 + len(PROMPT_LINES_MEV)  # two hits' sum, three hits' sum, tracking, the lines
PER_ENERGY, PER_HIT, PER_PATH, GAUGES = 4, 5, 16, 3
GUESS_FEATURES = PER_ENERGY * ENERGIES + 3 * PER_HIT + PER_PATH + GAUGES
LEAST_TOTAL_MEV = 0.56  # annihilation gammas come late, from whatever was irradiated before
CHANCE_APART_MM = 20.0  # most hits this far apart come from two gammas


@dataclass(frozen=True)
class Guesses:
    """A row for each ordering. Features begin with each energy's cosine, then 1 if it has one."""

    event: NDArray[np.int64]
    apex_and_axis: Floats
    features: Floats


def gauges_of(sample: Hits) -> Floats:
    """How often doubles and triples are wide, which tells the dose rate, and hits touch."""
    apart_mm = separations_mm(sample)
    wide, double = in_any_slot(apart_mm > CHANCE_APART_MM), is_double(sample)
    touch = in_any_slot(apart_mm < TRACK_MM)[~wide]
    shares = [
        (flags.sum() + 1) / (len(flags) + 3) for flags in (wide[double], wide[~double], touch)
    ]
    return np.asarray(4 * np.array(shares) - 1.5, dtype=np.float32)


def guess_cones(hits: Hits, gauges: Floats, crystals: Crystals) -> Guesses:
    """Close hits are merged, unless that leaves one: an electron's track still has a direction."""
    merged = merge_deposits(hits)
    track = np.isnan(merged[:, 0, 0])
    useful = (np.nansum(hits[:, :, 0], axis=1) > LEAST_TOTAL_MEV) & ~(
        track & has_split_deposit(hits)
    )
    merged[track] = hits[track]
    event = np.repeat(np.arange(len(hits)), np.where(is_double(merged), 2, 6) * useful)
    cones = np.empty((len(event), 6), dtype=np.float32)
    features = np.zeros((len(event), GUESS_FEATURES), dtype=np.float32)
    features[:, -GAUGES:] = gauges
    _describe(merged[useful], hits[useful], crystals.faces, cones, features)
    return Guesses(event, cones, features)


@njit(cache=True, error_model="numpy")
def _describe(hits: Hits, unmerged: Hits, faces: Faces, cones: Floats, features: Floats) -> None:
    row = 0
    guesses_mev = np.zeros(ENERGIES)
    for event in range(len(hits)):
        own = hits[event]
        for ordering in range(len(TRIPLE_ORDERINGS)):
            a, b, c = TRIPLE_ORDERINGS[ordering]
            e1, e2, e3 = own[a, 0], own[b, 0], own[c, 0]
            if math.isnan(e1 + e2):
                continue
            of_hits = features[row, PER_ENERGY * ENERGIES :]
            path = of_hits[3 * PER_HIT :]
            for k, slot in enumerate((a, b, c)):
                if not math.isnan(own[slot, 0]):
                    _describe_hit(of_hits[k * PER_HIT :], own[slot], unmerged[event], faces)
            ax, ay, az, lever_mm = _between(own, b, a)
            cones[row, :3], cones[row, 3:] = own[a, 1:], (ax, ay, az)
            guesses_mev[:] = second_cosine = 0.0
            guesses_mev[0] = e1 + e2
            if math.isnan(e3):
                e3 = 0.0
            else:
                bx, by, bz, onward_mm = _between(own, c, b)
                second_cosine = ax * bx + ay * by + az * bz
                path[0], path[1], path[2], path[3] = 1, log(onward_mm) - 2, by, second_cosine
                path[4] = log(_between(own, c, a)[3]) - 2
                guesses_mev[1] = e1 + e2 + e3
                guesses_mev[2] = min(tracked_energy_mev(e1, e2, second_cosine), 10.0)
                path[5] = log(guesses_mev[2])
            path[6], path[7], path[8] = log(lever_mm) - 2, lever_mm / 15, ay
            path[9], path[10] = log(e1 + e2 + e3), e1 / 2 - 1
            path[11] = near(e1 + e2 - ELECTRON_MEV, 0.008)
            path[12] = near(e2 + e3 - ELECTRON_MEV, 0.008)
            path[13] = near(e1 + e2 + e3 - 2.224, 0.02)
            path[14] = near(e1 + e2 + e3 - 0.718, 0.008) + near(e1 + e2 + e3 - 2.0, 0.03)
            path[15] = near(e1 + e2 + e3 - 4.44, 0.08) + near(e1 + e2 + e3 - 6.13, 0.06)
            for index, line_mev in enumerate(PROMPT_LINES_MEV):
                guesses_mev[3 + index] = line_mev
            _describe_energies(features[row], guesses_mev, e1, e2, e3, second_cosine)
            row += 1


@compiled
def _between(hits: Floats, start: int, end: int) -> tuple[float, float, float, float]:
    """The unit vector from one hit to another, and their distance."""
    x, y = hits[end, 1] - hits[start, 1], hits[end, 2] - hits[start, 2]
    z = hits[end, 3] - hits[start, 3]
    length_mm = math.sqrt(x * x + y * y + z * z) + 1e-3
    return x / length_mm, y / length_mm, z / length_mm, length_mm


@njit(cache=True)  # a missing hit is NaN, which fast maths may not compare
def _describe_hit(out: Floats, hit: Floats, unmerged: Floats, faces: Faces) -> None:
    _, left_mm, right_mm = place_in_crystal(faces.x_mm, hit[1])
    _, below_mm, above_mm = place_in_crystal(faces.y_mm, hit[2])
    _, behind_mm, ahead_mm = place_in_crystal(faces.z_mm, hit[3])
    out[0], out[1] = log(hit[0]) + 1, near(hit[0] - ELECTRON_MEV, 0.008)
    out[2] = above_mm / 5 - 1
    out[3] = 2 * squashed(min(left_mm, right_mm, below_mm, above_mm, behind_mm, ahead_mm), 1.5) - 1
    out[4] = hit[0] != unmerged[0, 0] and hit[0] != unmerged[1, 0] and hit[0] != unmerged[2, 0]


@compiled
def _describe_energies(
    out: Floats, guesses_mev: np.ndarray, e1: float, e2: float, e3: float, second_cosine: float
) -> None:
    for index, mev in enumerate(guesses_mev):
        if mev < LEAST_TOTAL_MEV or mev < 0.97 * (e1 + e2) or mev < 1.001 * e1:
            continue
        cosine = scatter_cosine(mev, e1)
        if cosine > -1.1:
            out[index], out[ENERGIES + index] = cosine, 1
            out[2 * ENERGIES + index] = squashed(mev - e1 - e2 - e3, 0.2)
            onward = scatter_cosine(mev - e1, min(e2, 0.999 * (mev - e1)))
            out[3 * ENERGIES + index] = squashed(onward - (second_cosine if e3 else -1), 0.3)
