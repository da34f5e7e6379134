"""What each event says about where along the beam its gamma was born.

A small network weighs the cones that an event could stand for against the chance that none is
right, and says how blurred each is. It cannot tell where along the beam it looks, so it can neither
move an edge nor draw one.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from isowatch.compton.camera import Camera
from isowatch.compton.events import Floats, Hits
from isowatch.compton.guesses import guess_cones
from isowatch.compton.sensitivity import relative_counts, standoff_mm

POINTS = 96
REACH = 1.6  # standoffs along the beam, either way
EVENTS_AT_ONCE = 1024
LEAST_CONTRAST = 0.1  # events that say less are not worth their time
BLUR_SCALES = (0.6, 1.5)


@dataclass(frozen=True)
class Origins:
    """The chance of each event if one gamma was born at each of `along_mm` from its crystal row.

    That is `by_cones`, at the narrow and the wide blur, plus `by_chance` for any point alike.
    """

    row: NDArray[np.int64]
    by_cones: Floats  # [event, blur, point]
    by_chance: Floats

    def __len__(self) -> int:
        return len(self.row)

    @classmethod
    def joined(cls, parts: list["Origins"]) -> "Origins":
        columns = ((part.row, part.by_cones, part.by_chance) for part in parts)
        return cls(*(np.concatenate(column) for column in zip(*columns, strict=True)))


def along_mm(camera: Camera) -> NDArray[np.float64]:
    return np.linspace(-REACH, REACH, POINTS) * standoff_mm(camera)


def cone_density(miss: Any, blur: Any) -> Any:
    """Student's t with three degrees of freedom, up to a factor, for a miss in the cosine."""
    spread = blur * blur + miss * miss
    return blur * blur * blur / (spread * spread)


_cone_density = njit(fastmath=True, error_model="numpy", inline="always")(cone_density)


def find_origins(hits: Hits, gauges: Floats, camera: Camera, network: Any) -> Origins:
    starts = range(0, max(len(hits), 1), EVENTS_AT_ONCE)
    return Origins.joined(
        [
            _origins(hits[start : start + EVENTS_AT_ONCE], gauges, camera, network)
            for start in starts
        ]
    )


def _origins(hits: Hits, gauges: Floats, camera: Camera, network: Any) -> Origins:
    guesses = guess_cones(hits, gauges, camera.crystals)
    events, owner = np.unique(guesses.event, return_inverse=True)
    rows_mm = np.array(camera.crystals.z_mm)
    row = np.abs(np.nanmean(hits[events, :, 3], axis=1)[:, None] - rows_mm).argmin(axis=1)
    by_cones = np.zeros((len(events), len(BLUR_SCALES), POINTS), dtype=np.float32)
    if not len(events):
        return Origins(row, by_cones, np.zeros(0, dtype=np.float32))

    mixture = network.run(None, {network.get_inputs()[0].name: guesses.features})[0]
    cones = guesses.apex_and_axis - np.array(
        [camera.beam.x_mm, camera.beam.y_mm, 0, 0, 0, 0], np.float32
    )
    cones[:, 2] -= rows_mm[row[owner]]
    total = np.bincount(owner, mixture[:, 0].sum(axis=1))
    mixture[:, 0] /= total[owner, None]
    _add_cones(by_cones, owner, cones, mixture, along_mm(camera).astype(np.float32))
    by_chance = np.bincount(owner, mixture[:, 0, -1]).astype(np.float32)

    seen = by_cones.mean(axis=1)[:, relative_counts(along_mm(camera), camera) > 0.4]
    telling = seen.std(axis=1) > LEAST_CONTRAST * (seen.mean(axis=1) + by_chance)
    return Origins(row[telling], by_cones[telling], by_chance[telling])


@njit(cache=True, fastmath=True, error_model="numpy")
def _add_cones(
    by_cones: Floats, owner: NDArray[np.int64], cones: Floats, mixture: Floats, along_mm: Floats
) -> None:
    """`mixture` is [ordering, (weight, cosine, blur), cone]; the last weight is that of chance."""
    seen_at = np.empty(POINTS, dtype=np.float32)
    for ordering in range(len(owner)):
        x, y, z, axis_x, axis_y, axis_z = cones[ordering]
        for point in range(POINTS):
            to_mm = along_mm[point] - z
            height_mm = to_mm * axis_z - x * axis_x - y * axis_y
            seen_at[point] = height_mm / math.sqrt(x * x + y * y + to_mm * to_mm)
        for cone in range(mixture.shape[2] - 1):
            weight, cosine = mixture[ordering, 0, cone], mixture[ordering, 1, cone]
            if weight < 3e-4:
                continue
            for index, scale in enumerate(BLUR_SCALES):
                blur = np.float32(scale) * mixture[ordering, 2, cone]
                sums = by_cones[owner[ordering], index]
                for point in range(POINTS):
                    sums[point] += weight * _cone_density(seen_at[point] - cosine, blur)
