"""Sign-offs. Each binds to the result that the reviewer saw."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.checks.verdict import Verdict
from isowatch.errors import InputError
from isowatch_services.core.tables import Job, Result, Review
from isowatch_services.core.trail import audit

NOT_A_PATIENT = "not_a_patient"
MAX_COMMENT_LENGTH = 2000
_VERDICT_KEYS = ("status", "region", "complete", "verdict")
_NOTICEABLE_SHARE = 0.1  # of the tolerance


class OutdatedError(Exception):
    """What the reviewer saw is no longer how things stand."""


def standing_review(result: Result) -> Review | None:
    """The latest sign-off, carried through reruns for as long as they say nothing new."""
    seen: Result | None = result
    while seen and _says_nothing_new(result, seen):
        if seen.reviews:
            return seen.reviews[-1]
        seen = _predecessor(seen, result)
    return None


def _predecessor(seen: Result, current: Result) -> Result | None:
    subject = (current.series or current.fraction) if seen.predecessor_id else None
    earlier = subject.results if subject else []
    return next((result for result in earlier if result.id == seen.predecessor_id), None)


def _says_nothing_new(result: Result, earlier: Result) -> bool:
    body, before = result.body, earlier.body
    if result.part != earlier.part or any(body.get(k) != before.get(k) for k in _VERDICT_KEYS):
        return False
    # The sentence holds what `value` does not: an angle, the MU, or why it was not checked.
    is_a_concern = body.get("verdict") in (Verdict.FLAG, Verdict.NOT_CHECKED)
    if is_a_concern and body.get("reason") != before.get("reason"):
        return False
    if body.get("verdict") != Verdict.FLAG:
        return True
    growth = (body.get("value") or 0) - (before.get("value") or 0)
    has_new_finding = set(body.get("findings", ())) - set(before.get("findings", ()))
    return not has_new_finding and growth <= _NOTICEABLE_SHARE * (body.get("tolerance") or 0)


def plain_text(typed: str, longest: int = MAX_COMMENT_LENGTH) -> str:
    if len(typed) > longest or "\0" in typed:
        raise InputError(f"Write plain text of at most {longest} characters.")
    return typed.strip()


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
        patient_id=result.body.get("patient_id"),
        series=result.series_id,
        result=result.id,
        region=corrected_region or result.body.get("region"),
    )
