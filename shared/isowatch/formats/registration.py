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
    matrices = {
        text(item, "FrameOfReferenceUID"): m for item, m in registered_items(registration)[::-1]
    }
    if not {from_frame, to_frame} <= matrices.keys():
        raise InputError("The registration does not name the scan's frame of reference.")
    return np.linalg.inv(matrices[to_frame]) @ matrices[from_frame]


def registered_items(registration: Dataset) -> list[tuple[Dataset, NDArray[np.float64]]]:
    """Each item, with its matrix into the registration's own frame. That frame may have no item."""
    try:
        items = [(item, _matrix_of(item)) for item in registration.RegistrationSequence]
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise InputError(f"The registration's matrix cannot be read: {error}") from error
    if not all(_is_rigid(matrix) for _, matrix in items):
        raise InputError("The registration is not rigid.")
    named = {text(item, "FrameOfReferenceUID") for item, _ in items}
    if text(registration, "FrameOfReferenceUID") not in named:
        items.append((registration, np.eye(4)))
    return items


def _matrix_of(item: Dataset) -> NDArray[np.float64]:
    matrix = np.eye(4)
    # The first matrix listed is the first applied (PS3.3 C.20.2.1.1).
    for step in item.MatrixRegistrationSequence[0].MatrixSequence:
        values = np.array(step.FrameOfReferenceTransformationMatrix, dtype=np.float64)
        matrix = values.reshape(4, 4) @ matrix
    return matrix


def _is_rigid(matrix: NDArray[np.float64]) -> bool:
    rotation = matrix[:3, :3]
    return bool(
        np.isfinite(matrix).all()
        and np.allclose(matrix[3], [0, 0, 0, 1], atol=1e-3)
        and np.allclose(rotation @ rotation.T, np.eye(3), atol=0.01)
        and np.linalg.det(rotation) > 0  # a mirror image would swap the patient's sides
    )
