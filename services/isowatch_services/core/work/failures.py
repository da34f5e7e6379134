"""What becomes of a job that raised, or whose worker died."""

import logging
import time
from dataclasses import replace

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.keys import key_of
from isowatch.pipeline.execution import failed
from isowatch.pipeline.routes import ROUTES
from isowatch_services.core.charting.charts import request_chart
from isowatch_services.core.node import Node
from isowatch_services.core.tables import Chart, Job, JobState, now
from isowatch_services.core.work import jobs
from isowatch_services.core.work.analysis import as_results, commit_run, load_inputs

RAISED, DIED = "It stopped with", "Its worker died or ran past the time limit."
_STALL_S = 5

log = logging.getLogger(__name__)


def retry_or_set_aside(db: Session, node: Node, job: Job, cause: str) -> None:
    """Deliveries are tried for ever; an analysis that keeps crashing is shown as failed."""
    has_subject = job.series_id or job.chart_id
    if has_subject and job.error and not job.error.startswith((RAISED, DIED)):
        job.attempts = 1  # the tries before this one met a full disk, say, and were no crashes
    if not has_subject or job.attempts < node.settings.work.attempts:
        jobs.back_off(job, cause)
        return
    if job.series_id and job.task in ROUTES:
        try:
            _record_failed_run(db, node, job, job.series_id, cause)
        except OSError as error:
            jobs.back_off(job, str(error))
            return
    jobs.release(job, JobState.SET_ASIDE)
    job.error = cause
    log.error("Job %d is set aside.", job.id)


def _record_failed_run(db: Session, node: Node, job: Job, series_id: int, cause: str) -> None:
    run = load_inputs(db, node, job.task, series_id)
    reason = f"Set aside after {job.attempts} attempts. {cause}"
    try:
        findings = failed(run, reason)
    except OSError:
        raise
    except Exception:  # a damaged earlier report, say, which may be what the job died of
        log.exception("The report of job %d cannot be withdrawn.", job.id)
        findings = failed(replace(run, earlier_reports={}), reason)
    results = as_results(node, run, findings)
    for result in results:
        del result.body["fingerprint"]  # the same inputs may be tried again
    commit_run(db, node, series_id, run, results)
    chart = select(Chart.id).filter_by(key=key_of(run.header.issuer, run.header.patient_id))
    if chart_id := db.scalar(chart):  # without the patient's lock, which comes before a job's
        request_chart(db, chart_id)


class Steadiness:
    """Whether workers have had time to renew their leases since the database was last away."""

    def __init__(self, node: Node) -> None:
        self._grace_s = node.settings.work.lease_s / 2
        self._since_s = self._last_s = time.monotonic()

    def note_answer(self) -> None:
        moment_s = time.monotonic()
        if moment_s - self._last_s > _STALL_S:
            self._since_s = moment_s
        self._last_s = moment_s

    @property
    def is_steady(self) -> bool:
        is_answering = time.monotonic() - self._last_s <= _STALL_S
        return is_answering and self._last_s - self._since_s >= self._grace_s


def reclaim_expired(node: Node) -> None:
    expired = select(Job).where(Job.state == JobState.RUNNING, Job.lease_ends_at < now()).limit(1)
    with node.database.read() as db:
        if db.scalar(expired) is None:
            return
    with node.database.write() as db:
        if job := db.scalar(expired.with_for_update(skip_locked=True)):
            log.warning("Job %d lost its worker.", job.id)
            retry_or_set_aside(db, node, job, DIED)
