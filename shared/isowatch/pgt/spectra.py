"""From events to one timing spectrum for each spot, and the paper's corrections to it."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy import ndimage

from isowatch.errors import InputError
from isowatch.pgt.data import BINS, ENERGY_WINDOW_MEV, Events, Floats, Spectra, Spots, groups
from isowatch.pgt.energy import energies_from_charge
from isowatch.pgt.linearity import Ripples, time_bins, true_times

RISE_BIN = 3 * BINS // 8  # where `corrected` puts the rising edge, so that no peak wraps
PEAK_BINS = slice(RISE_BIN - BINS // 8, RISE_BIN + 7 * BINS // 16)  # holds 250 MeV's peak
MIN_READY_BINS = 64


def make_spectra(
    events: Events, spots: Spots, period_ns: float, ripples: Mapping[str, Ripples] | None = None
) -> Spectra:
    """Histogram the events of 3 to 5 MeV. Detectors are brought into step, then added."""
    total = None
    for name, of_detector in events.by_detector():
        if ripples and name not in ripples:
            raise InputError(f"The time non-linearity of detector {name!r} was never measured.")
        kept = _in_window(of_detector, spots)
        correction = ripples[name] if ripples else []
        if kept.counts is None:
            bins = time_bins(true_times(kept.time_ns, correction, period_ns), period_ns)
            counts = np.zeros((len(spots), BINS), np.float32)
            np.add.at(counts.reshape(-1), kept.row.astype(np.int64) * BINS + bins, np.float32(1))
        else:
            counts = _rebinned(kept, len(spots), period_ns, correction)
        total = counts if total is None else _added_in_step(total, counts, spots)
    if total is None or not total.any():
        raise InputError("No event has an energy of 3 to 5 MeV. Is energy_mev in MeV?")
    return Spectra(spots, total, period_ns)


def accumulate_layers(spectra: Spectra) -> Spectra:
    """Add the spots that a field's layers repeat. A sum keeps the number of its first spot."""
    table = spectra.spots.to_frame()
    if "layer" not in table:
        raise InputError("Accumulating repeated layers needs a column layer in the spots table.")
    place = table.round({"x_mm": 0, "y_mm": 0, "beam_energy_mev": 1})
    keys = ["field", "beam_energy_mev", "x_mm", "y_mm"]
    place["visit"] = place.groupby([*keys, "layer"], dropna=False).cumcount()
    repeats = groups(place.groupby([*keys, "visit"]).ngroup().to_numpy())
    spots = replace(
        spectra.spots[np.array([rows[0] for rows in repeats])],
        protons=np.array([spectra.spots.protons[rows].sum() for rows in repeats]),
    )
    counts = np.array([spectra.counts[rows].sum(axis=0) for rows in repeats])
    return Spectra(spots, counts, spectra.period_ns)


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
    """How much later one spectrum is than another, round the period."""
    waves = np.fft.rfft(counts - counts.mean()) * np.fft.rfft(reference).conj()
    waves[24:] = 0  # noise, and any comb that the digitiser leaves in both
    return int(np.argmax(np.fft.irfft(waves, len(counts))))


def _in_window(events: Events, spots: Spots) -> Events:
    energy_mev = events.energy_mev
    if energy_mev is None and events.charge is not None and len(events.row):
        energy_mev = energies_from_charge(events, spots)
    if energy_mev is None:
        return events
    low_mev, high_mev = ENERGY_WINDOW_MEV
    kept = np.flatnonzero((energy_mev >= low_mev) & (energy_mev <= high_mev))
    counts = None if events.counts is None else events.counts[kept]
    return Events(events.row[kept], events.time_ns[kept], counts=counts)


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
    for rows in spots.by_field_and_energy():
        lag = lag_bins(counts[rows].sum(axis=0), total[rows].sum(axis=0))
        total[rows] += np.roll(counts[rows], -lag, axis=1)
    return total
