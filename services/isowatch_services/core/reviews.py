"""Sign-offs. Each binds to the result that the reviewer saw."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch_services.core import audit
from isowatch_services.core.tables import Job, Result, Review

NOT_A_PATIENT = "not_a_patient"
_VERDICT_KEYS = ("status", "region", "complete", "verdict")


class OutdatedError(Exception):
    """What the reviewer saw is no longer how things stand."""


def standing_review(result: Result) -> Review | None:
    """The latest sign-off, carried through reruns for as long as the verdict stays the same."""
    by_id = {earlier.id: earlier for earlier in result.series.results}
    seen: Result | None = result
    while seen and seen.part == result.part and _verdict(seen) == _verdict(result):
        if seen.reviews:
            return seen.reviews[-1]
        seen = by_id.get(seen.predecessor_id or 0)
    return None


def _verdict(result: Result) -> list[object]:
    return [result.body.get(key) for key in _VERDICT_KEYS]


def sign_off(
    db: Session,
    result_id: int,
    reviewer: str,
    *,
    seen_review_id: int | None,
    corrected_region: str | None = None,
    comment: str = "",
) -> None:
    # A worker holds the same row while it supersedes a result, and so does another reviewer.
    job = db.scalars(
        select(Job)
        .join(Result, (Result.series_id == Job.series_id) & (Result.analysis == Job.task))
        .where(Result.id == result_id)
        .with_for_update(of=Job)
    ).one()
    result = db.get_one(Result, result_id)
    if result.superseded_at or job.is_open:
        raise OutdatedError("More data has come since this page was shown. Nothing was signed.")
    standing = standing_review(result)
    if standing and standing.id != seen_review_id:
        raise OutdatedError(f"{standing.reviewer} has reviewed this meanwhile. Nothing was signed.")
    if corrected_region == result.body.get("region"):
        corrected_region = None
    db.add(
        Review(result=result, reviewer=reviewer, corrected_region=corrected_region, comment=comment)
    )
    audit.record(
        db,
        reviewer,
        "label corrected" if corrected_region else "result signed",
        series=result.series_id,
        result=result.id,
        region=corrected_region or result.body.get("region"),
    )
