"""The network that weighs an event's cones, and its simulated examples.

It learns to pick the point where the gamma was born from among points spread along the beam.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import layers, ops
from numpy.random import Generator
from numpy.typing import NDArray
from tqdm import tqdm

from isowatch.compton.camera import Camera
from isowatch.compton.events import CLASS_RELATED_HITS, CLASS_SLOTS, Floats
from isowatch.compton.guesses import ENERGIES, GUESS_FEATURES, gauges_of, guess_cones
from isowatch.compton.kinematics import ELECTRON_MEV
from isowatch.compton.origins import along_mm, cone_density
from isowatch.compton.sensitivity import relative_counts
from isowatch.learning.compton_examples import (
    varied_camera,
    varied_photons,
    varied_target,
    window_time_us,
)
from isowatch.learning.training import Schedule, train
from isowatch.simulate.compton.crystals import detect
from isowatch.simulate.compton.readout import LabelledEvents, read_out
from isowatch.simulate.compton.source import CAPTURE_MEV

FREE_CONES = 2  # whose angle the network chooses, for gammas that escape and for electron tracks
LEAST_BLUR, MOST_BLUR = 0.025, 1.5
CANDIDATES = 10
ORDERINGS_PER_BATCH = 3072
LANDING_MM = 150.0  # either side of the camera's middle
WIDTH = 128


@dataclass(frozen=True)
class OriginExamples:
    """Orderings, event by event."""

    first_rows: NDArray[np.int64]  # of each event, and one past the last
    features: NDArray[np.float16]
    # Each cone axis's cosine with the way to each candidate point. The true origin comes first.
    seen_at: NDArray[np.float16]


def simulated_origins(deliveries: int, rng: Generator) -> OriginExamples:
    """From gammas spread evenly along the axis, so that no place is likelier than another."""
    parts = []
    protons, reuses = 1e7, 6
    for _ in tqdm(range(deliveries), "Simulating"):
        electron_tracks = rng.random() < 0.7
        camera = varied_camera(0, electron_tracks, rng)
        photons = varied_photons(camera, varied_target(rng), protons, reuses, rng)
        moves_mm = rng.uniform(-LANDING_MM, LANDING_MM, len(photons)) - photons[:, 3]
        photons[:, [3, 8]] += moves_mm[:, None]
        pixels = detect(camera, photons, rng, electron_tracks=electron_tracks)
        kmu_per_min = np.exp(rng.uniform(0, np.log(130)))  # twice as many land as usually
        duration_us = window_time_us(protons * reuses, kmu_per_min, camera)
        parts.append(_examples(read_out(camera, pixels, duration_us, rng), camera, rng))
    sizes, features, seen_at = (np.concatenate(column) for column in zip(*parts, strict=True))
    return OriginExamples(np.concatenate([[0], sizes.cumsum()]), features, seen_at)


def _examples(events: LabelledEvents, camera: Camera, rng: Generator) -> tuple[Any, Any, Any]:
    leading = np.arange(len(events.labels)), CLASS_SLOTS[events.labels, 0]
    event_z_mm = np.nanmean(events.hits[:, :, 3], axis=1)
    points_mm = along_mm(camera)
    ranks = relative_counts(points_mm, camera).cumsum()
    ranks = (ranks - ranks[0]) / (ranks[-1] - ranks[0])
    rank = np.interp(events.origin_z_mm[leading] - event_z_mm, points_mm, ranks)
    # Gammas that are not prompt, and chance events, must come out as saying nothing.
    silent = np.isin(events.initial_mev[leading], np.array([ELECTRON_MEV, CAPTURE_MEV], np.float32))
    silent |= CLASS_RELATED_HITS[events.labels] == 0
    rank[silent] = rng.random(silent.sum())
    # The candidates are evenly spread in rank, so that nothing but the event marks the true one.
    spread = (rank[:, None] + np.arange(CANDIDATES) / CANDIDATES) % 1
    candidates_mm = event_z_mm[:, None] + np.interp(spread, ranks, points_mm)

    guesses = guess_cones(events.hits, gauges_of(events.hits), camera.crystals)
    kept = ((rank > 0) & (rank < 1))[guesses.event]
    x, y, z, axis_x, axis_y, axis_z = guesses.apex_and_axis[kept].T[:, :, None]
    to_mm = candidates_mm[guesses.event[kept]] - z
    seen_at = (to_mm * axis_z - x * axis_x - y * axis_y) / np.sqrt(x * x + y * y + to_mm * to_mm)
    sizes = np.unique(guesses.event[kept], return_counts=True)[1]
    return sizes, guesses.features[kept].astype(np.float16), seen_at.astype(np.float16)


def origin_network() -> keras.Model:
    """[ordering, (weight, cosine, blur), cone]. The last weight is that of no cone being right."""
    features = keras.Input((GUESS_FEATURES,))
    hidden = layers.Dense(WIDTH, "silu")(features)
    for _ in range(2):
        hidden = hidden + layers.Dense(WIDTH, "silu")(hidden)
    cones = ENERGIES + FREE_CONES + 1
    start = np.zeros((3, cones), dtype=np.float32)
    start[0, :-1], start[1, ENERGIES:-1], start[2, ENERGIES:] = -3, (0.3, 1), 1
    weight, cosine, blur = (
        layers.Dense(
            cones,
            kernel_initializer=keras.initializers.RandomNormal(stddev=0.01),
        )(hidden)
        + bias[None]
        for bias in start
    )
    others = [(0, 0), (0, FREE_CONES + 1)]
    possible = ops.pad(features[:, ENERGIES : 2 * ENERGIES] - 1, others) + 1
    freedom = np.where(np.arange(cones) < ENERGIES, 0.1, 1).astype(np.float32)
    mixture = [
        possible * ops.exp(ops.clip(weight, -20, 20)),
        ops.pad(features[:, :ENERGIES], others) + cosine * freedom,
        LEAST_BLUR * ops.exp(ops.sigmoid(blur) * float(np.log(MOST_BLUR / LEAST_BLUR))),
    ]
    return keras.Model(features, ops.stack(mixture, axis=1))


def _origin_loss(truth: Any, mixture: Any) -> Any:
    """How unlikely each event finds its true origin, against an event with no opinion."""
    event, seen_at = ops.cast(truth[:, 0], "int32"), truth[:, None, 1:]
    weight, cosine, blur = (mixture[:, part, :-1, None] for part in range(3))
    chances = ops.sum(weight * cone_density(seen_at - cosine, blur), axis=1) + mixture[:, 0, -1:]
    true, mean, rows = (
        ops.take(ops.segment_sum(values, event, ORDERINGS_PER_BATCH), event)
        for values in (chances[:, 0], ops.mean(chances, axis=1), ops.ones_like(truth[:, 0]))
    )
    return -ops.log(true / mean + 1e-4) / rows


def fit_origins(
    network: keras.Model, examples: OriginExamples, schedule: Schedule, checkpoints: Path
) -> None:
    sizes = np.diff(examples.first_rows)

    def draw_batch(rng: Generator) -> tuple[Floats, Floats]:
        drawn = rng.integers(len(sizes), size=ORDERINGS_PER_BATCH)
        ends = sizes[drawn].cumsum()
        event = np.searchsorted(ends, np.arange(ORDERINGS_PER_BATCH), side="right")
        rows = examples.first_rows[drawn[event] + 1] - ends[event] + np.arange(len(event))
        truth = np.column_stack([event, examples.seen_at[rows]]).astype(np.float32)
        return examples.features[rows].astype(np.float32), truth

    train(network, _origin_loss, draw_batch, schedule, checkpoints, data_id=f"origins {len(sizes)}")
