"""What becomes of a job that raised, or whose worker died."""

import logging

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.pipeline.execution import failed
from isowatch_services.core import jobs
from isowatch_services.core.analysis import as_results, commit_run, load_inputs
from isowatch_services.core.node import Node
from isowatch_services.core.tables import Job, JobState, now

log = logging.getLogger(__name__)


def retry_or_set_aside(db: Session, node: Node, job: Job, cause: str) -> None:
    """Deliveries are tried for ever; an analysis that keeps crashing is shown as failed."""
    if job.series_id is None or job.attempts < node.settings.work.attempts:
        jobs.back_off(job, cause)
        return
    run = load_inputs(db, node, job.task, job.series_id)
    try:
        findings = failed(run, f"Set aside after {job.attempts} attempts. {cause}")
        results = as_results(node, run, findings)
    except OSError as error:
        jobs.back_off(job, str(error))
        return
    for result in results:
        del result.body["fingerprint"]  # the same inputs may be tried again
    jobs.release(job, JobState.SET_ASIDE)
    job.error = cause
    commit_run(db, node, job.series_id, run, results)
    log.error("Job %d is set aside.", job.id)


def reclaim_expired(node: Node) -> None:
    expired = select(Job).where(Job.state == JobState.RUNNING, Job.lease_ends_at < now()).limit(1)
    with node.database.read() as db:
        if db.scalar(expired) is None:
            return
    with node.database.write() as db:
        if job := db.scalar(expired.with_for_update(skip_locked=True)):
            log.warning("Job %d lost its worker.", job.id)
            retry_or_set_aside(db, node, job, "Its worker died or ran past the time limit.")
