"""The default estimator on a second generator, which shares no code or formula with the simulator.

python ops/benchmarks/pgt_second_generator.py [--repeats 6] [--seed 1000] [CASE...]
"""

import argparse
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from isowatch.errors import InputError
from isowatch.pgt.data import BINS, Spectra, Spots
from isowatch.pgt.model import fit_model
from isowatch.pgt.spectra import Acquisition


@dataclass(frozen=True)
class Toy:
    change: str = "gap"  # or the path's "density", the protons' "range", or a bell's "moments"
    gap_at: float = 0.5
    energy_mev: float = 162.0
    angle_deg: float = 130.0
    rf_mhz: float = 106.3
    end_peak: float = 1.5  # of the emission
    bunch_ns: float = 0.2
    second_bunch: float = 0.0  # a share of the protons, 2.5 σ late
    background: float = 0.15
    background_wave: float = 0.0
    ripple: float = 0.0  # of the digitiser, uncorrected
    field_phase_ns: float = 0.1
    drift_ns: float = 0.0  # over a field
    jitter_ns: float = 0.0
    settling_ns: float = 0.0
    field_width: float = 0.0
    spot_width: float = 0.0
    events: float = 5000
    event_scatter: float = 0.1
    calibration_mm: tuple[float, ...] = (0, 5, 10, 20)
    calibration_spots: int = 70
    test_spots: int = 40
    mixed: bool = False  # each spot of a field has a shift of its own

    @property
    def period_ns(self):
        return 1000 / self.rf_mhz

    def arrivals(self, shift_mm):
        """Time and weight of each slice's gammas, with a speed that goes as a root of the range."""
        full_mm = 0.0185 * self.energy_mev**1.77
        along = (np.arange(600) + 0.5) / 600
        if self.change == "moments":
            z = np.linspace(-4, 4, 600)
            return 2 + 0.006 * shift_mm + (0.5 + 0.003 * shift_mm) * z, np.exp(-(z**2) / 2)
        length_mm = full_mm + shift_mm * (self.change != "gap")
        range_mm = full_mm + shift_mm * (self.change == "range")
        speed = 156.5 * (range_mm * (1 - along) / 150.6) ** 0.24
        steps_mm = np.full(600, length_mm / 600)
        steps_mm[int(600 * self.gap_at)] += shift_mm * (self.change == "gap")
        depth_mm = steps_mm.cumsum() - full_mm / 2
        flight_mm = np.abs(500 * np.exp(1j * np.radians(self.angle_deg)) - depth_mm)
        weight = (1 + self.end_peak * along**6) * (along < 0.985) / flight_mm**2
        return (steps_mm / speed).cumsum() + flight_mm / 299.8, weight

    def shares(self, shift_mm, phase_ns=0.0, width=1.0, background=1.0):
        """Of a spot's events in each bin, by summing a bunch for every slice."""
        time_ns, weight = self.arrivals(shift_mm)
        place = (time_ns + phase_ns) / self.period_ns * BINS
        sharp = np.bincount(np.floor(place).astype(int) % BINS, weight * (1 - place % 1), BINS)
        sharp += np.bincount((np.floor(place).astype(int) + 1) % BINS, weight * (place % 1), BINS)
        turn = np.fft.fftfreq(BINS)
        z = turn * self.period_ns / (self.bunch_ns * width)
        bunch = np.exp(-(z**2) / 2) + self.second_bunch * np.exp(-((z - 2.5) ** 2) / 2)
        peak = np.maximum(np.fft.irfft(np.fft.rfft(sharp) * np.fft.rfft(bunch)), 0)
        wave = 1 + self.background_wave * np.cos(2 * np.pi * (turn - phase_ns / self.period_ns))
        mix = (1 - self.background) * peak / peak.sum() + background * self.background * wave / BINS
        mix *= 1 + self.ripple * (np.sin(2 * np.pi * 8 * turn) + np.sin(2 * np.pi * 3 * turn + 1))
        return mix / mix.sum()

    def field(self, name, shifts_mm, rng):
        order = np.arange(len(shifts_mm))
        phases_ns = (
            rng.normal(5.5, self.field_phase_ns)
            + rng.normal(0, self.drift_ns) * order / len(order)
            + rng.normal(0, self.jitter_ns, len(order))
            + self.settling_ns * np.exp(-order / 10) * np.sin(order / 1.3)
        )
        widths = rng.lognormal(0, self.field_width) * rng.lognormal(0, self.spot_width, len(order))
        background = rng.uniform(0.7, 1.3)
        shares = [
            self.shares(*spot, background)
            for spot in zip(shifts_mm, phases_ns, widths, strict=True)
        ]
        events = self.events * rng.lognormal(0, self.event_scatter, (len(order), 1))
        table = {"field": name, "spot": order, "x_mm": 0, "y_mm": 0, "range_shift_mm": shifts_mm}
        spots = Spots.from_frame(pd.DataFrame(table).assign(beam_energy_mev=self.energy_mev))
        return Spectra(spots, rng.poisson(events * shares).astype(np.float32), self.period_ns)

    def calibration(self, rng):
        shifts_mm = np.repeat(self.calibration_mm, self.calibration_spots).astype(float)
        if self.mixed:
            shifts_mm = rng.uniform(shifts_mm.min(), shifts_mm.max(), len(shifts_mm))
        fields = shifts_mm.reshape(-1, self.calibration_spots)
        return Spectra.join([self.field(f"c{i}", mm, rng) for i, mm in enumerate(fields)])

    def bounds_mm(self):
        """Cramér-Rao at 10 mm: with phase and bunch width known, and with both free."""
        point, nudges = np.array([10.0, 0, 1, 1]), np.diag([0.5, 0.01, 0.02, 0.1])
        slopes = np.array(
            [(self.shares(*point + n) - self.shares(*point - n)) / (2 * n.sum()) for n in nudges]
        )
        information = self.events * (slopes / (self.shares(*point) + 1e-9)) @ slopes.T
        information += 1e-9 * np.eye(4)
        return [np.linalg.inv(information[np.ix_(k, k)])[0, 0] ** 0.5 for k in ([0, 3], range(4))]


