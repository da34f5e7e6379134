"""Which destination is to get what."""

from collections.abc import Iterator, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch_services.core import jobs
from isowatch_services.core.results import SCAN
from isowatch_services.core.settings import Destination, Settings
from isowatch_services.core.tables import Delivery, Result


def queue_deliveries(
    db: Session, settings: Settings, results: Sequence[Result], scan_digests: Sequence[str]
) -> None:
    """`results` are all those of one run."""
    for destination in sorted(settings.destinations, key=lambda d: d.name):  # one order of locks
        wanted = list(_documents(destination, results))
        if SCAN in destination.send and _may_forward(destination, results):
            # A scan cut short at one end looks whole, so give its last slices time to come.
            due_at = jobs.after(settings.work.quiet_s)
            wanted += [
                Delivery(digest=digest, document=SCAN, result_id=results[0].id, due_at=due_at)
                for digest in scan_digests
            ]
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


def _documents(destination: Destination, results: Sequence[Result]) -> Iterator[Delivery]:
    for result in results:
        # Whoever has a report must get the one that supersedes it, whatever that one says.
        if result.kind != "region" and not result.body["patient_id"]:
            continue  # a bare table belongs in nobody's record
        if _in_regions(destination, result) or _has_earlier_report(destination, result):
            for output in result.outputs:
                if output.document in destination.send:
                    yield Delivery(
                        digest=output.digest, document=output.document, result_id=result.id
                    )


def _has_earlier_report(destination: Destination, result: Result) -> bool:
    return any(
        delivery.destination == destination.name and delivery.document != SCAN
        for earlier in result.series.results
        if earlier.superseded_at and earlier.analysis == result.analysis
        for delivery in earlier.deliveries
    )


def _in_regions(destination: Destination, result: Result) -> bool:
    return destination.regions is None or result.body.get("region") in destination.regions


def _may_forward(destination: Destination, results: Sequence[Result]) -> bool:
    """Only a whole scan of a patient, with every phase in a wanted region."""
    return all(
        result.body.get("region") and result.body["complete"] and _in_regions(destination, result)
        for result in results
    )
