"""Incident holds. One keeps a course from retention, and remembers how the course stood."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic_core import to_json
from sqlalchemy import Select, inspect, or_, select
from sqlalchemy.orm import Session, aliased, selectinload, undefer

from isowatch import __version__
from isowatch.errors import InputError
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.review.acknowledgements import required_reason
from isowatch_services.core.tables import (
    Commissioning,
    Course,
    FractionSeries,
    Result,
    Row,
    Series,
    StoredObject,
    now,
)
from isowatch_services.core.tables.access import Hold
from isowatch_services.core.tables.courses import Acknowledgement, ChartReview, Reassignment
from isowatch_services.core.tables.fractions import Fraction
from isowatch_services.core.trail import audit
from isowatch_services.core.trail.audit_search import clinic_time, result_rows

PLACED = "hold placed"
_IN_FORCE = Hold.released_at.is_(None)


def held_courses() -> Select[Any]:
    """Their ids. Where a held course became part of another, the patient's others are held."""
    held = aliased(Course)
    has_passed_on = held.withdrawn_at.is_not(None) & (held.chart_id == Course.chart_id)
    holds = select(Hold.id).join(held, Hold.course_id == held.id).where(_IN_FORCE)
    return select(Course.id).where(holds.where(or_(held.id == Course.id, has_passed_on)).exists())


def is_held(db: Session, course: Course) -> bool:
    return db.scalar(held_courses().where(Course.id == course.id)) is not None


def held_series(db: Session) -> set[int]:
    """The ids of what held courses are made of now, and were made of when they were held."""
    members = select(FractionSeries.series_id).join(Fraction)
    present = db.scalars(members.where(Fraction.course_id.in_(held_courses())))
    return set(present).union(*db.scalars(select(Hold.series_ids).where(_IN_FORCE)))


def place(db: Session, node: Node, course_id: int, actor: str, reason: str) -> Hold:
    course = db.get(Course, course_id)
    if course is None:
        raise InputError(f"There is no course {course_id}.")
    reason = required_reason(reason)
    lock(db, "patient", course.chart.patient_id)
    state = state_of(db, node, course)
    hold = Hold(course=course, reason=reason, placed_by=actor, snapshot=as_text(state))
    hold.series_ids = [series["id"] for series in state["series"]]
    db.add(hold)
    db.flush()
    about = {"hold": hold.id, "course": course.id, "chart": course.chart_id}
    audit.record(db, actor, PLACED, **about, reason=reason, snapshot_sha256=digest_of(hold))
    return hold


def release(db: Session, hold_id: int, actor: str, reason: str) -> None:
    hold = numbered(db, hold_id)
    db.refresh(hold, with_for_update=True)
    if hold.released_at:
        raise InputError(f"{hold.released_by} has already released hold {hold_id}.")
    hold.release_reason = required_reason(reason)
    hold.released_at, hold.released_by = now(), actor
    about = {"hold": hold.id, "course": hold.course_id, "chart": hold.course.chart_id}
    audit.record(db, actor, "hold released", **about, reason=hold.release_reason)


def numbered(db: Session, hold_id: int) -> Hold:
    if hold := db.get(Hold, hold_id):
        return hold
    raise InputError(f"There is no hold {hold_id}.")


def listed(db: Session, node: Node) -> list[dict[str, Any]]:
    """The newest first, released ones too."""
    query = select(Hold).options(selectinload(Hold.course).selectinload(Course.chart))
    return [describe(node, hold) for hold in db.scalars(query.order_by(Hold.id.desc()))]


def describe(node: Node, hold: Hold) -> dict[str, Any]:
    zone = node.settings.time_zone
    return {
        "id": hold.id,
        "patient_id": hold.course.chart.patient_id,
        "issuer": hold.course.chart.issuer or None,
        "course": hold.course_id,
        "label": hold.course.label,
        "reason": hold.reason,
        "placed_by": hold.placed_by,
        "placed_at": clinic_time(hold.placed_at, zone),
        "released_by": hold.released_by,
        "released_at": hold.released_at and clinic_time(hold.released_at, zone),
        "release_reason": hold.release_reason,
    }


def digest_of(hold: Hold) -> str:
    return hashlib.sha256(hold.snapshot.encode()).hexdigest()


def as_text(state: dict[str, Any]) -> str:
    return to_json(state, inf_nan_mode="null").decode()


def state_of(db: Session, node: Node, course: Course) -> dict[str, Any]:
    """All that the database holds of a course, with superseded results and withdrawn fractions."""

    def rows(table: Any, *conditions: Any) -> Sequence[Any]:
        return db.scalars(select(table).where(*conditions).order_by(table.id)).all()

    fractions = course.fractions
    series_ids = {member.series_id for fraction in fractions for member in fraction.members}
    is_ours = Result.fraction_id.in_([f.id for f in fractions]) | Result.series_id.in_(series_ids)
    whole = selectinload(Result.outputs), selectinload(Result.reviews), undefer(Result.inputs)
    results = db.scalars(select(Result).where(is_ours).order_by(Result.id).options(*whole)).all()
    kept = (
        StoredObject.digest,
        StoredObject.series_id,
        StoredObject.sender,
        StoredObject.received_at,
    )
    objects = select(*kept).where(StoredObject.series_id.in_(series_ids)).order_by(StoredObject.id)
    chart_id, machines = course.chart_id, {fraction.machine.casefold() for fraction in fractions}
    moved = or_(Reassignment.source_id == chart_id, Reassignment.target_id == chart_id)
    return {
        "taken_at": now(),
        "version": __version__,
        "patient": _values(course.chart),
        "course": _values(course),
        "fractions": [
            _values(fraction) | {"series": [member.series_id for member in fraction.members]}
            for fraction in fractions
        ],
        "series": _all_values(rows(Series, Series.id.in_(series_ids))),
        "objects": [dict(row) for row in db.execute(objects).mappings()],
        "results": [
            _values(r) | {"outputs": _all_values(r.outputs), "reviews": _all_values(r.reviews)}
            for r in results
        ],
        "table": result_rows(db, node.settings.time_zone, [result.id for result in results]),
        "acknowledgements": _all_values(
            rows(Acknowledgement, Acknowledgement.chart_id == chart_id)
        ),
        "chart_reviews": _all_values(rows(ChartReview, ChartReview.course_id == course.id)),
        "reassignments": _all_values(rows(Reassignment, moved)),
        "commissionings": _all_values(
            row for row in rows(Commissioning) if row.machine.casefold() in machines
        ),
    }


def _values(row: Row) -> dict[str, Any]:
    return {column.key: getattr(row, column.key) for column in inspect(type(row)).column_attrs}


def _all_values(rows: Iterable[Row]) -> list[dict[str, Any]]:
    return [_values(row) for row in rows]
