"""Finding a patient, and their courses at a glance."""

from collections import defaultdict
from datetime import date, timedelta

from flask import Blueprint, Response, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import select
from sqlalchemy.orm import selectinload

from isowatch.course.due import next_review
from isowatch.course.summary import FractionLine, Summary
from isowatch.errors import InputError
from isowatch.pictures.course import draw_trends, trends_of
from isowatch_services.core.charting import patients, reassignment
from isowatch_services.core.database import lock
from isowatch_services.core.review import acknowledgements, standing
from isowatch_services.core.review.course_summary import reviews_of, summarise, today
from isowatch_services.core.tables import Chart, Course, Delivery, Fraction
from isowatch_services.core.tables.courses import Acknowledgement
from isowatch_services.core.upkeep import holds
from isowatch_services.dashboard.access import (
    READERS,
    REVIEWERS,
    actor,
    allow,
    glimpsed,
    may_open,
    saw,
)
from isowatch_services.dashboard.context import ROW_ID, node
from isowatch_services.dashboard.lookup import found

MOST_SHOWN = 100
_LATELY = timedelta(days=7)

blueprint = Blueprint("patients", __name__)
blueprint.add_app_template_global(trends_of)
blueprint.add_app_template_global(next_review)


@blueprint.get("/patients")
@allow(READERS)
def search() -> ResponseReturnValue:
    words = request.args.get("q", "").replace("\0", "").strip()[:200]
    with node.database.read() as db:
        if words:
            ids = patients.search(db, words, MOST_SHOWN + 1)
        else:
            ids = patients.seen_since(db, today(node.settings.time_zone) - _LATELY, MOST_SHOWN + 1)
        query = select(Chart).where(Chart.id.in_(ids)).options(selectinload(Chart.courses))
        charts = sorted(db.scalars(query), key=lambda chart: ids.index(chart.id))
        saw("patients queried", words=words, found=len(charts[:MOST_SHOWN]))
        return render_template(
            "patients.html", words=words, charts=charts[:MOST_SHOWN], has_more=len(ids) > MOST_SHOWN
        )


@blueprint.get(f"/patients/<{ROW_ID}:chart_id>")
@allow(READERS)
def chart(chart_id: int) -> ResponseReturnValue:
    zone = node.settings.time_zone
    with node.database.read() as db:
        chart = found(db, Chart, chart_id)
        saw("patient viewed", chart.patient_id, chart=chart_id)
        courses = [(c, summarise(db, zone, c)) for c in chart.courses if not c.withdrawn_at]
        courses.sort(key=lambda pair: [line.at for line in pair[1].fractions[-1:]], reverse=True)
        reviews = [review for course in chart.courses for review in reviews_of(db, course)]
        deliveries = defaultdict(list)
        of_reviews = Delivery.digest.in_([review.dicom_digest for review in reviews])
        names = [destination.name for destination in node.settings.destinations]
        for delivery in db.scalars(
            select(Delivery).where(Delivery.destination.in_(names), of_reviews)
        ):
            deliveries[delivery.digest].append(delivery)
        loose = select(Fraction).filter_by(chart_id=chart_id, course_id=None, withdrawn_at=None)
        pending = select(Fraction.id).filter_by(chart_id=chart_id, withdrawn_at=None)
        return render_template(
            "patient.html",
            chart=chart,
            courses=courses,
            pending={str(id_) for id_ in db.scalars(pending.where(standing.is_provisional()))},
            without_course=db.scalars(loose.order_by(Fraction.at.desc()).limit(MOST_SHOWN)).all(),
            reviews=sorted(reviews, key=lambda review: -review.id),
            deliveries=deliveries,
            held=[course for course, _ in courses if holds.is_held(db, course)],
            may_hold=may_open("audit.hold"),
            known=acknowledgements.of_chart(db, chart_id),
            changes=reassignment.of_chart(db, chart_id),
            merged=reassignment.merge_of(db, chart_id),
            today=today(zone),
        )


@blueprint.get(f"/courses/<{ROW_ID}:course_id>/trends.png")
@allow(READERS)
def trends(course_id: int) -> ResponseReturnValue:
    with node.database.read() as db:
        course = found(db, Course, course_id)
        glimpsed("picture viewed", course.chart.patient_id)
        measured = trends_of(summarise(db, node.settings.time_zone, course).fractions)
    if not measured:
        abort(404, "Nothing has been measured in this course.")
    return Response(draw_trends(measured, "png"), mimetype="image/png")


@blueprint.post(f"/acknowledgements/<{ROW_ID}:known_id>/withdraw")
@allow(REVIEWERS)
def withdraw(known_id: int) -> ResponseReturnValue:
    try:
        with node.database.write() as db:
            known = found(db, Acknowledgement, known_id)
            lock(db, "patient", db.get_one(Chart, known.chart_id).patient_id)
            acknowledgements.withdraw(db, known, actor(), request.form.get("reason", ""))
            for fraction in acknowledgements.affected_fractions(db, known):
                standing.refresh(db, fraction)
    except InputError as error:
        abort(400, str(error))
    flash("The acknowledgement is withdrawn. The flags that it covered are open again.")
    return redirect(url_for(".chart", chart_id=known.chart_id), 303)


@blueprint.app_template_global()
def weeks_of(summary: Summary) -> list[list[tuple[date, list[FractionLine]]]]:
    """Monday to Sunday, each day with its fractions. Empty weeks are left out."""
    by_day = defaultdict(list)
    for line in summary.fractions:
        by_day[line.day].append(line)
    days = [*by_day, *(signature.day for signature in summary.earlier)]
    if due := next_review(summary):
        days.append(due.day)
    mondays = sorted({day - timedelta(day.weekday()) for day in days})
    weeks = [[monday + timedelta(offset) for offset in range(7)] for monday in mondays]
    return [[(day, by_day[day]) for day in week] for week in weeks]
