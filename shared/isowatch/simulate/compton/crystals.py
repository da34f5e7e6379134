"""Photons and their electrons in the crystals, and the charge that each pixel collects."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.random import Generator
from numpy.typing import NDArray

from isowatch.compton.camera import Camera, Faces
from isowatch.compton.kinematics import ELECTRON_MEV
from isowatch.simulate.compton.physics import (
    CZT_PER_MM,
    CZT_RADIATION_LENGTH_MM,
    Direction,
    any_direction,
    compton_scatter,
    doppler_shifted,
    table_row,
    turned,
)

ABSORBED_BELOW_MEV = 0.04
STOPPING_MEV_PER_MM = 0.72
SHORTEST_TRACK_MEV = 0.15
BREMSSTRAHLUNG_PER_MM = 0.072  # photons for each factor of e in their energy
MAX_PIXELS = MAX_WAITING = 32
NO_CRYSTAL = -1

Point = tuple[float, float, float]


@dataclass(frozen=True)
class PixelHits:
    """One row for each pixel that a gamma fired, by gamma and then in the order of firing."""

    gamma: NDArray[np.int64]
    hits: NDArray[np.float32]  # energy_mev, x_mm, y_mm, z_mm
    initial_mev: NDArray[np.float32]
    origin_z_mm: NDArray[np.float32]


class _Shower(NamedTuple):
    """What one gamma has done so far."""

    faces: Faces
    pixel_mm: float
    pixels: NDArray[np.float64]  # number, energy, and energy times x, y and z
    waiting: NDArray[np.float64]  # photons: energy, position, direction
    counts: NDArray[np.int64]  # of pixels, and of waiting photons


def detect(
    camera: Camera, photons: NDArray[np.float64], rng: Generator, *, electron_tracks: bool = True
) -> PixelHits:
    """Without `electron_tracks`, the energy that a photon loses stays at that very point."""
    crystals, threshold_mev = camera.crystals, camera.readout.threshold_mev
    shower = _Shower(
        crystals.faces,
        crystals.pixel_mm,
        np.zeros((MAX_PIXELS, 5)),
        np.zeros((MAX_WAITING, 7)),
        np.zeros(2, dtype=np.int64),
    )
    gamma, hits = _detect(shower, photons, threshold_mev, electron_tracks, rng)
    return PixelHits(gamma, hits, *photons[gamma, 7:9].astype(np.float32).T)


@njit(cache=True, inline="always")
def _slab(faces_mm: NDArray[np.float64], position_mm: float) -> int:
    for face in range(0, len(faces_mm), 2):
        if faces_mm[face] <= position_mm < faces_mm[face + 1]:
            return face
    return NO_CRYSTAL


@njit(cache=True, inline="always")
def _pixel(shower: _Shower, at: Point) -> int:
    """Pixels at a crystal's edge are half as wide as the rest."""
    x_mm, y_mm, z_mm = shower.faces
    column, layer, row = _slab(x_mm, at[0]), _slab(y_mm, at[1]), _slab(z_mm, at[2])
    if min(column, layer, row) == NO_CRYSTAL:
        return NO_CRYSTAL
    across = int((at[0] - x_mm[column]) / shower.pixel_mm + 0.5)
    along = int((at[2] - z_mm[row]) / shower.pixel_mm + 0.5)
    return (((layer * 128 + column) * 128 + row) * 16384 + across) * 16384 + along


@njit(cache=True, inline="always")
def _deposit(shower: _Shower, pixel: int, mev: float, at: Point) -> None:
    index = 0
    while index < shower.counts[0] and shower.pixels[index, 0] != pixel:
        index += 1
    if index < MAX_PIXELS:
        if index == shower.counts[0]:
            shower.pixels[index] = (float(pixel), 0.0, 0.0, 0.0, 0.0)
            shower.counts[0] += 1
        shower.pixels[index, 1] += mev
        for axis in range(3):
            shower.pixels[index, 2 + axis] += mev * at[axis]


@njit(cache=True, inline="always")
def _queue(shower: _Shower, mev: float, at: Point, towards: Direction) -> None:
    if shower.counts[1] < MAX_WAITING:
        shower.waiting[shower.counts[1]] = (mev, *at, *towards)
        shower.counts[1] += 1


@njit(cache=True, inline="always")
def _moved(at: Point, towards: Direction, mm: float) -> Point:
    return at[0] + towards[0] * mm, at[1] + towards[1] * mm, at[2] + towards[2] * mm


@njit(cache=True, inline="always")
def _span_mm(faces: Faces, at: Point, towards: Direction) -> tuple[float, float]:
    """How far along a ray the box round all crystals begins and ends."""
    enter_mm, leave_mm = 0.0, 1e9
    for axis in range(3):
        per_mm = 1 / (towards[axis] + 1e-12)
        low, high = (faces[axis][0] - at[axis]) * per_mm, (faces[axis][-1] - at[axis]) * per_mm
        enter_mm, leave_mm = max(enter_mm, min(low, high)), min(leave_mm, max(low, high))
    return enter_mm, leave_mm


