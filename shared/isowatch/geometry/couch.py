"""Couch positions in IEC 61217, and how they follow from a match in patient coordinates."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from isowatch.geometry.rigid import as_vector
from isowatch.geometry.volume import Vector

# The couch's lateral, longitudinal and vertical axes, each in the patient's LPS.
_COUCH_AXES = {
    "HFS": ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
    "HFP": ((-1, 0, 0), (0, 0, 1), (0, 1, 0)),
    "FFS": ((-1, 0, 0), (0, 0, -1), (0, -1, 0)),
    "FFP": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "HFDL": ((0, -1, 0), (0, 0, 1), (-1, 0, 0)),
    "HFDR": ((0, 1, 0), (0, 0, 1), (1, 0, 0)),
    "FFDL": ((0, 1, 0), (0, 0, -1), (-1, 0, 0)),
    "FFDR": ((0, -1, 0), (0, 0, -1), (1, 0, 0)),
}
AXIS_NAMES = ("lateral", "longitudinal", "vertical")
ANGLE_NAMES = ("pitch", "roll", "rotation")

Angles = tuple[float | None, float | None, float | None]


@dataclass(frozen=True)
class Couch:
    position_mm: Vector  # along AXIS_NAMES
    angles_deg: Angles = (None, None, None)  # about them; None where not recorded


def couch_axes(patient_position: str) -> NDArray[np.float64] | None:
    """The matrix that turns a move in patient axes into the couch's."""
    axes = _COUCH_AXES.get(patient_position.upper())
    return None if axes is None else np.array(axes, dtype=np.float64)


def signed_deg(angle_deg: float) -> float:
    """359.9° is −0.1°."""
    return (angle_deg + 180) % 360 - 180


def moved(
    couch: Couch, axes: NDArray[np.float64], move_mm: ArrayLike, turn_deg: ArrayLike
) -> Couch:
    """After it has carried the patient through a move and a turn, both in patient axes."""
    pitch, roll, rotation = (
        None if angle is None else float(angle + turn)
        for angle, turn in zip(couch.angles_deg, axes @ np.asarray(turn_deg), strict=True)
    )
    return Couch(as_vector(couch.position_mm + axes @ np.asarray(move_mm)), (pitch, roll, rotation))
