"""Prompt gammas: where a beam makes them, and which of them leave the target for the camera."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numba import njit
from numpy.random import Generator
from numpy.typing import NDArray

from isowatch.compton.camera import Camera
from isowatch.compton.kinematics import ELECTRON_MEV
from isowatch.errors import InputError
from isowatch.simulate.compton.physics import (
    WATER_PER_MM,
    any_direction,
    compton_scatter,
    table_row,
    turned,
)

EMISSION_FILE = Path(__file__).with_name("emission.npz")
TARGET_RADIUS_MM = 80.0
TARGET_BEYOND_RANGE_MM = 145.0
BEAM_SIGMA_MM = 4.0
CAPTURE_MEV = 2.2246
LOWEST_MEV = 0.05

# Geant4's R80 in water.
BEAM_MEV = (70, 110, 150, 200, 250)
WATER_RANGE_MM = (41.03, 91.97, 158.99, 261.44, 381.67)
RANGE_OVER_WATER = {"hdpe": 155.0 / 158.99, "water": 1.0}
ELECTRONS_OVER_WATER = {"hdpe": 0.986, "water": 1.0}


@dataclass(frozen=True)
class Target:
    """A cylinder round the beam, and the beam that stops in it."""

    beam_mev: float = 150.0
    material: str = "hdpe"
    range_shift_mm: float = 0.0
    # The Geant4 tables lack these two. Both are counted for each prompt gamma.
    annihilation_gammas: float = 0.5
    capture_gammas: float = 0.1

    def __post_init__(self) -> None:
        if not BEAM_MEV[0] <= self.beam_mev <= BEAM_MEV[-1]:
            raise InputError(f"The simulator covers 70 to 250 MeV, not {self.beam_mev:g}.")
        if not abs(self.range_shift_mm) <= 30:
            raise InputError("The simulator shifts the range by 30 mm at most.")

    @property
    def range_mm(self) -> float:
        """R80: the depth at which the dose has fallen to 80% of its peak."""
        log_mm = np.interp(np.log(self.beam_mev), np.log(BEAM_MEV), np.log(WATER_RANGE_MM))
        return float(np.exp(log_mm)) * RANGE_OVER_WATER[self.material] + self.range_shift_mm


def emit(target: Target, protons: float, rng: Generator) -> NDArray[np.float64]:
    """Gammas at birth: rows of energy, x and y from the beam's axis, and depth."""
    with np.load(EMISSION_FILE) as tables:
        edges_mm = tables["residual_range_edges_mm"]
        counts = tables[f"{target.material}_counts"].astype(np.float64)
        per_proton_mm = counts.sum(axis=1) / tables[f"{target.material}_proton_mm"]
        step_mev, survival_mm = tables["energy_step_mev"], tables["survival_mm"]

    range_mm, step_mm = target.range_mm, 0.1
    steps_mm = np.arange(0, range_mm - edges_mm[0], step_mm)
    rows = np.searchsorted(edges_mm, range_mm - steps_mm - step_mm / 2) - 1
    rows = rows.clip(0, np.flatnonzero(per_proton_mm).max())  # faster protons than Geant4 ran
    made = rng.poisson(protons * step_mm * per_proton_mm[rows] * np.exp(-steps_mm / survival_mm))
    bins = [  # the rows fall with depth
        rng.choice(counts.shape[1], made[rows == row].sum(), p=counts[row] / counts[row].sum())
        for row in np.unique(rows[made > 0])[::-1]
    ]
    prompt = int(made.sum())
    prompt_mev = (np.concatenate([[], *bins]) + rng.random(prompt)) * step_mev

    annihilations = rng.poisson(prompt * target.annihilation_gammas)
    captures = rng.poisson(prompt * target.capture_gammas)
    depth_mm = np.concatenate(
        [
            np.repeat(steps_mm, made) + step_mm * rng.random(prompt),
            rng.uniform(0, range_mm - 5, annihilations),  # slower protons make no emitters
            rng.uniform(0, range_mm + 60, captures),
        ]
    )
    sigma_mm = np.hypot(BEAM_SIGMA_MM, 0.02 * range_mm * (depth_mm / range_mm) ** 1.5)
    sigma_mm[prompt + annihilations :] = 30  # neutrons wander before they are caught
    lines_mev = np.repeat([ELECTRON_MEV, CAPTURE_MEV], [annihilations, captures])
    across_mm = rng.standard_normal((2, len(depth_mm))) * sigma_mm
    return np.column_stack([np.concatenate([prompt_mev, lines_mev]), *across_mm, depth_mm])


