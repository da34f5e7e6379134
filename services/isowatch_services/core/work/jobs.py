"""Jobs as leased rows. Celery only tells a worker which row to look at."""

import logging
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import ColumnElement, bindparam, case, or_, select, update
from sqlalchemy.orm import Session, aliased

from isowatch.pipeline.routes import Route
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.tables import Job, JobState, now

EXCHANGE_QUEUE = "exchange"
_MAX_BACK_OFF_S = 30
_LOST_WHILE_IDLE_S = 5
_LOST_WHILE_BUSY_S = 300
_LOST_AT_ONCE = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Lease:
    job_id: int
    token: str
    revision: int
    task: str
    series_id: int | None
    chart_id: int | None = None
    attempt: int = 1


def after(seconds: float) -> datetime:
    return now() + timedelta(seconds=seconds)


# Built once: each slice that arrives runs one of these.
_REQUEST = (
    update(Job)
    .where(Job.key == bindparam("job_key"))
    .values(
        revision=Job.revision + 1,
        published_at=None,
        # A running job's worker will find the new revision.
        state=case((Job.state == JobState.RUNNING, Job.state), else_=JobState.WAITING.value),
    )
)
_DUE_AT = bindparam("due", type_=Job.due_at.type)
_REQUEST_AGAIN = _REQUEST.values(attempts=0, due_at=_DUE_AT)
# A destination that is down keeps its back-off.
_REQUEST_DELIVERY = _REQUEST.values(due_at=case((Job.error.is_(None), _DUE_AT), else_=Job.due_at))


def request(
    db: Session,
    queue: str,
    task: str,
    due_at: datetime,
    *,
    series_id: int | None = None,
    chart_id: int | None = None,
) -> None:
    """Ask for work, or for it again. Its key is the task, then its subject's number."""
    subject = series_id or chart_id
    values = {"job_key": f"{task} {subject}" if subject else task, "due": due_at}
    if db.connection().execute(_REQUEST_AGAIN, values).rowcount:
        return
    lock(db, "job", str(values["job_key"]))  # another may be making the same row
    if not db.connection().execute(_REQUEST_AGAIN, values).rowcount:
        subjects = {"series_id": series_id, "chart_id": chart_id}
        db.add(Job(key=values["job_key"], queue=queue, task=task, due_at=due_at, **subjects))
        db.flush()


def request_analysis(db: Session, route: Route, series_id: int, due_at: datetime) -> None:
    request(db, route.queue, route.kind, due_at, series_id=series_id)


def request_delivery(db: Session, destination: str) -> None:
    """The caller holds the lock on deliveries."""
    key = f"deliver {destination}"
    if not db.connection().execute(_REQUEST_DELIVERY, {"job_key": key, "due": now()}).rowcount:
        db.add(Job(key=key, queue=EXCHANGE_QUEUE, task=destination, due_at=now()))
        db.flush()


def start_now(node: Node, series_id: int) -> None:
    """Cut short the quiet time of a series that looks whole."""
    with node.database.write() as db:
        untried = Job.series_id == series_id, Job.attempts == 0
        db.execute(update(Job).where(*untried).values(due_at=now()))


def publish_due(node: Node) -> None:
    """Tell the workers of each job that is due, and again where the message must have been lost."""
    from kombu.exceptions import KombuError

    from isowatch_services.core.work.broker import TASK

    with node.database.read() as db:
        if db.scalar(select(Job.id).where(*_to_publish()).limit(1)) is None:
            return
    with node.database.write() as db:
        query = select(Job).where(*_to_publish()).with_for_update(skip_locked=True, of=Job)
        new = query.where(Job.published_at.is_(None)).order_by(Job.due_at).limit(500)
        # A queue looks idle between any two jobs, and must not get its whole backlog each time.
        lost = query.where(Job.published_at.is_not(None)).order_by(Job.published_at, Job.due_at)
        due = [*db.scalars(new), *db.scalars(lost.limit(_LOST_AT_ONCE))]
        for job in due:
            job.published_at = now()
    try:
        for job in due:
            node.celery.send_task(TASK, [job.id], queue=job.queue)
    except KombuError as error:
        log.warning("The broker took no job, so they wait in the database: %s", error)


def _to_publish() -> Sequence[ColumnElement[bool]]:
    other = aliased(Job)
    busy = select(other.id).where(other.queue == Job.queue, other.state == JobState.RUNNING)
    return (
        Job.state == JobState.WAITING,
        Job.due_at <= now(),
        or_(
            Job.published_at.is_(None),
            Job.published_at < after(-_LOST_WHILE_BUSY_S),
            (Job.published_at < after(-_LOST_WHILE_IDLE_S)) & ~busy.exists(),
        ),
    )


def claim(node: Node, job_id: int) -> Lease | None:
    """None where the message is stale: the job is done, taken, or no longer due."""
    with node.database.write() as db:
        job = db.get(Job, job_id, with_for_update=True)
        if job is None or job.state != JobState.WAITING or job.due_at > now():
            return None
        job.state, job.lease_token = JobState.RUNNING, secrets.token_hex(16)
        job.lease_ends_at = after(node.settings.work.lease_s)
        job.attempts += 1
        subject = job.series_id, job.chart_id
        return Lease(job.id, job.lease_token, job.revision, job.task, *subject, job.attempts)


def renew(node: Node, lease: Lease) -> None:
    with node.database.write() as db:
        if job := leased_job(db, lease):
            job.lease_ends_at = after(node.settings.work.lease_s)


def leased_job(db: Session, lease: Lease) -> Job | None:
    """The locked row, unless the lease ran out and was taken away."""
    job = db.get_one(Job, lease.job_id, with_for_update=True)
    return job if job.lease_token == lease.token else None


def finish(db: Session, lease: Lease, again_at: datetime | None = None) -> bool:
    """True if the work may commit in this transaction: its lease and inputs are current."""
    job = leased_job(db, lease)
    if job is None:
        return False
    current = job.revision == lease.revision
    release(job, JobState.DONE if current and not again_at else JobState.WAITING)
    job.attempts, job.error = 0, None
    if current and again_at:
        job.due_at = again_at
    return current


def back_off(job: Job, error: str) -> None:
    release(job, JobState.WAITING)
    job.error = error
    job.due_at = max(job.due_at, after(min(2 ** min(job.attempts, 16) / 2, _MAX_BACK_OFF_S)))


def release(job: Job, state: JobState) -> None:
    job.state = state
    job.lease_token = job.lease_ends_at = job.published_at = None
