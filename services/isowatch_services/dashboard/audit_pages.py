"""The Audit pages: results, figures, the trail and incident holds."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from itertools import islice
from typing import Any

from flask import Blueprint, Response, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import select
from werkzeug.exceptions import BadRequest

from isowatch.checks.verdict import Verdict
from isowatch.errors import InputError
from isowatch.formats.toml_files import SectionType, validated
from isowatch.keys import key_of
from isowatch.pictures.months import Line, draw_months
from isowatch_services.core.review.course_summary import today
from isowatch_services.core.tables import Chart, Course
from isowatch_services.core.trail import audit_figures, audit_search
from isowatch_services.core.trail.audit_figures import FigureQuestion
from isowatch_services.core.trail.audit_search import ResultQuestion, TrailQuestion
from isowatch_services.core.upkeep import holds
from isowatch_services.dashboard import downloads
from isowatch_services.dashboard.access import AUDITORS, STAFF, actor, allow, saw
from isowatch_services.dashboard.context import ROW_ID, node
from isowatch_services.dashboard.lookup import found
from isowatch_services.dashboard.openapi import page_of, query_arguments

PAGE_ROWS = 50

blueprint = Blueprint("audit", __name__)


@blueprint.errorhandler(InputError)
def refuse(error: InputError) -> ResponseReturnValue:
    return render_template("error.html", error=BadRequest(str(error))), 400


def _filled() -> dict[str, Any]:
    """A form sends its empty fields too."""
    return {name: value for name, value in query_arguments().items() if value.strip()}


def _question(kind: type[SectionType], **defaults: object) -> SectionType:
    return validated(kind, defaults | _filled(), "The query")


def _listing(
    template: str, action: str, kind: Any, find: Callable[..., Iterator[Any]], **shown: object
) -> ResponseReturnValue:
    """A wrong question keeps its form, so that it can be put right."""
    rows, fault = [], ""
    try:
        question = _question(kind)
        rows = list(islice(find(node, question, PAGE_ROWS + 1), PAGE_ROWS + 1))
        saw(action, **question.asked())
    except InputError as error:
        fault = str(error)
    asked = {name: value for name, value in _filled().items() if name in kind.model_fields}
    asked.pop("before", None)
    page = page_of("rows", rows, PAGE_ROWS)
    values = {"asked": asked, "fault": fault, **page, **shown}
    return render_template(template, **values), 400 if fault else 200


def _choices() -> dict[str, Iterable[str]]:
    with node.database.read() as db:
        return {"verdict": Verdict, **audit_search.choices(db)}


@blueprint.get("/audit")
@allow(AUDITORS)
def index() -> ResponseReturnValue:
    return _listing(
        "audit.html", "audit queried", ResultQuestion, audit_search.find_results, choices=_choices()
    )


@blueprint.get("/audit/results.csv")
@allow(AUDITORS)
def results_csv() -> Response:
    return downloads.results(_question(ResultQuestion))


@blueprint.get("/audit/trail")
@allow(AUDITORS)
def trail() -> ResponseReturnValue:
    return _listing("audit_trail.html", "trail queried", TrailQuestion, audit_search.find_entries)


@blueprint.get("/audit/trail.csv")
@allow(AUDITORS)
def trail_csv() -> Response:
    return downloads.entries(_question(TrailQuestion))


def _figure_question() -> FigureQuestion:
    """Twelve months, until the form says otherwise."""
    day = today(node.settings.time_zone)
    year, month = divmod(day.year * 12 + day.month - 12, 12)
    recent = {} if request.args else {"since": date(year, month + 1, 1)}
    return _question(FigureQuestion, **recent)


@blueprint.get("/audit/figures")
@allow(AUDITORS)
def figures() -> ResponseReturnValue:
    question = _figure_question()
    tables = audit_figures.figures(node, question)
    saw("figures queried", **question.asked())
    return render_template(
        "audit_figures.html",
        asked={"since": ""} | question.asked(),
        choices=_choices() | {"check": audit_search.CHECKS},
        **tables,
    )


@blueprint.get(f"/audit/figures/<any({','.join(audit_figures.COLUMNS)}):table>.csv")
@allow(AUDITORS)
def figures_csv(table: str) -> Response:
    return downloads.figures(_figure_question(), table)


@blueprint.get("/audit/figures.png")
@allow(AUDITORS)
def figures_picture() -> Response:
    tables = audit_figures.figures(node, _figure_question())
    counts: Counter[tuple[str, str]] = Counter()
    doubts: dict[tuple[str, str], float] = defaultdict(float)
    for row in tables["models"]:
        counts[row["machine"], row["month"]] += row["count"]
        doubts[row["machine"], row["month"]] += row["doubt_rate"] * row["count"]
    flags = {(row["machine"], row["month"]): row for row in tables["flags"]}
    if not (flags or counts):
        abort(404, "There is nothing to draw.")
    panels = {
        "Flagged, %": {key: 100 * row["flag_rate"] for key, row in flags.items()},
        "Median time to review, hours": {key: row["median_hours"] for key, row in flags.items()},
        "Model answers withheld or corrected, %": {
            key: 100 * doubts[key] / count for key, count in counts.items()
        },
    }
    picture = draw_months(tuple((title, _lines(values)) for title, values in panels.items()))
    return Response(picture, mimetype="image/png")


def _lines(values: dict[tuple[str, str], Any]) -> tuple[Line, ...]:
    points = defaultdict(list)
    for (machine, month), value in values.items():
        if value is not None:
            points[machine].append((month, value))
    return tuple((machine, tuple(line)) for machine, line in points.items())


@blueprint.get("/audit/holds")
@allow(AUDITORS)
def list_holds() -> ResponseReturnValue:
    patient_id = request.args.get("patient_id", "").strip()
    courses = select(Course).filter_by(withdrawn_at=None).join(Chart)
    saw("holds queried", patient_id or None)
    with node.database.read() as db:
        return render_template(
            "audit_holds.html",
            holds=holds.listed(db, node),
            patient_id=patient_id,
            courses=db.scalars(courses.filter_by(patient_key=key_of(patient_id))).all(),
        )


@blueprint.route(f"/courses/<{ROW_ID}:course_id>/hold", methods=["GET", "POST"])
@allow(STAFF)
def hold(course_id: int) -> ResponseReturnValue:
    if request.method == "POST":
        with node.database.write() as db:
            found(db, Course, course_id)
            placed = holds.place(db, node, course_id, actor(), request.form.get("reason", ""))
        flash(f"Hold {placed.id} is placed.")
        return redirect(url_for(".hold", course_id=course_id), 303)
    with node.database.read() as db:
        course = found(db, Course, course_id)
        saw("course viewed", course.chart.patient_id, course=course_id)
        ours = [row for row in holds.listed(db, node) if row["course"] == course_id]
        return render_template("audit_hold.html", course=course, holds=ours)


@blueprint.post(f"/audit/holds/<{ROW_ID}:hold_id>/release")
@allow(AUDITORS)
def release_hold(hold_id: int) -> ResponseReturnValue:
    with node.database.write() as db:
        holds.release(db, hold_id, actor(), request.form.get("reason", ""))
    flash(f"Hold {hold_id} is released.")
    return redirect(url_for(".list_holds"), 303)


@blueprint.get(f"/audit/holds/<{ROW_ID}:hold_id>/export.zip")
@allow(AUDITORS)
def export_hold(hold_id: int) -> Response:
    return downloads.hold(hold_id)
