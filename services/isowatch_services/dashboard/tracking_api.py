"""The API's provisional diaphragm traces, which grow while a scan's frames arrive."""

from typing import Any

from flask import abort
from pydantic import BaseModel, Field
from sqlalchemy import Select, select

from isowatch.formats.toml_files import Section
from isowatch.keys import key_of
from isowatch_services.core.live_traces import points_of, summary_of
from isowatch_services.core.tables import Series
from isowatch_services.core.tables.tracking import LiveTrace
from isowatch_services.core.trail.audit_search import RowId, Words
from isowatch_services.dashboard.access import READERS, allow, glimpsed
from isowatch_services.dashboard.context import ROW_ID, node
from isowatch_services.dashboard.openapi import api_blueprint, described, page_of

blueprint = api_blueprint("tracking_api")


class TraceQuery(Section):
    patient_id: Words | None = None
    before: RowId | None = None
    limit: int = Field(20, ge=1, le=200)


class PointQuery(Section):
    start: int = Field(0, ge=0, lt=2**31, description="The last answer's `next_start`.")
    limit: int = Field(2000, ge=1, le=10_000)


class TraceAnswer(BaseModel):
    id: int
    patient_id: str | None
    series_uid: str | None
    machine: str
    provisional: bool
    frames_tracked: int
    updated_at: str
    notes: list[str]
    result: int | None = Field(description="The final result, once it covers every frame.")


class TracePage(BaseModel):
    traces: list[TraceAnswer]
    next: str | None


class WholeTrace(TraceAnswer):
    frames: list[dict[str, Any]]
    events: list[dict[str, Any]]
    next_start: int


@blueprint.get("/tracking")
@allow(READERS)
@described(TracePage)
def traces(query: TraceQuery) -> dict[str, Any]:
    """The last day's provisional diaphragm traces, newest first."""
    chosen = _traces().order_by(Series.id.desc()).limit(query.limit + 1)
    if query.patient_id is not None:
        chosen = chosen.where(Series.patient_key == key_of(query.patient_id))
    if query.before is not None:
        chosen = chosen.where(Series.id < query.before)
    with node.database.read() as db:
        found = [summary_of(db, trace) for trace in db.scalars(chosen).all()]
    for patient_id in {summary["patient_id"] for summary in found[: query.limit]}:
        glimpsed("trace viewed", patient_id)
    return page_of("traces", found, query.limit)


@blueprint.get(f"/tracking/<{ROW_ID}:series_id>")
@allow(READERS)
@described(WholeTrace)
def trace(series_id: int, query: PointQuery) -> dict[str, Any]:
    """One provisional trace and its events, in the order in which the frames arrived."""
    with node.database.read() as db:
        found = db.scalar(_traces().where(Series.id == series_id)) or abort(404)
        answer = summary_of(db, found) | points_of(db, found, query.start, query.limit)
    glimpsed("trace viewed", answer["patient_id"])
    return answer


def _traces() -> Select[LiveTrace]:
    return select(LiveTrace).join(Series).where(Series.withdrawn_at.is_(None))
