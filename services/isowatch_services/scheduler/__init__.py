"""All that a clock starts: quiet times, retries, expired leases, pulls, absences and tidying."""

import importlib
import logging
import pkgutil
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from kombu.exceptions import KombuError
from sqlalchemy.exc import SQLAlchemyError

from isowatch_services.core.node import Node
from isowatch_services.core.upkeep.heartbeats import BEAT_S, beat, repeating
from isowatch_services.core.work import jobs
from isowatch_services.core.work.failures import Steadiness, reclaim_expired

TICK_S = 0.2
SWEEP_S = 600

log = logging.getLogger(__name__)


def run(node: Node) -> None:
    """Each module of this package is a chore, with `tick(node)` and its period `EVERY_S`."""
    next_beat_s = 0.0
    with ExitStack() as chores:
        chores.enter_context(repeating(node.store.sweep, SWEEP_S))
        for found in pkgutil.iter_modules(__path__, f"{__name__}."):
            chore = importlib.import_module(found.name)
            chores.enter_context(repeating(partial(_tick, chore.tick, node), chore.EVERY_S))
        database = Steadiness(node)
        while True:
            try:
                if database.is_steady:  # a lease that ran out in an outage tells of no crash
                    reclaim_expired(node)
                jobs.publish_due(node)
                if time.monotonic() >= next_beat_s:
                    _beat_if_the_broker_answers(node)
                    next_beat_s = time.monotonic() + BEAT_S
                database.note_answer()
            except (SQLAlchemyError, KombuError) as error:
                log.warning("The database or the broker does not answer: %s", type(error).__name__)
                time.sleep(BEAT_S)
            time.sleep(TICK_S)


def _tick(tick: Callable[[Node], None], node: Node) -> None:
    try:
        tick(node)
    except SQLAlchemyError:
        raise
    except Exception:  # its thread would end, and the chore with it, unseen
        log.exception("The chore %s raised.", tick.__module__)


def _beat_if_the_broker_answers(node: Node) -> None:
    """Workers look alive without a broker, so the node's health rests on this."""
    with node.celery.connection_for_write() as connection:
        connection.ensure_connection(max_retries=0)
    beat(node, "scheduler")
