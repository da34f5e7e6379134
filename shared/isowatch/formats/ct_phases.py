"""Sorting a series' slices into stacks: one, or one for each phase of a 4D scan."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

import numpy as np

from isowatch.errors import InputError
from isowatch.formats.ct_slices import PHASE_KEYWORDS, CtSlice
from isowatch.formats.dicom import text

Key = TypeVar("Key", bound=Hashable)

_SAME_PLACE_MM = 0.02


def largest_stack(slices: list[CtSlice]) -> list[CtSlice]:
    """The slices of the commonest size, pixel spacing and orientation."""
    stacks = _group(
        slices,
        lambda s: (s.hu.shape, *np.round(s.pixel_mm, 3), *np.round(s.orientation, 2)),
    )
    return max(stacks.values(), key=len)


def split_phases(slices: list[CtSlice]) -> dict[str, list[list[CtSlice]]]:
    """By phase ("" where there is one), the places in order, each with its distinct slices."""
    places = _places(slices)
    if len(places) == len(slices):
        return {"": places}
    for index in range(len(PHASE_KEYWORDS)):
        groups = _group(slices, lambda s, index=index: s.phase_marks[index])  # type: ignore[misc]
        phases = {mark: _places(group) for mark, group in groups.items()}
        # Phases lie over each other; the stretches of one long scan only touch.
        if 1 < len(phases) <= len(slices) / 2 and sum(map(len, phases.values())) > 1.25 * len(
            places
        ):
            return {mark: [_distinct(place) for place in phases[mark]] for mark in sorted(phases)}
    distinct = [_distinct(place) for place in places]
    if np.mean([len(place) > 1 for place in distinct]) <= 0.25:
        return {"": distinct}
    if len({len(place) for place in places}) > 1:
        raise InputError(
            "Several different slices lie at the same positions, as in a 4D scan, "
            "and nothing tells their phases apart."
        )
    return {str(rank + 1): [[place[rank]] for place in places] for rank in range(len(places[0]))}


def _places(slices: list[CtSlice]) -> list[list[CtSlice]]:
    """Slices grouped by position along the stack; in each place, by instance and frame."""
    normal = slices[0].normal
    places: list[list[CtSlice]] = []
    last_mm = -np.inf
    for ct_slice in sorted(slices, key=lambda s: float(s.position_mm @ normal)):
        depth_mm = float(ct_slice.position_mm @ normal)
        if depth_mm - last_mm > _SAME_PLACE_MM:
            places.append([])
        places[-1].append(ct_slice)
        last_mm = depth_mm
    return [sorted(place, key=_acquisition_order) for place in places]


def _acquisition_order(ct_slice: CtSlice) -> tuple[str, int, str]:
    number = text(ct_slice.source, "InstanceNumber").zfill(12)
    return number, ct_slice.frame_index, text(ct_slice.source, "SOPInstanceUID")


def _distinct(place: list[CtSlice]) -> list[CtSlice]:
    return [
        s for i, s in enumerate(place) if not any(np.array_equal(s.hu, o.hu) for o in place[:i])
    ]


def _group(slices: Iterable[CtSlice], key: Callable[[CtSlice], Key]) -> dict[Key, list[CtSlice]]:
    groups = defaultdict(list)
    for ct_slice in slices:
        groups[key(ct_slice)].append(ct_slice)
    return groups
