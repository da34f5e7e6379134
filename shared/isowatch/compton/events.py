"""Events and their classes.

Events are an array `hits[event, slot, (energy_mev, x_mm, y_mm, z_mm)]` with three slots. The third
slot of a double is NaN.
"""

from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from isowatch.compton.camera import Crystals

Hits = NDArray[np.float32]
Labels = NDArray[np.int64]  # indices into CLASSES
Floats = NDArray[np.float32]

# Row k lists the slots of the first, second and third interaction under the k-th ordering.
TRIPLE_ORDERINGS = np.array(list(permutations(range(3))))
DOUBLE_ORDERINGS = np.array([(0, 1, 2), (1, 0, 2)])

TRIPLE_CLASSES = (
    *(f"{a}{b}{c}" for a, b, c in TRIPLE_ORDERINGS + 1),
    *(f"{a}{b}4" for a, b, _ in TRIPLE_ORDERINGS + 1),
    "444",
)
DOUBLE_CLASSES = ("12", "21", "44")
CLASSES = TRIPLE_CLASSES + DOUBLE_CLASSES
FALSE_TRIPLE, FIRST_DOUBLE, FALSE_DOUBLE = (CLASSES.index(name) for name in ("444", "12", "44"))

# For each class: its slots in the order of interaction, and how many of them one gamma made.
CLASS_SLOTS = np.vstack(
    [TRIPLE_ORDERINGS, TRIPLE_ORDERINGS, [(0, 1, 2)], DOUBLE_ORDERINGS, [(0, 1, 2)]]
)
CLASS_RELATED_HITS = np.array([len(name.replace("4", "")) for name in CLASSES])

MAX_DEPOSIT_MEV = 20.0  # no nucleus in tissue gives a gamma near this
FACE_TOLERANCE_MM = 2.0  # position blur can put a hit this far outside its crystal
SPLIT_MM = 0.6  # closer hits at one depth are one deposit that two pixels shared
SAME_DEPTH_MM = 0.002
TRACK_MM = 2.5  # closer hits are mostly one electron's track, and too close to aim a cone


def is_double(hits: Hits) -> NDArray[np.bool_]:
    return np.isnan(hits[:, 2, 0])


def has_impossible_energy(hits: Hits) -> NDArray[np.bool_]:
    energy_mev = hits[:, :, 0]
    return in_any_slot((energy_mev <= 0) | (energy_mev > MAX_DEPOSIT_MEV))


def lies_outside(hits: Hits, crystals: Crystals) -> NDArray[np.bool_]:
    """Whether an event has a hit beyond the camera's outer faces."""
    outside = np.zeros(hits.shape[:2], dtype=bool)
    for axis, faces_mm in enumerate(crystals.faces, start=1):
        outside |= hits[:, :, axis] < faces_mm[0] - FACE_TOLERANCE_MM
        outside |= hits[:, :, axis] > faces_mm[-1] + FACE_TOLERANCE_MM
    return in_any_slot(outside)


def in_any_slot(flags: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(flags[:, 0] | flags[:, 1] | flags[:, 2])


def separations_mm(hits: Hits) -> Floats:
    """Column k holds the distance between the two hits other than the k-th."""
    between_mm = hits[:, [1, 0, 0], 1:] - hits[:, [2, 2, 1], 1:]
    return np.asarray(np.sqrt(np.einsum("nki,nki->nk", between_mm, between_mm)))


def has_split_deposit(hits: Hits) -> NDArray[np.bool_]:
    same_depth = np.abs(hits[:, [1, 0, 0], 2] - hits[:, [2, 2, 1], 2]) < SAME_DEPTH_MM
    return in_any_slot(same_depth & (separations_mm(hits) < SPLIT_MM))


def reordered(hits: Hits, slots: NDArray[np.int64]) -> Hits:
    return hits[np.arange(len(hits))[:, None], slots]


def merge_deposits(hits: Hits, within_mm: float = TRACK_MM) -> Hits:
    """Join close hits, in the earlier one's place. What is left as a single becomes all NaN."""
    apart_mm = np.nan_to_num(separations_mm(hits), nan=np.inf)
    joins = (apart_mm < within_mm).sum(axis=1)
    shrinks = (joins == 1) & ~is_double(hits)
    kept_slot = apart_mm[shrinks].argmin(axis=1)
    slots = np.array([(1, 2, 0), (0, 2, 1), (0, 1, 2)])[kept_slot]
    first, second, kept = reordered(hits[shrinks], slots).transpose(1, 0, 2)
    joined = first + second
    joined[:, 1:] = (first[:, 1:] * first[:, :1] + second[:, 1:] * second[:, :1]) / joined[:, :1]
    pairs = np.stack([joined, kept], axis=1)
    pairs[kept_slot == 0] = pairs[kept_slot == 0, ::-1]
    merged = hits.copy()
    merged[joins > 0] = np.nan
    merged[shrinks, :2] = pairs
    return merged
