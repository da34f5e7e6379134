"""The Cramér-Rao bound on a spot's range shift, from the simulator's exact spectra."""

from dataclasses import dataclass

import numpy as np

from isowatch.simulate.pgt import Setup, expected_spectra, static_field


@dataclass(frozen=True)
class Bounds:
    """The least standard deviation of an unbiased estimate. Yield and background are free."""

    phase_known_mm: float
    as_delivered_mm: float  # phase and bunch width move as the setup has them, through one field
    phase_free_mm: float  # a spot on its own, with the bunch width known
    all_free_mm: float  # and with the bunch width unknown


def cramer_rao(
    setup: Setup, energy_mev: float, cavity_mm: float = 10.0, events: float = 5000, spots: int = 100
) -> Bounds:
    """`as_delivered_mm` is the root mean square over a static field's spots."""
    bunch_ns = setup.bunch_ns(np.array([energy_mev]))

    def counts(shift_mm: float = 0, phase_ns: float = 0, width: float = 0) -> np.ndarray:
        field = static_field("", energy_mev, cavity_mm + shift_mm, 1, events)
        return np.asarray(
            expected_spectra(setup, field, np.array([phase_ns]), bunch_ns * (1 + width))[0]
        )

    expected = counts()
    nudges = np.diag([0.25, 0.005, 0.01])
    slopes = [(counts(*nudge) - counts(*-nudge)) / (2 * nudge.sum()) for nudge in nudges]
    jacobian = np.array([*slopes, expected, np.ones_like(expected)])
    covariance = np.linalg.inv((jacobian / np.maximum(expected, 1e-6)) @ jacobian.T)[:3, :3]
    information = np.linalg.inv(covariance)

    # One field: a free shift for each spot; a free phase, a drift and a bunch width for all.
    order = np.arange(spots)
    swing = setup.settling_ns**2 * np.exp(-2 * order / setup.settling_spots) / 2
    phases = np.diag(setup.spot_phase_scatter_ns**2 + swing + 1e-10) + 1.0
    phases += setup.drift_ns_per_spot**2 * np.outer(order, order)
    joint = np.kron(information, np.eye(spots))
    joint[spots : 2 * spots, spots : 2 * spots] += np.linalg.inv(phases)
    widths = np.full((spots, spots), setup.bunch_scatter**2) + 1e-10 * np.eye(spots)
    joint[2 * spots :, 2 * spots :] += np.linalg.inv(widths)
    return Bounds(
        phase_known_mm=float(information[0, 0] ** -0.5),
        as_delivered_mm=float(np.sqrt(np.diag(np.linalg.inv(joint))[:spots].mean())),
        phase_free_mm=float(np.sqrt(np.linalg.inv(information[:2, :2])[0, 0])),
        all_free_mm=float(np.sqrt(covariance[0, 0])),
    )
