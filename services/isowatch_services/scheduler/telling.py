"""Starts the notifications that are due, and the forwarding of the trail."""

from sqlalchemy import select

from isowatch_services.core.node import Node
from isowatch_services.core.review import notifications
from isowatch_services.core.review.standing import OPEN_JOB_STATES
from isowatch_services.core.tables import Job, now
from isowatch_services.core.trail import forwarding
from isowatch_services.core.work import jobs

EVERY_S = 5


def tick(node: Node) -> None:
    with node.database.read() as db:
        tasks = {f"{notifications.TASK} {name}" for name in notifications.due_channels(db)}
        if node.settings.audit.syslog_host and forwarding.backlog(db):
            tasks.add(forwarding.TASK)
        # To ask for an open job again would end its back-off.
        begun = select(Job.key).where(Job.key.in_(tasks), Job.state.in_(OPEN_JOB_STATES))
        tasks -= set(db.scalars(begun))
    for task in tasks:
        with node.database.write() as db:
            jobs.request(db, jobs.EXCHANGE_QUEUE, task, now())
