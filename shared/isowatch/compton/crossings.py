"""Where an event's cones cross the beam's axis.

Every ordering of an event is tried with every plausible initial energy. Kinematics alone place a
crossing. Its features are the same wherever along the beam it lies and whichever way the beam runs.
"""

import math
from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.typing import NDArray

from isowatch.compton.camera import Camera, Faces
from isowatch.compton.events import (
    TRIPLE_ORDERINGS,
    Floats,
    Hits,
    is_double,
    separations_mm,
)
from isowatch.compton.features import compiled, near, place_in_crystal, squashed
from isowatch.compton.kinematics import ELECTRON_MEV, scatter_cosine, tracked_energy_mev

PROMPT_LINES_MEV = (0.718, 2.0, 4.44, 6.13)
ENERGY_GUESSES = 3 + len(PROMPT_LINES_MEV)  # two hits' sum, three hits' sum, tracking, the lines
CROSSING_FEATURES = ENERGY_GUESSES + 36
LOWEST_INITIAL_MEV = 0.56  # annihilation gammas come late, and not from the end of the range
FARTHEST_ALONG_MM = 400.0
CHANCE_APART_MM = 20.0  # most hits this far apart come from two gammas


@dataclass(frozen=True)
class Crossings:
    event: NDArray[np.int64]
    side: NDArray[np.int64]  # 1 if the crossing lies towards +z of the cone's apex, or else -1
    z_mm: Floats
    features: Floats


def pile_up(merged: Hits) -> Floats:
    """The shares of doubles and of triples that are spread widely: a gauge of the dose rate."""
    wide = (separations_mm(merged) > CHANCE_APART_MM).any(axis=1)
    size = np.isfinite(merged[:, :, 0]).sum(axis=1)
    shares = (np.bincount(size, wide, minlength=4) + 1) / (np.bincount(size, minlength=4) + 3)
    return np.asarray(shares[2:], dtype=np.float32)


def find_crossings(merged: Hits, pile_ups: Floats, camera: Camera) -> Crossings:
    most = ENERGY_GUESSES * 2 * int(np.where(is_double(merged), 2, 6).sum())
    found = np.empty((most, 2), dtype=np.int64)
    z_mm, features = np.empty(most, np.float32), np.empty((most, CROSSING_FEATURES), np.float32)
    beam_mm = float(camera.beam.x_mm), float(camera.beam.y_mm)
    count = _find(merged, pile_ups, beam_mm, camera.crystals.faces, found, z_mm, features)
    return Crossings(found[:count, 0], found[:count, 1], z_mm[:count], features[:count])


@compiled
def _log(value: float) -> float:
    return math.log(np.float32(value))


@compiled
def _between(hits: Hits, event: int, start: int, end: int) -> tuple[float, float, float, float]:
    """The unit vector from one hit to another, and their distance."""
    x = hits[event, end, 1] - hits[event, start, 1]
    y = hits[event, end, 2] - hits[event, start, 2]
    z = hits[event, end, 3] - hits[event, start, 3]
    length_mm = math.sqrt(x * x + y * y + z * z) + 1e-6
    return x / length_mm, y / length_mm, z / length_mm, length_mm