def camera_sector(camera: Camera) -> tuple[float, float]:
    """The distance from the beam to the camera, and half the angle from which it can be hit."""
    faces = camera.crystals.faces
    near_mm = camera.beam.y_mm - faces.y_mm[-1]
    if near_mm <= TARGET_RADIUS_MM:
        raise InputError(f"The simulated target is {TARGET_RADIUS_MM:g} mm thick round the beam.")
    side_mm = np.abs(faces.x_mm - camera.beam.x_mm).max()
    far_mm = math.hypot(camera.beam.y_mm - faces.y_mm[0], side_mm)
    drift = math.asin(TARGET_RADIUS_MM / near_mm) - math.asin(TARGET_RADIUS_MM / far_mm)
    return float(near_mm), math.atan(side_mm / near_mm) + drift


def photons_at_camera(
    camera: Camera, target: Target, protons: float, rng: Generator
) -> NDArray[np.float64]:
    """Rows of energy, position, direction, then the energy and z at birth.

    Beam and target are round, so each photon is turned about the beam into the camera's sector,
    and only that sector's share of the protons has to be followed.
    """
    near_mm, half_angle = camera_sector(camera)
    born = emit(target, protons * half_angle / math.pi, rng)
    length_mm = target.range_mm + TARGET_BEYOND_RANGE_MM
    per_mm = WATER_PER_MM * ELECTRONS_OVER_WATER[target.material]
    photons = _leave_target(born, length_mm, per_mm, near_mm, half_angle, rng)
    photons[:, 1:3] += camera.beam.x_mm, camera.beam.y_mm
    photons[:, [3, 8]] += camera.beam.entrance_z_mm
    return photons


@njit(cache=True, fastmath=True)
def _to_radius_mm(x: float, y: float, u: float, v: float, radius_mm: float) -> float:
    flat, outward = u * u + v * v + 1e-12, x * u + y * v
    room = max(outward**2 + flat * (radius_mm**2 - x * x - y * y), 0.0)
    return (math.sqrt(room) - outward) / flat


@njit(cache=True, fastmath=True)
def _leave_target(
    born: NDArray[np.float64],
    length_mm: float,
    per_mm: NDArray[np.float64],
    near_mm: float,
    half_angle: float,
    rng: Generator,
) -> NDArray[np.float64]:
    photons = np.empty((len(born), 9))
    count = 0
    for index in range(len(born)):
        mev, x, y, z = born[index, 0], born[index, 1], born[index, 2], -born[index, 3]
        u, v, w = any_direction(rng)
        while mev > LOWEST_MEV:
            row = table_row(mev)
            step_mm = rng.standard_exponential() / per_mm[row, 1]
            next_x, next_y, next_z = x + u * step_mm, y + v * step_mm, z + w * step_mm
            if next_x**2 + next_y**2 > TARGET_RADIUS_MM**2 or not -length_mm < next_z < 0:
                break
            x, y, z = next_x, next_y, next_z
            if rng.random() * per_mm[row, 1] > per_mm[row, 0]:
                mev = ELECTRON_MEV  # one of the positron's two photons is followed
                u, v, w = any_direction(rng)
            else:
                mev, cosine = compton_scatter(mev, rng)
                u, v, w = turned((u, v, w), cosine, rng)
        if mev <= LOWEST_MEV:
            continue
        step_mm = _to_radius_mm(x, y, u, v, near_mm)
        x, y, z = x + u * step_mm, y + v * step_mm, z + w * step_mm
        outward, sideways = (x * u + y * v) / near_mm, (x * v - y * u) / near_mm
        angle = half_angle * (2 * rng.random() - 1)
        sine, cosine = math.sin(angle), math.cos(angle)
        u, v = outward * sine + sideways * cosine, sideways * sine - outward * cosine
        photons[count] = (
            mev, near_mm * sine, -near_mm * cosine, z, u, v, w, born[index, 0], -born[index, 3]
        )  # fmt: skip
        count += 1
    return photons[:count]
