"""A scheduled pull, run in turns so that it holds up no delivery and meets no time limit."""

import logging
import time
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import datetime, timedelta
from weakref import WeakKeyDictionary

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch_services.core.node import Node
from isowatch_services.core.peers.pulls import TASK_PREFIX, pull_state
from isowatch_services.core.settings.peers import Source
from isowatch_services.core.tables import Job, JobState, now
from isowatch_services.core.tables.exchange import PullState
from isowatch_services.core.trail import audit
from isowatch_services.core.work import jobs
from isowatch_services.exchange.pull.fetching import Steps
from isowatch_services.exchange.pull.link import Link
from isowatch_services.exchange.pull.queries import Days
from isowatch_services.exchange.pull.search import Pull, sole_puller

TURN_S = 20
SHORTEST_TURN_S = 0.5  # even while other work waits, or the pull would never end
_BUSY_PAUSE_S = 10
_MOST_FAULTS_KEPT = 20

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Begun:
    pull: Pull
    steps: Steps
    started_at: datetime


# Another worker, or this one after a restart, begins again. That repeats queries, and no fetch.
_BEGUN: WeakKeyDictionary[Node, dict[str, _Begun]] = WeakKeyDictionary()


def pull_on_schedule(node: Node, lease: jobs.Lease) -> None:
    name = lease.task.removeprefix(TASK_PREFIX)
    source = next((s for s in node.settings.sources if s.name == name and s.is_scheduled), None)
    again_at = _take_turn(node, source) if source else None
    with node.database.write() as db:
        jobs.finish(db, lease, again_at=again_at)


def _take_turn(node: Node, source: Source) -> datetime | None:
    """When to go on; None once the pull has ended."""
    with ExitStack() as stack:
        try:
            stack.enter_context(sole_puller(node, source, wait=False))
        except BlockingIOError:  # `isowatch pull` is running
            return jobs.after(_BUSY_PAUSE_S)
        # Taken out, so that one which raises is not resumed.
        begun = _begin_or_resume(node, source, _BEGUN.setdefault(node, {}).pop(source.name, None))
        stack.enter_context(closing(begun.pull.link))
        started_s, turn_s = time.monotonic(), min(TURN_S, node.settings.work.time_limit_s / 8)
        for _ in begun.steps:
            taken_s = time.monotonic() - started_s
            if taken_s > turn_s or (taken_s > SHORTEST_TURN_S and _other_work_waits(node)):
                _BEGUN[node][source.name] = begun
                return now()
        with node.database.write() as db:
            _record(db, source, begun.pull)
    return None


def _begin_or_resume(node: Node, source: Source, begun: _Begun | None) -> _Begun:
    today = now().astimezone(node.settings.time_zone).date()
    with node.database.write() as db:
        state = pull_state(db, source.name) or PullState(source=source.name)
        if state.started_at is None or (
            state.finished_at and state.finished_at >= state.started_at
        ):
            state.started_at = now()
        if begun and begun.started_at == state.started_at:
            return begun
        looked_back_to = today - timedelta(days=source.look_back_days)
        earliest = today - timedelta(days=max(source.catch_up_days, source.look_back_days))
        open_from = min(state.open_from or looked_back_to, looked_back_to)
        if open_from < earliest:
            gap = f"--date {open_from} --until {earliest - timedelta(days=1)}"
            log.warning(
                "Days of %s are past catch_up_days. Run: isowatch pull %s", source.name, gap
            )
            audit.record(db, "schedule", "pull left a gap", source=source.name, days=gap)
        state.open_from = max(open_from, earliest)
        db.add(state)
    # A step holds a few queries or retrievals, and all of them must fit in the job's time.
    link = Link(node, source, node.settings.work.time_limit_s / 8)
    pull = Pull(node, source, link, Days(state.open_from, today))
    pull.is_source_large = state.is_large
    return _Begun(pull, pull.steps(), state.started_at)


def _record(db: Session, source: Source, pull: Pull) -> None:
    state, tally = pull_state(db, source.name), pull.tally
    assert state is not None
    state.finished_at, state.is_large = now(), pull.is_source_large
    state.faults = list(dict.fromkeys(fault.reason for fault in tally.faults))[:_MOST_FAULTS_KEPT]
    if not tally.faults:
        state.open_from = pull.days.last - timedelta(days=source.look_back_days)
    for reason in state.faults:
        log.warning("Pull from %s: %s", source.name, reason)
    if tally.fetched:
        log.info("Pulled %d objects from %s.", tally.fetched, source.name)
        audit.record(db, "schedule", "pulled", source=source.name, fetched=tally.fetched)


def _other_work_waits(node: Node) -> bool:
    waiting = select(Job.id).where(
        Job.queue == jobs.EXCHANGE_QUEUE,
        Job.state == JobState.WAITING,
        Job.due_at <= now(),
        ~Job.key.startswith(TASK_PREFIX),
    )
    with node.database.read() as db:
        return db.scalar(waiting.limit(1)) is not None
