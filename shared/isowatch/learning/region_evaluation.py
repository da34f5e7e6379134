"""A region model's answers on scans whose regions are known, and the figures that follow."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from isowatch.errors import InputError
from isowatch.geometry.anatomy import Region
from isowatch.learning import metrics
from isowatch.learning.labelled_scans import LabelledScan
from isowatch.learning.patients import seen_by
from isowatch.models import StoredModel
from isowatch.pictures.region import draw_region
from isowatch.region.labeller import RegionLabeller
from isowatch.simulate.collection import (
    EvaluationScan,
    evaluation_scans,
    read_split,
)

UNCERTAIN, UNREADABLE = "uncertain", "unreadable"
ANSWERS = (*Region, UNCERTAIN, UNREADABLE)
WORST_CASES = 8


@dataclass(frozen=True)
class Case:
    """A scan to score, and the subsets of the scans that it also counts in."""

    scan: LabelledScan
    groups: tuple[str, ...] = ()
    shows: frozenset[Region] | None = None  # every region in it, where that is known


@dataclass(frozen=True)
class Outcome:
    name: str
    patient_id: str
    region: Region
    answer: str  # one of ANSWERS
    probability: float | None  # of the answer, when that is a region
    reason: str | None  # why it is not one
    groups: tuple[str, ...]
    answer_is_in_scan: bool | None

    @property
    def right(self) -> bool:
        return self.answer == self.region

    @property
    def severity(self) -> float:
        """A sure mistake is the worst, then a doubtful one, no answer, and a doubtful success."""
        if self.probability is None:
            return 0.0
        return -self.probability if self.right else self.probability


@dataclass(frozen=True)
class Figures:
    """`uncertain` and unreadable scans count as wrong throughout."""

    accuracy: metrics.Estimate
    answers: dict[str, int]  # how many were right, wrong, uncertain and unreadable
    regions: dict[str, metrics.ClassMetrics]
    confusion: dict[str, dict[str, int]]
    calibration: metrics.Reliability | None
    groups: dict[str, metrics.Estimate | None]
    answer_is_in_scan: metrics.Estimate | None
    patients_seen_in_training: tuple[str, ...]


@dataclass(frozen=True)
class Evaluation:
    model: StoredModel
    figures: Figures
    outcomes: tuple[Outcome, ...]
    worst: tuple[tuple[Outcome, bytes], ...]  # each with its PNG


def simulated_cases(
    ct_folder: Path, model: StoredModel, scans_per_ct: int
) -> tuple[Iterator[Case], int]:
    """Scans of a collection's test subjects, simulated as they are asked for, and their number."""
    subjects = read_split(ct_folder, "test")
    trained_collections = model.description.get("training", {}).get("collections", {})

    def case(simulated: EvaluationScan) -> Case:
        scan, subject = simulated.scan, simulated.subject
        shows = frozenset(span.region for span in scan.spans)
        groups = ["One region" if len(shows) == 1 else "Several regions"]
        if subject.collection not in trained_collections:
            groups += ["Unseen collections", f"Unseen: {subject.collection}"]
        labelled = LabelledScan(simulated.name, subject.subject, scan.region, lambda: scan.volume)
        return Case(labelled, tuple(groups), shows)

    return map(case, evaluation_scans(subjects, "test", scans_per_ct)), len(subjects) * scans_per_ct


def evaluate(model: StoredModel, cases: Iterable[Case], count: int) -> Evaluation:
    """Hold one volume at a time, and only the pictures of the worst so far."""
    labeller = RegionLabeller(model)
    outcomes: list[Outcome] = []
    worst: list[tuple[Outcome, bytes]] = []
    for case in tqdm(cases, "Labelling", count, unit="scan", delay=1):
        try:
            volume = case.scan.load()
            label = labeller.label(volume)
        except (InputError, OSError) as error:
            outcomes.append(_outcome(case, UNREADABLE, None, str(error)))
            continue
        probability = label.probabilities[label.region] if label.region else None
        outcome = _outcome(case, label.region or UNCERTAIN, probability, label.reason)
        outcomes.append(outcome)
        if len(worst) < WORST_CASES or outcome.severity > worst[-1][0].severity:
            worst.append((outcome, draw_region(volume, label)))
            worst = sorted(worst, key=lambda pair: -pair[0].severity)[:WORST_CASES]
    if not worst:
        cause = f" The first: {outcomes[0].reason}" if outcomes else ""
        raise InputError(f"There is no readable scan to evaluate.{cause}")
    return Evaluation(model, summarise(outcomes, model), tuple(outcomes), tuple(worst))


def _outcome(case: Case, answer: str, probability: float | None, reason: str | None) -> Outcome:
    scan = case.scan
    in_scan = None if case.shows is None else answer in case.shows
    return Outcome(
        scan.name, scan.patient_id, scan.region, answer, probability, reason, case.groups, in_scan
    )


def summarise(outcomes: Sequence[Outcome], model: StoredModel) -> Figures:
    truths = [str(outcome.region) for outcome in outcomes]
    answers = [str(outcome.answer) for outcome in outcomes]
    patients = [outcome.patient_id for outcome in outcomes]
    labelled = [outcome for outcome in outcomes if outcome.probability is not None]
    with_spans = [outcome for outcome in outcomes if outcome.answer_is_in_scan is not None]
    right = sum(outcome.right for outcome in outcomes)
    accuracy = _accuracy(outcomes)
    assert accuracy is not None
    return Figures(
        accuracy=accuracy,
        answers={"right": right, "wrong": len(labelled) - right}
        | {answer: answers.count(answer) for answer in (UNCERTAIN, UNREADABLE)},
        regions={
            str(region): metrics.class_metrics(region, truths, answers, patients)
            for region in Region
        },
        confusion=metrics.confusion(truths, answers, list(Region), ANSWERS),
        calibration=metrics.reliability(
            [outcome.probability or 0.0 for outcome in labelled],
            [outcome.right for outcome in labelled],
            [outcome.patient_id for outcome in labelled],
        ),
        groups={
            group: _accuracy([outcome for outcome in outcomes if group in outcome.groups])
            for group in sorted({group for outcome in outcomes for group in outcome.groups})
        },
        answer_is_in_scan=metrics.proportion(
            [bool(outcome.answer_is_in_scan) for outcome in with_spans],
            [outcome.patient_id for outcome in with_spans],
        ),
        patients_seen_in_training=tuple(seen_by(model, patients)),
    )


def _accuracy(outcomes: Sequence[Outcome]) -> metrics.Estimate | None:
    return metrics.proportion([o.right for o in outcomes], [o.patient_id for o in outcomes])
