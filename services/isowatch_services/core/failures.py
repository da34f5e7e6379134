"""What becomes of a job that raised, or whose worker died."""

import logging

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch_services.core import jobs
from isowatch_services.core.node import Node
from isowatch_services.core.results import record_failure
from isowatch_services.core.tables import Job, JobState, now

log = logging.getLogger(__name__)


def retry_or_set_aside(db: Session, node: Node, job: Job, cause: str) -> None:
    """Deliveries are tried for ever; an analysis that keeps failing is shown as failed."""
    if job.series is None or job.attempts < node.settings.work.attempts:
        jobs.back_off(job, cause)
        return
    jobs.release(job, JobState.SET_ASIDE)
    job.error = cause
    record_failure(db, job.series, job.task, f"Set aside after {job.attempts} attempts. {cause}")
    log.error("Job %d is set aside.", job.id)


def reclaim_expired(node: Node) -> None:
    expired = select(Job).where(Job.state == JobState.RUNNING, Job.lease_ends_at < now())
    with node.database.read() as db:
        if db.scalar(expired.limit(1)) is None:
            return
    with node.database.write() as db:
        for job in db.scalars(expired.with_for_update(skip_locked=True)).all():
            log.warning("Job %d lost its worker.", job.id)
            retry_or_set_aside(db, node, job, "Its worker died or ran past the time limit.")
