"""A course's trends: couch shifts, outline, breathing and proton range."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from isowatch.checks.verdict import Verdict
from isowatch.course.summary import FractionLine
from isowatch.pictures.drawing import figure_bytes

_PANELS = {  # by the key of the trend: its title, its check and its curves
    "shift_mm": ("Couch correction", "shift", ("left", "posterior", "superior")),
    "outline_mm": ("Change of outline", "anatomy", ("",)),
    "amplitude_mm": ("Breathing amplitude", "motion", ("",)),
    "range_mm": ("Range shift (deeper is positive)", "range", ("",)),
}
_STYLES = (("#0b5cad", "o"), ("#b8620a", "s"), ("#2a7f4f", "D"))
_PANEL_INCHES = 5.0, 2.3


class Trend(NamedTuple):
    title: str
    curves: tuple[str, ...]
    # For each fraction that has it: its day as a number, whether it is flagged, and the values.
    points: tuple[tuple[float, bool, tuple[float | None, ...]], ...]

    def __str__(self) -> str:
        last = zip(self.points[-1][2], self.curves, strict=True)
        values = ", ".join(
            f"{value:.1f} mm {curve}".strip() for value, curve in last if value is not None
        )
        return f"{self.title}: last {values}."


def trends_of(fractions: Sequence[FractionLine]) -> tuple[Trend, ...]:
    """Only what was measured: a photon course has no range."""
    trends = []
    for key, (title, check, curves) in _PANELS.items():
        points = tuple(
            (
                float(np.datetime64(line.at.replace(tzinfo=None), "s").astype(int)) / 86400,
                any((c.check, c.verdict) == (check, Verdict.FLAG) for c in line.checks),
                tuple(np.atleast_1d(line.trend[key]).tolist()),
            )
            for line in fractions
            if line.trend.get(key) is not None
        )
        if points:
            trends.append(Trend(title, curves, points))
    return tuple(trends)


@lru_cache(32)
def draw_trends(trends: tuple[Trend, ...], form: Literal["png", "svg"]) -> bytes:
    from matplotlib import dates
    from matplotlib.figure import Figure

    columns = min(len(trends), 2)
    rows = -(-len(trends) // columns)
    width, height = _PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows
    figure = Figure((width, height))
    # Fixed margins: an automatic layout draws everything twice.
    figure.subplots_adjust(
        0.6 / width, 0.3 / height, 1 - 0.3 / width, 1 - 0.35 / height, 0.18, 0.45
    )
    all_days = [point[0] for trend in trends for point in trend.points]
    first, last = np.floor(min(all_days)), np.floor(max(all_days)) + 1
    for number, trend in enumerate(trends, 1):
        axes = figure.add_subplot(rows, columns, number)
        days, flagged, values_mm = map(np.array, zip(*trend.points, strict=True))
        values_mm = values_mm.astype(float)  # a centred couch hides the lateral correction
        axes.axhline(0, color="#7d8896", linewidth=0.8)
        for curve, curve_mm, (colour, mark) in zip(
            trend.curves, values_mm.T, _STYLES, strict=False
        ):
            axes.plot(days, curve_mm, color=colour, marker=mark, ms=3.5, lw=1, label=curve)
        if flagged.any():
            largest = np.nanargmax(np.abs(values_mm), axis=1)
            marked_mm = values_mm[np.arange(len(days)), largest][flagged]
            axes.plot(days[flagged], marked_mm, "^", ms=11, mfc="none", mec="#b3261e", label="flag")
        axes.set_title(f"{trend.title}, mm", loc="left", fontsize=10, y=1)
        for axis in (axes.xaxis, axes.yaxis):  # or every tick is measured to place an empty label
            axis.set_label_coords(0, 0)
        low_mm, high_mm = min(np.nanmin(values_mm), 0), max(np.nanmax(values_mm), 2)
        span_mm = high_mm - low_mm
        axes.set_ylim(low_mm - 0.1 * span_mm, high_mm + 0.35 * span_mm)
        axes.set_xlim(first - 0.3, last + 0.3)
        axes.set_xticks(np.arange(first + 0.5, last, np.ceil((last - first) / 6)))
        axes.xaxis.set_major_formatter(dates.DateFormatter("%d %b"))  # type: ignore[no-untyped-call]
        axes.locator_params("y", nbins=5)
        axes.tick_params(labelsize=9)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e3e7ec")
        if flagged.any() or len(trend.curves) > 1:
            axes.legend(loc="upper left", ncols=4, fontsize=8, frameon=False, borderaxespad=0)
    return figure_bytes(figure, 130, form, transparent=True)