@njit(cache=True, error_model="numpy")
def _find(
    hits: Hits,
    pile_ups: Floats,
    beam_mm: tuple[float, float],
    faces: Faces,
    found: NDArray[np.int64],
    z_mm: Floats,
    features: Floats,
) -> int:
    count = 0
    guesses_mev = np.zeros(ENERGY_GUESSES)
    shared = np.zeros(19, dtype=np.float32)
    for event in range(len(hits)):
        for ordering in range(len(TRIPLE_ORDERINGS)):
            a, b, c = TRIPLE_ORDERINGS[ordering]
            e1, e2, e3 = hits[event, a, 0], hits[event, b, 0], hits[event, c, 0]
            if math.isnan(e1 + e2):
                continue
            ax, ay, az, lever_mm = _between(hits, event, b, a)
            _describe_hits(shared, hits, event, a, b, faces)
            shared[8], shared[9], shared[10] = _log(lever_mm) - 2, lever_mm / 15, ay
            shared[11] = 4 * pile_ups[0 if math.isnan(e3) else 1] - 1
            shared[12] = near(e1 + e2 - ELECTRON_MEV, 0.008)
            shared[13:] = guesses_mev[:] = second_cosine = bz = 0.0
            guesses_mev[0] = e1 + e2
            if math.isnan(e3):
                e3 = 0.0
            else:
                bx, by, bz, onward_mm = _between(hits, event, c, b)
                second_cosine = ax * bx + ay * by + az * bz
                shared[13], shared[14], shared[15] = 1, _log(e3) + 1, _log(onward_mm) - 2
                shared[16], shared[17] = _log(_between(hits, event, c, a)[3]) - 2, second_cosine
                shared[18] = near(e3 - ELECTRON_MEV, 0.008)
                guesses_mev[1] = e1 + e2 + e3
                tracked_mev = tracked_energy_mev(e1, e2, second_cosine)
                if 1.1 * guesses_mev[1] < tracked_mev < 8:
                    guesses_mev[2] = tracked_mev
            for index, line_mev in enumerate(PROMPT_LINES_MEV):
                if e1 + e2 < 0.97 * line_mev and abs(e1 + e2 + e3 - line_mev) > 0.03 * line_mev:
                    guesses_mev[3 + index] = line_mev

            x, y = beam_mm[0] - hits[event, a, 1], beam_mm[1] - hits[event, a, 2]
            height_mm, across_mm2 = ax * x + ay * y, x * x + y * y
            for guess, mev in enumerate(guesses_mev):
                if mev < LOWEST_INITIAL_MEV:
                    continue
                cosine = scatter_cosine(mev, e1)
                # The crossings solve (height + az t)^2 = cosine^2 (across^2 + t^2).
                square = az * az - cosine * cosine
                room = height_mm**2 + square * across_mm2
                if cosine <= -1 or room <= 0:
                    continue
                for root in (-1, 1):
                    along_mm = (root * cosine * math.sqrt(room) - height_mm * az) / square
                    on_cone = (height_mm + az * along_mm) * cosine > 0
                    if not (on_cone and abs(along_mm) < FARTHEST_ALONG_MM):
                        continue
                    side = 1 if along_mm > 0 else -1
                    found[count, 0], found[count, 1] = event, side
                    z_mm[count] = hits[event, a, 3] + along_mm
                    distance_mm = math.sqrt(across_mm2 + along_mm**2)
                    out = features[count]
                    for k in range(ENERGY_GUESSES):
                        out[k] = k == guess
                    out = out[ENERGY_GUESSES:]
                    for k in range(len(shared)):
                        out[k] = shared[k]
                    out[19] = _log(abs(az - cosine * along_mm / distance_mm) + 0.01) + 1
                    out[20] = abs(along_mm) / distance_mm
                    out[21], out[22] = side * az, side * bz
                    out[23] = height_mm / math.sqrt(across_mm2)
                    _describe_energy(out[24:], mev, e1, e2, e3, cosine, second_cosine)
                    count += 1
    return count


@compiled
def _describe_hits(out: Floats, hits: Hits, event: int, a: int, b: int, faces: Faces) -> None:
    for first, slot in ((0, a), (4, b)):
        _, left_mm, right_mm = place_in_crystal(faces.x_mm, hits[event, slot, 1])
        _, below_mm, above_mm = place_in_crystal(faces.y_mm, hits[event, slot, 2])
        _, behind_mm, ahead_mm = place_in_crystal(faces.z_mm, hits[event, slot, 3])
        out[first] = _log(hits[event, slot, 0]) + 1
        out[first + 1] = near(hits[event, slot, 0] - ELECTRON_MEV, 0.008)
        out[first + 2] = above_mm / 5 - 1
        inside_mm = min(left_mm, right_mm, below_mm, above_mm, behind_mm, ahead_mm)
        out[first + 3] = 2 * squashed(inside_mm, 1.5) - 1


@compiled
def _describe_energy(
    out: Floats, mev: float, e1: float, e2: float, e3: float, cosine: float, second_cosine: float
) -> None:
    out[0], out[1], out[2] = _log(mev), _log(mev - e1), cosine
    out[3] = _log(1.01 - cosine * cosine) / 2
    out[4] = squashed(scatter_cosine(mev - e1 + 1e-4, e2) + 1, 1.0)
    out[5], out[6] = near(mev - 0.718, 0.008), near(mev - 2.22, 0.025)
    out[7], out[8] = near(mev - 2.0, 0.03), near(mev - 4.44, 0.1) + near(mev - 6.13, 0.08)
    out[9] = out[10] = out[11] = 0
    if e3 > 0:
        miss = scatter_cosine(mev - e1 + 1e-4, e2) - second_cosine
        out[9], out[10] = squashed(miss, 0.3), near(miss, 0.08)
        out[11] = squashed(mev - e1 - e2 - e3, 0.1)
