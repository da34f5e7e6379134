"""The paper's plots of a projection model: by angle, and by the size of its training set."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from isowatch.pictures.drawing import figure_bytes

COLOURS = {"precision": "#c2188f", "recall": "#0097b2", "frames": "#e0b000"}

# For each region and each of precision, recall and frames: a value at each place, or None.
Curves = Mapping[str, Mapping[str, Sequence[float | None]]]


def draw_by_angle(angles_deg: Sequence[int], curves: Curves) -> bytes:
    """Frames are drawn against the sector that has the most."""
    figure = Figure((12, 3), layout="constrained")
    closed = np.radians([*angles_deg, angles_deg[0]])
    panels = figure.subplots(1, len(curves), subplot_kw={"projection": "polar"}, squeeze=False)[0]
    for axes, (region, measures) in zip(panels, curves.items(), strict=True):
        for measure, values in measures.items():
            radii = np.array([*values, values[0]], float)
            if measure == "frames":
                axes.fill(
                    closed, radii / (radii.max() or 1), COLOURS[measure], alpha=0.2, label=measure
                )
            else:
                axes.plot(closed, radii, ".-", color=COLOURS[measure], label=measure)
        axes.set(theta_offset=np.pi / 2, theta_direction=-1, ylim=(0, 1.05), yticks=(0.5, 0.9))
        axes.set_title(region.capitalize())
        axes.tick_params(labelsize=8)
    figure.legend(
        *panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    return figure_bytes(figure, 110)


def draw_learning_curve(sizes: Sequence[int], curves: Curves) -> bytes:
    figure = Figure((12, 2.8), layout="constrained")
    panels = figure.subplots(1, len(curves), sharey=True, squeeze=False)[0]
    for axes, (region, measures) in zip(panels, curves.items(), strict=True):
        for measure, values in measures.items():
            axes.plot(sizes, np.array(values, float), "o-", color=COLOURS[measure], label=measure)
        axes.set(title=region.capitalize(), xlabel="Training CTs", xticks=sizes, ylim=(0, 1.05))
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].legend(frameon=False)
    return figure_bytes(figure, 110)
