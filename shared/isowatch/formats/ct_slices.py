"""CT and Enhanced CT objects as slices of Hounsfield units."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.datadict import dictionary_description
from pydicom.pixels.utils import pixel_array

from isowatch.errors import InputError
from isowatch.formats.dicom import naming_damage, read_dicom, text
from isowatch.geometry.volume import AIR_HU, refuse_too_many

_FURTHEST_MM = 1e5  # from the origin

# What can tell one phase of a 4D scan from another, the most trustworthy first.
PHASE_KEYWORDS = (
    "NominalPercentageOfRespiratoryPhase",
    "TemporalPositionIndex",
    "TemporalPositionIdentifier",
    "SeriesDescription",
    "AcquisitionNumber",
    "TriggerTime",
    "ImageComments",
)


@dataclass(frozen=True, eq=False)
class CtSlice:
    source: Dataset  # its object, without the pixel data
    frame_index: int
    hu: NDArray[np.int16]  # [row, column]
    position_mm: NDArray[np.float64]
    orientation: NDArray[np.float64]  # along a row, then down a column
    pixel_mm: tuple[float, float]  # between columns, between rows
    thickness_mm: float  # 0 where not given
    phase_marks: tuple[str, ...]  # one for each of PHASE_KEYWORDS

    @property
    def normal(self) -> NDArray[np.float64]:
        return np.asarray(np.cross(self.orientation[:3], self.orientation[3:]), dtype=np.float64)


def read_slices(path: Path, voxels_so_far: int = 0) -> list[CtSlice]:
    dataset = read_dicom(path)
    if "PixelData" not in dataset:
        raise InputError("It has no pixel data.")
    try:
        frame_count = int(dataset.get("NumberOfFrames") or 1)
        shape = (frame_count, int(dataset.Rows), int(dataset.Columns))
        refuse_too_many(voxels_so_far + math.prod(shape))
        stored = pixel_array(dataset, view_only=True).reshape(shape)
    except InputError:
        raise
    except Exception as error:  # each decoder has errors of its own
        raise InputError(f"Its pixel data cannot be decoded: {error}") from error
    del dataset.PixelData
    with naming_damage():
        return [_slice_of(dataset, index, pixels) for index, pixels in enumerate(stored)]


def _slice_of(dataset: Dataset, frame_index: int, stored: NDArray[Any]) -> CtSlice:
    frame = _frame_attributes(dataset, frame_index)
    orientation = _numbers(frame, "ImageOrientationPatient", 6)
    axes = orientation.reshape(2, 3)
    if not np.allclose(axes @ axes.T, np.eye(2), atol=0.01):
        raise InputError("Its Image Orientation (Patient) is not two perpendicular directions.")
    row_mm, column_mm = _numbers(frame, "PixelSpacing", 2)
    if not (0.01 < row_mm < 50 and 0.01 < column_mm < 50):
        raise InputError(f"Its Pixel Spacing, {row_mm:g} by {column_mm:g} mm, is not plausible.")
    position_mm = _numbers(frame, "ImagePositionPatient", 3)
    if np.abs(position_mm).max() > _FURTHEST_MM:
        raise InputError("Its Image Position (Patient) is not plausible.")
    thickness_mm = _numbers(frame, "SliceThickness", 1)[0] if text(frame, "SliceThickness") else 0
    return CtSlice(
        source=dataset,
        frame_index=frame_index,
        hu=_to_hu(stored, frame),
        position_mm=position_mm,
        orientation=orientation,
        pixel_mm=(float(column_mm), float(row_mm)),
        thickness_mm=max(float(thickness_mm), 0.0),
        phase_marks=tuple(text(frame, keyword) for keyword in PHASE_KEYWORDS),
    )


def _frame_attributes(dataset: Dataset, frame_index: int) -> Dataset:
    """An enhanced frame's functional groups, flattened to read as a classic slice does."""
    per_frame = dataset.get("PerFrameFunctionalGroupsSequence")
    if not per_frame:
        return dataset
    if frame_index >= len(per_frame):
        raise InputError("It has more frames than it describes.")
    frame = Dataset()
    frame.update(dataset)
    for group in [*dataset.get("SharedFunctionalGroupsSequence", []), per_frame[frame_index]]:
        for macro in group:
            if macro.VR == "SQ" and macro.value:
                frame.update(macro.value[0])
    return frame


def _numbers(frame: Dataset, keyword: str, count: int) -> NDArray[np.float64]:
    name = dictionary_description(keyword)
    try:
        if frame.get(keyword) in (None, ""):
            raise InputError(f"It has no {name}.")
        numbers = np.array(frame.get(keyword), dtype=np.float64).reshape(count)
        if not np.isfinite(numbers).all():
            raise ValueError("not finite")
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"Its {name} does not hold {count} valid number(s).") from error
    return numbers


def _to_hu(stored: NDArray[Any], frame: Dataset) -> NDArray[np.int16]:
    values = stored.astype(np.float32)
    if (slope := _numbers(frame, "RescaleSlope", 1)[0]) != 1:
        values *= np.float32(slope)
    values += np.float32(_numbers(frame, "RescaleIntercept", 1)[0])
    # The floor also turns undeclared padding, such as −2000 or −3024, into air.
    hu = np.rint(np.clip(values, AIR_HU, 32767, out=values), out=values).astype(np.int16)
    if (padding := frame.get("PixelPaddingValue")) is not None:
        limit = frame.get("PixelPaddingRangeLimit")
        # Writers mix up US and SS here, so read the values as the pixels are read.
        low, high = np.sort(
            np.array([padding, padding if limit is None else limit]).astype(stored.dtype)
        )
        hu[(stored >= low) & (stored <= high)] = AIR_HU
    return hu
