"""Planes through a CBCT and its planning CT, cut on one grid so that they can be laid together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy.ndimage import binary_opening
from skimage.measure import approximate_polygon, find_contours

from isowatch.geometry.contours import INSIDE, fill_contours
from isowatch.geometry.rigid import Matrix, Points, carry, invert
from isowatch.geometry.targets import Target
from isowatch.geometry.volume import AIR_HU, Vector, Volume

WINDOWS_HU = {
    "soft_tissue": (-250, 350),
    "bone": (-500, 1200),
    "lung": (-1000, 200),
    "brain": (-40, 120),
    "markers": (0, 2000),
}
PIXELS = 512
_OUTLINE_PIXELS = 256
_BODY_HU = -500
_COUCH_MM = 6.0  # what is thinner than three steps of this is not the patient
_NOTICEABLE_HU = 80
_MARGIN = 1.15  # the plan is worth seeing beyond the scan's ends: it lets vertebrae be counted
_MOST_VOXELS = 2**26

Grey = NDArray[np.uint8]


@dataclass(frozen=True)
class Plane:
    """As a radiologist reads it, however the patient lay. The directions are in LPS."""

    name: str
    right: Vector
    down: Vector
    axis: int  # that it is scrolled along
    marks: str  # at its left, right, top and bottom


PLANES = {
    plane.name: plane
    for plane in (
        Plane("axial", (1, 0, 0), (0, 1, 0), 2, "RLAP"),
        Plane("coronal", (1, 0, 0), (0, 0, -1), 1, "RLSI"),
        Plane("sagittal", (0, 1, 0), (0, 0, -1), 0, "APSI"),
    )
}


@dataclass(frozen=True)
class Cut:
    """A square of one plane, in the plan's frame."""

    plane: Plane
    centre_mm: Vector
    width_mm: float

    def sample(
        self, image: sitk.Image, to_plan: Matrix, pixels: int, outside: float
    ) -> NDArray[np.float32]:
        right, down = np.array(self.plane.right, float), np.array(self.plane.down, float)
        step_mm = self.width_mm / pixels
        first_mm = self.centre_mm - (right + down) * step_mm * (pixels - 1) / 2
        into_image = invert(to_plan)
        axes = into_image[:3, :3] @ np.column_stack([right, down, np.cross(right, down)])
        sampled = sitk.Resample(
            image,
            size=[pixels, pixels, 1],  # type: ignore[arg-type]
            outputOrigin=carry(into_image, first_mm).tolist(),
            outputSpacing=[step_mm] * 3,
            outputDirection=axes.ravel().tolist(),
            defaultPixelValue=outside,
            outputPixelType=sitk.sitkFloat32,
        )
        return np.asarray(sitk.GetArrayFromImage(sampled)[0], np.float32)


