"""Timing spectra as a detector's list of events, with the faults that preprocessing removes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from isowatch.formats.pgt_tables import Tables
from isowatch.formats.tables import write_table
from isowatch.pgt.data import BINS, Floats, Spots
from isowatch.pgt.spectra import Acquisition
from isowatch.simulate.pgt import Delivery, Setup, mean_counts

SPOT_PERIOD_S, SPOT_DURATION_S = 0.072, 0.069
LINES = {4.438: 1.0, 6.129: 0.35, 2.223: 0.3, 2.0: 0.15}  # MeV, and relative strength
GAIN_SCATTER = 0.03  # between fields
GAIN_SAG, GAIN_SAG_S = 0.06, 2.0  # under load, as a delivery goes on
RIPPLES = {2: 0.02, 5: 0.03, 16: 0.04, 128: 0.05}  # the digitiser's: harmonic, relative amplitude
BEAM_OFF_EVENTS = 1_000_000

_ENERGY_MEV = np.arange(2.0, 8.0, 0.002)  # from the trigger's threshold
_IN_WINDOW = Acquisition().in_window(_ENERGY_MEV)


@dataclass(frozen=True)
class Detector:
    """A CeBr₃ crystal with its photomultiplier, cable and digitiser: the same in every run."""

    number: int

    def digitised(self, time_ns: Floats, period_ns: float) -> Floats:
        turn = 2 * np.pi * time_ns / period_ns
        error = sum(size / k * np.sin(k * (turn + 1 + self.number)) for k, size in RIPPLES.items())
        return np.asarray((time_ns + error * period_ns / (2 * np.pi)) % period_ns)

    def charge(self, energy_mev: Floats, clock_s: Floats, rng: np.random.Generator) -> Floats:
        gain = (2400 + 310 * self.number) * rng.lognormal(0, GAIN_SCATTER)
        return np.asarray(energy_mev * gain * (1 + GAIN_SAG * np.expm1(-clock_s / GAIN_SAG_S)))


def simulate_events(
    setup: Setup,
    delivery: Delivery,
    rng: np.random.Generator,
    detectors: int = 1,
    raw: bool = False,
) -> Iterator[pd.DataFrame]:
    """A table for each detector. `raw` ones have charges, a clock and a non-linear time."""
    deposits = _deposit_spectrum()
    outside_per_inside = deposits[~_IN_WINDOW].sum() / deposits[_IN_WINDOW].sum()
    for number, inside in enumerate(mean_counts(setup, delivery, rng, detectors)):
        # Outside the window, half of the events are background that the window keeps out.
        outside = outside_per_inside * (inside + inside.mean(axis=1, keepdims=True)) / 2
        cells, energies_mev = [], []
        for expected, share in ((inside, deposits * _IN_WINDOW), (outside, deposits * ~_IN_WINDOW)):
            cells.append(np.repeat(np.arange(expected.size), rng.poisson(expected).ravel()))
            energies_mev.append(rng.choice(_ENERGY_MEV, len(cells[-1]), p=share / share.sum()))
        row, time_bin = np.divmod(np.concatenate(cells), BINS)
        spot, energy_mev = delivery.spots.spot[row], np.concatenate(energies_mev)
        cable_ns = 1.3 * number
        time_ns = (time_bin + rng.random(len(row))) * setup.period_ns / BINS + cable_ns
        clock_s = spot * SPOT_PERIOD_S + rng.random(len(row)) * SPOT_DURATION_S
        columns: dict[str, object] = {"field": delivery.spots.field[0], "spot": spot}
        if raw:
            detector = Detector(number)
            columns["time_ns"] = detector.digitised(time_ns, setup.period_ns).round(4)
            columns["charge"] = detector.charge(energy_mev, clock_s, rng).round()
            columns["clock_s"] = clock_s.round(6)
        else:
            columns["time_ns"] = (time_ns % setup.period_ns).round(4)
            columns["energy_mev"] = energy_mev.round(3)
        if detectors > 1:
            columns["detector"] = str(number)
        yield pd.DataFrame(columns).iloc[np.argsort(clock_s)]


def beam_off_events(
    setup: Setup, rng: np.random.Generator, detectors: int
) -> Iterator[pd.DataFrame]:
    for number in range(detectors):
        time_ns = rng.uniform(0, setup.period_ns, BEAM_OFF_EVENTS)
        table = pd.DataFrame({"time_ns": Detector(number).digitised(time_ns, setup.period_ns)})
        yield (table.assign(detector=str(number)) if detectors > 1 else table).round(4)


def write_deliveries(
    stem: Path,
    setup: Setup,
    deliveries: Iterable[Delivery],
    rng: np.random.Generator,
    *,
    detectors: int = 1,
    raw: bool = False,
    suffix: str = "parquet",
) -> Tables:
    """Write STEM_events.SUFFIX, and STEM_spots.csv with the true shifts."""
    tables = Tables(Path(f"{stem}_events.{suffix}"), Path(f"{stem}_spots.csv"))
    spots = []

    def events() -> Iterator[pd.DataFrame]:
        for delivery in deliveries:
            spots.append(delivery.spots)
            yield from simulate_events(setup, delivery, rng, detectors, raw)

    write_table(tables.events, events())
    write_table(tables.spots, Spots.join(spots).to_frame().round(4))
    return tables


def _deposit_spectrum() -> Floats:
    """Each line with its two escape peaks and Compton shelf, on a falling continuum."""
    deposits = 4 * np.exp(-_ENERGY_MEV / 2.5)
    for line_mev, strength in LINES.items():
        for escaped, share in enumerate((0.10, 0.12, 0.07)):
            sigma_mev = 0.015 * line_mev
            offset = (_ENERGY_MEV - line_mev + 0.511 * escaped) / sigma_mev
            deposits += (
                strength * share * np.exp(-(offset**2) / 2) / (sigma_mev * np.sqrt(2 * np.pi))
            )
        deposits += strength * 0.7 / line_mev * (line_mev - 0.25 > _ENERGY_MEV)
    return np.asarray(deposits)
