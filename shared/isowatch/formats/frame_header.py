"""What the header of an RT Image or X-ray object says about each of its frames."""

from dataclasses import dataclass, replace
from datetime import datetime
from itertools import accumulate
from math import cos, radians, sin
from typing import Literal

import numpy as np
from pydicom import Dataset, uid

from isowatch.formats.dicom import numbers, text, wall_time
from isowatch.geometry.projection import PATIENT_POSITIONS, PanelGeometry

KvAngle = Literal["source", "gantry", "gantry-90", "gantry+90"]
# In RT Image Description. It overrides the machine's setting.
HOLDS_SOURCE_ANGLE = "Gantry Angle is the kV source's angle."

_SOURCE_FROM_GANTRY_DEG = {"source": 0.0, "gantry-90": -90.0, "gantry+90": 90.0}
_GANTRY_BY_MAKER = {"varian": "gantry-90", "elekta": "gantry+90"}
_EPOCH = datetime(1970, 1, 1)
_MOST_SKEW = sin(radians(5))
_ANGLE_WITH_ROWS_TOWARDS_DEG = {"L": 0, "P": 90, "R": 180, "A": 270}
_PIXEL_MM = (0.01, 20.0)
_DISTANCE_MM = (100.0, 10_000.0)

Direction = tuple[float, float]  # (to the right, upwards), as seen from the source


@dataclass(frozen=True)
class Turn:
    """From the stored pixels to the view from the source, with the gantry at the top."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.T if self.transpose else pixels
        return pixels[:: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]

    def upside_down(self) -> "Turn":
        return Turn(self.transpose, not self.flip_rows, not self.flip_columns)

    def stored_pixel(
        self, column: float, row: float, shape: tuple[int, ...]
    ) -> tuple[float, float]:
        """The (column, row) in the file of a point in a turned frame of this `shape`."""
        column = shape[1] - 1 - column if self.flip_columns else column
        row = shape[0] - 1 - row if self.flip_rows else row
        return (row, column) if self.transpose else (column, row)


@dataclass(frozen=True)
class View:
    """A frame can have an angle and still lack the distances that make a geometry."""

    angle_deg: float | None
    geometry: PanelGeometry | None
    turn: Turn

    @property
    def patient_position(self) -> str | None:
        return self.geometry.patient_position if self.geometry else None


def number(keyword: str, *datasets: Dataset) -> float | None:
    """From the first of the data sets that has it."""
    return next((found[0] for d in datasets if (found := numbers(d, keyword))), None)


def views_of(dataset: Dataset, count: int, kv_angle: KvAngle) -> list[View]:
    if text(dataset, "SOPClassUID") == uid.RTImageStorage:
        return _rt_image_views(dataset, count, kv_angle)
    return _x_ray_views(dataset, count)


def clocks_s(dataset: Dataset) -> tuple[float | None, float | None]:
    """The acquisition's time and the content's. Senders advance one or the other by frame."""

    def read(stage: str) -> float | None:
        clock = text(dataset, f"{stage}Time")
        stamp = text(dataset, "AcquisitionDateTime") if stage == "Acquisition" else ""
        at = wall_time(stamp or (clock and (text(dataset, f"{stage}Date") or "19700101") + clock))
        return (at - _EPOCH).total_seconds() if at else None

    return read("Acquisition"), read("Content")


def delays_s(dataset: Dataset, count: int) -> list[float] | None:
    """How long after an object's first frame each one was taken."""
    if count == 1:
        return [0.0]
    steps_ms = numbers(dataset, "FrameTimeVector")
    if len(steps_ms) != count:
        steps_ms = [0.0, *numbers(dataset, "FrameTime")[:1] * (count - 1)]
    if len(steps_ms) != count or not any(steps_ms) or min(steps_ms) < 0:
        return None
    return [ms / 1000 for ms in accumulate(steps_ms)]


def _rt_image_views(dataset: Dataset, count: int, kv_angle: KvAngle) -> list[View]:
    items = list(dataset.get("ExposureSequence") or [])
    by_frame = {number("ReferencedFrameNumber", item): item for item in items}
    if None in by_frame and len(items) == count:
        by_frame = dict(enumerate(items, start=1))
    shift_deg = _source_from_gantry_deg(dataset, kv_angle)
    # A shared angle is each frame's only if no exposure says that the gantry moved.
    turning = count > 1 and len({number("GantryAngle", item) for item in items} - {None}) > 1
    along, down, centre_mm = _receptor_axes(dataset)
    turn = _turn_of(along, down)
    distances_mm = number("RadiationMachineSAD", dataset), number("RTImageSID", dataset)
    pixel_mm = numbers(dataset, "ImagePlanePixelSpacing")
    position = text(dataset, "PatientPosition").upper()
    shared_shift_mm = numbers(dataset, "XRayImageReceptorTranslation")
    views = []
    for frame in range(1, count + 1):
        item = by_frame.get(frame) or Dataset()
        angle_deg = number("GantryAngle", *([item] if turning else [item, dataset]))
        if angle_deg is not None:
            angle_deg = None if shift_deg is None else (angle_deg + shift_deg) % 360
        shift_mm = [*(numbers(item, "XRayImageReceptorTranslation") or shared_shift_mm), 0.0, 0.0]
        offset_mm = centre_mm[0] + shift_mm[0], centre_mm[1] + shift_mm[1]
        geometry = None
        if turn:
            geometry = _geometry(angle_deg, distances_mm, pixel_mm, offset_mm, position, turn)
        upright = turn or Turn()
        if position.startswith("FF") and not geometry:  # nothing else would carry the position
            upright = upright.upside_down()
        views.append(View(angle_deg, geometry, upright))
    return views


