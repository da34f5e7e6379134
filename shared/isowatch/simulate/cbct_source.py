"""A CT made ready to be scanned many times: where its skin is, and where its regions meet."""

from dataclasses import astuple, dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from isowatch.errors import InputError
from isowatch.geometry.anatomy import Anatomy, Landmarks, Region, RegionSpan
from isowatch.geometry.volume import Vector, Volume
from isowatch.region.body import PIXEL_MM, coarse_body
from isowatch.region.shrink import FAINTEST_TISSUE_HU, refuse_oversized, relative_density, shrink
from isowatch.region.spans import BODY_ORDER

OUTLINE_SLAB_MM = 10.0
# An adult's landmarks above the pubic symphysis, in the order of the fields of Landmarks.
TYPICAL_HEIGHTS_MM = np.array([850, 715, 600, 420, 405, 255, 190, 0])
VERTEX, SKULL_BASE, C7_T1, RIGHT_DOME, LEFT_DOME, L2_L3, ILIAC_CREST, PUBIS = range(8)
HAIR_MM = 15.0  # above this much over the vertex, only raised arms are left


@dataclass(frozen=True)
class ScanSource:
    volume: Volume
    depth: Volume  # a coarse grid whose values are mm under the skin, negative outside it
    heights_mm: NDArray[np.float64]  # of the landmarks; NaN where unknown
    spans: tuple[RegionSpan, ...]

    @classmethod
    def prepare(cls, anatomy: Anatomy) -> "ScanSource":
        """An anatomy with no landmarks at all counts as a limb."""
        depth = _depth_under_skin(anatomy.volume)
        occupied_mm = depth.z_mm[(depth.hu > 0).any(axis=(1, 2))]
        half_slab_mm = depth.spacing_mm[2] / 2
        heights_mm = landmark_heights(anatomy.landmarks)
        spans = true_spans(
            heights_mm, occupied_mm[0] - half_slab_mm, occupied_mm[-1] + half_slab_mm
        )
        return cls(anatomy.volume, depth, heights_mm, spans)

    def pick_isocentre(
        self, rng: np.random.Generator, length_mm: float, region: Region | None
    ) -> Vector:
        """A point that a plan might have: in `region` if given, and seldom far off the axis."""
        spans = [span for span in self.spans if region in (None, span.region)]
        if not spans:
            raise InputError(f"The anatomy has no {region} to scan.")
        lengths_mm = np.array([span.to_z_mm - span.from_z_mm for span in spans])
        span = spans[rng.choice(len(spans), p=lengths_mm / lengths_mm.sum())]
        # Keep most of the field within the CT, which ends where a patient would not.
        bottom_mm, top_mm = self.spans[0].from_z_mm, self.spans[-1].to_z_mm
        margin_mm = min(0.3 * length_mm, (top_mm - bottom_mm) / 2)
        limits_mm = np.clip([span.from_z_mm, span.to_z_mm], bottom_mm + margin_mm, None)
        z_mm = rng.uniform(*limits_mm.clip(max=top_mm - margin_mm))

        occupied = np.flatnonzero((self.depth.hu > 0).any(axis=(1, 2)))
        depth_mm = self.depth.hu[occupied[np.abs(self.depth.z_mm[occupied] - z_mm).argmin()]]
        rows, columns = np.nonzero(depth_mm > 0.25 * depth_mm.max())
        inside_mm = np.column_stack([self.depth.x_mm[columns], self.depth.y_mm[rows]])
        middle_mm = inside_mm.mean(axis=0)
        x_mm, y_mm = middle_mm + rng.uniform() * (rng.choice(inside_mm) - middle_mm)
        return float(x_mm), float(y_mm), float(z_mm)


def landmark_heights(landmarks: Landmarks) -> NDArray[np.float64]:
    return np.array(astuple(landmarks), dtype=np.float64)


def true_spans(
    heights_mm: NDArray[np.float64], from_z_mm: float, to_z_mm: float
) -> tuple[RegionSpan, ...]:
    """The regions between two heights.

    A limit with no landmark lies outside the volume, on the side that the known ones imply, or
    else in proportion between its known neighbours.
    """
    known = np.flatnonzero(np.isfinite(heights_mm))[::-1]
    if not known.size:
        return (RegionSpan(Region.EXTREMITY, float(from_z_mm), float(to_z_mm)),)
    limits_mm = np.interp(
        TYPICAL_HEIGHTS_MM[[PUBIS, L2_L3, C7_T1, VERTEX]],
        TYPICAL_HEIGHTS_MM[known],
        heights_mm[known],
        left=-np.inf,
        right=np.inf,
    ) + np.array([0, 0, 0, HAIR_MM])
    edges_mm = np.clip([-np.inf, *limits_mm, np.inf], from_z_mm, to_z_mm).tolist()
    return tuple(
        RegionSpan(region, lower_mm, upper_mm)
        for region, (lower_mm, upper_mm) in zip(BODY_ORDER, pairwise(edges_mm), strict=True)
        if upper_mm > lower_mm
    )


def _depth_under_skin(volume: Volume) -> Volume:
    refuse_oversized(volume)
    length_mm = len(volume.hu) * volume.spacing_mm[2]
    count = max(1, round(length_mm / OUTLINE_SLAB_MM))
    hu = shrink(volume.hu, volume.spacing_mm, PIXEL_MM, count)
    body = coarse_body(relative_density(hu, hu > FAINTEST_TISSUE_HU))
    if not body.any():
        raise InputError("The CT holds no body to scan.")
    margin = 12  # pixels, for added fat and a mask
    body = np.pad(body, [(0, 0), (margin, margin), (margin, margin)])
    depth_mm = np.full(body.shape, -999.0)
    for index in np.flatnonzero(body.any(axis=(1, 2))):
        inside = ndimage.distance_transform_edt(body[index])
        outside = ndimage.distance_transform_edt(~body[index])
        depth_mm[index] = PIXEL_MM * np.where(body[index], inside - 0.5, 0.5 - outside)
    spacing_mm = (PIXEL_MM, PIXEL_MM, length_mm / count)
    x_mm, y_mm, z_mm = (
        np.array(volume.origin_mm) + (np.array(spacing_mm) - volume.spacing_mm) / 2
    ).tolist()
    origin_mm = (x_mm - margin * PIXEL_MM, y_mm - margin * PIXEL_MM, z_mm)
    return Volume(depth_mm.round().astype(np.int16), spacing_mm, origin_mm)
