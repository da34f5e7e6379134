"""The frames of a run, as both analyses of projections read them."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from isowatch.errors import InputError
from isowatch.formats.frames import FrameSeries, StoredFrame
from isowatch.pipeline.run import Run
from isowatch.projection.classifier import ProjectionClassifier
from isowatch.projection.regions import INVERTED, LIMB, NO_PATIENT, UPSIDE_DOWN

PROBES = 7
OTHER_POLARITY = (
    "No header says which way the pixel values run. They were read the other way than usual,"
    " as only that shows a patient."
)
FEET_FIRST = "No header says how the patient lay. The frames show them feet first."
_MOST_NAMED = 5
_LEAST_DOUBT = 0.05
_LEAST_RATIO = 6.0
_SURELY_A_PATIENT = 0.85


def frames_of(run: Run) -> FrameSeries:
    # In the node a file's name is its digest, which tells a reader nothing.
    files = [
        replace(file, name=f"image {file.header.sop_uid}") if file.name == file.digest else file
        for file in run.series
    ]
    series = FrameSeries(files, run.settings.get("kv_angle", "source"))
    settle(series)
    return series


def settle(series: FrameSeries) -> None:
    """Put right what the headers leave open and the frames show: polarity, and feet first.

    What a header declares is never overruled. `series.notes` says what was changed.
    """
    for change, output, note in (
        (StoredFrame.with_other_polarity, INVERTED, OTHER_POLARITY),
        (StoredFrame.feet_first, UPSIDE_DOWN, FEET_FIRST),
    ):
        if _is_better(series.frames, change, output):
            series.frames = [change(frame) or frame for frame in series.frames]
            series.notes.append(note)


def faults_of(series: FrameSeries) -> list[str]:
    """Once the frames have been read: a sentence for each file that could not be."""
    faults = [f"Left out {bad}" for bad in series.bad_files[:_MOST_NAMED]]
    if more := len(series.bad_files[_MOST_NAMED:]):
        faults.append(f"{more} more files could not be read.")
    return faults


@cache
def shipped_classifier() -> ProjectionClassifier:
    """It judges for every model and both analyses, so that they see the same frames."""
    return ProjectionClassifier()


def _is_better(
    frames: Sequence[StoredFrame], change: Callable[[StoredFrame], StoredFrame | None], output: int
) -> bool:
    probes = frames[:: max(1, len(frames) // PROBES)]
    changed = [other for frame in probes if (other := change(frame))]
    if not changed or (before := _mean_outputs(probes)) is None or before[output] < _LEAST_DOUBT:
        return False
    if before[NO_PATIENT] > 0.5:  # a phantom gets no second chance
        return False
    after = _mean_outputs(changed)
    if after is None or after[:LIMB].sum() < _SURELY_A_PATIENT:
        return False
    # The network has seen few frames the wrong way, and that bias cancels in a ratio.
    return bool(before[output] > _LEAST_RATIO * after[output])


def _mean_outputs(frames: Sequence[StoredFrame]) -> np.ndarray | None:
    found = []
    for frame in frames:
        with suppress(InputError):  # it is reported when its turn comes
            found.append(shipped_classifier().classify(frame.read()).outputs)
    seen = [outputs for outputs in found if outputs is not None]
    return np.mean(seen, axis=0) if seen else None
