"""An evaluation of a projection model as one HTML page that needs nothing else, or as JSON."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from isowatch.formats.files import Skipped
from isowatch.learning.patients import seen_by
from isowatch.learning.projection_cases import CROPPED, NEAR_LIMIT_MM
from isowatch.learning.projection_evaluation import ANSWERS, SECTORS_DEG, Evaluation, Figures
from isowatch.learning.reports import describe, leak_warning, render
from isowatch.models import StoredModel
from isowatch.pictures.projection_study import draw_by_angle, draw_learning_curve

_MEASURES = ("precision", "recall")


@dataclass(frozen=True)
class Report:
    model: StoredModel
    evaluation: Evaluation
    source: str  # what the frames are, and whether they are simulated
    skipped: Sequence[Skipped] = ()

    @property
    def seen_in_training(self) -> list[str]:
        return seen_by(self.model, (outcome.subject for outcome in self.evaluation.frames))

    @property
    def uncropped(self) -> Figures | None:
        """A CT that was cut to a box gives projections that no patient would."""
        whole = self.evaluation.without(CROPPED)
        return whole.figures if 0 < len(whole.frames) < len(self.evaluation.frames) else None

    def as_json(self) -> dict[str, Any]:
        return {
            "kind": self.model.kind,
            "model": {"name": self.model.name, "version": self.model.version},
            "source": self.source,
            **asdict(self.evaluation.figures),
            "without_cropped_cts": self.uncropped and asdict(self.uncropped),
            "learning_curve": self.model.description.get("learning_curve", []),
            "patients_seen_in_training": self.seen_in_training,
            "wrong_series": [asdict(o) for o in self.evaluation.series if not o.right],
            "skipped": [asdict(item) for item in self.skipped],
        }

    def lines(self) -> list[str]:
        figures = self.evaluation.figures
        return [
            self.source,
            f"Frames right: {describe(figures.frames, 'frames')}",
            f"Series right: {describe(figures.series, 'series')}",
            *(
                f"  {name}, recall: {describe(m.recall, 'frames')}"
                for name, m in figures.regions.items()
            ),
            f"Phantoms called uncertain: {describe(figures.phantom_series, 'series')}",
            *leak_warning(self.seen_in_training),
        ]

    def as_html(self) -> str:
        figures, curve = self.evaluation.figures, self.model.description.get("learning_curve")
        has_angles = any(outcome.angle_deg is not None for outcome in self.evaluation.frames)
        return render(
            "projection_report.html",
            self.model,
            self.source,
            report=self,
            figures=figures,
            answers=ANSWERS,
            near_mm=NEAR_LIMIT_MM,
            polar_png=polar_plots(figures) if has_angles else None,
            curve=curve,
            curve_png=_curve_plots(curve) if curve else None,
        )


def polar_plots(figures: Figures) -> bytes:
    curves = {}
    for region, sectors in figures.sectors.items():
        counts = [metrics.recall.cases if metrics.recall else 0 for metrics in sectors.values()]
        curves[region] = {"frames": counts} | {
            name: [(e := getattr(metrics, name)) and e.value for metrics in sectors.values()]
            for name in _MEASURES
        }
    return draw_by_angle(SECTORS_DEG, curves)


def _curve_plots(points: Sequence[dict[str, Any]]) -> bytes:
    curves = {
        region: {name: [point[name][region] for point in points] for name in _MEASURES}
        for region in ANSWERS[:-1]
    }
    return draw_learning_curve([point["cts"] for point in points], curves)
