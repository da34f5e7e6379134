"""A patient's chart job: assemble their fractions, and check those whose data has changed."""

import logging
import time
from collections.abc import Iterator
from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.formats.dicom import read_dicom
from isowatch.formats.outputs import Provenance, encode
from isowatch.formats.report import withdrawal
from isowatch.pipeline.fraction_checks import FractionChecks
from isowatch.pipeline.fraction_results import FRACTION, report_of, results_of
from isowatch.pipeline.fraction_summary import anchors_of, basis_of, details_of
from isowatch.pipeline.routes import ROUTES
from isowatch.pipeline.run import Document, Status
from isowatch_services.core.charting import mentions, reassignment
from isowatch_services.core.charting.chart_inputs import ChartInputs, load_chart
from isowatch_services.core.charting.patients import series_of
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.tables import Chart, Job, JobState, Result, now
from isowatch_services.core.work import jobs
from isowatch_services.core.work.analysis import kept_outputs
from isowatch_services.imaging.chart_rows import Update, commit_chart
from isowatch_services.imaging.known_fractions import Known, known_fractions, pair_up

WORK_SLICE_S = 20  # then the other patients' jobs get a turn
_LOOK_AGAIN_S = 30
_GONE = "These objects are now part of another fraction, or of another patient's."

log = logging.getLogger(__name__)


def check_chart(node: Node, lease: jobs.Lease) -> None:
    assert lease.chart_id is not None
    reassignment.follow(node, lease.chart_id)
    with node.database.read() as db:
        chart = db.get_one(Chart, lease.chart_id)
        is_early, known = _has_analyses_to_come(db, chart), known_fractions(db, chart.id)
    if is_early:  # each asks for the chart again when it ends
        with node.database.write() as db:
            jobs.finish(db, lease, jobs.after(_LOOK_AGAIN_S))
        return
    inputs = load_chart(node, chart.id)
    updates = list(_updates(node, inputs, known))
    kept = {update.known for update in updates}
    gone = {
        row: _withdrawal(node, row) for row in known if row not in kept and not row.is_withdrawn
    }

    with node.database.write() as db:
        lock(db, "patient", chart.patient_id)
        lock(db, "mentions")
        others = mentions.held_by_others(db, chart.id, inputs.chart.lacking)
        is_overtaken = others != inputs.context.held_by_others
        if jobs.finish(db, lease, now() if is_overtaken else _next_look(node, updates)):
            mentions.record(db, chart.id, inputs.chart.held, inputs.chart.lacking)
            commit_chart(db, node, chart.id, inputs, updates, gone)
            checked = sum(update.details is not None for update in updates)
            log.info("Chart %d: %d of %d fractions checked.", chart.id, checked, len(updates))


def _has_analyses_to_come(db: Session, chart: Chart) -> bool:
    """One that is failing may never end, and holds nothing up."""
    series_ids = [series.id for series in series_of(db, chart)]
    is_open = Job.state.in_((JobState.WAITING, JobState.RUNNING))
    open_jobs = select(Job.id).where(Job.series_id.in_(series_ids), Job.task.in_(ROUTES), is_open)
    return db.scalar(open_jobs.where(Job.error.is_(None)).limit(1)) is not None


def _updates(node: Node, inputs: ChartInputs, known: list[Known]) -> Iterator[Update]:
    fractions = list(inputs.chart.checks(inputs.context))
    rows = pair_up([checks for _, checks in fractions], known)
    bases: dict[FractionChecks, str] = {}
    until_s = time.monotonic() + WORK_SLICE_S
    for course, checks in fractions:
        basis = bases[checks] = basis_of(
            checks, bases[checks.earlier[-1]] if checks.earlier else ""
        )
        row = rows.get(checks)
        update = Update(
            course, checks, row, anchors_of(checks), is_stale=not row or row.basis != basis
        )
        if row and row.is_frozen and row.anchors == set(update.anchors):
            update.is_stale = False
        if update.is_stale and time.monotonic() < until_s:
            _check(node, update, basis)
        yield update


def _check(node: Node, update: Update, basis: str) -> None:
    checks, known = update.checks, update.known
    results = results_of(checks)
    for result in results:
        if known and known.fingerprints.get(result.part) == result.body["fingerprint"]:
            continue
        documents = result.picture()
        if result.part == FRACTION:
            earlier = known and known.report_digest and node.store.path(known.report_digest)
            documents = report_of(checks, results, earlier or None)
        outputs = kept_outputs(node, documents)
        body = result.body
        update.results.append(
            Result(
                kind=body["kind"],
                part=result.part,
                body=body,
                inputs=result.inputs,
                outputs=outputs,
            )
        )
    update.details = details_of(checks, results) | {"basis": basis}
    update.region, update.is_stale = checks.region, False


def _withdrawal(node: Node, known: Known) -> Result | None:
    """Or else the fraction's report would stay the archive's last word."""
    if known.report_digest is None:
        return None
    report = read_dicom(node.store.path(known.report_digest))
    provenance = Provenance(f"withdrawn {report.SOPInstanceUID}", "isowatch chart checks", "none")
    documents = {Document.SR: encode(withdrawal(_GONE, provenance, [report]))}
    body = {
        "kind": FRACTION,
        "patient_id": report.PatientID,
        "series_uid": None,
        "status": Status.FAILED,
        "reason": _GONE,
    }
    return Result(
        kind=FRACTION, part=FRACTION, body=body, inputs=[], outputs=kept_outputs(node, documents)
    )


def _next_look(node: Node, updates: list[Update]) -> datetime | None:
    if any(update.is_stale for update in updates):
        return now()
    waits = [until for update in updates if (until := update.checks.awaits_match_until)]
    return min(waits).replace(tzinfo=node.settings.time_zone) if waits else None
