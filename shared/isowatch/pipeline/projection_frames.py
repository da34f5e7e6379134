"""The frames of a run, as both analyses of projections read them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TypeVar

import numpy as np

from isowatch.errors import InputError
from isowatch.formats.frame_header import KvAngle
from isowatch.formats.frames import FrameSeries, StoredFrame
from isowatch.geometry.projection import Frame
from isowatch.pipeline.run import Run
from isowatch.projection.classifier import LOOKS_INVERTED, LOOKS_UPSIDE_DOWN, ProjectionClassifier
from isowatch.projection.regions import INVERTED, LIMB, NO_PATIENT, UPSIDE_DOWN

PROBES = 7
MOST_COUCH_DEG = 20.0
OTHER_POLARITY = (
    "No header says which way the pixel values run. They were read the other way than usual,"
    " as only that shows a patient."
)
FEET_FIRST = "No header says how the patient lay. The frames show them feet first."
_MOST_NAMED = 5
_LEAST_DOUBT = 0.05
_LEAST_DOUBT_OF_A_HEADER = 0.15  # validation scans that lay as declared stayed under 0.03
_LEAST_RATIO = 6.0
_SURELY_A_PATIENT = 0.85
# How to reverse a frame, the same where its header allows, the network's output, and the wordings.
_REVERSALS = (
    (
        StoredFrame.inverted,
        StoredFrame.with_other_polarity,
        INVERTED,
        OTHER_POLARITY,
        LOOKS_INVERTED,
    ),
    (StoredFrame.upside_down, StoredFrame.feet_first, UPSIDE_DOWN, FEET_FIRST, LOOKS_UPSIDE_DOWN),
)

Answer = TypeVar("Answer")


def frames_of(run: Run, kv_angle: KvAngle | None = None) -> FrameSeries:
    """`kv_angle` overrides the machine's setting."""
    # In the node a file's name is its digest, which tells a reader nothing.
    files = [
        replace(file, name=f"image {file.header.sop_uid}") if file.name == file.digest else file
        for file in run.series
    ]
    series = FrameSeries(files, kv_angle or run.settings.get("kv_angle", "source"))
    settle(series)
    return series


def settle(series: FrameSeries) -> None:
    """Put right what the headers leave open and the frames show: polarity, and feet first.

    `series.notes` says what was changed. What a header declares is never overruled: if the frames
    contradict it, `series.doubt` says so.
    """
    before = _mean_outputs(probes_of(series.frames, PROBES))
    for reverse, if_open, output, note, doubt in _REVERSALS:
        if before is None or before[output] < _LEAST_DOUBT:
            continue
        after = _mean_outputs(probes_of([reverse(frame) for frame in series.frames], PROBES))
        if after is None or not _is_better(before, after, output):
            continue
        changed = [if_open(frame) for frame in series.frames]
        if any(changed) and before[NO_PATIENT] <= 0.5:  # a phantom gets no second chance
            series.frames = [new or old for new, old in zip(changed, series.frames, strict=True)]
            series.notes.append(note)
            before = after
        elif before[output] >= _LEAST_DOUBT_OF_A_HEADER:
            series.doubt = doubt
            return


def probes_of(frames: Sequence[StoredFrame], count: int) -> Iterator[Frame]:
    """From `count` to twice as many, spread over the scan."""
    for stored in frames[:: max(1, len(frames) // count)]:
        with suppress(InputError):  # it is reported when its turn comes
            yield stored.read()


def holds_only_portal_images(series: FrameSeries) -> bool:
    """Version 0.1.0 stored MV images as projections."""
    return bool(series.portal_images and not series.frames and not series.bad_files)


def at_least_one(answers: Iterable[Answer], series: FrameSeries) -> list[Answer]:
    if not (found := list(answers)):
        raise InputError(" ".join(["No frame can be read.", *faults_of(series)]))
    return found


def is_couch_turned(frames: Iterable[StoredFrame]) -> bool:
    return any(abs(frame.couch_deg) > MOST_COUCH_DEG for frame in frames)


def bad_files_of(series: FrameSeries) -> list[dict[str, str]]:
    return [{"path": bad.name, "reason": bad.reason} for bad in series.bad_files]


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


def _is_better(before: np.ndarray, after: np.ndarray, output: int) -> bool:
    # The network has seen few frames the wrong way, and that bias cancels in a ratio.
    is_patient = after[:LIMB].sum() >= _SURELY_A_PATIENT
    return bool(is_patient and before[output] > _LEAST_RATIO * after[output])


def _mean_outputs(frames: Iterable[Frame]) -> np.ndarray | None:
    found = (shipped_classifier().classify(frame).outputs for frame in frames)
    seen = [outputs for outputs in found if outputs is not None]
    return np.mean(seen, axis=0) if seen else None
