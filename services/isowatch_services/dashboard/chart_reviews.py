"""The chart reviews that are due, signing one, and its PDF."""

from datetime import timedelta

from flask import Blueprint, flash, redirect, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import select
from sqlalchemy.orm import joinedload

from isowatch.errors import InputError
from isowatch_services.core.review import chart_reviews
from isowatch_services.core.review.course_summary import summarise, today
from isowatch_services.core.review.reviews import OutdatedError
from isowatch_services.core.tables import Course
from isowatch_services.core.tables.courses import ChartReview
from isowatch_services.dashboard.access import READERS, REVIEWERS, actor, allow, saw
from isowatch_services.dashboard.context import ROW_ID, node
from isowatch_services.dashboard.lookup import found

PAGE_ROWS = 100
_AHEAD = timedelta(days=3)  # so that Friday shows Monday's
_SIGNED_ROWS = 20

blueprint = Blueprint("chart_reviews", __name__)


@blueprint.get("/chart-reviews")
@allow(READERS)
def due() -> ResponseReturnValue:
    day = today(node.settings.time_zone)
    with node.database.read() as db:
        count = chart_reviews.count_due_by(db, day)
        pages = max(1, -(-count // PAGE_ROWS))
        page = min(max(request.args.get("page", 1, int), 1), pages)
        soon = select(Course).where(
            Course.review_due_on > day, Course.review_due_on <= day + _AHEAD
        )
        soon = soon.order_by(Course.review_due_on, Course.id).options(joinedload(Course.chart))
        signed = select(ChartReview).options(
            joinedload(ChartReview.course).joinedload(Course.chart)
        )
        saw("chart reviews viewed", page=page)
        return render_template(
            "chart_reviews.html",
            courses=chart_reviews.due_by(db, day, PAGE_ROWS, (page - 1) * PAGE_ROWS),
            soon=db.scalars(soon.limit(PAGE_ROWS)).all(),
            signed=db.scalars(signed.order_by(ChartReview.id.desc()).limit(_SIGNED_ROWS)).all(),
            count=count,
            page=page,
            pages=pages,
            today=day,
        )


@blueprint.get(f"/courses/<{ROW_ID}:course_id>/review")
@allow(READERS)
def review(course_id: int, fault: str = "") -> str:
    with node.database.read() as db:
        course = found(db, Course, course_id)
        summary = summarise(db, node.settings.time_zone, course)
        saw("chart review viewed", course.chart.patient_id, course=course_id)
        return render_template(
            "chart_review.html",
            course=course,
            summary=summary,
            occasion=chart_reviews.occasion_of(summary),
            obstacle=chart_reviews.obstacle(db, course, summary),
            longest_comment=chart_reviews.LONGEST_COMMENT,
            fault=fault,
        )


@blueprint.post(f"/courses/<{ROW_ID}:course_id>/review")
@allow(REVIEWERS)
def sign(course_id: int) -> ResponseReturnValue:
    with node.database.read() as db:
        chart_id = found(db, Course, course_id).chart_id
    form = request.form
    try:
        chart_reviews.sign(
            node,
            course_id,
            actor(),
            token=form["token"],
            comment=form.get("comment", ""),
            ends="ends" in form,
        )
    except (InputError, OutdatedError) as error:
        return review(course_id, str(error)), 400 if isinstance(error, InputError) else 409
    flash("The chart review is signed.")
    return redirect(url_for("patients.chart", chart_id=chart_id, _anchor="signed"), 303)


@blueprint.get(f"/chart-reviews/<{ROW_ID}:review_id>.pdf")
@allow(READERS)
def pdf(review_id: int) -> ResponseReturnValue:
    with node.database.read() as db:
        signed = found(db, ChartReview, review_id)
        saw("chart review exported", signed.course.chart.patient_id, chart_review=review_id)
    return send_file(
        node.store.path(signed.pdf_digest).absolute(),
        "application/pdf",
        as_attachment=True,
        download_name=f"chart-review-{review_id}.pdf",
    )
