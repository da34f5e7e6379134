"""The prompt gamma timing experiment: pencil beams in PMMA, seen by an uncollimated detector."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import special

from isowatch.errors import InputError
from isowatch.pgt.data import BINS, LIGHT_MM_PER_NS, RF_MHZ, Floats, Spectra, Spots

PROTON_MEV = 938.272
ENERGY_LIMITS_MEV = (70.0, 250.0)
PHANTOM_RADIUS_MM = 75.0
ATTENUATION_PER_MM = 0.0037  # of 4 MeV gammas in PMMA
DENSE_INSERT_MM = 30.0  # a negative shift comes from this much denser material
DEPTH_STEPS = 300
PAPER_ENERGIES_MEV = (162.0, 227.0)
PAPER_CAVITIES_MM = (0.0, 5.0, 10.0, 20.0)


@dataclass(frozen=True)
class Setup:
    """Scatters are standard deviations. The defaults are as hard as the paper's experiment."""

    rf_mhz: float = RF_MHZ
    detector_angle_deg: float = 130.0
    detector_distance_mm: float = 400.0  # from the beam axis at half the range
    cavity_depth: float = 0.6  # as a share of the range
    spot_sigma_mm: float = 5.0
    bunch_sigma_ns: float = 0.23  # at 227 MeV, with the detector's resolution
    bunch_growth_per_mev: float = 0.015  # relative, as the degrader lowers the energy
    delayed_share: float = 0.1  # gammas from secondaries, or scattered on their way out
    delay_ns: float = 0.25
    flat_background: float = 0.45  # shares of the events in the energy window
    neutron_background: float = 0.05
    background_scatter: float = 0.1  # relative, between fields
    yield_scatter: float = 0.03  # relative, between spots
    bunch_scatter: float = 0.005  # relative, between fields
    phase_ns: float = 8.0  # the peak wraps round the period's end
    field_phase_scatter_ns: float = 0.15
    drift_ns_per_spot: float = 0.00005
    spot_phase_scatter_ns: float = 0.01
    settling_ns: float = 0.15  # the phase swings by this much at a delivery's start
    settling_spots: float = 8.0  # and dies away by 1/e in this many spots

    @property
    def period_ns(self) -> float:
        return 1000 / self.rf_mhz

    def bunch_ns(self, energy_mev: Floats) -> Floats:
        return self.bunch_sigma_ns * (1 + self.bunch_growth_per_mev * (227 - energy_mev))


@dataclass(frozen=True)
class Delivery:
    """A field as planned, with what lies in each spot's way."""

    spots: Spots  # `range_shift_mm` is the mean over the spot's protons
    events: Floats  # expected in the energy window
    cavity_mm: Floats
    share_through_cavity: Floats


def range_mm(energy_mev: Floats) -> Floats:
    """R80 in PMMA: a Bragg-Kleeman power law through Geant4's values at 162 and 227 MeV."""
    return 156.19 * (energy_mev / 162) ** 1.719


def emission(
    energy_mev: Floats, cavity_mm: Floats, cavity_depth: float
) -> tuple[Floats, Floats, Floats]:
    """Depth in mm, proton arrival in ns and relative gamma yield, along each spot's path."""
    full_mm = range_mm(energy_mev)[:, None]
    step_mm = full_mm / DEPTH_STEPS
    material_mm = (np.arange(DEPTH_STEPS) + 0.5) * step_mm
    left_mm = full_mm - material_mm
    gamma = 1 + 162 * (left_mm / 156.19) ** (1 / 1.719) / PROTON_MEV
    speed = LIGHT_MM_PER_NS * np.sqrt(1 - gamma**-2)
    # Air adds path within one step; a dense insert takes it away over its thickness.
    thickness_mm = np.where(cavity_mm[:, None] < 0, DENSE_INSERT_MM - cavity_mm[:, None], step_mm)
    start_mm = np.round(cavity_depth * DEPTH_STEPS) * step_mm - thickness_mm / 2
    passed = np.clip((material_mm - start_mm) / thickness_mm, 0, 1)
    depth_mm = material_mm + cavity_mm[:, None] * passed
    arrival_ns = np.cumsum(np.diff(depth_mm, axis=1, prepend=0) / speed, axis=1)
    # The cross-sections peak at 10 to 40 MeV and vanish just short of the range.
    gammas = (1 + 0.6 * np.exp(-left_mm / 25)) * special.expit((left_mm - 2.5) / 1.5)
    return depth_mm, arrival_ns, gammas


