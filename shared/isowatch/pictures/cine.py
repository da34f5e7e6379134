"""A projection as people read it, and a breathing trace that a cursor can follow."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from isowatch.geometry.projection import Frame
from isowatch.pictures.drawing import figure_bytes

DOME_COLOURS = {"right": "#ffb43c", "left": "#4fd8ff"}
LONGEST_SIDE = 640
_TRACE_FROM, _TRACE_WIDTH = 0.14, 0.83  # of the picture's width
_TRACE_INK = "#c3ccd7"
_SIDES = ("R", "RA", "A", "LA", "L", "LP", "P", "RP")  # at the picture's left, by 45° of angle


def shown_frame(frame: Frame) -> Image.Image:
    """Head up, with bone white."""
    image = Image.fromarray(frame.head_up().intensity.astype(np.float32))
    scale = LONGEST_SIDE / max(image.size)
    size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
    intensity = np.asarray(image.resize(size, Image.Resampling.BILINEAR))
    attenuation = -np.log(intensity.clip(max(float(intensity.max()), 1e-6) * 1e-4))
    low, high = np.percentile(attenuation[::4, ::4], [2, 99])
    return Image.fromarray(np.interp(attenuation, [low, high + 1e-6], [0, 255]).astype(np.uint8))


def frame_marks(frame: Frame) -> list[str]:
    """The patient's sides at the left, right, top and bottom of `shown_frame`."""
    if frame.geometry is None:
        return ["?"] * 4
    angle_deg = frame.geometry.head_up().angle_deg
    if angle_deg is None:
        return ["?", "?", "S", "I"]
    eighth = round(angle_deg / 45)
    return [_SIDES[eighth % 8], _SIDES[(eighth + 4) % 8], "S", "I"]


def dome_points(dome: Mapping[str, Any], frame: Frame) -> NDArray[np.float64]:
    """Its apex and then its outline, as (across, down) from 0 to 1 over `shown_frame`."""
    columns = np.r_[dome["column"], np.linspace(dome["first_column"], dome["last_column"], 17)]
    rows = dome["row"] + dome["curvature"] * (columns - dome["column"]) ** 2
    points = (np.column_stack([columns, rows]) + 0.5) / frame.intensity.shape[::-1]
    return np.asarray(1 - points if frame.geometry and frame.geometry.feet_first else points)


def along_trace(index: int, last_index: int) -> float:
    """Where a frame is in `draw_trace`, from 0 to 1 over its width."""
    return _TRACE_FROM + _TRACE_WIDTH * min(index / max(last_index, 1), 1)


def draw_trace(frames: Sequence[Mapping[str, Any]]) -> bytes:
    """A PNG for a dark ground. Heights that were predicted and not seen are dotted."""
    from matplotlib.figure import Figure

    figure = Figure((4.2, 2.3))
    axes = figure.add_axes((_TRACE_FROM, 0.2, _TRACE_WIDTH, 0.68), facecolor="none")
    indices = [frame["index"] for frame in frames]
    for side, colour in DOME_COLOURS.items():
        domes = [frame[side] or {"z_mm": np.nan, "predicted": True} for frame in frames]
        z_mm = np.array([dome["z_mm"] for dome in domes], float)
        seen_mm = np.where([dome["predicted"] for dome in domes], np.nan, z_mm)
        axes.plot(indices, z_mm, ":", color=colour, linewidth=1)
        axes.plot(indices, seen_mm, color=colour, label=f"{side} dome")
    axes.set_xlim(0, max(indices[-1], 1))
    axes.set_xlabel("frame", color=_TRACE_INK, labelpad=2)
    axes.set_ylabel("height (mm)", color=_TRACE_INK, labelpad=2)
    axes.tick_params(colors=_TRACE_INK, labelsize=9)
    axes.spines[:].set_color("#647183")
    axes.legend(loc=(0, 1), ncols=2, frameon=False, labelcolor=_TRACE_INK, fontsize=9)
    return figure_bytes(figure, 180, transparent=True)
