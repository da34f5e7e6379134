"""Chart reviews: which are due, and signing one."""

from collections.abc import Sequence
from datetime import date

from pydicom import Dataset, uid
from sqlalchemy import func, select
from sqlalchemy.orm import Session, joinedload

from isowatch.course.due import SHORT_COURSE, next_review
from isowatch.course.summary import Signature, Summary
from isowatch.errors import InputError
from isowatch.formats.dicom import text
from isowatch.formats.encapsulated_pdf import encapsulate_review
from isowatch.formats.outputs import Provenance, encode
from isowatch.keys import key_of
from isowatch_services.core.charting import patients
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.peers import deliveries
from isowatch_services.core.peers.rules import may_send
from isowatch_services.core.review import standing
from isowatch_services.core.review.course_summary import summarise
from isowatch_services.core.review.reviews import OutdatedError
from isowatch_services.core.settings import Settings
from isowatch_services.core.tables import (
    Course,
    Delivery,
    Fraction,
    FractionSeries,
    Job,
    JobState,
    Series,
    now,
)
from isowatch_services.core.tables.courses import ChartReview
from isowatch_services.core.trail import audit

PDF = "pdf"
LONGEST_COMMENT = 4000


def refresh(db: Session, settings: Settings, course: Course) -> None:
    """Call it after any change to the course, its fractions or their results."""
    db.flush()
    due = None
    if course.is_clinical and not course.withdrawn_at:
        due = next_review(summarise(db, settings.time_zone, course))
    course.review_due_on, course.review_reason = (due.day, due.reason) if due else (None, None)


def due_by(db: Session, day: date, limit: int | None = None, skip: int = 0) -> Sequence[Course]:
    """Short courses first, since theirs cannot wait; then the longest overdue."""
    is_short = Course.review_reason.startswith(SHORT_COURSE)
    order = is_short.desc(), Course.review_due_on, Course.id
    query = select(Course).where(Course.review_due_on <= day).order_by(*order)
    return db.scalars(query.options(joinedload(Course.chart)).limit(limit).offset(skip)).all()


def count_due_by(db: Session, day: date) -> int:
    return db.scalar(select(func.count()).where(Course.review_due_on <= day)) or 0


def occasion_of(summary: Summary) -> str:
    due = next_review(summary)
    if due is None or due.day > summary.today:
        return "Not yet due." if due else "None is due."
    return f"{due.reason} Due on {due.day}."


def obstacle(db: Session, course: Course, summary: Summary) -> str | None:
    """Why the review cannot be signed now."""
    if course.withdrawn_at:
        return "This course's fractions now belong to another course or patient."
    if next_review(summary) is None:
        return "Nothing is left to review."
    pending = select(Fraction.id).filter_by(course_id=course.id, withdrawn_at=None)
    if db.scalar(pending.where(standing.is_pending()).limit(1)):
        return "This patient's checks are still running."
    if db.scalar(select(Job.id).filter_by(chart_id=course.chart_id, state=JobState.SET_ASIDE)):
        return "This patient's newest data could not be checked. Retry the job on the System page."
    return None


def sign(
    node: Node, course_id: int, reviewer: str, *, token: str, comment: str = "", ends: bool = False
) -> ChartReview:
    """`token` is that of the summary shown. `ends` says that the course stopped short."""
    from isowatch.course.review_pdf import write_review_pdf

    comment = comment.replace("\0", "").replace("\r\n", "\n").strip()
    if len(comment) > LONGEST_COMMENT:
        raise InputError(f"A comment can have at most {LONGEST_COMMENT} characters.")
    with node.database.read() as db:
        course = db.get_one(Course, course_id)
        summary = _as_shown(db, node, course, token)
        source, patient_id = _source(db, node, course), course.chart.patient_id
    is_finished = summary.is_complete or summary.is_closed
    if not comment and (summary.warnings or (ends and not is_finished)):
        why = "what is unsettled" if summary.warnings else "why the course ended early"
        raise InputError(f"Say in the comment {why}. Nothing was signed.")
    at = now().astimezone(node.settings.time_zone)
    signature = Signature(reviewer, at, comment, is_final=ends or is_finished)

    # Typesetting takes too long for a write lock, so the token is compared again afterwards.
    occasion = occasion_of(summary)
    pdf = write_review_pdf(summary, signature, occasion)
    provenance = Provenance(key_of(token, reviewer, at.isoformat()), "chart review", "none")
    document = encapsulate_review(pdf, signature.title, at, source=source, provenance=provenance)
    review = ChartReview(
        course_id=course_id,
        reviewer=reviewer,
        occasion=occasion,
        comment=comment,
        signed_at=at,
        treated_fractions=len(summary.treated),
        is_final=signature.is_final,
        covered=dict.fromkeys(summary.removed) | {f.key: f.digest for f in summary.gathered},
        pdf_digest=node.store.keep_bytes(pdf),
        dicom_digest=node.store.keep_bytes(encode(document)),
    )
    with node.database.write() as db:
        lock(db, "patient", patient_id)
        course = db.get_one(Course, course_id)
        _as_shown(db, node, course, token)
        db.add(review)
        refresh(db, node.settings, course)
        _send(db, node.settings, course, review)
        audit.record(
            db,
            reviewer,
            "chart review signed",
            patient_id=patient_id,
            course=course_id,
            chart_review=review.id,
            fractions=[int(line.key) for line in summary.gathered],
            final=review.is_final,
            pdf_sha256=review.pdf_digest,
        )
    return review


def _as_shown(db: Session, node: Node, course: Course, token: str) -> Summary:
    summary = summarise(db, node.settings.time_zone, course)
    if summary.token != token:
        raise OutdatedError(
            "The course or its reviews have changed since this page was shown. Nothing was signed."
        )
    if why := obstacle(db, course, summary):
        raise OutdatedError(f"{why} Nothing was signed.")
    return summary


def _source(db: Session, node: Node, course: Course) -> Dataset:
    """The review goes into its plan's study."""
    members = select(FractionSeries.series_id).join(Fraction).filter_by(course_id=course.id)
    series = db.scalars(select(Series).filter_by(withdrawn_at=None).where(Series.id.in_(members)))
    source = patients.describing(db, node.store, course.chart, series)
    for keyword in ("StudyInstanceUID", "SeriesInstanceUID", "SOPInstanceUID", "SOPClassUID"):
        if not text(source, keyword):
            seed = [course.chart.key, *course.plan_uids[:1], keyword]
            setattr(source, keyword, uid.generate_uid(entropy_srcs=seed))
    return source


def _send(db: Session, settings: Settings, course: Course, review: ChartReview) -> None:
    if not course.chart.patient_id:  # an archive would file it under nobody
        return
    fractions = [fraction for fraction in course.fractions if not fraction.withdrawn_at]
    regions, machine = {fraction.region for fraction in fractions}, fractions[-1].machine
    for destination in settings.destinations:
        if (
            PDF in destination.send
            and (not destination.regions or regions & destination.regions)
            and may_send(
                settings.rules, "chart_review", destination.name, caller="", machine=machine
            )
        ):
            deliveries.queue(db, destination, [Delivery(digest=review.dicom_digest, document=PDF)])
