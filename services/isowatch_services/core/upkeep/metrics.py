"""The node's state for Prometheus, read from the database, so one scrape covers every host."""

import shutil
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session

from isowatch import __version__
from isowatch_services.core import SERVICES
from isowatch_services.core.node import Node
from isowatch_services.core.peers.pulls import pull_trouble
from isowatch_services.core.review.standing import ReviewState, Severity
from isowatch_services.core.secret_files import secret_in
from isowatch_services.core.tables import (
    AuditEvent,
    Delivery,
    Fraction,
    Job,
    JobState,
    Result,
    StoredObject,
    now,
)
from isowatch_services.core.trail import chain_check, forwarding
from isowatch_services.core.upkeep.backup import saving
from isowatch_services.core.upkeep.heartbeats import silent_services

_UNDONE = (JobState.WAITING, JobState.RUNNING, JobState.SET_ASIDE)


def metrics_token(node: Node) -> str:
    """Its own, since any account's token would open patients' results to the monitoring."""
    return secret_in(node.private_folder("secrets") / "metrics-token").strip()


class NodeCollector(Collector):
    """Labels hold only names from the settings and the code."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def collect(self) -> Iterator[Metric]:
        node, disk = self._node, shutil.disk_usage(self._node.store.root)
        yield _gauges("info", "The running version.", "version", {__version__: 1})
        yield _gauge("disk_free_bytes", "Free on the store's disk.", disk.free)
        yield _gauge("disk_size_bytes", "The size of the store's disk.", disk.total)
        yield _gauge("accepting", "0 below min_free_mb.", node.store.has_room())
        try:
            with node.database.read() as db:
                known = [*_work(db), *_peers(db, node), *_findings(db), *_upkeep(db, node)]
        except SQLAlchemyError:
            known = []
        yield _gauge("database_up", "Whether the database answers.", bool(known))
        yield from known


def _work(db: Session) -> Iterator[Metric]:
    silent = silent_services(db)
    running = {name: name not in silent for name in SERVICES}
    yield _gauges("service_up", "Whether the service was heard lately.", "service", running)
    counts = select(Job.state, func.count()).where(Job.state.in_(_UNDONE)).group_by(Job.state)
    by_state = dict.fromkeys(_UNDONE, 0) | dict(db.execute(counts).all())
    yield _gauges("jobs", "Jobs that are not done.", "state", by_state)
    waiting = select(Job.queue).filter_by(state=JobState.WAITING).group_by(Job.queue)
    failing = db.execute(waiting.add_columns(func.count(Job.error))).all()
    yield _gauges("jobs_failing", "Jobs whose last try failed.", "queue", dict(failing))
    due = db.execute(waiting.add_columns(func.min(Job.due_at)))
    ages_s = {queue: _age_s(at) for queue, at in due}
    yield _gauges("queue_wait_seconds", "How long the oldest job has been due.", "queue", ages_s)


def _peers(db: Session, node: Node) -> Iterator[Metric]:
    unsent = select(Delivery.destination, func.count()).filter_by(sent_at=None)
    counts = dict.fromkeys((destination.name for destination in node.settings.destinations), 0)
    counts |= dict(db.execute(unsent.group_by(Delivery.destination)).all())
    yield _gauges("deliveries_waiting", "Objects not yet delivered.", "destination", counts)
    oldest = unsent.add_columns(func.min(Result.created_at)).outerjoin(Result)
    waits_s = {
        name: _age_s(at) for name, _, at in db.execute(oldest.group_by(Delivery.destination))
    }
    yield _gauges("delivery_wait_seconds", "The age of the oldest of them.", "destination", waits_s)
    pulls = {s.name: bool(pull_trouble(db, node.settings, s)) for s in node.settings.sources}
    yield _gauges("pull_failing", "Whether scheduled pulls fail or are late.", "source", pulls)
    # A row's number stands for a count: counting millions would be slow.
    newest = db.scalar(select(StoredObject).order_by(StoredObject.id.desc()).limit(1))
    yield CounterMetricFamily("isowatch_objects", "Objects received.", newest.id if newest else 0)
    if newest:
        at = newest.received_at.timestamp()
        yield _gauge("last_object_timestamp_seconds", "When the last object came.", at)


def _findings(db: Session) -> Iterator[Metric]:
    results = db.scalar(select(func.max(Result.id))) or 0
    yield CounterMetricFamily("isowatch_results", "Results recorded.", results)
    flags = select(func.count(), func.min(Fraction.at)).where(
        Fraction.review_state == ReviewState.OPEN,
        Fraction.severity >= Severity.FLAG,
        Fraction.withdrawn_at.is_(None),
        Fraction.is_clinical,
    )
    count, oldest_at = db.execute(flags).one()
    yield _gauge("open_flags", "Flagged clinical fractions that nobody has reviewed.", count)
    yield _gauge("open_flag_age_seconds", "The age of the oldest of them.", _age_s(oldest_at))


def _upkeep(db: Session, node: Node) -> Iterator[Metric]:
    def last_s(action: str) -> float:
        at = db.scalar(select(func.max(AuditEvent.at)).filter_by(action=action))
        return at.timestamp() if at else 0

    words = "When a whole backup last ended; 0 if none has."
    yield _gauge("last_backup_timestamp_seconds", words, last_s(saving.MADE))
    is_broken = last_s(chain_check.BROKEN) > last_s(chain_check.VERIFIED)
    yield _gauge("trail_broken", "Whether the last `audit verify` found a fault.", is_broken)
    if node.settings.audit.syslog_host:
        words = "Entries not yet at the audit repository."
        yield _gauge("trail_unforwarded", words, forwarding.backlog(db))


def _age_s(moment: datetime | None) -> float:
    return max(0, (now() - moment).total_seconds()) if moment else 0


def _gauge(name: str, words: str, value: float) -> Metric:
    return GaugeMetricFamily(f"isowatch_{name}", words, value)


def _gauges(name: str, words: str, label: str, values: Mapping[Any, float]) -> Metric:
    family = GaugeMetricFamily(f"isowatch_{name}", words, labels=[label])
    for key, value in values.items():
        family.add_metric([str(key)], value)
    return family
