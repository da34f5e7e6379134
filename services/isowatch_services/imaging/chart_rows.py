"""Writing what a chart job found into the tables of courses, fractions and results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.chart import fraction as assembled
from isowatch.checks.verdict import Check, Verdict
from isowatch.pipeline.fraction_checks import FractionChecks
from isowatch_services.core.charting import charts
from isowatch_services.core.charting.chart_inputs import ChartInputs
from isowatch_services.core.node import Node
from isowatch_services.core.peers.deliveries import drop_unsent, queue_documents
from isowatch_services.core.review import chart_reviews, notifications, standing
from isowatch_services.core.tables import Chart, Course, Fraction, FractionSeries, Result, now
from isowatch_services.core.work.results import record_checks
from isowatch_services.imaging.known_fractions import Known


@dataclass
class Update:
    course: assembled.Course
    checks: FractionChecks
    known: Known | None
    anchors: list[str]
    is_stale: bool  # its data has changed, and it has not been checked again yet
    details: dict[str, Any] | None = None  # set where it was checked in this run
    region: str | None = None
    results: list[Result] = field(default_factory=list)  # those that changed


def commit_chart(
    db: Session,
    node: Node,
    chart_id: int,
    inputs: ChartInputs,
    updates: Sequence[Update],
    gone: Mapping[Known, Result | None],
) -> None:
    """`gone` holds the fractions that are no more, each with the withdrawal of its report."""
    chart = db.get_one(Chart, chart_id)
    plans = sorted(inputs.chart.record.plans.values(), key=lambda plan: str(plan.at or ""))
    if plans and plans[-1].origin.person.name:  # one mistyped scan must not rename the patient
        chart.patient_name = plans[-1].origin.person.name
    courses = _course_rows(db, chart, updates)
    for known, withdrawal in gone.items():
        _withdraw(db, node, db.get_one(Fraction, known.id), withdrawal)
    for update in updates:
        row = db.get_one(Fraction, update.known.id) if update.known else Fraction(chart=chart)
        row.course = courses.get(update.course)
        if update.details is not None or update.is_stale:
            _describe(row, update, inputs, node)
            db.add(row)
            db.flush()
            _record(db, node, row, update, inputs)
    db.flush()
    for course in chart.courses:
        db.expire(course, ["fractions"])
        chart_reviews.refresh(db, node.settings, course)


def _course_rows(
    db: Session, chart: Chart, updates: Sequence[Update]
) -> dict[assembled.Course, Course]:
    free, rows = list(chart.courses), {}
    for update in updates:
        course = update.course
        if course in rows or not course.plan_uids:
            continue
        row = next((row for row in free if set(row.plan_uids) & set(course.plan_uids)), None)
        if row:
            free.remove(row)
        row = rows[course] = row or Course(chart=chart)
        row.plan_uids, row.label = course.plan_uids, course.label
        row.is_clinical = update.checks.is_clinical
        row.planned_fractions = course.planned_fractions
        row.treated_fractions = course.treated_fractions
        row.withdrawn_at = None
        db.add(row)
    for row in free:
        row.withdrawn_at = row.withdrawn_at or now()
    db.flush()
    return rows


def _describe(row: Fraction, update: Update, inputs: ChartInputs, node: Node) -> None:
    checks, fraction, zone = update.checks, update.checks.fraction, node.settings.time_zone
    row.name, row.number, row.machine = fraction.name, fraction.number, fraction.machine
    row.plan_uid, row.plan_label = fraction.plan_uid, fraction.plan_label
    received_at = inputs.series[checks.first_source].received_at
    row.at = fraction.at.replace(tzinfo=zone) if fraction.at else received_at
    row.day = row.at.astimezone(zone).date()
    row.is_clinical = checks.is_clinical
    row.is_treated, row.is_imaged = bool(fraction.beams), fraction.is_imaged
    row.region, row.withdrawn_at = update.region or row.region, None
    details = update.details or (row.details or {}) | {"basis": None}
    row.details = details | {"anchors": update.anchors}

    sources = [source for scan in fraction.scans for source in scan.sources]
    sources += [origin.source for origin in (*fraction.origins(), *checks.reference_origins)]
    sources += checks.plan_image.ct.sources if checks.plan_image else ()
    members = {member.series_id: member for member in row.members}
    series_ids = dict.fromkeys(inputs.series[source].id for source in sources)
    row.members = [members.get(id_) or FractionSeries(series_id=id_) for id_ in series_ids]


def _record(db: Session, node: Node, row: Fraction, update: Update, inputs: ChartInputs) -> None:
    record_checks(db, row, update.results)
    queue_documents(
        db, node.settings, update.results, inputs.series[update.checks.first_source].sender
    )
    for result in update.results:
        if result.check_name == Check.ALIGNMENT:
            row.is_checked = result.verdict in (Verdict.PASS, Verdict.FLAG)
    deliveries = [inputs.series[a.origin.source].id for a in update.checks.fraction.attachments]
    ranges = select(Result).filter_by(kind="check").where(Result.series_id.in_(deliveries))
    for result in db.scalars(ranges):
        result.fraction_id = row.id
    standing.refresh(db, row)
    notifications.queue(db, node.settings, row)


def _withdraw(db: Session, node: Node, row: Fraction, withdrawal: Result | None) -> None:
    row.withdrawn_at = now()
    own = [result for result in row.results if result.analysis == charts.TASK]
    drop_unsent(db, own)
    for result in row.results:
        if result in own:
            result.superseded_at = result.superseded_at or row.withdrawn_at
        else:
            result.fraction_id = None
    if withdrawal:
        withdrawal.superseded_at = row.withdrawn_at
        record_checks(db, row, [withdrawal])
        queue_documents(db, node.settings, [withdrawal], caller="")
