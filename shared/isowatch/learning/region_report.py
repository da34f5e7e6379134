"""An evaluation of a region model as one HTML page that needs nothing else, or as JSON."""

import base64
import io
from dataclasses import asdict
from datetime import datetime
from typing import Any

import jinja2
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from isowatch import __version__
from isowatch.learning.metrics import Estimate, Reliability
from isowatch.learning.region_evaluation import ANSWERS, Evaluation


def report_json(evaluation: Evaluation) -> dict[str, Any]:
    return {
        "kind": evaluation.model.kind,
        "model": {"name": evaluation.model.name, "version": evaluation.model.version},
        **asdict(evaluation.figures),
        "scans": [asdict(outcome) for outcome in evaluation.outcomes],
    }


def report_template(name: str) -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("isowatch.learning"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "words": _words, "png_url": _png_url}
    return environment.get_template(name)


def report_html(evaluation: Evaluation, source: str, made_at: datetime) -> str:
    """`source` says what the scans are, and whether they are simulated."""
    calibration = evaluation.figures.calibration
    misses = [outcome for outcome in evaluation.outcomes if not outcome.right]
    return report_template("region_report.html").render(
        model=evaluation.model,
        figures=evaluation.figures,
        worst=evaluation.worst,
        misses=sorted(misses, key=lambda outcome: -outcome.severity),
        answers=ANSWERS,
        calibration_png=_draw_calibration(calibration) if calibration else None,
        source=source,
        made_at=made_at,
        version=__version__,
    )


def percent(share: float) -> str:
    """Only a share of exactly one reads 100%."""
    return "100%" if share == 1 else f"{min(share, 0.999):.1%}"


def describe(estimate: Estimate) -> str:
    return (
        f"{percent(estimate.value)} (95% interval {percent(estimate.low)} to"
        f" {percent(estimate.high)}; scans: {estimate.cases}, patients: {estimate.patients})"
    )


def _words(answer: str) -> str:
    return answer.replace("_", " and ").capitalize()


def _png_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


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
