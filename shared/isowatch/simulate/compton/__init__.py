"""A fast Monte Carlo of a proton beam, its prompt gammas and a CZT Compton camera."""

import math
from collections.abc import Iterator

from numpy.random import Generator

from isowatch.compton.camera import Camera
from isowatch.simulate.compton.crystals import detect
from isowatch.simulate.compton.readout import LabelledEvents, delivery_time_us, read_out
from isowatch.simulate.compton.source import Target, photons_at_camera

__all__ = ["Target", "batch_count", "simulate_delivery"]

PROTONS_AT_ONCE = 1e8


def batch_count(protons: float) -> int:
    return math.ceil(protons / PROTONS_AT_ONCE)


def simulate_delivery(
    camera: Camera,
    target: Target,
    protons: float,
    kmu_per_min: float,
    rng: Generator,
    electron_tracks: bool = True,
) -> Iterator[LabelledEvents]:
    """The recorded events of one pencil beam, in `batch_count(protons)` pieces."""
    batches = batch_count(protons)
    for _ in range(batches):
        photons = photons_at_camera(camera, target, protons / batches, rng)
        pixels = detect(camera, photons, rng, electron_tracks=electron_tracks)
        yield read_out(camera, pixels, delivery_time_us(protons / batches, kmu_per_min), rng)
