"""Sending one destination what waits for it, oldest first."""

import logging
import time
from contextlib import suppress

from sqlalchemy import ColumnElement, func, select, update

from isowatch.errors import InputError
from isowatch.formats.dicom import read_dicom
from isowatch_services.core.node import Node
from isowatch_services.core.peers.deliveries import SCAN
from isowatch_services.core.store import is_intact
from isowatch_services.core.tables import Delivery, Job, JobState, Result, Series, now
from isowatch_services.core.work import jobs
from isowatch_services.exchange.sender import RefusedError, Send, storing
from isowatch_services.exchange.stow import posting

BATCH = 1000  # a scan goes in one association; then other destinations get their turn
FIRST_RETRY_S = 5
LAST_RETRY_S = 3600

log = logging.getLogger(__name__)


def deliver(node: Node, lease: jobs.Lease) -> None:
    destination = next((d for d in node.settings.destinations if d.name == lease.task), None)
    if destination is None:
        raise InputError(f"The config no longer has the destination {lease.task!r}.")
    stop_at_s = time.monotonic() + node.settings.work.time_limit_s / 2
    unsent = Delivery.destination == destination.name, Delivery.sent_at.is_(None)
    with node.database.read() as db:
        due = db.scalars(
            select(Delivery)
            .where(*unsent, Delivery.due_at <= now(), ~_scan_in_doubt())
            .order_by(Delivery.document == SCAN, Delivery.id)
            .limit(BATCH)
        ).all()
    kinds = {delivery: _kind_of(node, delivery) for delivery in due}
    if sendable := {delivery: kind for delivery, kind in kinds.items() if kind}:
        with (
            posting(node.settings, destination)
            if destination.url
            else storing(node.settings, destination.peer, sendable.values())
        ) as send:
            for delivery in sendable:
                _send(node, send, delivery)
                if time.monotonic() > stop_at_s:
                    break
    with node.database.write() as db:
        next_due_at = db.scalar(select(func.min(Delivery.due_at)).where(*unsent))
        pause_s = 0 if due else 5  # what is left waits for an analysis or a sender
        jobs.finish(db, lease, again_at=next_due_at and max(next_due_at, jobs.after(pause_s)))


def _scan_in_doubt() -> ColumnElement[bool]:
    """More of it has come or is to come, so its region may yet change."""
    being_analysed = (
        select(Result.id)
        .join(Job, Job.series_id == Result.series_id)
        .join(Series, Series.id == Result.series_id)
        .where(Result.id == Delivery.result_id, (Job.state != JobState.DONE) | Series.unfinished)
    )
    return (Delivery.document == SCAN) & being_analysed.exists()


def _kind_of(node: Node, delivery: Delivery) -> tuple[str, str] | None:
    path = node.store.path(delivery.digest)
    with suppress(InputError, OSError):
        if is_intact(path):
            dataset = read_dicom(path, pixels=False)
            return dataset.SOPClassUID, dataset.file_meta.TransferSyntaxUID
    _put_off(node, delivery, "Its file in the store is missing or damaged.")
    return None


def _send(node: Node, send: Send, delivery: Delivery) -> None:
    try:
        send(read_dicom(node.store.path(delivery.digest)))
    except RefusedError as refusal:
        _put_off(node, delivery, str(refusal))
    except ConnectionError as error:
        # It may be this very object that the peer chokes on, and the others must get past it.
        _put_off(node, delivery, str(error))
        raise
    else:
        _record(node, delivery, sent_at=now(), error=None)


def _put_off(node: Node, delivery: Delivery, cause: str) -> None:
    """Never given up: the destination's owner may yet allow it."""
    # The cause can quote the peer, and the peer the patient.
    log.warning("Delivery %d to %s failed; see the System page.", delivery.id, delivery.destination)
    wait_s = min(FIRST_RETRY_S * 2 ** min(delivery.refusals, 16), LAST_RETRY_S)
    _record(node, delivery, refusals=delivery.refusals + 1, error=cause, due_at=jobs.after(wait_s))


def _record(node: Node, delivery: Delivery, **values: object) -> None:
    with node.database.write() as db:
        db.execute(update(Delivery).where(Delivery.id == delivery.id).values(values))
