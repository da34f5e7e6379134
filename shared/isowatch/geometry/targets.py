"""What a plan aims at, and the image that it was made on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import connected_components

from isowatch.geometry.rigid import Points
from isowatch.geometry.volume import Vector, Volume

# A structure set often serves several isocentres. No field reaches a target further than this.
REACH_MM = 150.0
ISOCENTRE_RADIUS_MM = 20.0
_SAME_LESION_MM = 6.0


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    contours_mm: tuple[Points, ...]  # closed outlines, each as rows of (x, y, z)

    @classmethod
    def ellipsoid(cls, name: str, centre_mm: Vector, radii_mm: Vector, z_mm: Points) -> "Target":
        """Outlined on those of the slices at `z_mm` that cut it."""
        angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
        circle = np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)])
        heights = (z_mm - centre_mm[2]) / radii_mm[2]
        outlines = (circle * np.sqrt(1 - h**2) + (0, 0, h) for h in heights[np.abs(heights) < 1])
        return cls(name, tuple(outline * radii_mm + centre_mm for outline in outlines))


@dataclass(frozen=True, eq=False)
class Lesion:
    """One connected piece of a target, as the ellipsoid that fills its box."""

    name: str
    centre_mm: Points
    radii_mm: Points
    surface_mm: Points

    def beyond_mm(self, points_mm: Points) -> Points:
        """About how far outside it each point is; zero inside."""
        offsets_mm = points_mm - self.centre_mm
        reach = np.linalg.norm(offsets_mm / self.radii_mm, axis=-1).clip(1)
        return np.asarray(np.linalg.norm(offsets_mm, axis=-1) * (1 - 1 / reach))


@dataclass(frozen=True, eq=False)
class Reference:
    """A plan's CT, isocentre, targets and implanted markers, in one frame."""

    volume: Volume
    isocentre_mm: Vector
    targets: Sequence[Target] = ()
    markers_mm: Sequence[Vector] = ()

    @cached_property
    def lesions(self) -> tuple[Lesion, ...]:
        """The targets' pieces within reach of the isocentre; failing those, a ball round it."""
        isocentre_mm = np.array(self.isocentre_mm, float)
        pieces = [piece for target in self.targets for piece in _pieces(target)]
        near = [p for p in pieces if np.linalg.norm(p.centre_mm - isocentre_mm) <= REACH_MM]
        radii_mm = np.full(3, ISOCENTRE_RADIUS_MM)
        return tuple(near) or (Lesion("the isocentre", isocentre_mm, radii_mm, isocentre_mm[None]),)

    @cached_property
    def box_mm(self) -> tuple[Points, Points]:
        """The lowest and the highest corner of all lesions."""
        return (
            np.min([lesion.centre_mm - lesion.radii_mm for lesion in self.lesions], axis=0),
            np.max([lesion.centre_mm + lesion.radii_mm for lesion in self.lesions], axis=0),
        )

    @property
    def centre_mm(self) -> Points:
        return (self.box_mm[0] + self.box_mm[1]) / 2

    def beyond_mm(self, points_mm: Points) -> Points:
        """About how far each point is from the nearest lesion."""
        return np.asarray(np.min([lesion.beyond_mm(points_mm) for lesion in self.lesions], axis=0))


def split_pieces(contours_mm: Sequence[Points], gap_mm: float) -> list[Points]:
    """The points of each group of outlines whose boxes lie within `gap_mm` of each other."""
    drawn = [contour for contour in contours_mm if len(contour)]
    if not drawn:
        return []
    low, high = (np.array([edge(c, axis=0) for c in drawn]) for edge in (np.min, np.max))
    reaches = (low[:, None] <= high + gap_mm).all(axis=-1)
    count, groups = connected_components(reaches & reaches.T)
    return [np.concatenate([drawn[i] for i in np.flatnonzero(groups == n)]) for n in range(count)]


def _pieces(target: Target) -> list[Lesion]:
    lesions = []
    for points_mm in split_pieces(target.contours_mm, _SAME_LESION_MM):
        low_mm, high_mm = points_mm.min(axis=0), points_mm.max(axis=0)
        radii_mm = np.maximum((high_mm - low_mm) / 2, 2.0)
        lesions.append(Lesion(target.name, (low_mm + high_mm) / 2, radii_mm, points_mm))
    return lesions
