"""One kV frame, and where its panel and source stood."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

# For each DICOM patient position: how far the patient is rolled from supine, seen from the feet.
ROLL_DEG = {"S": 0.0, "P": 180.0, "DR": 90.0, "DL": 270.0}
PATIENT_POSITIONS = tuple(end + roll for end in ("HF", "FF") for roll in ROLL_DEG)


@dataclass(frozen=True)
class PanelGeometry:
    """IEC 61217, as in an RT Image: the panel is seen from the source, with the gantry at the top.

    At 0° the source is above the couch, and at 90° on the left of a head-first, supine patient.
    `pixel_mm` is (along a row, down a column), on the panel. `offset_mm` leads from the central
    ray to the middle of the pixel array: (towards later columns, towards the first row).
    """

    angle_deg: float | None  # the source's
    sad_mm: float
    sid_mm: float
    pixel_mm: tuple[float, float]
    offset_mm: tuple[float, float] = (0.0, 0.0)
    patient_position: str | None = None  # one of PATIENT_POSITIONS; None is taken as HFS

    @property
    def magnification(self) -> float:
        return self.sid_mm / self.sad_mm

    @property
    def feet_first(self) -> bool:
        return (self.patient_position or "").startswith("FF")

    def head_up(self) -> "PanelGeometry":
        """The same view of the patient, had they lain head first and supine."""
        sign = -1 if self.feet_first else 1
        roll_deg = ROLL_DEG.get((self.patient_position or "")[2:], 0.0)
        angle_deg = None if self.angle_deg is None else (sign * self.angle_deg + roll_deg) % 360
        offset_mm = (sign * self.offset_mm[0], sign * self.offset_mm[1])
        return replace(self, angle_deg=angle_deg, offset_mm=offset_mm, patient_position="HFS")

    def to_panel_mm(
        self, column: ArrayLike, row: ArrayLike, shape: tuple[int, ...]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """From pixels (the first one's centre is 0, 0) to mm right of and above the central ray."""
        u_mm = (np.asarray(column, float) - (shape[1] - 1) / 2) * self.pixel_mm[0]
        v_mm = ((shape[0] - 1) / 2 - np.asarray(row, float)) * self.pixel_mm[1]
        return u_mm + self.offset_mm[0], v_mm + self.offset_mm[1]

    def to_pixels(
        self, u_mm: ArrayLike, v_mm: ArrayLike, shape: tuple[int, ...]
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The (column, row) of a point on the panel."""
        column = (np.asarray(u_mm, float) - self.offset_mm[0]) / self.pixel_mm[0]
        row = (self.offset_mm[1] - np.asarray(v_mm, float)) / self.pixel_mm[1]
        return column + (shape[1] - 1) / 2, row + (shape[0] - 1) / 2

    def project_mm(self, points_mm: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Where points [..., xyz], in LPS from the isocentre, fall on the panel."""
        angle_deg = self.head_up().angle_deg
        if angle_deg is None:
            raise ValueError("A frame without an angle has no projection.")
        sin, cos = np.sin(np.radians(angle_deg)), np.cos(np.radians(angle_deg))
        x_mm, y_mm, z_mm = np.moveaxis(np.asarray(points_mm, float), -1, 0)
        scale = self.sid_mm / (self.sad_mm - x_mm * sin + y_mm * cos)
        if self.feet_first:
            scale = -scale
        return scale * (x_mm * cos + y_mm * sin), scale * z_mm


@dataclass(frozen=True)
class Frame:
    """`intensity` is [row, column], of any numeric type; higher means more radiation."""

    intensity: NDArray[Any]
    geometry: PanelGeometry | None = None
    time_s: float | None = None  # on any clock that the frames of one scan share

    @property
    def angle_deg(self) -> float | None:
        return self.geometry.angle_deg if self.geometry else None

    def head_up(self) -> "Frame":
        """The frame as a head-first, supine patient would have given it. No pixels are copied."""
        if self.geometry is None:
            return self
        intensity = self.intensity[::-1, ::-1] if self.geometry.feet_first else self.intensity
        return Frame(intensity, self.geometry.head_up(), self.time_s)

    def project(self, points_mm: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The (column, row) of points [..., xyz], in LPS from the isocentre."""
        if self.geometry is None:
            raise ValueError("A frame without geometry has no projection.")
        return self.geometry.to_pixels(*self.geometry.project_mm(points_mm), self.intensity.shape)
