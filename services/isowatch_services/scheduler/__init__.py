"""All that a clock starts: quiet times, retries, expired leases and tidying."""

import logging
import time

from kombu.exceptions import KombuError
from sqlalchemy.exc import SQLAlchemyError

from isowatch_services.core import jobs
from isowatch_services.core.failures import reclaim_expired
from isowatch_services.core.heartbeats import BEAT_S, beat, repeating
from isowatch_services.core.node import Node

TICK_S = 0.2
SWEEP_S = 600

log = logging.getLogger(__name__)


def run(node: Node) -> None:
    next_beat_s = 0.0
    with repeating(node.store.sweep, SWEEP_S):
        while True:
            try:
                reclaim_expired(node)
                jobs.publish_due(node)
                if time.monotonic() >= next_beat_s:
                    _beat_if_the_broker_answers(node)
                    next_beat_s = time.monotonic() + BEAT_S
            except (SQLAlchemyError, KombuError) as error:
                log.warning("The database or the broker does not answer: %s", type(error).__name__)
                time.sleep(BEAT_S)
            time.sleep(TICK_S)


def _beat_if_the_broker_answers(node: Node) -> None:
    """Workers look alive without a broker, so the node's health rests on this."""
    with node.celery.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
    beat(node, "scheduler")
