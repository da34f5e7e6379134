"""Reading the provisional trace of a series."""

from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch_services.core.tables import Job, JobState, Result, Series
from isowatch_services.core.tables.tracking import LivePoint, LiveTrace


def summary_of(db: Session, trace: LiveTrace) -> dict[str, Any]:
    """`result` is the final result's number, once it covers every frame that has come."""
    series = db.get_one(Series, trace.series_id)
    state = db.scalar(select(Job.state).filter_by(series_id=series.id, task="diaphragm"))
    final = select(Result.id).filter_by(series_id=series.id, kind="diaphragm", superseded_at=None)
    return {
        "id": series.id,
        "patient_id": series.header.patient_id or None,
        "series_uid": series.header.series_uid or None,
        "machine": series.header.machine,
        "provisional": True,
        "frames_tracked": trace.points,
        "updated_at": trace.updated_at.isoformat(),
        "notes": trace.notes,
        "result": db.scalar(final) if state == JobState.DONE else None,
    }


def points_of(db: Session, trace: LiveTrace, start: int, limit: int) -> dict[str, Any]:
    """The frames from `start` on, with their events. Ask again from `next_start`."""
    wanted = select(LivePoint.body).filter_by(trace_id=trace.id).where(LivePoint.number >= start)
    bodies = db.scalars(wanted.order_by(LivePoint.number).limit(limit)).all()
    return {
        "frames": [{k: v for k, v in body.items() if k != "events"} for body in bodies],
        "events": [event for body in bodies for event in body["events"]],
        "next_start": bodies[-1]["index"] + 1 if bodies else start,
    }
