"""A Celery worker that runs one queue's jobs under their leases."""

import faulthandler
import logging
import os
import socket
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from celery.exceptions import SecurityWarning
from sqlalchemy import exc

from isowatch.errors import InputError
from isowatch_services.core.node import Node
from isowatch_services.core.upkeep.heartbeats import beating, repeating
from isowatch_services.core.upkeep.logs import kind_of
from isowatch_services.core.work import jobs
from isowatch_services.core.work.broker import TASK
from isowatch_services.core.work.failures import RAISED, retry_or_set_aside

Work = Callable[[Node, jobs.Lease], None]

_DATABASE_AWAY = exc.OperationalError, exc.InterfaceError, exc.TimeoutError
_RETRY_S = 0.5

log = logging.getLogger(__name__)


def run_worker(node: Node, queue: str, work: Work) -> None:
    def task(job_id: int) -> None:
        run_job(node, job_id, work)

    node.celery.task(name=TASK)(task)
    # Its warning against root is about pickled messages, and ours are JSON numbers.
    warnings.simplefilter("ignore", SecurityWarning)
    # Solo, since analyses scale by process and a forked ONNX Runtime can hang.
    worker = node.celery.Worker(
        hostname=f"{queue}-{os.getpid()}@{socket.gethostname()}",
        queues=[queue],
        pool="solo",
        concurrency=1,
        quiet=True,
        without_heartbeat=True,
        without_gossip=True,
        without_mingle=True,
    )
    with beating(node, queue):
        worker.start()


def run_job(node: Node, job_id: int, work: Work) -> None:
    lease = jobs.claim(node, job_id)
    if lease is None:
        return
    limits = node.settings.work
    with repeating(lambda: jobs.renew(node, lease), limits.lease_s / 4):
        try:
            with _time_limit(limits.time_limit_s):
                work(node, lease)
        except Exception as error:  # whatever it is, the next patient's job must run
            _record_failure(node, lease, error)
    jobs.publish_due(node)


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Ends the process even from inside a library's C loop; the lease then runs out."""
    faulthandler.dump_traceback_later(seconds, exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


def _record_failure(node: Node, lease: jobs.Lease, error: Exception) -> None:
    # A destination, disk, database or model that is away is not the data's fault, and comes back.
    is_passing = isinstance(error, (InputError, ConnectionError, *_DATABASE_AWAY)) or (
        isinstance(error, OSError) and error.errno is not None
    )
    cause = f"{error}" if is_passing else f"{RAISED} {type(error).__name__}: {error}"
    if is_passing:
        log.warning("Job %d waits after %s; see the System page.", lease.job_id, kind_of(error))
    else:
        log.error("Job %d raised.", lease.job_id, exc_info=error)
    cause = cause.replace("\0", "")
    # Left unrecorded, the lease would run out, and an outage would count as a crash.
    limit_s = node.settings.work.time_limit_s
    until_s = time.monotonic() + limit_s
    while time.monotonic() < until_s:
        with suppress(*_DATABASE_AWAY), _time_limit(limit_s):
            with node.database.write() as db:
                job = jobs.leased_job(db, lease)
                if job and is_passing:
                    jobs.back_off(job, cause)
                elif job:
                    retry_or_set_aside(db, node, job, cause)
            return
        time.sleep(_RETRY_S)
