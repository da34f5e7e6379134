"""Which spot of a reference delivery, or of the plan, goes with each spot of a field."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial import KDTree

from isowatch.pgt.data import SAME_ENERGY_MEV, SAME_PLACE_MM, Floats, Integers, Shifts, Spots


def partners(spots: Spots, others: Spots) -> Integers:
    """For each spot the row of `others` at its place and energy, or -1.

    Where a place is visited more than once, the spots' numbers decide if they agree throughout,
    and otherwise the order of the visits.
    """
    here, there = _points(spots), _points(others)
    same_number = pd.Index(others.spot).get_indexer(pd.Index(spots.spot))
    found = same_number >= 0
    if (np.abs(here[found] - there[same_number[found]]) <= 1).all() and found.mean() > 0.5:
        return same_number
    places, place_there = np.unique(there, axis=0, return_inverse=True)
    _, place_here = KDTree(places).query(here, p=np.inf, distance_upper_bound=1 + 1e-9)
    return _visits(place_there).get_indexer(_visits(place_here))


def difference(both: Shifts, partner: Integers) -> Shifts:
    """A field's shifts less its reference's, which follow them in `both`.

    Errors that the two have in common, such as the calibration's, cancel.
    """
    field, reference = both[np.arange(len(partner))], both[len(partner) + np.maximum(partner, 0)]
    reasons = field.reasons.copy()
    measured = np.isfinite(field.shift_mm)
    reasons[measured & np.isnan(reference.shift_mm)] = "the reference's spot has no number"
    reasons[measured & (partner < 0)] = "the reference has no such spot"
    return Shifts(
        np.where(partner < 0, np.nan, field.shift_mm - reference.shift_mm),
        np.hypot(field.own_mm, reference.own_mm),
        sparse.csr_array(field.shared_mm - reference.shared_mm),
        reasons,
        both.doubts,
    )


def planned_rows(spots: Spots, planned: Spots) -> Integers:
    """The plan's nearest spot of the same energy, or -1. Repainting may visit one many times."""
    tree = KDTree(_points(planned))
    distance, row = tree.query(_points(spots), p=np.inf, distance_upper_bound=1 + 1e-9)
    return np.where(np.isfinite(distance), row, -1)


def _points(spots: Spots) -> Floats:
    """In units of the tolerances."""
    tolerances = [SAME_PLACE_MM, SAME_PLACE_MM, SAME_ENERGY_MEV]
    return np.column_stack([spots.x_mm, spots.y_mm, spots.beam_energy_mev]) / tolerances


def _visits(place: Integers) -> pd.MultiIndex:
    return pd.MultiIndex.from_arrays([place, pd.Series(place).groupby(place).cumcount()])