@njit(cache=True, fastmath=True)
def _follow_electron(
    shower: _Shower, mev: float, at: Point, towards: Direction, positron: bool, rng: Generator
) -> None:
    while mev > 0:
        step_mm = 0.1 + 0.08 * mev
        middle = _moved(at, towards, step_mm / 2) if mev > SHORTEST_TRACK_MEV else at
        pixel = _pixel(shower, middle)
        at = _moved(at, towards, step_mm)
        if pixel == NO_CRYSTAL:  # across the air, perhaps into another crystal
            while _pixel(shower, at) == NO_CRYSTAL:
                if _span_mm(shower.faces, at, towards)[1] <= 0.5:
                    return
                at = _moved(at, towards, 0.5)
            continue
        lost_mev = min(mev, STOPPING_MEV_PER_MM * step_mm) if mev > SHORTEST_TRACK_MEV else mev
        _deposit(shower, pixel, lost_mev, middle)
        mev -= lost_mev
        if mev > SHORTEST_TRACK_MEV:
            e_folds = math.log(mev / ABSORBED_BELOW_MEV)
            if rng.random() < BREMSSTRAHLUNG_PER_MM * step_mm * e_folds:
                share = math.exp(-e_folds * rng.random())
                if rng.random() > 0.75 * share:  # the spectrum falls faster than 1/energy
                    _queue(shower, share * mev, middle, towards)
                    mev -= share * mev
            momentum_speed_mev = mev * (mev + 2 * ELECTRON_MEV) / (mev + ELECTRON_MEV)
            spread = (11.5 / momentum_speed_mev) ** 2 * step_mm / CZT_RADIATION_LENGTH_MM
            bend = -spread * math.log(1 - rng.random() * (1 - math.exp(-2 / spread)))
            towards = turned(towards, 1 - bend, rng)
    if positron:
        u, v, w = any_direction(rng)
        _queue(shower, ELECTRON_MEV, at, (u, v, w))
        _queue(shower, ELECTRON_MEV, at, (-u, -v, -w))


@njit(cache=True, fastmath=True)
def _follow_photon(
    shower: _Shower, mev: float, at: Point, towards: Direction, tracks: bool, rng: Generator
) -> None:
    while mev > 0:
        compton, pair, total = CZT_PER_MM[table_row(mev)]
        enter_mm, leave_mm = _span_mm(shower.faces, at, towards)
        step_mm = enter_mm + rng.standard_exponential() / total
        if step_mm >= leave_mm:
            return
        at = _moved(at, towards, step_mm)
        pixel = _pixel(shower, at)
        if pixel == NO_CRYSTAL:  # Woodcock tracking: in a gap, nothing happens
            continue
        process = rng.random() * total
        after_mev, onwards = 0.0, towards
        if process < compton and mev > ABSORBED_BELOW_MEV:
            after_mev, cosine = compton_scatter(mev, rng)
            after_mev = doppler_shifted(mev, after_mev, cosine, rng)
            onwards = turned(towards, cosine, rng)
        if not tracks:
            _deposit(shower, pixel, mev - after_mev, at)
        elif compton <= process < pair:
            shared_mev = mev - 2 * ELECTRON_MEV
            positron_mev = rng.random() * shared_mev
            _follow_electron(shower, positron_mev, at, turned(towards, 0.95, rng), True, rng)
            electron_mev = shared_mev - positron_mev
            _follow_electron(shower, electron_mev, at, turned(towards, 0.95, rng), False, rng)
        else:
            u = mev * towards[0] - after_mev * onwards[0]
            v = mev * towards[1] - after_mev * onwards[1]
            w = mev * towards[2] - after_mev * onwards[2]
            size = math.sqrt(u * u + v * v + w * w) + 1e-12
            recoil = (u / size, v / size, w / size)
            _follow_electron(shower, mev - after_mev, at, recoil, False, rng)
        mev, towards = after_mev, onwards


@njit(cache=True)
def _detect(
    shower: _Shower,
    photons: NDArray[np.float64],
    threshold_mev: float,
    tracks: bool,
    rng: Generator,
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    gammas = np.empty(3 * len(photons) + MAX_PIXELS, dtype=np.int64)
    hits = np.empty((len(gammas), 4), dtype=np.float32)
    count = 0
    for gamma in range(len(photons)):
        shower.waiting[0] = photons[gamma, :7]
        shower.counts[:] = 0, 1
        followed = 0
        while followed < shower.counts[1]:
            mev, x, y, z, u, v, w = shower.waiting[followed]
            _follow_photon(shower, mev, (x, y, z), (u, v, w), tracks, rng)
            followed += 1
        for index in range(shower.counts[0]):
            _, mev, x, y, z = shower.pixels[index]
            if mev > threshold_mev and count < len(hits):
                gammas[count] = gamma
                hits[count] = (mev, x / mev, y / mev, z / mev)
                count += 1
    return gammas[:count], hits[:count]
