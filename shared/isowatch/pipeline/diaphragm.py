"""Tracking the diaphragm through a series of kV projections."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from isowatch.diaphragm.dome import SIDES
from isowatch.diaphragm.limits import Limits, RegionOfInterest
from isowatch.diaphragm.scan import TrackedScan, plain
from isowatch.diaphragm.segmenter import Segmenter
from isowatch.diaphragm.surrogate import Surrogate
from isowatch.diaphragm.tracker import TrackedFrame, Tracker, TrackerState
from isowatch.diaphragm.wording import event_notes
from isowatch.errors import InputError
from isowatch.formats.frame_header import Turn
from isowatch.formats.frames import BadFile, FrameSeries, StoredFrame
from isowatch.geometry.projection import Frame
from isowatch.models import StoredModel, open_model
from isowatch.pipeline.projection_frames import faults_of, frames_of
from isowatch.pipeline.run import Finding, Run, Status

MOST_COUCH_DEG = 20.0
MOST_PREDICTED = 0.25
NO_GEOMETRY = "Frames without a pixel size and distances have apexes, but no heights."


def analyse(run: Run) -> list[Finding]:
    assert run.model is not None
    series = frames_of(run)
    if series.portal_images and not series.frames and not series.bad_files:
        return []  # version 0.1.0 stored MV images as projections
    tracker = tracker_for(run.model, run.settings)
    if not (frames := list(tracked_frames(tracker, series))):
        raise InputError(" ".join(["No frame can be read.", *faults_of(series)]))
    scan = TrackedScan.of(tracker, frames)
    surrogate = run.settings.get("surrogate")
    details = scan.details(Surrogate(**surrogate) if surrogate else None)
    for frame, tracked in zip(details["frames"], scan.frames, strict=True):
        to_stored_pixels(frame, series.frames[tracked.index], tracked.shape)
    details |= {
        "bad_files": [{"path": bad.name, "reason": bad.reason} for bad in series.bad_files],
        "notes": [*event_notes(details), *faults_of(series), *series.notes],
        "settings": {**run.settings, "limits": tracker.limits.model_dump()},
    }
    if any(stored.view.geometry is None for stored in series.frames):
        details["notes"].append(NO_GEOMETRY)
    reason = _doubt(scan, series)
    documents = {}
    if run.with_documents:
        from isowatch.pipeline import diaphragm_outputs  # highdicom is slow to import

        documents = diaphragm_outputs.documents(run, series.frames, scan, details, reason)
    return [
        Finding(Status.UNCERTAIN if reason else Status.OK, reason, details, documents=documents)
    ]


def warm_up(model: StoredModel) -> None:
    from isowatch.formats.outputs import load_standard
    from isowatch.pipeline import diaphragm_outputs  # noqa: F401

    tracker_for(model, {}).update(Frame(np.eye(32) + 1))
    load_standard()


def tracker_for(
    model: StoredModel, settings: Mapping[str, Any], state: TrackerState | None = None
) -> Tracker:
    limits, region = settings.get("limits", {}), settings.get("region", {})
    segmenter = _segmenter(model.path, model.version)
    return Tracker(segmenter, Limits(**limits), RegionOfInterest(**region), state)


def tracked_frames(tracker: Tracker, series: FrameSeries) -> Iterator[TrackedFrame]:
    """A frame that cannot be used joins the series' bad files."""
    for stored, frame in series:
        try:
            tracked = tracker.update(frame, stored.index)
        except InputError as error:
            if (bad := BadFile(stored.name, str(error))) not in series.bad_files[-1:]:
                series.bad_files.append(bad)
        else:
            yield replace(tracked, angle_deg=stored.view.angle_deg)


@lru_cache(maxsize=2)
def _segmenter(path: Path, version: str) -> Segmenter:
    return Segmenter(open_model(path))


def _doubt(scan: TrackedScan, series: FrameSeries) -> str | None:
    domes = [dome for frame in scan.frames for side in SIDES if (dome := frame.dome(side))]
    if all(frame.is_blank for frame in scan.frames):
        return "The frames are blank."
    if domes and max(abs(stored.couch_deg) for stored in series.frames) > MOST_COUCH_DEG:
        return f"The couch is turned by over {MOST_COUCH_DEG:g}°, so rows are not heights."
    if scan.may_have_slipped:
        return "One dome moved far without the other, so the tracker may have taken another edge."
    if domes and (share := np.mean([dome.predicted for dome in domes])) > MOST_PREDICTED:
        return f"The domes are hard to see: {share:.0%} of the points are predicted."
    return None


def to_stored_pixels(frame: dict[str, Any], stored: StoredFrame, shape: tuple[int, ...]) -> None:
    """Where the file's pixels are turned, the parabola's own vertex moves to `upright`."""
    if stored.view.turn == Turn():
        return
    for dome in filter(None, (frame[side] for side in SIDES)):
        dome["upright"] = {"column": dome["column"], "row": dome["row"]}
        column, row = stored.view.turn.stored_pixel(dome["column"], dome["row"], shape)
        dome |= plain({"column": column, "row": row})
