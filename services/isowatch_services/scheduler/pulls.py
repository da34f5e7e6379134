"""Starting each source's pull when it is due."""

from isowatch_services.core.node import Node
from isowatch_services.core.peers.pulls import TASK_PREFIX, due_at, pull_job, pull_state
from isowatch_services.core.tables import now
from isowatch_services.core.work import jobs

EVERY_S = 5


def tick(node: Node) -> None:
    for source in node.settings.sources:
        if not source.is_scheduled:
            continue
        with node.database.read() as db:
            job, state = pull_job(db, source.name), pull_state(db, source.name)
        if not (job and job.is_open) and due_at(node.settings, source, state) <= now():
            with node.database.write() as db:
                jobs.request(db, jobs.EXCHANGE_QUEUE, TASK_PREFIX + source.name, now())
