"""Single interactions of photons and electrons, for the transport loops."""

import math

import numpy as np
from numba import njit
from numpy.random import Generator

from isowatch.compton.kinematics import ELECTRON_MEV

Direction = tuple[float, float, float]

CZT_DENSITY = 5.8
CZT_ELECTRONS_PER_MM3 = 1.461e21
CZT_RADIATION_LENGTH_MM = 15.3
WATER_ELECTRONS_PER_MM3 = 3.343e20
ELECTRON_RADIUS_MM = 2.8179e-12

# Cd(0.9)Zn(0.1)Te in cm2/g, from NIST's XCOM tables.
XCOM_MEV = [0.035, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 1.25, 1.5, 2, 3, 4, 6, 8, 10]
PHOTOELECTRIC = [26.2, 10.1, 1.44, 0.196, 0.0624, 0.0161, 3.33e-3, 2.14e-3, 1.53e-3, 9.32e-4]
PHOTOELECTRIC += [4.95e-4, 3.28e-4, 1.92e-4, 1.34e-4, 1.03e-4]
PAIR = [0.0] * 7 + [1.69e-4, 7.85e-4, 2.69e-3, 6.87e-3, 0.0106, 0.0167, 0.0215, 0.0254]

TABLE_STEP_MEV = 0.002
_MEV = np.arange(0.5, 6000) * TABLE_STEP_MEV


def klein_nishina_mm2(energy_mev: np.ndarray) -> np.ndarray:
    """The Compton cross-section of one electron."""
    k = energy_mev / ELECTRON_MEV
    log = np.log1p(2 * k)
    terms = (1 + k) / k**2 * (2 * (1 + k) / (1 + 2 * k) - log / k)
    terms += log / (2 * k) - (1 + 3 * k) / (1 + 2 * k) ** 2
    return np.asarray(2 * np.pi * ELECTRON_RADIUS_MM**2 * terms)


_PAIR = np.interp(_MEV, XCOM_MEV, PAIR) * (_MEV > 2 * ELECTRON_MEV)
_PHOTOELECTRIC = np.exp(np.interp(np.log(_MEV), np.log(XCOM_MEV), np.log(PHOTOELECTRIC)))

# Attenuation per mm, summed along each row: Compton, then pair production, then absorption.
CZT_PER_MM = np.column_stack(
    [
        klein_nishina_mm2(_MEV) * CZT_ELECTRONS_PER_MM3,
        _PAIR * CZT_DENSITY / 10,
        _PHOTOELECTRIC * CZT_DENSITY / 10,
    ]
).cumsum(axis=1)
# Pair production per gram goes with Z(Z+1)/A, which in water is 0.18 of that in CZT.
WATER_PER_MM = np.column_stack(
    [klein_nishina_mm2(_MEV) * WATER_ELECTRONS_PER_MM3, 0.18 * _PAIR / 10]
).cumsum(axis=1)

# A rough Compton profile of CdTe: the share of electrons up to each shell, and the spread of
# their momentum along one axis in atomic units.
SHELL_SHARES = np.array([0.08, 0.16, 0.50, 0.82, 1.0])
SHELL_MOMENTA = np.array([0.4, 0.7, 2.0, 6.0, 14.0])


@njit(cache=True)
def table_row(energy_mev: float) -> int:
    return min(int(energy_mev / TABLE_STEP_MEV), len(_MEV) - 1)


@njit(cache=True, fastmath=True)
def turned(direction: Direction, cosine: float, rng: Generator) -> Direction:
    """The direction after a turn through a given angle, to a random side."""
    x, y, z = direction
    sine = math.sqrt(max(0.0, 1 - cosine * cosine))
    side = 2 * math.pi * rng.random()
    along, across = sine * math.cos(side), sine * math.sin(side)
    flat = math.sqrt(x * x + y * y)
    if flat < 1e-6:
        return along, across, cosine * z
    return (
        cosine * x + (along * x * z - across * y) / flat,
        cosine * y + (along * y * z + across * x) / flat,
        cosine * z - along * flat,
    )


@njit(cache=True)
def any_direction(rng: Generator) -> Direction:
    return turned((0.0, 0.0, 1.0), 2 * rng.random() - 1, rng)


@njit(cache=True, fastmath=True)
def compton_scatter(energy_mev: float, rng: Generator) -> tuple[float, float]:
    """The scattered energy and the cosine, drawn from Klein and Nishina's formula."""
    k = energy_mev / ELECTRON_MEV
    least = 1 / (1 + 2 * k)
    inverse_part, linear_part = -math.log(least), (1 - least * least) / 2
    while True:
        if rng.random() * (inverse_part + linear_part) < inverse_part:
            kept = math.exp(-inverse_part * rng.random())
        else:
            kept = math.sqrt(least * least + 2 * linear_part * rng.random())
        bend = (1 - kept) / (kept * k)
        if rng.random() < 1 - kept * bend * (2 - bend) / (1 + kept * kept):
            return kept * energy_mev, 1 - bend


@njit(cache=True, fastmath=True)
def doppler_shifted(before_mev: float, after_mev: float, cosine: float, rng: Generator) -> float:
    """The scattered energy, given that the electron was moving in its atom."""
    momentum = SHELL_MOMENTA[np.searchsorted(SHELL_SHARES, rng.random())] * rng.normal() / 137
    transfer_mev = math.sqrt(
        abs(before_mev**2 + after_mev**2 - 2 * before_mev * after_mev * cosine)
    )
    shifted_mev = after_mev * (1 + momentum * transfer_mev / before_mev)
    return shifted_mev if 0 < shifted_mev < before_mev else after_mev
