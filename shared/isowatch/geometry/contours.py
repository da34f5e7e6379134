"""Turning planar outlines into a mask on another scan's grid."""

from collections import defaultdict

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from isowatch.errors import InputError
from isowatch.geometry.volume import MAX_VOXELS, Volume

OUTSIDE, INSIDE, NOT_DRAWN = 0, 1, 2

_PIXEL_MM = 1.0
_MAX_EXTENT_MM = 2500.0
_ENDLESS_MM = 1e6
_TOO_LARGE = "The body contour is larger than any patient."


def fill_contours(
    contours_mm: list[NDArray[np.float64]], volume: Volume, volume_to_contours: NDArray[np.float64]
) -> NDArray[np.uint8]:
    """OUTSIDE or INSIDE for each voxel, and NOT_DRAWN above and below the outlined stretch."""
    drawn = _draw(contours_mm)
    transform = sitk.AffineTransform(
        volume_to_contours[:3, :3].ravel().tolist(), volume_to_contours[:3, 3].tolist()
    )

    def resampled(image: sitk.Image, beyond: int) -> NDArray[np.uint8]:
        on_grid = sitk.Resample(
            image,
            size=volume.hu.shape[::-1],  # type: ignore[arg-type]
            transform=transform,
            interpolator=sitk.sitkNearestNeighbor,
            outputOrigin=volume.origin_mm,
            outputSpacing=volume.spacing_mm,
            outputDirection=np.eye(3).ravel().tolist(),
            defaultPixelValue=beyond,
        )
        return np.asarray(sitk.GetArrayFromImage(on_grid), dtype=np.uint8)

    # Beside the outlines' box is outside the body; only past their ends is it unknown.
    stretch = sitk.Image([1, 1, drawn.GetDepth()], sitk.sitkUInt8)
    stretch.SetOrigin(drawn.GetOrigin())
    stretch.SetSpacing((_ENDLESS_MM, _ENDLESS_MM, drawn.GetSpacing()[2]))
    return np.maximum(resampled(drawn, OUTSIDE), resampled(stretch, NOT_DRAWN))


def _draw(contours_mm: list[NDArray[np.float64]]) -> sitk.Image:
    points_mm = np.concatenate(contours_mm)
    low_mm, high_mm = points_mm.min(axis=0), points_mm.max(axis=0)
    if not (high_mm < low_mm + _MAX_EXTENT_MM).all():
        raise InputError(_TOO_LARGE)
    if any(np.ptp(contour[:, 2]) > 0.5 for contour in contours_mm):
        raise InputError("The body contour is not drawn on axial slices.")
    by_height = defaultdict(list)
    for contour in contours_mm:
        by_height[round(contour[0, 2], 1)].append((contour[:, :2] - low_mm[:2]) / _PIXEL_MM)
    heights_mm = np.array(sorted(by_height))
    step_mm = max(float(np.median(np.diff(heights_mm))), 0.5) if len(heights_mm) > 1 else 1.0
    width, height = (np.ceil((high_mm - low_mm)[:2] / _PIXEL_MM).astype(int) + 1).tolist()
    grid_mm = np.arange(heights_mm[0], heights_mm[-1] + step_mm / 2, step_mm)
    if width * height * max(len(grid_mm), len(heights_mm)) > MAX_VOXELS:
        raise InputError(_TOO_LARGE)

    planes = np.zeros((len(heights_mm), height, width), dtype=np.uint8)
    for plane, height_mm in zip(planes, heights_mm, strict=True):
        # A union, not even-odd: some systems cut the lungs out of the body as holes.
        picture = Image.new("L", (width, height), OUTSIDE)
        for outline in by_height[height_mm]:
            ImageDraw.Draw(picture).polygon(outline.round().ravel().tolist(), fill=INSIDE)
        plane[:] = np.asarray(picture)
    nearest = np.abs(grid_mm[:, None] - heights_mm).argmin(axis=1)
    image = sitk.GetImageFromArray(planes[nearest])
    image.SetOrigin((low_mm[0], low_mm[1], heights_mm[0]))
    image.SetSpacing((_PIXEL_MM, _PIXEL_MM, step_mm))
    return image
