"""Classification of a series of kV projections."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from isowatch.formats.frames import FrameSeries, StoredFrame
from isowatch.geometry.projection import Frame
from isowatch.models import StoredModel, open_model
from isowatch.pipeline.projection_frames import (
    MOST_COUCH_DEG,
    at_least_one,
    bad_files_of,
    faults_of,
    frames_of,
    holds_only_portal_images,
    is_couch_turned,
    shipped_classifier,
)
from isowatch.pipeline.run import Finding, Run, Status
from isowatch.projection.classifier import (
    THRESHOLDS,
    FrameLabel,
    ProjectionClassifier,
    SeriesLabel,
    series_label,
)

NEIGHBOUR_PROBABILITY = 0.25


def analyse(run: Run) -> list[Finding]:
    assert run.model is not None
    classifier, series = _classifier(run.model.path, run.model.version), frames_of(run)
    if holds_only_portal_images(series):
        return []
    read = at_least_one(((stored, classifier.classify(frame)) for stored, frame in series), series)
    stored = [frame for frame, _ in read]
    label = series_label([frame_label for _, frame_label in read])
    if label.region and series.doubt:
        label = replace(label, region=None, reason=series.doubt)
    if label.region and is_couch_turned(stored):
        reason = f"The couch is turned by over {MOST_COUCH_DEG:g}°, so no row is a mid-plane."
        label = replace(label, region=None, reason=reason)
    faults = [*faults_of(series), *_gaps(series)]
    notes = [*faults, *series.notes, *_near_a_limit(label)]
    details = {
        "region": label.region and label.region.value,
        "probabilities": {r.value: round(p, 6) for r, p in label.probabilities.items()},
        "agreement": round(label.agreement, 4) if label.region else None,
        "frames": [_frame_details(*pair) for pair in read],
        "bad_files": bad_files_of(series),
        "complete": not faults,
        "notes": notes,
        "settings": {**run.settings, **asdict(THRESHOLDS)},
    }
    documents = {}
    if run.with_documents:
        from isowatch.pipeline import projection_outputs  # highdicom is slow to import

        documents = projection_outputs.documents(run, classifier, stored, label, notes)
    status = Status.OK if label.region else Status.UNCERTAIN
    return [Finding(status, label.reason, details, documents=documents)]


def warm_up(model: StoredModel) -> None:
    from isowatch.formats.outputs import load_standard
    from isowatch.pipeline import projection_outputs  # noqa: F401

    _classifier(model.path, model.version).classify(Frame(np.eye(32) + 1))
    load_standard()


@lru_cache(maxsize=2)
def _classifier(path: Path, version: str) -> ProjectionClassifier:
    shipped = shipped_classifier()
    return shipped if shipped.model.version == version else ProjectionClassifier(open_model(path))


def _frame_details(stored: StoredFrame, label: FrameLabel) -> dict[str, Any]:
    angle_deg = stored.view.angle_deg
    return {
        "index": stored.index,
        "angle_deg": None if angle_deg is None else round(angle_deg, 3) % 360,
        "region": label.region and label.region.value,
        "probability": label.probability and round(label.probability, 4),
        **({"reason": label.reason} if label.reason else {}),
    }


def _gaps(series: FrameSeries) -> Sequence[str]:
    """Only where the objects are plainly numbered one by one."""
    numbers = sorted({f.instance_number for f in series.frames if f.instance_number is not None})
    steps = [later - earlier for earlier, later in pairwise(numbers)]
    missing = int(sum(steps)) - len(steps)
    if missing <= 0 or steps.count(1) < len(steps) / 2 or missing > 10 * len(numbers):
        return []
    return [f"By their numbers, {missing} of the series' images are missing."]


def _near_a_limit(label: SeriesLabel) -> Sequence[str]:
    return [
        f"It may be the {region} ({probability:.0%})."
        for region, probability in label.probabilities.items()
        if label.region and region is not label.region and probability >= NEIGHBOUR_PROBABILITY
    ]
