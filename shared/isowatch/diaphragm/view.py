"""A frame as the network sees it: head up, at one scale, whatever the dose and the grey scale."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from isowatch.errors import InputError
from isowatch.geometry.projection import Frame, PanelGeometry
from isowatch.region.shrink import Floats

PIXEL_MM = 2.5  # at the isocentre
CELL_PIXELS = 4  # the network answers once for each square of these
CELL_MM = CELL_PIXELS * PIXEL_MM
CANVAS_STEP = 16  # the network halves its input four times
CHANNELS = 4
DIRECTIONS = 4
RADIOGRAPH_WIDTH_MM = 350.0  # taken for a frame that says nothing of its size
FIELD_LIMITS_MM = (20.0, 1000.0)


@dataclass(frozen=True)
class View:
    intensity: Floats  # [row, column] of PIXEL_MM pixels
    corner_mm: tuple[float, float]  # u and v of the first pixel's outer corner
    size_mm: tuple[float, float]  # width and height
    angle_deg: float | None  # had the patient lain head first and supine

    @classmethod
    def of(cls, frame: Frame) -> "View":
        upright = Frame(frame.intensity, geometry_of(frame)).head_up()
        assert upright.geometry is not None
        geometry, shape = upright.geometry, upright.intensity.shape
        size_mm = np.multiply(shape[::-1], geometry.pixel_mm) / geometry.magnification
        if not (FIELD_LIMITS_MM[0] <= size_mm.min() and size_mm.max() <= FIELD_LIMITS_MM[1]):
            raise InputError(
                "The frame covers {:.0f} × {:.0f} mm at the isocentre, and a side must be from"
                " {:.0f} to {:.0f} mm. Check its pixel size.".format(*size_mm, *FIELD_LIMITS_MM)
            )
        pixels = np.ascontiguousarray(upright.intensity, np.float32)
        if upright.intensity.dtype.kind == "f":
            pixels = np.nan_to_num(pixels, posinf=0, neginf=0)
        small = Image.fromarray(pixels).resize(
            (size_mm / PIXEL_MM).round().astype(int).tolist(),
            Image.Resampling.HAMMING,
            reducing_gap=3,
        )
        u_mm, v_mm = np.array(geometry.to_panel_mm(-0.5, -0.5, shape)) / geometry.magnification
        width_mm, height_mm = size_mm.tolist()
        corner_mm = (float(u_mm), float(v_mm))
        return cls(np.asarray(small), corner_mm, (width_mm, height_mm), geometry.angle_deg)

    @property
    def is_blank(self) -> bool:
        """Flat, or noise alone: pixels 10 mm apart differ nearly as much as any two."""
        pixels = self.intensity.astype(float)
        return bool(np.var(pixels[4:, 4:] - pixels[:-4, :-4]) >= 1.6 * np.var(pixels))

    @property
    def stretch(self) -> NDArray[np.float64]:
        """A pixel's true width and height over PIXEL_MM: whole pixels fill the frame."""
        return np.asarray(np.divide(self.size_mm, self.intensity.shape[::-1]) / PIXEL_MM)


def geometry_of(frame: Frame) -> PanelGeometry:
    """The frame's own, or that of a chest film."""
    if frame.intensity.ndim != 2 or not frame.intensity.size:
        raise InputError(f"A frame must have rows and columns, not {frame.intensity.shape}.")
    pixel_mm = RADIOGRAPH_WIDTH_MM / frame.intensity.shape[1]
    return frame.geometry or PanelGeometry(None, 1000.0, 1000.0, (pixel_mm, pixel_mm))


def features(intensity: Floats, canvas: tuple[int, int] | None = None) -> Floats:
    """[row, column, channel], padded with zeros after the last row and column."""
    rows, columns = intensity.shape
    canvas = canvas or (rows + -rows % CANVAS_STEP, columns + -columns % CANVAS_STEP)
    floor = np.float32(max(float(intensity.max()) * 1e-5, 1e-30))
    shadow = -np.log(intensity.clip(0) + floor)
    down, across = np.gradient(shadow)
    steepness = np.abs(down) + np.abs(across)
    # Air and saturated pixels are flat, and would set the scale of a frame that is mostly air.
    textured = steepness[::2, ::2] > 1e-5
    channels = np.zeros((*canvas, CHANNELS), np.float32)
    if textured.sum() < 10:
        return channels
    typical = np.median(steepness[::2, ::2][textured])
    levels = np.sort(shadow[::2, ::2][textured])
    low, middle, high = levels[[len(levels) * share // 6 for share in (1, 3, 5)]]
    nearby = ndimage.uniform_filter(np.abs(down), 17, mode="nearest")
    inside = channels[:rows, :columns]
    inside[..., 0] = 1.2 + np.tanh((shadow - middle) / (high - low + typical))
    inside[..., 1] = np.arcsinh(down / typical)
    inside[..., 2] = 0.7 * np.arcsinh(across / typical)
    inside[..., 3] = np.arcsinh(down / (nearby + 0.1 * typical))
    return channels


def directions(angle_deg: float | None, *, mirrored: bool) -> Floats:
    """The patient's x and y along the image's rows and towards the source; zeros if unknown."""
    if angle_deg is None:
        return np.zeros(DIRECTIONS, np.float32)
    sin, cos = np.sin(np.radians(angle_deg)), np.cos(np.radians(angle_deg))
    sign = -1 if mirrored else 1
    return np.array([sign * cos, sign * sin, sin, -cos], np.float32)
