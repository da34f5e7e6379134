"""Where along the beam each event's gamma was born, as a mixture of shapes.

A sharp shape sits on each crossing of a cone with the beam's axis. Broad shapes, which fan out from
the event, hold what its direction says even when no cone is right. A small network gives the
weights and widths. It cannot tell where along the beam it looks, so it can neither move an edge
nor draw one.
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import comb, expit

from isowatch.compton.camera import Camera
from isowatch.compton.crossings import find_crossings
from isowatch.compton.events import Floats, Hits, merge_deposits
from isowatch.compton.sensitivity import standoff_mm

BROAD_SHAPES = 8
SHARP_SHAPES = 2  # an event keeps its heaviest
NARROWEST_MM, WIDEST_MM = 4.0, 64.0
LOG_WEIGHT_LIMIT = 25.0
EVENTS_AT_ONCE = 1024


@dataclass(frozen=True)
class Origins:
    """One row for each event that has a crossing."""

    hits_z_mm: Floats  # the lowest, the middle and the highest
    broad_weight: Floats
    sharp_weight: Floats
    sharp_z_mm: Floats
    sharp_width_mm: Floats

    def __len__(self) -> int:
        return len(self.hits_z_mm)

    def __getitem__(self, rows: NDArray[Any]) -> "Origins":
        return Origins(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def joined(cls, parts: list["Origins"]) -> "Origins":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


def width_mm(grade: Any) -> Any:
    """The width that a grade between 0 and 1 stands for."""
    return NARROWEST_MM * (WIDEST_MM / NARROWEST_MM) ** grade


def sharp_density(miss_mm: Any, scale_mm: Any) -> Any:
    """Per mm: Student's t with four degrees of freedom."""
    return 3 / 8 / scale_mm * (1 + (miss_mm / scale_mm) ** 2 / 4) ** -2.5


def broad_densities(along_mm: NDArray[np.floating], camera: Camera) -> NDArray[np.float64]:
    """Per mm, as [point, shape]: Bernstein polynomials of the angle at which a gamma arrives."""
    standoff = standoff_mm(camera)
    distance_mm = np.hypot(along_mm, standoff)[:, None].astype(np.float64)
    share = (1 + along_mm[:, None] / distance_mm) / 2
    k, degree = np.arange(BROAD_SHAPES), BROAD_SHAPES - 1
    per_share = BROAD_SHAPES * comb(degree, k) * share**k * (1 - share) ** (degree - k)
    return np.asarray(per_share * standoff**2 / (2 * distance_mm**3))


def middle_z_mm(merged: Hits) -> Floats:
    return np.asarray(np.nanmean(merged[:, :, 3], axis=1))


def find_origins(hits: Hits, pile_ups: Floats, camera: Camera, network: Any) -> Origins:
    merged = merge_deposits(hits)
    starts = range(0, max(len(hits), 1), EVENTS_AT_ONCE)
    return Origins.joined(
        [_origins(merged[i : i + EVENTS_AT_ONCE], pile_ups, camera, network) for i in starts]
    )


def _origins(merged: Hits, pile_ups: Floats, camera: Camera, network: Any) -> Origins:
    found = find_crossings(merged, pile_ups, camera)
    outputs = network.run(None, {network.get_inputs()[0].name: found.features})[0]
    events, first, sizes = np.unique(found.event, return_index=True, return_counts=True)
    weights = np.exp(outputs[:, 1:].clip(-LOG_WEIGHT_LIMIT, LOG_WEIGHT_LIMIT))
    weights /= np.repeat(np.add.reduceat(weights.sum(axis=1), first), sizes)[:, None]
    broad = np.where(found.side[:, None] > 0, weights[:, 1:], weights[:, :0:-1])

    heaviest = np.lexsort((-weights[:, 0], found.event))
    ranks = np.arange(SHARP_SHAPES)
    rows = heaviest[first[:, None] + np.minimum(ranks, sizes[:, None] - 1)]
    z_mm = merged[events, :, 3]
    return Origins(
        np.column_stack([np.nanmin(z_mm, 1), middle_z_mm(merged[events]), np.nanmax(z_mm, 1)]),
        np.add.reduceat(broad, first),
        weights[rows, 0] * (ranks < sizes[:, None]),
        found.z_mm[rows],
        width_mm(expit(outputs[rows, 0])),
    )
