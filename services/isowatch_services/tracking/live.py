"""A tracking job: take the frames that have come since the last one, and extend the trace."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from pydantic import TypeAdapter
from sqlalchemy import select

from isowatch.diaphragm.scan import frame_details, plain
from isowatch.diaphragm.tracker import TrackerState
from isowatch.formats.frames import FrameSeries
from isowatch.formats.inventory import DicomFile
from isowatch.pipeline.diaphragm import to_stored_pixels, tracked_frames, tracker_for
from isowatch.pipeline.projection_frames import FEET_FIRST, OTHER_POLARITY, settle
from isowatch.pipeline.routes import ROUTES
from isowatch_services.core.charting.machines import analysis_settings
from isowatch_services.core.models import active_model
from isowatch_services.core.node import Node
from isowatch_services.core.tables import Series, StoredObject, now
from isowatch_services.core.tables.tracking import LivePoint, LiveTrace
from isowatch_services.core.work import jobs

FRAMES_PER_TURN = 24  # then the job goes to the back of the queue, and other machines get a turn
_STATE = TypeAdapter(TrackerState)


@dataclass
class _Turn:
    """The frames of one job, and where the next job starts."""

    series: FrameSeries
    last_object_id: int
    next_frame: int
    has_more: bool


def track_arrivals(node: Node, lease: jobs.Lease) -> None:
    with node.database.read() as db:
        machine = db.get_one(Series, lease.series_id).header.machine
        model = active_model(db, node, "diaphragm", machine)
        trace = db.scalar(select(LiveTrace).filter_by(series_id=lease.series_id)) or _new(lease)
        waiting = select(StoredObject).filter_by(series_id=lease.series_id)
        waiting = waiting.where(StoredObject.id > trace.last_object_id).order_by(StoredObject.id)
        objects = list(db.scalars(waiting.limit(FRAMES_PER_TURN + 1)))
    assert model is not None
    settings = analysis_settings(node.settings, ROUTES["diaphragm"], machine)
    turn = _next_turn(node, trace, objects, settings["kv_angle"])
    _read_alike(turn.series, trace)
    tracker = tracker_for(model, settings, _STATE.validate_python(trace.tracker))
    bodies: list[dict[str, Any]] = []
    for tracked in tracked_frames(tracker, turn.series):
        stored = turn.series.frames[tracked.index - trace.points]
        bodies.append(
            frame_details(tracked) | {"events": [plain(asdict(e)) for e in tracked.events]}
        )
        to_stored_pixels(bodies[-1], stored, tracked.shape)
        bodies[-1] |= {"sop_uid": stored.sop_uid, "frame_number": stored.frame_number}

    with node.database.write() as db:
        # Unlike a result, this commits though more frames have come: it is never out of date.
        if jobs.leased_job(db, lease) is None:
            return
        trace = db.merge(trace)
        trace.last_object_id, trace.next_frame = turn.last_object_id, turn.next_frame
        trace.tracker, trace.notes = _STATE.dump_python(tracker.state), turn.series.notes
        trace.points, trace.updated_at = trace.points + len(turn.series), now()
        db.flush()
        db.add_all(LivePoint(trace_id=trace.id, number=b["index"], body=b) for b in bodies)
        jobs.finish(db, lease, again_at=now() if turn.has_more else None)


def _new(lease: jobs.Lease) -> LiveTrace:
    state = _STATE.dump_python(TrackerState())
    return LiveTrace(
        series_id=lease.series_id, last_object_id=0, next_frame=0, points=0, tracker=state, notes=[]
    )


def _next_turn(node: Node, trace: LiveTrace, objects: list[StoredObject], kv_angle: Any) -> _Turn:
    """An object that cannot be read is passed over; the final result names it."""
    turn = _Turn(FrameSeries([]), trace.last_object_id, trace.next_frame, has_more=False)
    taken = turn.series.frames
    for stored in objects:
        if len(taken) == FRAMES_PER_TURN:
            break
        file = DicomFile(
            stored.digest, node.store.path(stored.digest), stored.digest, stored.header
        )
        left = FrameSeries([file], kv_angle).frames[turn.next_frame :]
        room = FRAMES_PER_TURN - len(taken)
        taken += [
            replace(f, index=trace.points + len(taken) + at) for at, f in enumerate(left[:room])
        ]
        if len(left) > room:
            turn.next_frame += room
        else:
            turn.last_object_id, turn.next_frame = stored.id, 0
    turn.has_more = (bool(objects) and turn.last_object_id != objects[-1].id) or len(
        objects
    ) > FRAMES_PER_TURN
    return turn


def _read_alike(series: FrameSeries, trace: LiveTrace) -> None:
    """The first frames settle what the headers leave open, for all that follow."""
    if not trace.points:
        settle(series)
        return
    series.notes = trace.notes
    if OTHER_POLARITY in trace.notes:
        series.frames = [frame.with_other_polarity() or frame for frame in series.frames]
    if FEET_FIRST in trace.notes:
        series.frames = [frame.feet_first() or frame for frame in series.frames]
