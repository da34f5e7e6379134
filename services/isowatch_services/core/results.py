"""Recording results. A run supersedes the whole run before it, and changes none of it."""

from collections.abc import Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.pipeline.run import Document
from isowatch_services.core.tables import Output, Result, now


def current_results(db: Session, series_id: int, analysis: str) -> Sequence[Result]:
    query = select(Result).filter_by(series_id=series_id, analysis=analysis, superseded_at=None)
    return db.scalars(query.order_by(Result.id)).all()


def latest_reports(db: Session, series_id: int, analysis: str) -> dict[str, str]:
    """The digests of the current SRs, by part."""
    rows = db.execute(
        select(Result.part, Output.digest)
        .filter_by(series_id=series_id, analysis=analysis, superseded_at=None)
        .join(Output)
        .where(Output.document == Document.SR)
        .order_by(Result.id)
    )
    return dict(rows.all())


def record_run(db: Session, series_id: int, analysis: str, results: Sequence[Result]) -> None:
    earlier = {result.part: result for result in current_results(db, series_id, analysis)}
    for result in earlier.values():
        result.superseded_at = now()
    for result in results:
        result.series_id, result.analysis = series_id, analysis
        if predecessor := earlier.get(result.part) or next(iter(earlier.values()), None):
            result.predecessor_id = predecessor.id
    db.add_all(results)
    db.flush()
