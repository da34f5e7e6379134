"""Recording results. A run supersedes the whole run before it, and changes none of it."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from isowatch.pipeline.run import Document, Finding, Status, identity_of
from isowatch_services.core.tables import Delivery, Output, Result, Series, now

SCAN = "scan"  # a delivery of the scan's own objects


def current_results(db: Session, series_id: int, analysis: str) -> Sequence[Result]:
    return db.scalars(
        select(Result).where(
            Result.series_id == series_id,
            Result.analysis == analysis,
            Result.superseded_at.is_(None),
        )
    ).all()


def latest_reports(db: Session, series_id: int, analysis: str) -> dict[str, str]:
    """By part, the digests of the last run that wrote any SR; a failed run writes none."""
    rows = db.execute(
        select(Result.part, Result.body, Output.digest)
        .join(Output)
        .where(Result.series_id == series_id, Result.analysis == analysis)
        .where(Output.document == Document.SR)
        .order_by(Result.id)
    ).all()
    return {
        part: digest
        for part, body, digest in rows
        if body["fingerprint"] == rows[-1].body["fingerprint"]
    }


def new_result(
    body: dict[str, Any], part: str, inputs: list[str], digests: Mapping[Document, str]
) -> Result:
    outputs = [Output(document=kind, digest=digests[kind]) for kind in Document if kind in digests]
    return Result(kind=body["kind"], part=part, body=body, inputs=inputs, outputs=outputs)


def record_run(db: Session, series_id: int, analysis: str, results: Sequence[Result]) -> None:
    earlier = {result.part: result for result in current_results(db, series_id, analysis)}
    for result in earlier.values():
        result.superseded_at = now()
    # The label that asked for the scan to be forwarded no longer stands.
    db.execute(
        delete(Delivery).where(
            Delivery.result_id.in_([result.id for result in earlier.values()]),
            Delivery.document == SCAN,
            Delivery.sent_at.is_(None),
        )
    )
    for result in results:
        result.series_id, result.analysis = series_id, analysis
        if predecessor := earlier.get(result.part) or next(iter(earlier.values()), None):
            result.predecessor_id = predecessor.id
    db.add_all(results)
    db.flush()


def record_failure(db: Session, series: Series, analysis: str, reason: str) -> None:
    """Its body has no fingerprint, so the same inputs can be tried again."""
    body = identity_of(analysis, series.header, Finding(Status.FAILED, reason))
    record_run(db, series.id, analysis, [new_result(body, "", [], {})])
