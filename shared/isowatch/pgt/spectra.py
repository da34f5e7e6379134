"""From events to one timing spectrum for each spot, and the paper's corrections to it."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.spatial import KDTree

from isowatch.errors import InputError
from isowatch.pgt.data import (
    BINS,
    RF_MHZ,
    SAME_PLACE_MM,
    Events,
    Flags,
    Floats,
    Spectra,
    Spots,
    groups,
)
from isowatch.pgt.energy import energies_from_charge
from isowatch.pgt.linearity import Ripples, time_bins, true_times

RISE_BIN = 3 * BINS // 8  # where `corrected` puts the rising edge, so that no peak wraps
PEAK_BINS = slice(RISE_BIN - BINS // 8, RISE_BIN + 7 * BINS // 16)  # holds 250 MeV's peak
MIN_READY_BINS = 64


@dataclass(frozen=True)
class Acquisition:
    """How events become spectra. A model keeps the one that it was fitted with."""

    rf_mhz: float = RF_MHZ
    window_mev: tuple[float, float] = (3.0, 5.0)
    ripples: dict[str, Ripples] = field(default_factory=dict)  # by detector

    def __post_init__(self) -> None:
        if not 10 <= self.rf_mhz <= 500:
            raise InputError(f"The RF must lie between 10 and 500 MHz, not at {self.rf_mhz:g}.")
        if not 0 <= self.window_mev[0] < self.window_mev[1] <= 100:
            raise InputError("The energy window must run upwards, within 0 to 100 MeV.")

    @property
    def period_ns(self) -> float:
        return 1000 / self.rf_mhz

    def in_window(self, energy_mev: Floats) -> Flags:
        return (energy_mev >= self.window_mev[0]) & (energy_mev <= self.window_mev[1])


def make_spectra(events: Events, spots: Spots, acquisition: Acquisition) -> Spectra:
    """Histogram the events in the energy window. Detectors are brought into step, then added."""
    total, period_ns = None, acquisition.period_ns
    for name, kept in sorted(events.by_detector(), key=lambda pair: pair[0]):
        if acquisition.ripples and name not in acquisition.ripples:
            raise InputError(f"The time non-linearity of detector {name!r} was never measured.")
        ripples = acquisition.ripples.get(name, [])
        if kept.charge is not None and len(kept.row):
            kept = kept[acquisition.in_window(energies_from_charge(kept, spots))]
        if kept.counts is None:
            bins = time_bins(true_times(kept.time_ns, ripples, period_ns), period_ns)
            counts = np.zeros((len(spots), BINS), np.float32)
            np.add.at(counts.reshape(-1), kept.row.astype(np.int64) * BINS + bins, np.float32(1))
        else:
            counts = _rebinned(kept, len(spots), period_ns, ripples)
        total = counts if total is None else _added_in_step(total, counts, spots)
    if total is None or not total.any():
        low_mev, high_mev = acquisition.window_mev
        raise InputError(f"No event has {low_mev:g} to {high_mev:g} MeV. Is energy_mev in MeV?")
    return Spectra(spots, total, period_ns, events.detectors)


def check_period(time_ns: Floats, period_ns: float) -> None:
    """Refuse times in another unit, or folded over another RF, which would fold into nonsense."""
    if len(time_ns) < 1000:
        return
    periods = np.ptp(time_ns) / period_ns
    counts = np.histogram(time_ns[:: 1 + len(time_ns) // 200_000], 50)[0]
    # Background that stops dead at both ends shows the period over which it was folded.
    folded = min(counts[0], counts[-1]) > max(0.02 * counts.mean(), 0.5 * min(counts[[3, -4]]))
    in_ps = abs(periods - 1000) < 20
    if (
        periods < 0.05
        or in_ps
        or (folded and periods < 20 and abs(periods - round(periods)) > 0.025)
    ):
        raise InputError(
            f"The times span {periods * period_ns:.4g} ns, but the RF period is {period_ns:.4g} "
            f"ns. Is time_ns in ns, and is the RF {1000 / period_ns:g} MHz (pgt fit --rf-mhz)?"
        )


def accumulate_layers(spectra: Spectra) -> Spectra:
    """Add the spots that a field repeats. A sum keeps the number of its first spot.

    Spots of one `layer` stay apart, even at one place. Without layers, all at a place are added.
    """
    spots = spectra.spots
    repeats = []
    for rows in spots.by_field_and_energy():
        places_mm = np.column_stack([spots.x_mm[rows], spots.y_mm[rows]])
        tree, place = KDTree(places_mm), np.full(len(rows), -1)
        for first in range(len(rows)):  # logged places scatter, so rounding would split some
            if place[first] < 0:
                place[tree.query_ball_point(places_mm[first], SAME_PLACE_MM)] = first
        visit = pd.Series(place).groupby([place, spots.layer[rows]]).cumcount().fillna(0)
        repeats += [rows[same] for same in groups(place + len(rows) * visit.to_numpy(int))]
    repeats.sort(key=lambda rows: rows[0])
    counts = np.array([spectra.counts[rows].sum(axis=0) for rows in repeats])
    return replace(spectra, spots=spots[np.array([rows[0] for rows in repeats])], counts=counts)


def corrected(spectra: Spectra) -> Floats:
    """Counts without phase drift and flat background, as the paper's features take them.

    Each delivery is turned round the period until its rising edge, which the protons' entry makes
    and no range shift moves, lies at `RISE_BIN`. The level before it is subtracted from
    `PEAK_BINS` and the other bins are emptied. Bins stay negative where noise makes them so:
    clipping them would leave much of the background in.
    """
    counts = np.zeros(spectra.counts.shape)
    for rows in spectra.spots.by_field_and_energy():
        rise, _ = peak_edges(spectra.counts[rows].sum(axis=0))
        turned = np.roll(spectra.counts[rows], RISE_BIN - round(rise), axis=1)
        quiet = turned[:, : PEAK_BINS.start]
        share = quiet.mean(axis=1).sum() / max(float(turned.sum()), 1.0)
        counts[rows, PEAK_BINS] = turned[:, PEAK_BINS] - share * turned.sum(axis=1, keepdims=True)
    return counts


def peak_edges(counts: Floats) -> tuple[float, float]:
    """The bins at which one spectrum's peak rises and falls through half its height.

    The fall comes after the rise, past the period's end if the peak wraps.
    """
    bins = len(counts)
    # Sparse spectra need more smoothing to have one peak.
    sigma = bins * np.clip(0.5 / np.sqrt(max(float(counts.sum()), 1.0)), 0.005, 0.04)
    smooth = ndimage.gaussian_filter1d(counts.astype(float), sigma, mode="wrap")
    start = int(np.argmin(ndimage.uniform_filter1d(smooth, bins // 4, mode="wrap")))
    smooth = np.roll(smooth, -start)
    above = np.flatnonzero(smooth >= (smooth.max() + np.quantile(smooth, 0.2)) / 2)
    rise = (start + above[0]) % bins
    return float(rise), float(rise + above[-1] + 1 - above[0])


def lag_bins(counts: Floats, reference: Floats) -> int:
    """How much later one spectrum is than another, or several than several, round the period."""
    waves = np.atleast_2d(np.fft.rfft(counts) * np.fft.rfft(reference).conj()).sum(axis=0)
    waves[24:] = 0  # noise, and any comb that the digitiser leaves in both
    return int(np.argmax(np.fft.irfft(waves, counts.shape[-1])))


def _rebinned(ready: Events, spot_count: int, period_ns: float, ripples: Ripples) -> Floats:
    """Spread ready-made spectra, of any even binning, over `BINS`."""
    assert ready.counts is not None
    starts_ns = np.unique(ready.time_ns)
    bins = round(period_ns / np.median(np.diff(starts_ns))) if len(starts_ns) > 1 else 0
    if not MIN_READY_BINS <= bins <= 8 * BINS:
        raise InputError(
            f"A ready-made spectrum needs {MIN_READY_BINS} to {8 * BINS} even bins in the RF "
            f"period of {period_ns:.3f} ns; these have {bins}. Is time_ns in ns?"
        )
    width_ns = period_ns / bins
    column = np.round((ready.time_ns - starts_ns[0]) / width_ns).astype(int) % bins
    given = np.zeros((spot_count, bins))
    np.add.at(given, (ready.row, column), ready.counts)
    edges_ns = true_times(
        starts_ns[0] % width_ns + width_ns * np.arange(-bins, 2 * bins + 1), ripples, period_ns
    )
    given = np.roll(given, int(starts_ns[0] // width_ns), axis=1)
    wanted_ns = np.linspace(0, period_ns, BINS + 1)
    return np.array(
        [
            np.diff(np.interp(wanted_ns, edges_ns, np.r_[0, np.tile(row, 3).cumsum()]))
            for row in given
        ],
        np.float32,
    )


def _added_in_step(total: Floats, counts: Floats, spots: Spots) -> Floats:
    """One lag for each field: a cable's delay is the same at every energy."""
    for rows in spots.by_field().values():
        layers = [rows[layer] for _, layer in spots[rows].by_energy()]
        sums = (np.array([of[layer].sum(axis=0) for layer in layers]) for of in (counts, total))
        total[rows] += np.roll(counts[rows], -lag_bins(*sums), axis=1)
    return total
