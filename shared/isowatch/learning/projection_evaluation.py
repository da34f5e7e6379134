"""How often a projection model is right, by class, by angle and by series."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from isowatch.errors import InputError
from isowatch.geometry.projection import Frame
from isowatch.learning.metrics import (
    ClassMetrics,
    Estimate,
    Reliability,
    class_metrics,
    confusion,
    proportion,
    reliability,
)
from isowatch.learning.projection_cases import NO_REGION, Case
from isowatch.projection.classifier import FrameLabel, series_label
from isowatch.projection.regions import REGIONS

SECTOR_DEG = 45
SECTORS_DEG = tuple(range(0, 360, SECTOR_DEG))  # their middles
ANSWERS = (*map(str, REGIONS), NO_REGION)


@dataclass(frozen=True)
class Outcome:
    """Of a frame, or of a series."""

    name: str
    subject: str
    group: str
    truth: str
    answer: str
    probability: float | None
    angle_deg: float | None = None  # the source's, as for a head-first, supine patient

    @property
    def right(self) -> bool:
        return self.answer == self.truth

    @property
    def sector_deg(self) -> int | None:
        if self.angle_deg is None:
            return None
        return round(self.angle_deg / SECTOR_DEG) * SECTOR_DEG % 360


@dataclass(frozen=True)
class Figures:
    frames: Estimate | None
    series: Estimate | None
    regions: dict[str, ClassMetrics]
    sectors: dict[str, dict[int, ClassMetrics]]  # by region, then by the sector's middle
    groups: dict[str, Estimate | None]  # frames right, in each collection
    phantom_frames: Estimate | None  # called uncertain
    phantom_series: Estimate | None
    confusion: dict[str, dict[str, int]]
    calibration: Reliability | None
    frames_near_a_limit: int  # left out

    @property
    def mean_recall(self) -> float:
        recalls = [m.recall.value for m in self.regions.values() if m.recall]
        return sum(recalls) / len(recalls) if recalls else 0.0


@dataclass(frozen=True)
class Evaluation:
    frames: Sequence[Outcome]
    series: Sequence[Outcome]
    frames_near_a_limit: int = 0

    @property
    def figures(self) -> Figures:
        frames = [o for o in self.frames if o.truth != NO_REGION]
        answered = [o for o in frames if o.probability is not None]
        by_sector = {deg: [o for o in frames if o.sector_deg == deg] for deg in SECTORS_DEG}
        return Figures(
            frames=_share_right(frames),
            series=_share_right([o for o in self.series if o.truth != NO_REGION]),
            regions={region: _of_class(region, frames) for region in ANSWERS[:-1]},
            sectors={
                region: {deg: _of_class(region, inside) for deg, inside in by_sector.items()}
                for region in ANSWERS[:-1]
            },
            groups={
                group: _share_right([o for o in frames if o.group == group])
                for group in sorted({o.group for o in frames})
            },
            phantom_frames=_share_right([o for o in self.frames if o.truth == NO_REGION]),
            phantom_series=_share_right([o for o in self.series if o.truth == NO_REGION]),
            confusion=confusion(
                [o.truth for o in self.frames], [o.answer for o in self.frames], ANSWERS, ANSWERS
            ),
            calibration=reliability(
                [o.probability or 0 for o in answered],
                [o.right for o in answered],
                [o.subject for o in answered],
            ),
            frames_near_a_limit=self.frames_near_a_limit,
        )

    def without(self, group: str) -> "Evaluation":
        frames, series = (
            [o for o in some if o.group != group] for some in (self.frames, self.series)
        )
        return Evaluation(frames, series)


def evaluate(classify: Callable[[Frame], FrameLabel], cases: Iterable[Case]) -> Evaluation:
    """`uncertain` counts as wrong on a patient. A series is left out if most of its frames are."""
    frames, series, left_out = [], [], 0
    for case in cases:
        labels, counted = [], []
        for known in case.frames:
            labels.append(label := classify(known.frame))
            if not known.near_limit:
                counted.append(_outcome(case, known.region, label, known.frame.head_up().angle_deg))
        frames += counted
        left_out += len(labels) - len(counted)
        if counted and 2 * len(counted) >= len(labels):
            truth = Counter(outcome.truth for outcome in counted).most_common(1)[0][0]
            series.append(_outcome(case, truth, series_label(labels)))
    if not frames:
        raise InputError("There is no frame to measure the model on.")
    return Evaluation(frames, series, left_out)


def _outcome(case: Case, truth: str, label: FrameLabel, angle_deg: float | None = None) -> Outcome:
    answer = str(label.region or NO_REGION)
    return Outcome(case.name, case.subject, case.group, truth, answer, label.probability, angle_deg)


def _share_right(outcomes: Sequence[Outcome]) -> Estimate | None:
    return proportion([o.right for o in outcomes], [o.subject for o in outcomes])


def _of_class(region: str, outcomes: Sequence[Outcome]) -> ClassMetrics:
    if not outcomes:
        return ClassMetrics(None, None, None, None)
    truths, answers = [o.truth for o in outcomes], [o.answer for o in outcomes]
    return class_metrics(region, truths, answers, [o.subject for o in outcomes])
