"""Areas of a field whose range deviates, found at a stated rate of false alarms.

Each candidate is a disc in the beam's eye view, one energy layer, or the whole field. Its shift
is fitted by generalised least squares, so errors that spots share count as such. The thresholds
come from drawing unchanged fields with these very errors.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse, special
from scipy.sparse.linalg import splu
from scipy.spatial import KDTree

from isowatch.pgt.data import SAME_ENERGY_MEV, Flags, Floats, Integers, Shifts, Spots, groups

FALSE_ALARM_RATE = 0.04
RADII_MM = (10.0, 17.0, 25.0, 35.0, 50.0)
EDGE_MM = 3.0  # the logistic edge of a pencil beam whose σ is 5 mm
STATED_RADIUS_MM = 25.0  # of the area for which the field's sensitivity is given
UNDETECTABLE_MM = 999.0
DRAWS = 1000
MAX_AREAS = 6


@dataclass(frozen=True)
class Area:
    x_mm: float
    y_mm: float
    diameter_mm: float | None  # None for a whole layer or field
    energies_mev: tuple[float, float]
    range_shift_mm: float
    uncertainty_mm: float
    spots: tuple[int, ...]


@dataclass(frozen=True)
class Search:
    areas: tuple[Area, ...]  # the clearest first
    # The shift of an area 50 mm across that is found nine times in ten, where that is hardest.
    detectable_mm: float


def mean_shift(shifts: Shifts) -> tuple[float, float]:
    """The mean of numbered spots, weighted by what each one's counts say, and its uncertainty."""
    weights = shifts.own_mm**-2 / np.sum(shifts.own_mm**-2)
    errors_mm = np.r_[weights * shifts.own_mm, weights @ shifts.shared_mm]
    return float(weights @ shifts.shift_mm), float(np.linalg.norm(errors_mm))


def find_areas(spots: Spots, shifts: Shifts, false_alarm_rate: float = FALSE_ALARM_RATE) -> Search:
    """An unchanged field shows any area at `false_alarm_rate`."""
    shares, discs = _candidates(spots)
    numbered = np.isfinite(shifts.shift_mm)
    shifts = replace(
        shifts,
        shift_mm=np.where(numbered, shifts.shift_mm, 0),
        own_mm=np.where(numbered, shifts.own_mm, 1),
    )
    errors = _Errors(shifts, numbered)
    information = errors.information(shares)
    thresholds = _thresholds(shares, information, discs[:, 2], errors, false_alarm_rate)
    needed_mm = (thresholds + special.ndtri(0.9)) / np.sqrt(information)
    detectable_mm = min(float(needed_mm[_stated(shares, discs)].max()), UNDETECTABLE_MM)

    areas: list[Area] = []
    while len(areas) < MAX_AREAS:
        pull = shares @ errors.solve(shifts.shift_mm[:, None])[:, 0]
        z = np.abs(pull) / np.sqrt(information)
        best = int(np.argmax(z * (z > thresholds)))
        if z[best] <= thresholds[best]:
            break
        share = shares[[best]].toarray()[0] * errors.used
        inside = spots[share >= share.max() / 2]
        x_mm, y_mm, radius_mm, _ = discs[best].tolist()
        whole = np.isinf(radius_mm)
        areas.append(
            Area(
                x_mm=float(inside.x_mm.mean()) if whole else x_mm,
                y_mm=float(inside.y_mm.mean()) if whole else y_mm,
                diameter_mm=None if whole else 2 * radius_mm,
                energies_mev=(
                    float(inside.beam_energy_mev.min()),
                    float(inside.beam_energy_mev.max()),
                ),
                range_shift_mm=float(pull[best] / information[best]),
                uncertainty_mm=float(information[best] ** -0.5),
                spots=tuple(inside.spot.tolist()),
            )
        )
        # Go on without its spots: subtracting a disc would leave a ring where it fits badly.
        errors = _Errors(shifts, errors.used & (share == 0))
        information = errors.information(shares)
    return Search(tuple(areas), detectable_mm)


