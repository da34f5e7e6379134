"""Three views of a simulated volume, with the regions that it is known to show."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from isowatch.geometry.anatomy import RegionSpan
from isowatch.geometry.volume import Volume
from isowatch.pictures.drawing import BACKGROUND, FAINT, TEXT
from isowatch.pictures.region import REGION_COLOURS, WINDOW_HU


def save_preview(path: Path, volume: Volume, title: str, spans: Sequence[RegionSpan] = ()) -> None:
    k, j, i = (size // 2 for size in volume.hu.shape)
    x_mm, y_mm, z_mm = (
        (centres_mm[0] - step_mm / 2, centres_mm[-1] + step_mm / 2)
        for centres_mm, step_mm in zip(
            (volume.x_mm, volume.y_mm, volume.z_mm), volume.spacing_mm, strict=True
        )
    )
    views = {
        "Coronal": (volume.hu[:, j], x_mm, z_mm, "x", "z"),
        "Sagittal": (volume.hu[:, :, i], y_mm, z_mm, "y", "z"),
        "Axial": (volume.hu[k, ::-1], x_mm, y_mm[::-1], "x", "y"),
    }
    is_long = np.ptp(z_mm) > 2 * np.ptp(x_mm)
    figure = Figure((12, 9 if is_long else 4.4), facecolor=BACKGROUND, layout="constrained")
    figure.suptitle(title, color=TEXT, parse_math=False)
    panels = figure.subplots(1, 3)
    for axes, (name, (hu, across_mm, up_mm, across, up)) in zip(panels, views.items(), strict=True):
        extent = (*across_mm, *up_mm)
        axes.imshow(hu, "gray", origin="lower", extent=extent).set_clim(*WINDOW_HU)
        axes.set_title(name, color=TEXT)
        axes.set_xlabel(f"{across} (mm)", color=FAINT)
        axes.set_ylabel(f"{up} (mm)", color=FAINT)
        axes.tick_params(colors=FAINT)
    for span in spans:
        colour = REGION_COLOURS[span.region]
        panels[0].axhspan(span.from_z_mm, span.to_z_mm, xmax=0.02, color=colour)
        middle_mm = (span.from_z_mm + span.to_z_mm) / 2
        panels[0].annotate(
            span.region.words,
            (0.04, middle_mm),
            xycoords=("axes fraction", "data"),
            color=colour,
            va="center",
            bbox={"facecolor": BACKGROUND, "alpha": 0.7, "linewidth": 0, "pad": 2},
        )
    figure.savefig(path, dpi=90)