def _source_from_gantry_deg(dataset: Dataset, kv_angle: KvAngle) -> float | None:
    if HOLDS_SOURCE_ANGLE in text(dataset, "RTImageDescription"):
        return 0.0
    maker = text(dataset, "Manufacturer").lower()
    by_maker = (side for name, side in _GANTRY_BY_MAKER.items() if name in maker)
    return _SOURCE_FROM_GANTRY_DEG.get(next(by_maker, "") if kv_angle == "gantry" else kv_angle)


def _receptor_axes(dataset: Dataset) -> tuple[Direction, Direction, Direction]:
    """The directions of a row and a column, and the array's middle in mm from the receptor's."""
    cosines = numbers(dataset, "RTImageOrientation")
    stated = len(cosines) == 6
    along, down = np.reshape(cosines, (2, 3))[:, :2] if stated else np.array([[1, 0], [0, -1.0]])
    corner_mm = numbers(dataset, "RTImagePosition")
    pixel_mm = numbers(dataset, "ImagePlanePixelSpacing")
    centre_mm = np.zeros(2)
    if len(corner_mm) == len(pixel_mm) == 2 and any(corner_mm):
        if not stated:  # the first row is the top one, though some writers count y downwards
            corner_mm[1] = abs(corner_mm[1])
        width_mm = (int(dataset.Columns) - 1) * pixel_mm[1]
        height_mm = (int(dataset.Rows) - 1) * pixel_mm[0]
        centre_mm = corner_mm + (along * width_mm + down * height_mm) / 2
    angle = radians(number("XRayImageReceptorAngle", dataset) or 0.0)
    rotation = np.array([[cos(angle), -sin(angle)], [sin(angle), cos(angle)]])
    first, second, third = (tuple((rotation @ v).tolist()) for v in (along, down, centre_mm))
    return first, second, third


def _turn_of(along: Direction, down: Direction) -> Turn | None:
    """None for a panel that stands askew."""
    transpose = abs(along[1]) > abs(along[0])
    if transpose:
        along, down = down, along
    if max(abs(along[1]), abs(down[0])) > _MOST_SKEW:
        return None
    return Turn(transpose, flip_rows=down[1] > 0, flip_columns=along[0] < 0)


def _x_ray_views(dataset: Dataset, count: int) -> list[View]:
    """These objects give angles and directions against the patient, however they lay."""
    along, down, *_ = [*(part[:1] for part in text(dataset, "PatientOrientation").split("\\")), ""]
    transpose = along in ("H", "F")
    headwards = (along if transpose else down) == "H"
    turn = Turn(transpose, flip_rows=headwards, flip_columns=headwards != transpose)
    position = "HFS" if transpose or down in ("H", "F") else ""
    first_deg = number("PositionerPrimaryAngle", dataset)
    changes_deg = numbers(dataset, "PositionerPrimaryAngleIncrement")
    if len(changes_deg) == 1:  # the mean change from one frame to the next
        changes_deg = [changes_deg[0] * frame for frame in range(count)]
    elif len(changes_deg) != count:
        moving = count > 1 and text(dataset, "PositionerMotion") == "DYNAMIC"
        first_deg, changes_deg = None if moving else first_deg, [0.0] * count
    shown_deg = _ANGLE_WITH_ROWS_TOWARDS_DEG.get(down if transpose else along)
    if first_deg is not None and shown_deg is not None:  # a film can be stored as its mirror image
        turn = replace(turn, flip_columns=cos(radians(first_deg - shown_deg)) < 0)
    distances_mm = (
        number("DistanceSourceToPatient", dataset),
        number("DistanceSourceToDetector", dataset),
    )
    pixel_mm = numbers(dataset, "ImagerPixelSpacing")
    angles_deg = [None if first_deg is None else (first_deg + c) % 360 for c in changes_deg]
    return [
        View(angle_deg, _geometry(angle_deg, distances_mm, pixel_mm, (0, 0), position, turn), turn)
        for angle_deg in angles_deg
    ]


def _geometry(
    angle_deg: float | None,
    distances_mm: tuple[float | None, float | None],
    spacing_mm: list[float],
    offset_mm: Direction,
    position: str,
    turn: Turn,
) -> PanelGeometry | None:
    sad_mm, sid_mm = distances_mm
    if sad_mm is None or sid_mm is None or len(spacing_mm) != 2:
        return None
    if not all(_DISTANCE_MM[0] <= mm <= _DISTANCE_MM[1] for mm in (sad_mm, sid_mm)):
        return None
    if not all(_PIXEL_MM[0] <= mm <= _PIXEL_MM[1] for mm in spacing_mm):
        return None
    if max(map(abs, offset_mm)) > sid_mm:
        return None
    down_mm, along_mm = spacing_mm[::-1] if turn.transpose else spacing_mm
    known = position if position in PATIENT_POSITIONS else None
    return PanelGeometry(angle_deg, sad_mm, sid_mm, (along_mm, down_mm), offset_mm, known)
