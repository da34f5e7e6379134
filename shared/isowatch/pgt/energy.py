"""Charge to energy, with the photomultiplier's gain followed through the deliveries."""

import numpy as np
from scipy import ndimage

from isowatch.errors import InputError
from isowatch.pgt.data import Events, Floats, Spots, groups

CARBON_MEV = 4.438
# Carbon's and oxygen's lines with their escape peaks, weighted by how clear they usually are.
LINES = {CARBON_MEV: 1.0, 3.927: 0.7, 3.416: 0.5, 6.129: 0.3, 5.618: 0.2, 5.107: 0.1}
STEP = 0.002  # of the histograms, in the logarithm of the charge
SLICE_EVENTS = 20_000
MAX_DRIFT = 0.25
MIN_SIGNIFICANCE = 5.0


def energies_from_charge(events: Events, spots: Spots) -> Floats:
    """Energies in MeV of one detector's events, whose charge is proportional to the energy."""
    assert events.charge is not None
    positive = events.charge[events.charge > 0]
    if not positive.size:
        raise InputError("The events' charges are all zero or negative.")
    lowest = np.log(np.quantile(positive, 0.99)) - 3.0
    edges = lowest + STEP * np.arange(round(4.0 / STEP))
    log_charge = np.log(np.maximum(events.charge, positive.min()))
    when = spots.spot[events.row] if events.clock_s is None else events.clock_s

    field_of_spot = np.unique(spots.field, return_inverse=True)[1]
    fields = [
        rows[np.argsort(when[rows], kind="stable")] for rows in groups(field_of_spot[events.row])
    ]
    slices = [np.array_split(rows, max(1, len(rows) // SLICE_EVENTS)) for rows in fields]
    largest = max((rows for of_field in slices for rows in of_field), key=len)
    anchor = _peaks(log_charge[largest], edges)
    for rows, of_field in zip(fields, slices, strict=True):
        drift = [_drift(_peaks(log_charge[part], edges), anchor) for part in of_field]
        log_charge[rows] -= np.interp(when[rows], [when[part].mean() for part in of_field], drift)
    return np.asarray(CARBON_MEV * np.exp(log_charge - _carbon_line(log_charge, edges)))


def _peaks(log_charge: Floats, edges: Floats) -> Floats:
    """By how many standard deviations each charge stands above its neighbourhood."""
    counts = np.histogram(log_charge, len(edges), (edges[0], edges[-1] + STEP))[0].astype(float)
    width = 0.012 / STEP
    narrow, broad = (ndimage.gaussian_filter1d(counts, sigma) for sigma in (width, 3 * width))
    peaks = (narrow - broad) / np.sqrt((broad + 1) * 0.124 / width)
    # The trigger threshold is an edge that does not move with the gain.
    peaks[: int(np.argmax(counts > 0.2 * broad.max()) + 8 * width)] = 0
    return np.asarray(peaks)


def _drift(peaks: Floats, anchor: Floats) -> float:
    lags = np.arange(1 - len(anchor), len(peaks)) * STEP
    near = np.abs(lags) <= MAX_DRIFT
    return float(lags[near][np.argmax(np.correlate(peaks, anchor, "full")[near])])


def _carbon_line(log_charge: Floats, edges: Floats) -> float:
    centres = edges + STEP / 2
    peaks = _peaks(log_charge, edges)
    # The root keeps one very strong line, such as 0.511 MeV, from outvoting the pattern.
    votes = np.sqrt(np.maximum(peaks - 2, 0))
    score = np.sum(
        [
            weight * np.interp(centres + np.log(line_mev / CARBON_MEV), centres, votes)
            for line_mev, weight in LINES.items()
        ],
        axis=0,
    )
    # Few prompt gammas carry more than 10 MeV.
    possible = centres + np.log(10 / CARBON_MEV) > np.quantile(log_charge, 0.98)
    best = np.argmax(score * (possible & (peaks > MIN_SIGNIFICANCE)))
    if not (possible[best] and peaks[best] > MIN_SIGNIFICANCE):
        raise InputError(
            "The charge spectrum shows no 4.44 MeV line to calibrate on. "
            "Give more events, or a column energy_mev."
        )
    return float(centres[best])
