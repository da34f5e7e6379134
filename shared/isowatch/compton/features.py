"""What the classifier sees: how well each ordering of an event obeys Compton kinematics.

One network scores every ordering from the same features, so the order of the slots cannot matter.
No feature holds a signed x or z, and the two halves of a split deposit are put at one point, so
neither can the side on which a half lies.
"""

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

from isowatch.compton.camera import Camera, Faces
from isowatch.compton.events import (
    DOUBLE_ORDERINGS,
    SAME_DEPTH_MM,
    SPLIT_MM,
    TRIPLE_ORDERINGS,
    Floats,
    Hits,
    is_double,
)
from isowatch.compton.kinematics import ELECTRON_MEV, incoming_energy_mev, scatter_cosine

PER_HIT, PER_PAIR, PER_PATH = 7, 4, 47
FEATURES = 3 * PER_HIT + 3 * PER_PAIR + PER_PATH
LINES_MEV = (ELECTRON_MEV, 0.718, 2.22, 4.44)
SOURCE_HALF_LENGTH_MM = 70.0

compiled = njit(cache=True, fastmath=True, error_model="numpy", inline="always")


def ordering_features(hits: Hits, camera: Camera, source_z_mm: float | Floats) -> Floats:
    """[event, ordering, feature] for events that are all triples, or all doubles.

    `source_z_mm` is roughly the middle of the stretch of beam that emits.
    """
    doubles = bool(is_double(hits).any())
    orderings = DOUBLE_ORDERINGS if doubles else TRIPLE_ORDERINGS
    sources_mm = np.empty((len(hits), 3))
    sources_mm[:, :2] = camera.beam.x_mm, camera.beam.y_mm
    sources_mm[:, 2] = source_z_mm
    features = np.zeros((len(hits), len(orderings), FEATURES), dtype=np.float32)
    faces, pixel_mm = camera.crystals.faces, float(camera.crystals.pixel_mm)
    _fill(features, hits, 2 if doubles else 3, orderings, sources_mm, faces, pixel_mm)
    return features


@compiled
def log(value: float) -> float:
    return math.log(np.float32(value))  # in single precision, which is twice as fast


@compiled
def near(difference: float, width: float) -> float:
    return width * width / (width * width + difference * difference)


@compiled
def squashed(difference: float, width: float) -> float:
    return difference / (width + abs(difference))


@compiled
def place_in_crystal(faces_mm: NDArray[np.float64], position_mm: float) -> tuple[int, float, float]:
    """The nearest crystal along one axis, and the distances to its lower and upper face."""
    face = 0
    for gap in range(1, len(faces_mm) - 1, 2):
        face += 2 * (2 * position_mm > faces_mm[gap] + faces_mm[gap + 1])
    below_mm, above_mm = position_mm - faces_mm[face], faces_mm[face + 1] - position_mm
    return face, max(below_mm, 0.0), max(above_mm, 0.0)


