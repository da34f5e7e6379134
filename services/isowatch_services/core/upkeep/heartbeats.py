"""Which services are alive, as the database knows it."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy import delete, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from isowatch_services.core import SERVICES
from isowatch_services.core.node import Node
from isowatch_services.core.tables import Heartbeat, now
from isowatch_services.core.work.jobs import after

BEAT_S = 2
SILENT_AFTER_S = 12

log = logging.getLogger(__name__)


@contextmanager
def repeating(action: Callable[[], None], every_s: float) -> Iterator[None]:
    """Call `action` from another thread while the block runs, through database outages too."""
    stopped = threading.Event()

    def repeat() -> None:
        while not stopped.wait(every_s):
            try:
                action()
            except SQLAlchemyError as error:
                log.warning("The database does not answer: %s", type(error).__name__)

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopped.set()
        thread.join()


def beat(node: Node, service: str) -> None:
    me = {"service": service, "host": socket.gethostname(), "process_id": os.getpid()}
    with node.database.write() as db:
        heartbeat = db.scalar(select(Heartbeat).filter_by(**me)) or Heartbeat(**me)
        heartbeat.seen_at = now()
        db.add(heartbeat)


def beating(node: Node, service: str) -> AbstractContextManager[None]:
    """Enter once the service is ready."""
    beat(node, service)
    return repeating(lambda: beat(node, service), BEAT_S)


def forget(node: Node, service: str) -> None:
    """This host's earlier processes must not vouch for one that is still starting."""
    with node.database.write() as db:
        db.execute(delete(Heartbeat).filter_by(service=service, host=socket.gethostname()))


def silent_services(db: Session) -> list[str]:
    alive = set(
        db.scalars(select(Heartbeat.service).where(Heartbeat.seen_at > after(-SILENT_AFTER_S)))
    )
    return [service for service in SERVICES if service not in alive]
