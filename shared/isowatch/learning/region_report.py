"""An evaluation of a region model as one HTML page that needs nothing else, or as JSON."""

import io
from dataclasses import asdict
from datetime import datetime
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from isowatch.learning.metrics import Estimate, Reliability
from isowatch.learning.region_evaluation import ANSWERS, Evaluation
from isowatch.learning.reports import percent, render


def report_json(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "kind": evaluation.model.kind,
        "model": {"name": evaluation.model.name, "version": evaluation.model.version},
        **asdict(evaluation.figures),
        "scans": [asdict(outcome) for outcome in evaluation.outcomes],
    }


def report_html(evaluation: Evaluation, source: str, made_at: datetime) -> str:
    """`source` says what the scans are, and whether they are simulated."""
    calibration = evaluation.figures.calibration
    misses = [outcome for outcome in evaluation.outcomes if not outcome.right]
    return render(
        "region_report.html",
        model=evaluation.model,
        figures=evaluation.figures,
        worst=evaluation.worst,
        misses=sorted(misses, key=lambda outcome: -outcome.severity),
        answers=ANSWERS,
        calibration_png=_draw_calibration(calibration) if calibration else None,
        source=source,
        made_at=made_at,
    )


def describe(estimate: Estimate) -> str:
    return (
        f"{percent(estimate.value)} (95% interval {percent(estimate.low)} to"
        f" {percent(estimate.high)}; scans: {estimate.cases}, patients: {estimate.patients})"
    )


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
    png = io.BytesIO()
    figure.savefig(png, format="png", dpi=160)
    return png.getvalue()
