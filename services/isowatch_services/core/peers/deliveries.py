"""Which destination is to get what."""

from collections.abc import Sequence

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from isowatch.pipeline.run import Document
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.objects import series_files
from isowatch_services.core.peers.rules import may_send
from isowatch_services.core.settings import Destination, Settings
from isowatch_services.core.tables import Delivery, Result, Series
from isowatch_services.core.upkeep import removals
from isowatch_services.core.work import jobs
from isowatch_services.core.work.results import as_reviewed, current_results

SCAN = "scan"  # a delivery of the scan's own objects
_SENT_WITH: dict[str, str] = {Document.KEY_FRAMES: Document.SEG}


def queue_documents(
    db: Session, settings: Settings, results: Sequence[Result], caller: str
) -> None:
    for destination in settings.destinations:
        wanted = [
            Delivery(digest=output.digest, document=output.document, result_id=result.id)
            for result in results
            # Whoever has a report must get the one that supersedes it, whatever that one says.
            if (
                _is_wanted(destination, result)
                and _is_allowed(settings, destination, result, caller)
            )
            or _has_earlier_report(destination, result)
            for output in result.outputs
            if _SENT_WITH.get(output.document, output.document) in destination.send
        ]
        queue(db, destination, wanted)


def drop_unsent(db: Session, results: Sequence[Result]) -> None:
    of_results = Delivery.result_id.in_([result.id for result in results])
    db.execute(delete(Delivery).filter_by(sent_at=None).where(of_results))


def route_scan(db: Session, node: Node, series_id: int) -> None:
    """By its label as it now stands, which a rerun or a reviewer may just have changed."""
    of_series = Delivery.result_id.in_(select(Result.id).filter_by(series_id=series_id))
    db.execute(delete(Delivery).filter_by(document=SCAN, sent_at=None).where(of_series))
    phases = current_results(db, series_id, "region")
    regions = {as_reviewed(result).get("region") for result in phases}
    if not phases or None in regions or not all(result.body.get("complete") for result in phases):
        return
    if removals.is_removed(db, series_id):
        return
    # A scan cut short at one end looks whole, so give its last slices time to come.
    due_at = jobs.after(node.settings.work.quiet_s)
    series = db.get_one(Series, series_id)
    for destination in node.settings.destinations:
        is_allowed = _is_allowed(node.settings, destination, phases[0], series.sender)
        if is_allowed and SCAN in destination.send and regions <= (destination.regions or regions):
            wanted = [
                Delivery(digest=file.digest, document=SCAN, result_id=phases[0].id, due_at=due_at)
                for file in series_files(db, node.store, series_id)
            ]
            queue(db, destination, wanted)


def queue(db: Session, destination: Destination, wanted: Sequence[Delivery]) -> None:
    if not wanted:
        return
    lock(db, "deliveries")
    queued = select(Delivery.digest).where(
        Delivery.destination == destination.name,
        Delivery.digest.in_([delivery.digest for delivery in wanted]),
    )
    known = set(db.scalars(queued))
    if new := [delivery for delivery in wanted if delivery.digest not in known]:
        for delivery in new:
            delivery.destination = destination.name
        db.add_all(new)
        jobs.request_delivery(db, destination.name)


def _is_allowed(settings: Settings, destination: Destination, result: Result, caller: str) -> bool:
    machine = settings.clinic.machine_name(result.machine or "")
    return may_send(settings.rules, result.kind, destination.name, caller=caller, machine=machine)


def _is_wanted(destination: Destination, result: Result) -> bool:
    body = result.body
    if result.superseded_at:  # a withdrawal, which is only for those who have the report
        return False
    if result.kind == "region":
        return destination.regions is None or body.get("region") in destination.regions
    if result.kind == "fraction":
        return destination.regions is None
    # An ID that was typed, and that its plan does not bear out, must not enter an archive.
    is_identified = body["patient_id"] and (body.get("plan") or not body.get("plan_uid"))
    return destination.regions is None and bool(is_identified)


def _has_earlier_report(destination: Destination, result: Result) -> bool:
    subject = result.series or result.fraction
    assert subject is not None
    return any(
        delivery.destination == destination.name and delivery.document != SCAN
        for earlier in subject.results
        if earlier.superseded_at and earlier.analysis == result.analysis
        for delivery in earlier.deliveries
    )
