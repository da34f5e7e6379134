"""A diaphragm evaluation in words, and as a web page."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from isowatch.learning.reports import percent, render
from isowatch.models import StoredModel
from isowatch.pictures.drawing import figure_bytes


def headline_figures(figures: Mapping[str, Any]) -> dict[str, str]:
    traces, without = figures["traces"], figures["frames_without_a_dome"]
    lines = {
        "Domes in view": "{domes_in_view} in {scans} scans of {subjects} subjects".format_map(
            figures
        ),
        "Mean apex error on the panel": _mm(figures["error_mm"]),
        "Its cranio-caudal part": _mm(figures["cranio_caudal_error_mm"]),
        "Found": _share(figures["found"]),
        "False domes": f"{_share(figures['false_domes'])} of {without} frames",
    }
    if ends_mm := figures["error_interval_mm"]:
        lines["Mean apex error on the panel"] += " (95% interval {:.1f} to {:.1f})".format(*ends_mm)
    for name, key in (
        ("Trace error", "error_mm"),
        ("With gain and drift fitted", "fitted_error_mm"),
    ):
        lines[name] = f"{_mm(traces.get(key))}; Amsterdam shroud {_mm(traces.get(f'shroud_{key}'))}"
    if seen := figures["seen_in_training"]:
        lines["These figures are too good"] = (
            f"the model was trained on {len(seen)} of the subjects"
        )
    return lines


def report_html(figures: Mapping[str, Any], model: StoredModel, source: str) -> str:
    tables = {
        key: {name: _cells(part) for name, part in figures[f"by_{key}"].items()}
        for key in ("angle", "side", "machine", "subject")
    }
    return render(
        "diaphragm_report.html",
        model,
        source,
        headlines=headline_figures(figures),
        plot=_plot_by_angle(figures["by_angle"]),
        tables=tables,
    )


def _cells(part: Mapping[str, Any]) -> list[str]:
    errors = ("error_mm", "median_error_mm", "cranio_caudal_error_mm", "sideways_error_mm")
    return [str(part["domes_in_view"]), _share(part["found"]), *(_mm(part[key]) for key in errors)]


def _plot_by_angle(by_angle: Mapping[str, Mapping[str, Any]]) -> bytes:
    figure = Figure((9, 3), layout="constrained")
    errors, found = figure.subplots(1, 2)
    angles = [f"{angle}°" for angle in by_angle]
    for key, label in (("error_mm", "whole"), ("cranio_caudal_error_mm", "cranio-caudal")):
        errors.plot(angles, [part[key] for part in by_angle.values()], "o-", label=label)
    errors.set(ylabel="Mean apex error (mm)", ylim=(0, None))
    errors.legend()
    found.plot(angles, [100 * part["found"] for part in by_angle.values()], "o-")
    found.set(ylabel="Found (%)", ylim=(None, 100))
    figure.supxlabel("Source angle, with its opposite; 90° is lateral", fontsize="medium")
    return figure_bytes(figure, 100)


def _mm(value: float | None) -> str:
    return "not tested" if value is None else f"{value:.2f} mm"


def _share(value: float | None) -> str:
    return "not tested" if value is None else percent(value)
