"""Which series are old enough to lose their pixel data, and what still needs them."""

from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Select, case, func, or_, select
from sqlalchemy.orm import Session, aliased

from isowatch.checks.verdict import Verdict
from isowatch.formats.header import Role
from isowatch_services.core.planner import unindexed
from isowatch_services.core.review.standing import UNSETTLED, ReviewState
from isowatch_services.core.tables import (
    Chart,
    Course,
    Delivery,
    Fraction,
    FractionSeries,
    Job,
    JobState,
    Result,
    Review,
    Series,
    StoredObject,
)
from isowatch_services.core.tables.upkeep import Removal
from isowatch_services.core.upkeep import holds

ROLES = (Role.CBCT, Role.PLANNING_CT, Role.PROJECTION, Role.PORTAL, Role.OTHER)

Condition = ColumnElement[bool]


def old_series(db: Session, before: datetime) -> Select[int, Any]:
    """Each one's id, and `need`: why it stays, or None."""
    is_gone = _any(Removal.series_id == Series.id, Removal.is_swept, Removal.returned_at.is_(None))
    need = case(*((condition, words) for words, condition in _needs(db, before).items()))
    old = Series.role.in_(ROLES), Series.received_at < before, ~is_gone
    return select(Series.id, need.label("need")).where(*old).order_by(Series.id)


def _needs(db: Session, before: datetime) -> dict[str, Condition]:
    is_member = (
        FractionSeries.series_id == Series.id,
        FractionSeries.fraction_id == Fraction.id,
        Fraction.withdrawn_at.is_(None),
    )
    is_patient = Chart.patient_key == Series.patient_key
    is_own, is_unsent = Result.series_id == Series.id, unindexed(Delivery.sent_at).is_(None)
    is_undone = Job.state != JobState.DONE  # one that is set aside can be tried again
    is_unsettled = Fraction.review_state.in_(UNSETTLED) & or_(
        Fraction.verdict.is_distinct_from(Verdict.PASS),
        Fraction.review_state == ReviewState.ESCALATED,
    )
    is_doubtful = Result.superseded_at.is_(None), Result.body["status"].as_string() != "ok"
    other = aliased(Series)
    return {
        "an incident hold": Series.id.in_(holds.held_series(db))
        | _any(is_patient, Course.chart_id == Chart.id, Course.id.in_(holds.held_courses())),
        "an open course": _any(*is_member, Fraction.course_id == Course.id, _is_open(before)),
        "a flagged or unchecked fraction that is not settled": _any(*is_member, is_unsettled),
        "an unreviewed result that is uncertain or failed": ~_any(*is_member)
        & _any(is_own, *is_doubtful, ~Result.reviews.any()),
        "an undelivered result": _any(is_own, Delivery.result_id == Result.id, is_unsent)
        | _any(
            *is_member,
            Result.fraction_id == Fraction.id,
            Delivery.result_id == Result.id,
            is_unsent,
        ),
        "a job that is not done": _any(Job.series_id == Series.id, is_undone)
        | _any(is_patient, Job.chart_id == Chart.id, is_undone),
        "a correction that can be undone": Series.withdrawn_at.is_not(None),
        "a corrected label, for fine-tuning": _any(
            is_own, Review.result_id == Result.id, Review.corrected_region.is_not(None)
        ),
        "a recent object or fraction": _any(
            StoredObject.series_id == Series.id, StoredObject.received_at >= before
        )
        | _any(Removal.series_id == Series.id, Removal.returned_at >= before)
        | _any(*is_member, Fraction.at >= before),
        # A plan that has not come yet, or has not been treated yet, may be made on any of these.
        "a course that may be still to come": (Series.role == Role.PLANNING_CT)
        & or_(
            _any(is_patient, Course.chart_id == Chart.id, _is_open(before)),
            _any(other.patient_key == Series.patient_key, other.received_at >= before),
            ~_any(*is_member)
            & ~_any(is_patient, Fraction.chart_id == Chart.id, Fraction.at > Series.received_at),
        ),
    }


def _is_open(before: datetime) -> Condition:
    """Until it is complete or has had its final review, and its last fraction is old too."""
    later = aliased(Fraction)
    is_recent = select(later.id).where(later.course_id == Course.id, later.at >= before).exists()
    is_short = func.coalesce(Course.treated_fractions < Course.planned_fractions, True)
    is_unfinished = is_short & Course.review_due_on.is_not(None)
    return Course.is_clinical & Course.withdrawn_at.is_(None) & (is_unfinished | is_recent)


def _any(*conditions: Any) -> Condition:
    return select(1).where(*conditions).correlate(Series).exists()
