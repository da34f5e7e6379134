"""From fired pixels to the events that the camera writes: windows, dead time, blur and labels."""

from dataclasses import dataclass

import numpy as np
from numba import njit
from numpy.random import Generator
from numpy.typing import NDArray

from isowatch.compton.camera import Camera, Crystals
from isowatch.compton.events import (
    CLASS_RELATED_HITS,
    CLASS_SLOTS,
    FALSE_DOUBLE,
    FALSE_TRIPLE,
    FIRST_DOUBLE,
    Floats,
    Hits,
    Labels,
)
from isowatch.simulate.compton.crystals import PixelHits

PROTONS_PER_MU = 3.67e6  # an assumption: 20 kMU/min is then 1.2e9 protons a second


@dataclass(frozen=True)
class LabelledEvents:
    hits: Hits
    labels: Labels
    # Of the gamma behind each hit: the simulator's truth, which no camera knows.
    initial_mev: Floats
    origin_z_mm: Floats


def delivery_time_us(protons: float, kmu_per_min: float) -> float:
    return protons / (kmu_per_min * 1000 / 60 * PROTONS_PER_MU) * 1e6


def modules_of(hits: Floats, crystals: Crystals) -> NDArray[np.int64]:
    """The number of the module nearest to each hit."""
    column, layer, row = (
        np.searchsorted((faces_mm[1:-1:2] + faces_mm[2::2]) / 2, hits[..., axis])
        for axis, faces_mm in enumerate(crystals.faces, start=1)
    )
    side, layers = crystals.per_module_side, crystals.layers_per_module
    return np.asarray((layer // layers * 64 + column // side) * 64 + row // side)


def read_out(
    camera: Camera, pixels: PixelHits, duration_us: float, rng: Generator
) -> LabelledEvents:
    """The doubles and triples recorded when these gammas arrive at random over `duration_us`."""
    readout = camera.readout
    time_us = rng.uniform(0, duration_us, pixels.gamma.max(initial=0) + 1)[pixels.gamma]
    by_time = np.argsort(time_us, kind="stable")
    module = np.unique(modules_of(pixels.hits, camera.crystals), return_inverse=True)[1]
    rows = _windows(
        by_time, time_us, module, readout.window_us, readout.dead_per_pixel_us, readout.reset_us
    )
    double = rows[:, 2] < 0
    shuffle = rng.random(rows.shape)
    shuffle[double, 2] = 1
    rows = np.take_along_axis(rows, shuffle.argsort(axis=1), axis=1)

    hits = pixels.hits[rows]
    energy_mev = hits[:, :, 0]
    blur_mev = np.hypot(readout.noise_mev, readout.relative_energy_blur * energy_mev)
    hits[:, :, 0] = np.abs(rng.normal(energy_mev, blur_mev))
    hits[:, :, 1:] += rng.normal(0, readout.position_blur_mm, (len(hits), 3, 3))
    hits[double, 2] = np.nan
    gamma = np.where(rows < 0, -1, pixels.gamma[rows])
    labels = _labels(rows, gamma, double)
    return LabelledEvents(hits, labels, pixels.initial_mev[rows], pixels.origin_z_mm[rows])


def _labels(rows: NDArray[np.int64], gamma: NDArray[np.int64], double: NDArray[np.bool_]) -> Labels:
    labels = np.where(double, FALSE_DOUBLE, FALSE_TRIPLE)
    for label, ((a, b, c), related) in enumerate(zip(CLASS_SLOTS, CLASS_RELATED_HITS, strict=True)):
        fits = (double == (label >= FIRST_DOUBLE)) & (related > 0)
        fits &= (gamma[:, a] == gamma[:, b]) & (rows[:, a] < rows[:, b])
        third_follows = (gamma[:, b] == gamma[:, c]) & (rows[:, b] < rows[:, c])
        labels[fits & (third_follows if related == 3 else gamma[:, b] != gamma[:, c])] = label
    return labels


@njit(cache=True)
def _windows(
    by_time: NDArray[np.int64],
    time_us: NDArray[np.float64],
    module: NDArray[np.int64],
    window_us: float,
    dead_per_pixel_us: float,
    reset_us: float,
) -> NDArray[np.int64]:
    """A hit opens its module's window; the module is then blind while it reads each pixel out."""
    windows = np.full((len(by_time), 3), -1)
    sizes = np.zeros(len(by_time), dtype=np.int64)
    latest = np.zeros(len(by_time), dtype=np.int64)
    closes_us = np.full(len(by_time), -np.inf)
    opened = 0
    for row in by_time:
        where = module[row]
        late_us = time_us[row] - closes_us[where]
        if late_us > sizes[latest[where]] * dead_per_pixel_us + reset_us:
            latest[where], closes_us[where] = opened, time_us[row] + window_us
            opened += 1
        elif late_us > 0:
            continue
        window = latest[where]
        if sizes[window] < 3:
            windows[window, sizes[window]] = row
        sizes[window] += 1
    return np.asarray(windows[(sizes == 2) | (sizes == 3)])
