"""Compton's formula, solved for what each caller lacks. Each works on numbers and on arrays."""

from typing import Any

import numpy as np
from numba.extending import register_jitable

ELECTRON_MEV = 0.51099895


@register_jitable
def scatter_cosine(initial_mev: Any, deposit_mev: Any) -> Any:
    """The cosine of the scattering angle. Below -1, no scatter could leave this deposit."""
    return 1 - ELECTRON_MEV * deposit_mev / (initial_mev * (initial_mev - deposit_mev))


@register_jitable
def incoming_energy_mev(deposit_mev: Any, cosine: Any) -> Any:
    """The energy of the gamma that leaves this deposit when it scatters through this angle."""
    bend = np.maximum(1 - cosine, 1e-4)
    return deposit_mev / 2 + np.sqrt(deposit_mev * (deposit_mev / 4 + ELECTRON_MEV / bend))


@register_jitable
def tracked_energy_mev(first_mev: Any, second_mev: Any, second_cosine: Any) -> Any:
    """Gamma-ray tracking: a triple's initial energy, even if the gamma escapes after it."""
    return first_mev + incoming_energy_mev(second_mev, second_cosine)
