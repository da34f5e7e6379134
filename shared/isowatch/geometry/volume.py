"""A CT volume in patient coordinates."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from isowatch.errors import InputError

if TYPE_CHECKING:  # SimpleITK and SciPy are slow to import, and most users of a volume need neither
    import SimpleITK as sitk

AIR_HU = -1000
MAX_VOXELS = 2**30  # 4,096 slices of 512×512
MAX_WIDTH_MM, MAX_LENGTH_MM = 1500, 3000

Vector = tuple[float, float, float]


@dataclass(frozen=True)
class Volume:
    """Hounsfield units on a regular grid along DICOM's patient axes (LPS).

    `hu` is indexed [z, y, x]: feet to head, front to back, the patient's right to left, however
    they lay. `spacing_mm` and `origin_mm` (the centre of the first voxel) are (x, y, z).
    """

    hu: NDArray[np.int16]
    spacing_mm: Vector
    origin_mm: Vector

    @property
    def x_mm(self) -> NDArray[np.float64]:
        return self._centres_mm(0)

    @property
    def y_mm(self) -> NDArray[np.float64]:
        return self._centres_mm(1)

    @property
    def z_mm(self) -> NDArray[np.float64]:
        return self._centres_mm(2)

    def _centres_mm(self, axis: int) -> NDArray[np.float64]:
        steps = np.arange(self.hu.shape[2 - axis], dtype=np.float64)
        return self.origin_mm[axis] + self.spacing_mm[axis] * steps

    def at(self, points_mm: NDArray[np.float64], outside: float) -> NDArray[np.float32]:
        """Interpolated at points [..., (x, y, z)]."""
        from scipy import ndimage

        indices = np.moveaxis(((points_mm - self.origin_mm) / self.spacing_mm)[..., ::-1], -1, 0)
        return np.asarray(ndimage.map_coordinates(self.hu, indices, np.float32, 1, cval=outside))

    def mirrored(self) -> Volume:
        """With left and right exchanged, about x = 0."""
        origin_mm = (-float(self.x_mm[-1]), *self.origin_mm[1:])
        return Volume(self.hu[..., ::-1], self.spacing_mm, origin_mm)

    def to_image(self, voxels: NDArray[Any] | None = None) -> sitk.Image:
        """The volume, or other voxels on its grid, as a SimpleITK image."""
        import SimpleITK as sitk

        image = sitk.GetImageFromArray(self.hu if voxels is None else voxels)
        image.SetSpacing(self.spacing_mm)
        image.SetOrigin(self.origin_mm)
        return image

    @classmethod
    def from_image(cls, image: sitk.Image) -> Volume:
        """Take an image of any orientation; an oblique one is resampled onto the patient axes."""
        import SimpleITK as sitk

        image = sitk.DICOMOrient(image, "LPS")
        if not np.allclose(image.GetDirection(), np.eye(3).ravel(), atol=1e-3):
            image = _resample_upright(image)
        hu = sitk.GetArrayFromImage(sitk.Clamp(image, sitk.sitkInt16))
        return cls(hu, image.GetSpacing(), image.GetOrigin())


def refuse_too_many(voxels: float) -> None:
    if not voxels <= MAX_VOXELS:
        raise InputError(f"The scan is larger than the limit of {MAX_VOXELS:,} voxels.")


def _resample_upright(image: sitk.Image) -> sitk.Image:
    import SimpleITK as sitk

    last_index = np.array(image.GetSize()) - 1
    corners_mm = np.array(
        [
            image.TransformIndexToPhysicalPoint((last_index * corner).tolist())
            for corner in np.ndindex(2, 2, 2)
        ]
    )
    size = np.ceil(np.ptp(corners_mm, axis=0) / image.GetSpacing()) + 1
    refuse_too_many(size.prod())
    upright: sitk.Image = sitk.Resample(
        image,
        size=size.astype(int).tolist(),
        outputOrigin=corners_mm.min(axis=0).tolist(),
        outputSpacing=image.GetSpacing(),
        outputDirection=np.eye(3).ravel().tolist(),
        defaultPixelValue=AIR_HU,
    )
    return upright
