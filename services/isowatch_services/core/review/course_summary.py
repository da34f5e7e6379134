"""A course's rows as the summary that its page, its chart review and their PDF all show."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from zoneinfo import ZoneInfo

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.checks.verdict import Verdict
from isowatch.course.summary import CheckLine, FractionLine, Signature, Summary
from isowatch.names import person
from isowatch_services.core.charting import patients
from isowatch_services.core.review import acknowledgements
from isowatch_services.core.review.reviews import standing_review
from isowatch_services.core.review.standing import ReviewState, load_results
from isowatch_services.core.tables import Course, Fraction, Result, now
from isowatch_services.core.tables.courses import ChartReview
from isowatch_services.core.tables.reviews import Decision


def today(zone: ZoneInfo) -> date:
    return now().astimezone(zone).date()


def reviews_of(db: Session, course: Course) -> Sequence[ChartReview]:
    query = select(ChartReview).filter_by(course_id=course.id)
    return db.scalars(query.order_by(ChartReview.id)).all()


def summarise(db: Session, zone: ZoneInfo, course: Course) -> Summary:
    of_course = select(Fraction).filter_by(course_id=course.id, withdrawn_at=None)
    fractions = db.scalars(of_course.order_by(Fraction.at, Fraction.id)).all()
    load_results(db, *fractions)
    reviews = reviews_of(db, course)
    reviewed = {key: digest for review in reviews for key, digest in review.covered.items()}
    since = reviews[-1].signed_at.astimezone(zone).date() if reviews else date.min
    return Summary(
        patient_name=person(course.chart.patient_name),
        patient_id=patients.label(course.chart),
        course=course.label,
        planned_fractions=course.planned_fractions,
        fractions=[_fraction_line(db, zone, row) for row in fractions],
        today=today(zone),
        earlier=[
            Signature(r.reviewer, r.signed_at.astimezone(zone), r.comment, r.is_final)
            for r in reviews
        ],
        reviewed={key: digest for key, digest in reviewed.items() if digest},
        known_findings=[
            acknowledgements.in_words(known)
            for known in acknowledgements.of_chart(db, course.chart_id)
            if known.plan_uid in course.plan_uids
            and not known.withdrawn_at
            and known.expires_on >= since
        ],
    )


def _fraction_line(db: Session, zone: ZoneInfo, fraction: Fraction) -> FractionLine:
    checks = [r for r in fraction.results if r.kind == "check" and not r.superseded_at]
    details = fraction.details
    return FractionLine(
        key=str(fraction.id),
        at=fraction.at.astimezone(zone),
        number=fraction.number,
        machine=fraction.machine,
        plan_label=fraction.plan_label,
        is_treated=fraction.is_treated,
        is_imaged=fraction.is_imaged,
        delivered_mu=details.get("delivered_mu"),
        planned_mu=details.get("plan_mu"),
        overrides=tuple(details.get("overrides") or ()),
        interruptions=tuple(
            f"Beam {beam.get('name') or beam.get('number')} was ended early ({ending.lower()})."
            for beam in details.get("beams") or ()
            if (ending := beam.get("termination") or "NORMAL").upper() not in ("NORMAL", "UNKNOWN")
        ),
        checks=tuple(_check_line(db, check) for check in checks),
        is_escalated=fraction.review_state == ReviewState.ESCALATED,
        is_commissioned=all(check.body.get("commissioned", True) for check in checks),
        trend={"range_mm": _range_shift_mm(checks)} | (details.get("trend") or {}),
    )


def _range_shift_mm(checks: Sequence[Result]) -> float | None:
    """The largest of the fraction's fields. One that is for research only is left out."""
    judged = [check.body for check in checks if check.body["verdict"] != Verdict.NOT_CHECKED]
    numbers = [body.get("numbers") or {} for body in judged if body["check"] == "range"]
    shifts_mm: list[float] = [n["shift_mm"] for n in numbers if "shift_mm" in n]
    return max(shifts_mm, key=abs, default=None)


def _check_line(db: Session, check: Result) -> CheckLine:
    body = check.body
    line = CheckLine(body["check"], body["verdict"], body.get("reason") or "")
    if not line.is_concern:
        return line
    review = standing_review(check)
    if review and review.decision == Decision.ESCALATED:
        return replace(line, standing=f"escalated to {review.owner} by {review.reviewer}")
    if known := acknowledgements.covering(db, check):
        return replace(line, standing=f"acknowledged by {known.reviewer}", is_settled=True)
    if review is None or review.decision == Decision.ACKNOWLEDGED:  # since withdrawn
        returned = acknowledgements.why_returned(db, check)
        again = returned and f"open again: {returned[0].lower()}{returned[1:].rstrip('.')}"
        return replace(line, standing=again or "open")
    comment = f": {review.comment}" if review.comment else ""
    standing = f"{review.decision} by {review.reviewer}{comment}"
    return replace(line, standing=standing, is_settled=True)
