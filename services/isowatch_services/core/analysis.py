"""An analysis job: load the inputs, run the pipeline, record what it found."""

import logging
from typing import Any

from sqlalchemy.orm import Session

from isowatch.errors import InputError
from isowatch.pipeline.routes import ROUTES, Route
from isowatch.pipeline.run import Run, execute, load_analysis, result_of
from isowatch_services.core import jobs
from isowatch_services.core.deliveries import queue_deliveries
from isowatch_services.core.detectors import detector_settings
from isowatch_services.core.models import active_model
from isowatch_services.core.node import Node
from isowatch_services.core.objects import context_files, series_files
from isowatch_services.core.results import current_results, latest_reports, new_result, record_run
from isowatch_services.core.tables import Series

log = logging.getLogger(__name__)


def analyse(node: Node, lease: jobs.Lease) -> None:
    route = ROUTES[lease.task]
    with node.database.read() as db:
        series = db.get_one(Series, lease.series_id)
        run = _load_run(db, node, route, series)
        done = {r.body.get("fingerprint") for r in current_results(db, series.id, route.kind)}

    results = []
    for finding in [] if run.fingerprint in done else execute(run):
        digests = {kind: node.store.keep_bytes(data) for kind, data in finding.documents.items()}
        results.append(new_result(result_of(run, finding), finding.part, run.inputs, digests))

    with node.database.write() as db:
        if jobs.finish(db, lease) and results:
            record_run(db, series.id, route.kind, results)
            queue_deliveries(db, node.settings, results, [file.digest for file in run.series])
            statuses = ", ".join(result.body["status"] for result in results)
            log.info("Series %d, %s: %s.", series.id, route.kind, statuses)


def _load_run(db: Session, node: Node, route: Route, series: Series) -> Run:
    files = series_files(db, node.store, series.id)
    header = files[0].header
    reports = latest_reports(db, series.id, route.kind)
    settings: dict[str, Any] = {}
    if route.uses_detector:
        settings = detector_settings(node.settings, header.machine)
    return Run(
        route,
        files,
        route.related(header, context_files(db, node.store, header)),
        active_model(db, node, route.kind, header.machine),
        settings,
        earlier_reports={part: node.store.path(digest) for part, digest in reports.items()},
        with_capture=any("capture" in d.send for d in node.settings.destinations),
    )


def warm_up(node: Node, kind: str) -> None:
    """Load an analysis before the first patient waits for it."""
    try:
        with node.database.read() as db:
            model = active_model(db, node, kind)
        load_analysis(kind, model)
    except InputError as error:  # its jobs will fail with the same cause, where it is seen
        log.error("%s", error)
