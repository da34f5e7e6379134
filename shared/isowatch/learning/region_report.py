"""An evaluation of a region model as one HTML page that needs nothing else, or as JSON."""

from dataclasses import asdict
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from isowatch.learning.metrics import Reliability
from isowatch.learning.region_evaluation import ANSWERS, Evaluation, Figures
from isowatch.learning.reports import describe, leak_warning, render
from isowatch.pictures.drawing import figure_bytes


def report_json(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "kind": evaluation.model.kind,
        "model": {"name": evaluation.model.name, "version": evaluation.model.version},
        **asdict(evaluation.figures),
        "scans": [asdict(outcome) for outcome in evaluation.outcomes],
    }


def report_html(evaluation: Evaluation, source: str) -> str:
    calibration = evaluation.figures.calibration
    misses = [outcome for outcome in evaluation.outcomes if not outcome.right]
    return render(
        "region_report.html",
        evaluation.model,
        source,
        figures=evaluation.figures,
        worst=evaluation.worst,
        misses=sorted(misses, key=lambda outcome: -outcome.severity),
        answers=ANSWERS,
        calibration_png=_draw_calibration(calibration) if calibration else None,
    )


def report_lines(figures: Figures, source: str) -> list[str]:
    recalls = {name: metrics.recall for name, metrics in figures.regions.items()}
    return [
        source,
        f"Right: {describe(figures.accuracy, 'scans')}",
        ", ".join(f"{count} {answer}" for answer, count in figures.answers.items()),
        *(f"  {name}: {describe(e, 'scans')}" for name, e in (recalls | figures.groups).items()),
        *leak_warning(figures.patients_seen_in_training),
    ]


def _draw_calibration(calibration: Reliability) -> bytes:
    figure = Figure((4, 3.8), layout="constrained")
    axes = figure.subplots()
    axes.plot((0, 1), (0, 1), "--", color="#93a1af", label="Perfect calibration")
    stated = [bin_.mean_probability for bin_ in calibration.bins]
    found = [bin_.accuracy for bin_ in calibration.bins]
    axes.vlines(stated, [a.low for a in found], [a.high for a in found], color="#8fb8d8")
    axes.plot(stated, [a.value for a in found], "o", color="#14568c", label="This model")
    axes.set(
        xlabel="Probability given", ylabel="Labels right", xlim=(0.2, 1.03), ylim=(-0.03, 1.03)
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure_bytes(figure, 160)
