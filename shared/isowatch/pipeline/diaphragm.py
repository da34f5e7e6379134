"""Tracking the diaphragm through a series of kV projections."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from isowatch.diaphragm.dome import SIDES
from isowatch.diaphragm.limits import Limits, RegionOfInterest
from isowatch.diaphragm.orbit import is_a_quarter_turn_off
from isowatch.diaphragm.scan import TrackedScan, plain
from isowatch.diaphragm.segmenter import Segmenter
from isowatch.diaphragm.surrogate import Surrogate
from isowatch.diaphragm.tracker import TrackedFrame, Tracker, TrackerState
from isowatch.diaphragm.view import View
from isowatch.diaphragm.wording import event_notes
from isowatch.errors import InputError
from isowatch.formats.frame_header import Turn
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
    probes_of,
)
from isowatch.pipeline.run import Finding, Run, Status

ANGLE_PROBES = 24
MOST_PREDICTED = 0.25
NO_GEOMETRY = "Frames without a pixel size and distances have apexes, but no heights."
HEADS_ANGLE = (
    "The domes move as if the angles were the treatment head's, so they were read that way."
    ' Set kv_angle = "gantry" for this machine.'
)
ANGLES_OFF = (
    "The domes move as if every angle were 90° off, so their sides cannot be told."
    " Check kv_angle for this machine."
)


def analyse(run: Run) -> list[Finding]:
    assert run.model is not None
    series = frames_of(run)
    if holds_only_portal_images(series):
        return []
    tracker = tracker_for(run.model, run.settings)
    series = _with_true_angles(run, series, tracker.segmenter)
    scan = TrackedScan.of(tracker, at_least_one(tracked_frames(tracker, series), series))
    surrogate = run.settings.get("surrogate")
    details = scan.details(Surrogate(**surrogate) if surrogate else None)
    for frame, tracked in zip(details["frames"], scan.frames, strict=True):
        to_stored_pixels(frame, series.frames[tracked.index], tracked.shape)
    details |= {
        "bad_files": bad_files_of(series),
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
            series.leave_out(stored, error)
        else:
            yield replace(tracked, angle_deg=stored.view.angle_deg)


@lru_cache(maxsize=2)
def _segmenter(path: Path, version: str) -> Segmenter:
    return Segmenter(open_model(path))


def _with_true_angles(run: Run, series: FrameSeries, segmenter: Segmenter) -> FrameSeries:
    """Under the default setting, the maker says on which side of the head the source stands."""
    if not is_a_quarter_turn_off(segmenter, _views(series)):
        return series
    if run.settings.get("kv_angle", "source") == "source":
        other = frames_of(run, "gantry")
        pairs = zip(series.frames, other.frames, strict=True)
        if any(new.view.angle_deg not in (None, old.view.angle_deg) for old, new in pairs):
            other.notes.append(HEADS_ANGLE)
            return other
    series.doubt = series.doubt or ANGLES_OFF
    return series


def _views(series: FrameSeries) -> Iterator[View]:
    for frame in probes_of(series.frames, ANGLE_PROBES):
        with suppress(InputError):  # it is reported when its turn comes
            yield View.of(frame)


def _doubt(scan: TrackedScan, series: FrameSeries) -> str | None:
    domes = [dome for frame in scan.frames for side in SIDES if (dome := frame.dome(side))]
    if all(frame.is_blank for frame in scan.frames):
        return "The frames are blank."
    if series.doubt:
        return series.doubt
    if domes and is_couch_turned(series.frames):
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
