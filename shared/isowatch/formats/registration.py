"""Spatial Registration objects."""

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from isowatch.errors import InputError
from isowatch.formats.dicom import text


def registered_frames(registration: Dataset) -> tuple[str, ...]:
    items = [registration, *registration.get("RegistrationSequence", [])]
    return tuple(sorted({text(item, "FrameOfReferenceUID") for item in items} - {""}))


def matrix_between(registration: Dataset, from_frame: str, to_frame: str) -> NDArray[np.float64]:
    """The 4×4 matrix that carries points of one frame into the other, whichever is registered."""
    try:
        matrix = np.linalg.inv(_into_own_frame(registration, to_frame)) @ _into_own_frame(
            registration, from_frame
        )
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"The registration's matrix cannot be read: {error}") from error
    rotation = matrix[:3, :3]
    if not (np.isfinite(matrix).all() and np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01)):
        raise InputError("The registration is not rigid.")
    return np.asarray(matrix, dtype=np.float64)


def _into_own_frame(registration: Dataset, frame_uid: str) -> NDArray[np.float64]:
    matrix = np.eye(4)
    for item in registration.RegistrationSequence:
        if text(item, "FrameOfReferenceUID") == frame_uid:
            # The first matrix listed is the first applied (PS3.3 C.20.2.1.1).
            for step in item.MatrixRegistrationSequence[0].MatrixSequence:
                values = np.array(step.FrameOfReferenceTransformationMatrix, dtype=np.float64)
                matrix = values.reshape(4, 4) @ matrix
            return matrix
    if frame_uid != text(registration, "FrameOfReferenceUID"):
        raise ValueError("it does not name the scan's frame of reference")
    return matrix