@njit(cache=True, fastmath=True, error_model="numpy")
def _fill(
    features: Floats,
    hits: Hits,
    count: int,
    orderings: NDArray[np.int64],
    sources_mm: NDArray[np.float64],
    faces: Faces,
    pixel_mm: float,
) -> None:
    mev, at = np.zeros(3), np.zeros((3, 3))
    crystal = np.zeros(3, dtype=np.int64)
    of_hit, of_pair = np.zeros((3, PER_HIT), np.float32), np.zeros((3, 3, PER_PAIR), np.float32)
    along, apart_mm = np.zeros((3, 3, 3)), np.ones((3, 3))  # unit vectors from hit to hit
    arriving, from_source_mm = np.zeros((3, 3)), np.ones(3)
    for event in range(len(hits)):
        for a in range(count):
            mev[a] = hits[event, a, 0]
            shared, x, y, z = 0, 0.0, 0.0, 0.0
            for b in range(count):
                squared = 0.0
                for axis in range(1, 4):
                    squared += (hits[event, a, axis] - hits[event, b, axis]) ** 2
                same_depth = abs(hits[event, a, 2] - hits[event, b, 2]) < SAME_DEPTH_MM
                if same_depth and squared < SPLIT_MM**2:
                    shared += 1
                    x, y, z = x + hits[event, b, 1], y + hits[event, b, 2], z + hits[event, b, 3]
            at[a, 0], at[a, 1], at[a, 2] = x / shared, y / shared, z / shared

            column, left_mm, right_mm = place_in_crystal(faces.x_mm, at[a, 0])
            layer, below_mm, above_mm = place_in_crystal(faces.y_mm, at[a, 1])
            row, behind_mm, ahead_mm = place_in_crystal(faces.z_mm, at[a, 2])
            crystal[a] = (layer * 128 + column) * 128 + row
            of_hit[a, 0] = log(mev[a]) + 1
            of_hit[a, 1] = near(mev[a] - ELECTRON_MEV, 0.006)
            of_hit[a, 2] = above_mm / 5 - 1
            of_hit[a, 3] = 2 * squashed(below_mm, 2.0) - 1
            of_hit[a, 4] = 2 * squashed(min(left_mm, right_mm, behind_mm, ahead_mm), 2.0) - 1
            across = min(abs(left_mm / pixel_mm % 1 - 0.5), abs(behind_mm / pixel_mm % 1 - 0.5))
            of_hit[a, 5] = near(across, 0.04)  # at a pixel's border a large deposit would split
            from_source_mm[a] = _direction(sources_mm, event, at, a, arriving[a])
            of_hit[a, 6] = 2 * abs(arriving[a, 2])
        for a in range(count):
            for b in range(a):
                mm = apart_mm[a, b] = apart_mm[b, a] = _direction(at, a, at, b, along[a, b])
                for axis in range(3):
                    along[b, a, axis] = -along[a, b, axis]
                of_pair[a, b, 0] = of_pair[b, a, 0] = log(mm + 0.3) - 2
                of_pair[a, b, 1] = of_pair[b, a, 1] = mm / 15
                of_pair[a, b, 2] = of_pair[b, a, 2] = crystal[a] != crystal[b]
                of_pair[a, b, 3], of_pair[b, a, 3] = along[a, b, 1], along[b, a, 1]

        for ordering in range(len(orderings)):
            a, b, c = orderings[ordering, 0], orderings[ordering, 1], orderings[ordering, 2]
            out = features[event, ordering]
            for k in range(PER_HIT):
                out[k], out[PER_HIT + k] = of_hit[a, k], of_hit[b, k]
                out[2 * PER_HIT + k] = of_hit[c, k]
            for k in range(PER_PAIR):
                first = 3 * PER_HIT + k
                out[first], out[first + PER_PAIR] = of_pair[a, b, k], of_pair[b, c, k]
                out[first + 2 * PER_PAIR] = of_pair[a, c, k]

            # The path as physics sees it: the halves of a split deposit are one interaction.
            e1, e2, e3 = mev[a], mev[b], mev[c]
            if count == 3:
                if apart_mm[a, b] < SAME_DEPTH_MM:
                    e1, e2, e3, b = e1 + e2, e3, 0.0, c
                elif apart_mm[a, c] < SAME_DEPTH_MM:
                    e1, e3 = e1 + e3, 0.0
                elif apart_mm[b, c] < SAME_DEPTH_MM:
                    e2, e3 = e2 + e3, 0.0
            cosine = second_cosine = 0.0
            for axis in range(3):
                cosine += arriving[a, axis] * along[a, b, axis]
                second_cosine += along[a, b, axis] * along[b, c, axis]
            slope = (along[a, b, 2] - cosine * arriving[a, 2]) / from_source_mm[a]
            leeway = 0.04 + abs(slope) * SOURCE_HALF_LENGTH_MM
            path = out[FEATURES - PER_PATH :]
            _describe_path(path, e1, e2, e3, cosine, leeway, second_cosine)
            path[-3] = along[a, b, 0] ** 2 + along[a, b, 2] ** 2 < (1.5 / apart_mm[a, b]) ** 2
            path[-2] = mev[a] + mev[orderings[ordering, 1]] < ELECTRON_MEV + 0.003
            path[-1] = near(mev[a] + mev[orderings[ordering, 1]] - ELECTRON_MEV, 0.004)


