"""An audit's figures over the months, a line for each machine."""

from functools import lru_cache
from itertools import cycle
from typing import Any

import numpy as np

from isowatch.pictures.drawing import figure_bytes

Line = tuple[str, tuple[tuple[str, float], ...]]  # a machine; months as 2027-01, with their values
Panel = tuple[str, tuple[Line, ...]]

_COLOURS = ("#0b5cad", "#b8620a", "#2a7f4f", "#8e3b96", "#535f6e")
_MARKS = "osD^vP*"  # so that no line rests on colour alone
_LEGEND_COLUMNS = 7


@lru_cache(16)
def draw_months(panels: tuple[Panel, ...]) -> bytes:
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    lines = [line for _, panel_lines in panels for line in panel_lines]
    machines = sorted({machine for machine, _ in lines})
    styles: dict[str, dict[str, Any]] = {
        machine: {"color": colour, "marker": mark, "ms": 4, "lw": 1.2}
        for machine, colour, mark in zip(machines, cycle(_COLOURS), cycle(_MARKS))
    }
    known = np.array([month for _, points in lines for month, _ in points], "datetime64[M]")
    months = np.arange(known.min(), known.max() + 1).astype(str)
    legend_inches = 0.15 + 0.25 * -(-len(machines) // _LEGEND_COLUMNS)
    height = 2.7 + legend_inches
    figure = Figure((4.2 * len(panels), height))
    figure.subplots_adjust(0.04, (0.3 + legend_inches) / height, 0.975, 1 - 0.35 / height, 0.2)
    for axes, (title, panel_lines) in zip(
        figure.subplots(1, len(panels), squeeze=False)[0], panels, strict=True
    ):
        for machine, points in panel_lines:
            values = dict(points)  # a month without a value breaks the line
            axes.plot([values.get(month, np.nan) for month in months], **styles[machine])
        ticks = range(len(months) - 1, -1, -max(1, -(-len(months) // 4)))
        axes.set_xticks(ticks, [months[tick] for tick in ticks])
        axes.set_xlim(-0.5, len(months) - 0.5)
        top = max((value for _, points in panel_lines for _, value in points), default=0)
        axes.set_ylim(0, 1.1 * top or 1)
        # Left to be placed automatically, a title and empty labels take a third of the drawing.
        axes.set_title(title, loc="left", fontsize=10, y=1)
        axes.xaxis.set_label_coords(0, 0)
        axes.yaxis.set_label_coords(0, 0)
        axes.locator_params("y", nbins=4)
        axes.tick_params(labelsize=9)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(axis="y", color="#e3e7ec")
    # Between dollar signs, a machine's name would be set as mathematics.
    names = [machine.replace("$", r"\$")[:20] or "unnamed" for machine in machines]
    samples = [Line2D([], [], **styles[machine]) for machine in machines]
    figure.legend(samples, names, loc="lower center", ncols=_LEGEND_COLUMNS, frameon=False)
    return figure_bytes(figure, 130)
