"""A frame's stored values, and the radiation that they stand for."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels.utils import pixel_array

from isowatch.errors import InputError
from isowatch.formats.dicom import read_dicom, text
from isowatch.formats.frame_header import number

MAX_SIDE_PIXELS = 8192
MAX_FRAME_PIXELS = 6000 * 6000
MAX_FRAMES = 20_000  # in one file

# No attribute gives a logarithmic image's scale. A trunk spans about this many e-foldings.
_LOG_RANGE = 4.0
_FOR_VIEWING = (uid.ComputedRadiographyImageStorage, uid.DigitalXRayImageStorageForPresentation)
_PLAIN_SYNTAXES = (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian)


def refuse_oversized(rows: int, columns: int, frames: int = 1) -> None:
    if min(rows, columns, frames) < 1:
        raise InputError(f"It holds no image: {frames} frames of {columns}×{rows} pixels.")
    if max(rows, columns) > MAX_SIDE_PIXELS or rows * columns > MAX_FRAME_PIXELS:
        raise InputError(
            f"Its {columns}×{rows} pixels are past the limit of {MAX_SIDE_PIXELS:,} a side"
            f" or {MAX_FRAME_PIXELS:,} in all."
        )
    if frames > MAX_FRAMES:
        raise InputError(f"Its {frames:,} frames are past the limit of {MAX_FRAMES:,}.")


@dataclass(frozen=True)
class Response:
    """How stored values follow the radiation."""

    rises: bool
    declared: bool  # False where `rises` is only what such objects usually do
    logarithmic: bool
    slope: float
    intercept: float

    @classmethod
    def of(cls, dataset: Dataset) -> "Response":
        sign = number("PixelIntensityRelationshipSign", dataset)
        relationship = text(dataset, "PixelIntensityRelationship")
        sop_class = text(dataset, "SOPClassUID")
        if sop_class in _FOR_VIEWING:  # makers disagree on whether the sign is of what is shown
            sign = None
        # Bone is shown white, except in fluoroscopy, whose standard has values rise.
        rises = text(dataset, "PhotometricInterpretation") == "MONOCHROME1" or sop_class in (
            uid.XRayAngiographicImageStorage,
            uid.XRayRadiofluoroscopicImageStorage,
        )
        return cls(
            rises=sign > 0 if sign else rises,
            declared=bool(sign),
            logarithmic=relationship in ("LOG", "DISP")
            or (not relationship and sop_class in _FOR_VIEWING),
            slope=number("RescaleSlope", dataset) or 1.0,
            intercept=number("RescaleIntercept", dataset) or 0.0,
        )

    def intensity(self, stored: NDArray[Any]) -> NDArray[Any]:
        if self.rises and not self.logarithmic and (self.slope, self.intercept) == (1, 0):
            return stored if stored.dtype.kind == "u" else _from_zero(stored.astype(np.float32))
        values = stored.astype(np.float32)
        if (self.slope, self.intercept) != (1, 0):
            values *= np.float32(self.slope)
            values += np.float32(self.intercept)
        low, high = float(values.min()), float(values.max())
        if not np.isfinite(np.float32(high) - np.float32(low)):
            raise InputError("Its rescaled pixel values are not finite.")
        if self.logarithmic:
            values -= high if self.rises else low
            values *= (1 if self.rises else -1) * _LOG_RANGE / ((high - low) or 1)
            return np.exp(values, out=values)
        if self.rises:
            return _from_zero(values)
        # Inverted values count down from zero, or from the top of the bits that are in use.
        top = 2.0 ** int(stored.max()).bit_length() * self.slope + self.intercept
        return np.subtract(np.float32(0 if high <= 0 else max(top, high)), values, out=values)


def _from_zero(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Values that start far below zero have an offset. Noise and dead pixels dip under it too."""
    if (lowest := values.min()) >= 0:
        return values
    dark, bright = np.quantile(values[::4, ::4], [0.02, 0.98])
    return values - lowest if dark < -0.05 * bright else values


@dataclass(frozen=True)
class PixelSource:
    """Where a file's frames lie, so that one can be read without the header or the others."""

    path: Path
    shape: tuple[int, int]
    frames: int
    plain_type: str | None  # None where pydicom has to decode them
    unused_bits: int
    start: int
    length: int

    @classmethod
    def of(cls, dataset: Dataset, path: Path) -> "PixelSource":
        rows, columns = (int(number(side, dataset) or 0) for side in ("Rows", "Columns"))
        frames = int(number("NumberOfFrames", dataset) or 1)
        element: Any = dataset.get_item("PixelData", keep_deferred=True)
        if element is None:
            raise InputError("It has no pixel data: the file may be truncated.")
        refuse_oversized(rows, columns, frames)
        if (number("SamplesPerPixel", dataset) or 1) != 1:
            raise InputError("It is a colour image, not an X-ray frame.")
        bits = int(number("BitsAllocated", dataset) or 0)
        plain = dataset.file_meta.TransferSyntaxUID in _PLAIN_SYNTAXES and bits in (8, 16, 32)
        kind = "i" if number("PixelRepresentation", dataset) else "u"
        return cls(
            path,
            (rows, columns),
            frames,
            f"<{kind}{bits // 8}" if plain and element.is_raw else None,
            min(max(bits - int(number("BitsStored", dataset) or bits), 0), bits - 1),
            *((element.value_tell, element.length) if element.is_raw else (0, 0)),
        )

    def read(self, frame: int) -> NDArray[Any]:
        if self.plain_type is None:
            return self._decode(frame)
        count = self.shape[0] * self.shape[1]
        size = count * np.dtype(self.plain_type).itemsize
        held = min(self.length, self.path.stat().st_size - self.start)
        if held < (frame + 1) * size:
            raise InputError(
                f"It is truncated: {held:,} of {self.frames * size:,} bytes of pixels are there."
            )
        stored = np.fromfile(self.path, self.plain_type, count, offset=self.start + frame * size)
        if self.unused_bits:  # they can hold an overlay
            stored = (stored << self.unused_bits) >> self.unused_bits
        return stored.reshape(self.shape)

    @cached_property
    def _whole(self) -> Dataset:
        return read_dicom(self.path)

    def _decode(self, frame: int) -> NDArray[Any]:
        try:
            try:
                return pixel_array(self.path, index=frame)
            except Exception:  # from a path, pydicom needs a preamble and cannot inflate
                whole = self._whole if self.frames > 1 else read_dicom(self.path)
                return pixel_array(whole, index=frame)
        except Exception as error:  # each decoder raises its own kind
            raise InputError(f"Its pixels cannot be decoded: {error}") from error
