"""Small plots for the checks that look at numbers: the couch, a course's trend, and a visit."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from PIL import Image

from isowatch.geometry.couch import AXIS_NAMES
from isowatch.pictures.drawing import page_png

_MARKERS = "os^"
_BAND = "#d9e8d9"
_MOST_LABELS = 12


def couch_picture(beams: Sequence[Mapping[str, Any]], tolerance_mm: float) -> bytes:
    offsets_mm = {axis: [beam[f"{axis}_mm"] for beam in beams] for axis in AXIS_NAMES}
    places = range(1, len(beams) + 1)
    axes = _series_plot(places, offsets_mm, (-tolerance_mm, tolerance_mm), "Off the match (mm)")
    # The check judges the distance, which can be too long while each axis is within the band.
    distance_mm = np.sqrt(np.nansum(np.array(list(offsets_mm.values()), float) ** 2, axis=0))
    axes.plot(places, distance_mm, "D-", color="black", linewidth=2, label="distance")
    _add_legend(axes)
    if len(beams) <= _MOST_LABELS:
        axes.set_xticks(places, [beam["beam"][:16] for beam in beams], parse_math=False)
    return _png(axes)


def trend_picture(
    numbers: Sequence[int],
    series: Mapping[str, Sequence[float | None]],
    allowed: tuple[float, float],
    label: str,
) -> bytes:
    """The last point is the day's own."""
    axes = _series_plot(numbers, series, allowed, label)
    axes.axvline(numbers[-1], color="0.4", linestyle=":")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    axes.set_xlabel("Fraction")
    _add_legend(axes)
    return _png(axes)


def visit_picture(rows: Mapping[str, Sequence[datetime]]) -> bytes:
    """When each kind of thing happened."""
    axes = _axes()
    start = min(at for times in rows.values() for at in times)
    for row, times in enumerate(rows.values()):
        minutes = [(at - start).total_seconds() / 60 for at in times]
        axes.plot(minutes, [row] * len(times), _MARKERS[row % 3], color="C0", markersize=8)
    labels = [name if times else f"{name}: none" for name, times in rows.items()]
    axes.set_yticks(range(len(rows)), labels)
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"Minutes from {start:%Y-%m-%d %H:%M}")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.set_position((0.3, 0.22, 0.66, 0.72))
    return _png(axes)


def _axes() -> Axes:
    axes = Figure((5.6, 2.3), dpi=100).add_axes((0.12, 0.22, 0.85, 0.64))
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params(nbins=5)
    return axes


def _series_plot(
    places: Sequence[int],
    series: Mapping[str, Sequence[float | None]],
    allowed: tuple[float, float],
    label: str,
) -> Axes:
    axes = _axes()
    axes.axhspan(*allowed, color=_BAND, label="tolerance")
    for (name, values), marker in zip(series.items(), _MARKERS, strict=False):
        axes.plot(places, np.array(values, dtype=float), marker=marker, linewidth=1, label=name)
    axes.set(ylabel=label, xlim=(min(places) - 0.5, max(places) + 0.5))
    axes.margins(y=0.15)
    return axes


def _add_legend(axes: Axes) -> None:
    axes.legend(
        loc=(-0.08, 1.02),
        ncols=5,
        frameon=False,
        fontsize=9,
        columnspacing=0.8,
        handlelength=1.2,
        handletextpad=0.4,
    )


def _png(axes: Axes) -> bytes:
    canvas = FigureCanvasAgg(axes.figure)  # type: ignore[arg-type]
    canvas.draw()  # type: ignore[no-untyped-call]
    pixels = np.asarray(canvas.buffer_rgba())[..., :3]  # type: ignore[no-untyped-call]
    return page_png(Image.fromarray(pixels))