class _Errors:
    """The inverse of the used spots' covariance, by Woodbury's identity."""

    def __init__(self, shifts: Shifts, used: Flags) -> None:
        self.used = used
        self.weights = used * shifts.own_mm**-2
        # A column of zeros keeps the matrix from being empty.
        shared_mm = sparse.hstack([shifts.shared_mm, sparse.csr_array((len(used), 1))], "csr")
        self.shifts = replace(shifts, shared_mm=shared_mm)
        self.weighted = sparse.diags_array(self.weights) @ shared_mm
        inner = sparse.eye_array(shared_mm.shape[1]) + shared_mm.T @ self.weighted
        self.inner = splu(inner.tocsc())

    def solve(self, columns: Floats) -> Floats:
        amounts = self.inner.solve(self.weighted.T @ columns)
        return np.asarray(self.weights[:, None] * columns - self.weighted @ amounts)

    def information(self, shares: sparse.csr_array) -> Floats:
        blocks = (shares[start : start + 1000] for start in range(0, shares.shape[0], 1000))
        overlaps = ((block @ self.weighted).toarray() for block in blocks)
        lost = np.concatenate([np.vecdot(part, self.inner.solve(part.T).T) for part in overlaps])
        return np.asarray(np.maximum(shares.power(2) @ self.weights - lost, 1e-12))

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        own_mm, shared_mm = self.shifts.own_mm, self.shifts.shared_mm
        own = own_mm[:, None] * rng.standard_normal((len(own_mm), count))
        return np.asarray(own + shared_mm @ rng.standard_normal((shared_mm.shape[1], count)))


def _thresholds(
    shares: sparse.csr_array, information: Floats, radius_mm: Floats, errors: _Errors, rate: float
) -> Floats:
    """Each size gets a like part of the false alarms, or the many small discs would take all."""
    rng = np.random.default_rng(0)
    radii_mm, size = np.unique(radius_mm, return_inverse=True)
    scaled = (sparse.diags_array(information**-0.5) @ shares).astype(np.float32)
    by_size = [scaled[np.flatnonzero(size == index)] for index in range(len(radii_mm))]
    largest = []
    for _ in range(max(DRAWS, round(40 / rate)) // 250):
        noise = errors.solve(errors.draw(rng, 250)).astype(np.float32)
        largest.append([np.abs(part @ noise).max(axis=0) for part in by_size])
    peaks = np.hstack(largest)
    usual = np.quantile(peaks, 0.9, axis=1)
    return np.asarray(usual[size] + np.quantile((peaks - usual[:, None]).max(axis=0), 1 - rate))


def _stated(shares: sparse.csr_array, discs: Floats) -> Integers:
    """The discs of the stated size at each depth, but for those that hang over the rim."""
    rows = np.flatnonzero(discs[:, 2] == STATED_RADIUS_MM)
    if not len(rows):
        return np.array([0])  # the whole field is smaller
    spots = shares[rows].sum(axis=1)
    depths = groups(discs[rows, 3])
    return np.concatenate([rows[at][spots[at] >= 0.9 * np.median(spots[at])] for at in depths])


def _candidates(spots: Spots) -> tuple[sparse.csr_array, Floats]:
    """The share of each spot that each candidate shifts, and its x, y, radius and layers' spots."""
    layers = [rows for _, rows in spots.by_energy()]
    everything = np.arange(len(spots))
    # A change at some depth shifts only the spots that reach it.
    cuts_mev = np.unique(np.quantile(spots.beam_energy_mev, [0, 0.5, 0.8], method="lower"))
    deep = [np.flatnonzero(spots.beam_energy_mev >= cut - 2 * SAME_ENERGY_MEV) for cut in cuts_mev]
    wholes = [everything, *deep[1:], *layers] if len(layers) > 1 else [everything]
    parts = [
        (_row(rows, len(spots)), np.array([[np.nan, np.nan, np.inf, len(rows)]])) for rows in wholes
    ]
    places_mm = np.column_stack([spots.x_mm, spots.y_mm])
    width_mm = np.linalg.norm(np.ptp(places_mm, axis=0))
    for rows in deep if len(layers) > 1 else [everything]:
        parts += [_discs(places_mm, rows, radius) for radius in RADII_MM if radius < width_mm / 2]
    shares, discs = zip(*parts, strict=True)
    return sparse.csr_array(sparse.vstack(shares)), np.concatenate(discs)


def _row(rows: Integers, count: int) -> sparse.coo_array:
    return sparse.coo_array((np.ones(len(rows)), (0 * rows, rows)), shape=(1, count))


def _discs(places_mm: Floats, rows: Integers, radius_mm: float) -> tuple[sparse.coo_array, Floats]:
    step_mm = 3 + radius_mm / 8
    centres_mm = np.unique(np.round(places_mm[rows] / step_mm), axis=0) * step_mm + 0.0
    near = KDTree(centres_mm).sparse_distance_matrix(
        KDTree(places_mm[rows]), radius_mm + 3 * EDGE_MM, output_type="ndarray"
    )
    shares = sparse.coo_array(
        (special.expit((radius_mm - near["v"]) / EDGE_MM), (near["i"], rows[near["j"]])),
        shape=(len(centres_mm), len(places_mm)),
    )
    return shares, np.hstack([centres_mm, np.tile([radius_mm, len(rows)], (len(centres_mm), 1))])
