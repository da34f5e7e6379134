"""An analysis job: load the inputs, run the pipeline, record what it found."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from sqlalchemy.orm import Session

from isowatch.errors import InputError
from isowatch.pipeline.execution import execute, failed, load_analysis
from isowatch.pipeline.routes import ROUTES
from isowatch.pipeline.run import Document, Finding, Run, result_of
from isowatch_services.core.charting.charts import request_chart_of
from isowatch_services.core.charting.machines import analysis_settings
from isowatch_services.core.models import active_model
from isowatch_services.core.node import Node
from isowatch_services.core.objects import context_files, series_files
from isowatch_services.core.peers.deliveries import queue_documents, route_scan
from isowatch_services.core.review import notifications
from isowatch_services.core.tables import Output, Result, Series
from isowatch_services.core.upkeep import removals
from isowatch_services.core.upkeep.logs import quieten_itk
from isowatch_services.core.work import jobs
from isowatch_services.core.work.results import current_results, latest_reports, record_run

MOVED = "Its data was moved to another patient."

log = logging.getLogger(__name__)


def analyse(node: Node, lease: jobs.Lease) -> None:
    assert lease.series_id is not None
    with node.database.read() as db:
        run = load_inputs(db, node, lease.task, lease.series_id)
        run = replace(run, model=active_model(db, node, lease.task, run.header.machine))
        done = {r.body.get("fingerprint") for r in current_results(db, lease.series_id, lease.task)}
        is_withdrawn = db.get_one(Series, lease.series_id).withdrawn_at is not None
        is_removed = removals.is_removed(db, lease.series_id)  # its results stand
    run = replace(run, settings=analysis_settings(node.settings, run.route, run.header.machine))
    if is_withdrawn:
        findings = failed(run, MOVED) if run.earlier_reports else []
    else:
        findings = [] if is_removed or run.fingerprint in done else execute(run)
    results = as_results(node, run, findings)
    with node.database.write() as db:
        request_chart_of(db, run.header)  # first: it takes the patient's lock, as intake does
        if jobs.finish(db, lease) and results:
            commit_run(db, node, lease.series_id, run, results)
            statuses = ", ".join(result.body["status"] for result in results)
            log.info("Series %d, %s: %s.", lease.series_id, lease.task, statuses)


def load_inputs(db: Session, node: Node, analysis: str, series_id: int) -> Run:
    """Without model and settings."""
    route, files = ROUTES[analysis], series_files(db, node.store, series_id)
    header, reports = files[0].header, latest_reports(db, series_id, analysis)
    return Run(
        route,
        files,
        route.related(header, context_files(db, node.store, header)),
        model=None,
        earlier_reports={part: node.store.path(digest) for part, digest in reports.items()},
        with_capture=any("capture" in d.send for d in node.settings.destinations),
    )


def as_results(node: Node, run: Run, findings: Iterable[Finding]) -> list[Result]:
    """Their documents go into the store; the rows are not yet in the database."""
    results = []
    for finding in findings:
        body, outputs = result_of(run, finding), kept_outputs(node, finding.documents)
        results.append(
            Result(
                kind=body["kind"], part=finding.part, body=body, inputs=run.inputs, outputs=outputs
            )
        )
    return results


def kept_outputs(node: Node, documents: Mapping[Document, bytes]) -> list[Output]:
    return [
        Output(document=kind, digest=node.store.keep_bytes(documents[kind]))
        for kind in Document
        if kind in documents
    ]


def commit_run(
    db: Session, node: Node, series_id: int, run: Run, results: Sequence[Result]
) -> None:
    series = db.get_one(Series, series_id)
    record_run(db, series, run.route.kind, results, node.settings.clinic)
    queue_documents(db, node.settings, results, series.sender)
    route_scan(db, node, series_id)
    notifications.queue(db, node.settings, series)


def warm_up(node: Node, kind: str) -> None:
    """Load an analysis before the first patient waits for it."""
    quieten_itk()
    try:
        with node.database.read() as db:
            model = active_model(db, node, kind)
        load_analysis(kind, model)
    except InputError as error:  # its jobs will show the same cause
        log.error("%s", error)