@dataclass(frozen=True)
class Layer:
    image: sitk.Image
    box_mm: Points  # the lowest and the highest corner of the patient
    tissue_hu: float  # the patient's median

    @classmethod
    def of(cls, phases: Sequence[Volume]) -> "Layer":
        """A 4D scan is shown as its phases' mean."""
        first = phases[0]
        alike = [
            p.hu for p in phases if (p.hu.shape, p.origin_mm) == (first.hu.shape, first.origin_mm)
        ]
        hu = first.hu
        if len(alike) > 1:
            hu = np.asarray(sum(phase_hu // len(alike) for phase_hu in alike), np.int16)
        step = max(round(_COUCH_MM / first.spacing_mm[0]), 1)
        coarse_hu = hu[:, ::step, ::step]
        is_body = binary_opening(coarse_hu > _BODY_HU, np.ones((1, 3, 3), bool))
        centres_mm = first.x_mm[::step], first.y_mm[::step], first.z_mm
        filled = (is_body.any(axis=others) for others in ((0, 1), (0, 2), (1, 2)))
        spans_mm = [mm[f] if f.any() else mm for mm, f in zip(centres_mm, filled, strict=True)]
        image = first.to_image(hu)
        if hu.size > _MOST_VOXELS:  # several are kept in memory
            image = sitk.BinShrink(image, [int(np.ceil(np.sqrt(hu.size / _MOST_VOXELS)))] * 2 + [1])
        box_mm = np.array([[mm[end] for mm in spans_mm] for end in (0, -1)])
        return cls(image, box_mm, float(np.median(coarse_hu[is_body])) if is_body.any() else 0)

    def grey(self, cut: Cut, to_plan: Matrix, window: str, offset_hu: float = 0) -> Grey:
        low_hu, high_hu = (end_hu + offset_hu for end_hu in WINDOWS_HU[window])
        hu = cut.sample(self.image, to_plan, PIXELS, AIR_HU)
        return ((hu - low_hu) * (255 / (high_hu - low_hu))).clip(0, 255).round().astype(np.uint8)


@dataclass(frozen=True)
class TargetMask:
    name: str
    image: sitk.Image

    @classmethod
    def of(cls, target: Target) -> "TargetMask":
        points_mm = np.concatenate(target.contours_mm)
        step_mm = max(1.0, float(np.ptp(points_mm, axis=0).max()) / 200)
        x_mm, y_mm, z_mm = (points_mm.min(axis=0) - 4 * step_mm).tolist()
        shape = (np.ptp(points_mm, axis=0)[::-1] / step_mm).astype(int) + 9
        grid = Volume(np.zeros(shape, np.int16), (step_mm,) * 3, (x_mm, y_mm, z_mm))
        inside = fill_contours(list(target.contours_mm), grid, np.eye(4)) == INSIDE
        return cls(target.name, grid.to_image(inside.astype(np.uint8)))

    def outlines(self, cut: Cut) -> list[Points]:
        """Each as rows of (across, down), from 0 to 1 over the square."""
        inside = cut.sample(self.image, np.eye(4), _OUTLINE_PIXELS, 0)
        rings = find_contours(inside, 0.5) if inside.any() else []
        return [(approximate_polygon(r, 0.2)[:, ::-1] + 0.5) / _OUTLINE_PIXELS for r in rings]


@dataclass(frozen=True)
class Fusion:
    """Without a match the scan is alone, in its own frame: nothing is laid together by guess."""

    scan: Layer
    plan: Layer | None = None
    matches: Mapping[str, Matrix] = field(default_factory=dict)  # from the scan to the plan
    isocentre_mm: Vector | None = None
    targets: Sequence[TargetMask] = ()

    @property
    def offset_hu(self) -> int:
        """How much brighter the scan is. An uncalibrated one would fall outside a narrow window."""
        offset_hu = round(self.scan.tissue_hu - (self.plan.tissue_hu if self.plan else 0))
        return offset_hu if abs(offset_hu) > _NOTICEABLE_HU else 0

    def extent(self) -> dict[str, Any]:
        """Where there is something to see, under any of the matches."""
        corners_mm = [self.scan.box_mm[list(ends), [0, 1, 2]] for ends in np.ndindex(2, 2, 2)]
        placed_mm = np.concatenate(
            [carry(matrix, corners_mm) for matrix in self.matches.values() or [np.eye(4)]]
        )
        low_mm, high_mm = placed_mm.min(axis=0), placed_mm.max(axis=0)
        middle_mm = (low_mm + high_mm) / 2
        reach_mm = np.maximum(high_mm - low_mm, 20) * _MARGIN / 2
        return {
            "low_mm": (middle_mm - reach_mm).tolist(),
            "high_mm": (middle_mm + reach_mm).tolist(),
            "middle_mm": middle_mm.tolist(),
            "home_mm": list(self.isocentre_mm or middle_mm.tolist()),
            "width_mm": float(2 * reach_mm.max()),
            "step_mm": [max(step_mm, 1.0) for step_mm in self.scan.image.GetSpacing()],
        }
