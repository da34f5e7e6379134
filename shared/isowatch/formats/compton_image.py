"""The emission image as NIfTI."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk

from isowatch.compton.reconstruction import EmissionImage
from isowatch.errors import InputError


def write_nifti(path: Path, image: EmissionImage) -> None:
    """In the patient's coordinates if they are known, or else in the camera's.

    ITK turns LPS into NIfTI's RAS. The camera's frame has no left or back, so it is turned the
    other way first, and the file's own affine gives the camera's x, y and z.
    """
    frame, matrix = "patient", image.index_to_patient
    if matrix is None:
        frame, matrix = "camera", np.diag([-1, -1, 1, 1]) @ image.index_to_camera
    spacing_mm = np.linalg.norm(matrix[:3, :3], axis=0)
    nifti = sitk.GetImageFromArray(image.voxels.T)
    nifti.SetSpacing(spacing_mm.tolist())
    nifti.SetDirection((matrix[:3, :3] / spacing_mm).ravel().tolist())
    nifti.SetOrigin(matrix[:3, 3].tolist())
    nifti.SetMetaData("ITK_FileNotes", f"Prompt gamma emission in the {frame}'s frame")
    partial = path.with_name(f".partial.{path.name.lower()}")
    try:
        sitk.WriteImage(nifti, partial)
        partial.replace(path)
    except RuntimeError as error:
        raise InputError(f"{path} cannot be written.") from error
    finally:
        partial.unlink(missing_ok=True)