CASES = {
    "plain": Toy(),
    "227 MeV, narrow bunch, no background": Toy(energy_mev=227, bunch_ns=0.08, background=0),
    "100 MeV, wide bunch": Toy(energy_mev=100, bunch_ns=0.45),
    "shallow gap": Toy(gap_at=0.15),
    "deep gap": Toy(gap_at=0.9, energy_mev=227),
    "density change": Toy(change="density"),
    "range change": Toy(change="range", energy_mev=227, end_peak=4),
    "forward detector, 72.8 MHz": Toy(angle_deg=60, rf_mhz=72.8, energy_mev=200),
    "double bunch, waving background": Toy(second_bunch=0.3, background=0.5, background_wave=0.3),
    "uncorrected ripple, any phase": Toy(ripple=0.03, field_phase_ns=3),
    "uncorrected ripple": Toy(ripple=0.03),
    "gap at the entrance": Toy(gap_at=0.03, bunch_ns=0.3),
    "Gaussian peak that widens": Toy(change="moments"),
    "Gaussian peak, restless width": Toy(change="moments", field_width=0.05, jitter_ns=0.01),
    "jitter of 100 ps": Toy(jitter_ns=0.1, change="range", bunch_ns=0.3, field_width=0.02),
    "restless phase": Toy(drift_ns=0.05, jitter_ns=0.02, settling_ns=0.2),
    "restless width": Toy(field_width=0.08, spot_width=0.03),
    "restless width, density change": Toy(field_width=0.08, change="density", bunch_ns=0.3),
    "own shift for each spot": Toy(mixed=True, field_width=0.03, event_scatter=0.5),
    "two shifts of 15 spots": Toy(calibration_mm=(0, 20), calibration_spots=15),
    "24 short fields": Toy(calibration_mm=(-10, 0, 10, 20) * 6, calibration_spots=8, test_spots=5),
    "500 events": Toy(events=500),
    "100,000 events": Toy(events=100_000, calibration_spots=20),
}
TEST_SHIFTS_MM = (-5, 0, 2.5, 7.5, 12.5, 17.5, 25)


def trial(toy, rng):
    """Fit on one calibration, and give the errors, uncertainties and doubts of new fields."""
    model, _ = fit_model(toy.calibration(rng), Acquisition(toy.rf_mhz))
    rows = []
    for shift_mm in TEST_SHIFTS_MM:
        truth_mm = (
            rng.uniform(-5, 25, toy.test_spots) if toy.mixed else np.full(toy.test_spots, shift_mm)
        )
        found = model.estimate(toy.field("test", truth_mm, rng))
        columns = {"error": found.shift_mm - truth_mm, "stated": found.uncertainty_mm}
        rows.append(pd.DataFrame(columns).assign(doubted=bool(found.doubts), shift=shift_mm))
    return pd.concat(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--repeats", type=int, default=6)
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    print("| case | bound, known | bound, free | RMSE | 95% holds | no number | doubted |")
    for name in options.cases:
        toy = CASES[name]
        try:
            seeds = range(options.seed, options.seed + options.repeats)
            spots = pd.concat(trial(toy, np.random.default_rng(seed)) for seed in seeds)
        except InputError as error:
            print(f"| {name} | refused: {error} |")
            continue
        known_mm, free_mm = replace(toy, background=toy.background + 1e-4).bounds_mm()
        given = spots.dropna()
        print(
            f"| {name} | {known_mm:.2f} | {free_mm:.2f} | {np.sqrt(np.mean(given.error**2)):.2f} | "
            f"{np.mean(given.error.abs() < 1.96 * given.stated):.1%} | "
            f"{spots.error.isna().mean():.1%} | {spots.doubted.mean():.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