@compiled
def _direction(
    starts: NDArray[np.float64],
    start: int,
    ends: NDArray[np.float64],
    end: int,
    unit: NDArray[np.float64],
) -> float:
    """Write the unit vector from a start to an end, and return their distance."""
    x, y = ends[end, 0] - starts[start, 0], ends[end, 1] - starts[start, 1]
    z = ends[end, 2] - starts[start, 2]
    length_mm = math.sqrt(x * x + y * y + z * z)
    per_mm = 1 / (length_mm + 1e-6)
    unit[0], unit[1], unit[2] = x * per_mm, y * per_mm, z * per_mm
    return length_mm


@compiled
def _describe_path(
    out: Floats, e1: float, e2: float, e3: float, cosine: float, leeway: float, second_cosine: float
) -> None:
    """`cosine` is the first scatter's if the gamma came from the source, give or take `leeway`."""
    pair_mev, total_mev = e1 + e2, e1 + e2 + e3
    needed_mev = incoming_energy_mev(e1, cosine)
    out[0], out[1] = cosine, 5 * leeway - 1
    out[2] = log(needed_mev)
    out[3] = log((needed_mev - e1 + 1e-6) / e2)
    out[4], out[5] = log(pair_mev), log(total_mev)
    out[6] = total_mev / 2 - 1
    out[7], out[8] = near(total_mev - ELECTRON_MEV, 0.003), near(total_mev - 0.5, 0.015)
    out[9], out[10] = near(pair_mev - ELECTRON_MEV, 0.003), near(pair_mev - 0.5, 0.015)
    out[11], out[12] = near(total_mev - 0.718, 0.005), near(pair_mev - 0.718, 0.005)
    out[13] = total_mev < ELECTRON_MEV + 0.003

    miss = scatter_cosine(pair_mev, e1) - cosine
    out[14], out[15] = squashed(miss, 0.3), near(miss, leeway)
    miss = scatter_cosine(total_mev, e1) - cosine
    out[16], out[17] = squashed(miss, 0.3), near(miss, leeway)
    for index, line_mev in enumerate(LINES_MEV):
        if pair_mev < 1.02 * line_mev and e1 < line_mev:
            out[18 + index] = near(scatter_cosine(line_mev, e1) - cosine, leeway)
    if e2 < needed_mev - e1:
        out[22] = squashed(scatter_cosine(needed_mev - e1, e2) + 1, 1.0)
    else:
        out[22] = -1
    # Whether each deposit could be the rest of a gamma that the one before it scattered.
    out[35] = squashed(scatter_cosine(pair_mev, e1) + 1, 0.1)
    out[36] = squashed(scatter_cosine(total_mev, e1) + 1, 0.1)
    out[37] = log(e1 / e2)
    out[42], out[43] = near(pair_mev - ELECTRON_MEV, 3e-4), near(total_mev - ELECTRON_MEV, 3e-4)
    if e3 == 0:
        return

    out[23], out[24] = 1, second_cosine
    miss = scatter_cosine(e2 + e3, e2) - second_cosine
    out[25], out[26], out[27] = squashed(miss, 0.3), near(miss, 0.04), near(miss, 0.15)
    out[38], out[39] = near(miss, 0.006), log(abs(miss) + 1e-3) / 3
    out[40] = squashed(miss + second_cosine + 1, 0.1)
    out[41] = log(e2 + e3) + 1
    onward_mev = incoming_energy_mev(e2, second_cosine)
    out[28] = squashed((onward_mev - e2) / e3 - 1, 1.0)
    miss = scatter_cosine(e1 + onward_mev, e1) - cosine
    out[29], out[30] = squashed(miss, 0.3), near(miss, leeway)
    out[31] = near(e1 + onward_mev - ELECTRON_MEV, 0.025)
    out[32] = log(e1 + onward_mev)
    out[33] = near(e1 + onward_mev - 4.44, 0.1) + near(e1 + onward_mev - 2.22, 0.08)
    if pair_mev < ELECTRON_MEV:
        out[34] = near(scatter_cosine(ELECTRON_MEV - e1, e2) - second_cosine, 0.1)