def expected_spectra(
    setup: Setup, delivery: Delivery, phase_ns: Floats, bunch_ns: Floats, background: float = 1.0
) -> Floats:
    """The mean counts in each spot's bins."""
    spots, share = delivery.spots, delivery.share_through_cavity[:, None]
    omega = 2 * np.pi * np.arange(BINS // 2 + 1) / setup.period_ns
    waves = share * _seen_waves(setup, spots, delivery.cavity_mm)
    if (share < 1).any():
        waves += (1 - share) * _seen_waves(setup, spots, np.zeros(len(spots)))
    waves *= 1 - setup.delayed_share + setup.delayed_share / (1 + 1j * omega * setup.delay_ns)
    waves *= (1 - setup.flat_background - setup.neutron_background) / waves[:, :1]
    waves += background * setup.neutron_background * np.exp(-5j * omega - (1.5 * omega) ** 2 / 2)
    waves[:, 0] += background * setup.flat_background
    waves *= np.exp(-1j * np.outer(phase_ns, omega) - np.outer(bunch_ns, omega) ** 2 / 2)
    return np.maximum(np.fft.irfft(waves / waves[:, :1]) * delivery.events[:, None], 0)


def simulate_spectra(setup: Setup, delivery: Delivery, rng: np.random.Generator) -> Spectra:
    """One delivery as one detector with a perfect digitiser would record it."""
    counts = rng.poisson(next(mean_counts(setup, delivery, rng)))
    return Spectra(delivery.spots, counts.astype(np.float32), setup.period_ns)


def mean_counts(
    setup: Setup, delivery: Delivery, rng: np.random.Generator, detectors: int = 1
) -> Iterator[Floats]:
    """Draw the accelerator's state, and give what each detector of a ring expects from it."""
    spots, order = delivery.spots, delivery.spots.spot
    swing = np.exp(-order / setup.settling_spots) * np.cos(2 * np.pi * (order / 9 + rng.random()))
    phase_ns = (
        rng.normal(setup.phase_ns, setup.field_phase_scatter_ns)
        + rng.normal(0, setup.drift_ns_per_spot) * order
        + rng.normal(0, setup.spot_phase_scatter_ns, len(spots))
        + setup.settling_ns * swing
        + 0.02 * (227 - spots.beam_energy_mev)  # slower protons leave the beam line later
    )
    bunch_ns = setup.bunch_ns(spots.beam_energy_mev) * rng.lognormal(0, setup.bunch_scatter)
    background = rng.lognormal(0, setup.background_scatter)
    yields = rng.lognormal(0, setup.yield_scatter, (len(spots), 1))
    for detector in range(detectors):
        place_mm = (spots.x_mm + 1j * spots.y_mm) * np.exp(-2j * np.pi * detector / detectors)
        turned = replace(delivery, spots=replace(spots, x_mm=place_mm.real, y_mm=place_mm.imag))
        yield yields * expected_spectra(setup, turned, phase_ns, bunch_ns, background)


def static_field(
    name: str, energy_mev: float, cavity_mm: float | Floats, spots: int = 100, events: float = 5000
) -> Delivery:
    """A central pencil beam, pulsed in spots of 10⁹ protons."""
    zeros = np.zeros(spots)
    return _delivery(name, energy_mev, zeros, zeros, zeros + events, zeros + cavity_mm, zeros + 1)


def scanned_field(
    setup: Setup,
    name: str,
    energy_mev: float,
    cavity_mm: float,
    *,
    diameter_mm: float = 50.0,
    centre_mm: tuple[float, float] = (0.0, 0.0),
    side: int = 15,
    layers: int = 1,
    inner_events: float = 500.0,
) -> Delivery:
    """The paper's layer: 80 mm square at 15 spots a side, 500 events inside, 2,000 at the rim."""
    row, column = np.divmod(np.tile(np.arange(side**2), layers), side)
    column = np.where(row % 2, side - 1 - column, column)
    x_mm, y_mm = ((index - (side - 1) / 2) * 80 / 14 for index in (column, row))
    on_rim = (np.minimum(row, column) == 0) | (np.maximum(row, column) == side - 1)
    share = _share_through(setup, x_mm - centre_mm[0], y_mm - centre_mm[1], diameter_mm)
    events = np.where(on_rim, 2000.0, inner_events)
    layer = np.repeat(np.arange(layers), side**2)
    return _delivery(name, energy_mev, x_mm, y_mm, events, 0 * x_mm + cavity_mm, share, layer)


def planned_field(
    setup: Setup, name: str, planned: Spots, weight: Floats, cavity_mm: float
) -> Delivery:
    """A plan's beam, with 1,000 events in its median spot, through a central cavity of 50 mm."""
    x_mm, y_mm = planned.x_mm, planned.y_mm
    share = _share_through(setup, x_mm, y_mm, 50.0)
    events = 1000 * weight / np.median(weight)
    energy_mev, cavities_mm = planned.beam_energy_mev, np.full(len(planned), cavity_mm)
    return _delivery(name, energy_mev, x_mm, y_mm, events, cavities_mm, share, planned.layer)


def calibration_fields(
    energies_mev: tuple[float, ...] = PAPER_ENERGIES_MEV,
    cavities_mm: tuple[float, ...] = PAPER_CAVITIES_MM,
    spots: int = 100,
    events: float = 5000,
) -> list[Delivery]:
    """The paper's static experiment: a field for each energy and cavity."""
    return [
        static_field(f"{energy_mev:g}MeV_{cavity_mm:g}mm", energy_mev, cavity_mm, spots, events)
        for energy_mev in energies_mev
        for cavity_mm in cavities_mm
    ]


def _share_through(setup: Setup, x_mm: Floats, y_mm: Floats, diameter_mm: float) -> Floats:
    """Of a Gaussian spot's protons, through a disc round x = y = 0."""
    squares = np.square([np.full(len(x_mm), diameter_mm / 2), np.hypot(x_mm, y_mm)])
    radius, distance = squares / setup.spot_sigma_mm**2
    return np.asarray(special.chndtr(radius, 2, distance))


def _delivery(
    name: str,
    energy_mev: float | Floats,
    x_mm: Floats,
    y_mm: Floats,
    events: Floats,
    cavity_mm: Floats,
    share: Floats,
    layer: np.ndarray | int = 0,
) -> Delivery:
    if not np.all((energy_mev >= ENERGY_LIMITS_MEV[0]) & (energy_mev <= ENERGY_LIMITS_MEV[1])):
        raise InputError("The simulator covers beam energies of 70 to 250 MeV.")
    if not (np.abs(cavity_mm) <= 50).all():
        raise InputError("The simulator covers range shifts of up to 50 mm either way.")
    table = {
        "field": name,
        "spot": np.arange(len(x_mm)),
        "x_mm": x_mm,
        "y_mm": y_mm,
        "beam_energy_mev": energy_mev,
        "range_shift_mm": cavity_mm * share,
        "layer": layer,
    }
    return Delivery(Spots.from_frame(pd.DataFrame(table)), events, cavity_mm, share)


def _seen_waves(setup: Setup, spots: Spots, cavity_mm: Floats) -> np.ndarray:
    """Fourier coefficients of the gammas' arrival at the detector, for an instant bunch."""
    depth_mm, arrival_ns, gammas = emission(spots.beam_energy_mev, cavity_mm, setup.cavity_depth)
    angle = np.radians(setup.detector_angle_deg)
    middle_mm = range_mm(spots.beam_energy_mev)[:, None] / 2
    along_mm = middle_mm + setup.detector_distance_mm * np.cos(angle) - depth_mm
    across_mm = np.hypot(setup.detector_distance_mm * np.sin(angle) - spots.x_mm, spots.y_mm)[
        :, None
    ]
    flight_mm = np.hypot(along_mm, across_mm)
    # The share of the flight inside the phantom, left through its side or its front.
    inside = np.minimum(PHANTOM_RADIUS_MM / across_mm, depth_mm / np.maximum(-along_mm, 1e-9))
    seen = gammas * np.exp(-ATTENUATION_PER_MM * inside * flight_mm) / flight_mm**2
    time_ns = arrival_ns + (flight_mm - setup.detector_distance_mm) / LIGHT_MM_PER_NS
    lower, upper_share = np.divmod(time_ns * BINS / setup.period_ns, 1)
    counts = np.zeros((len(spots), BINS))
    rows = np.arange(len(spots))[:, None]
    np.add.at(counts, (rows, lower.astype(int) % BINS), seen * (1 - upper_share))
    np.add.at(counts, (rows, (lower.astype(int) + 1) % BINS), seen * upper_share)
    return np.fft.rfft(counts)
