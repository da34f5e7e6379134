"""The worker for all that the node starts on the network."""

from collections.abc import Callable

from isowatch.errors import InputError
from isowatch_services.core.node import Node
from isowatch_services.core.tables import Job
from isowatch_services.core.work.jobs import EXCHANGE_QUEUE, Lease
from isowatch_services.exchange.commitment import report_commitment
from isowatch_services.exchange.delivery import deliver
from isowatch_services.exchange.notices import notify
from isowatch_services.exchange.pull.job import pull_on_schedule
from isowatch_services.exchange.syslog import forward

# By the first word of a job's key. A delivery's task cannot tell: it is any name that a user chose.
WORK: dict[str, Callable[[Node, Lease], None]] = {
    "commit": report_commitment,
    "deliver": deliver,
    "forward": forward,
    "notify": notify,
    "pull": pull_on_schedule,
}


def dispatch(node: Node, lease: Lease) -> None:
    with node.database.read() as db:
        kind = db.get_one(Job, lease.job_id).key.partition(" ")[0]
    if kind not in WORK:
        raise InputError(f"This version has no work of the kind {kind!r}.")
    WORK[kind](node, lease)


def run(node: Node) -> None:
    from isowatch_services.core.work.worker import run_worker  # `isowatch pull` needs no Celery

    run_worker(node, EXCHANGE_QUEUE, dispatch)
