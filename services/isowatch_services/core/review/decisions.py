"""Signing a fraction. A decision binds to the results, and the last review, that were shown."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from sqlalchemy import insert, select
from sqlalchemy.orm import Session

from isowatch.checks.verdict import Verdict
from isowatch.errors import InputError
from isowatch.keys import key_of
from isowatch_services.core.review import acknowledgements, standing
from isowatch_services.core.review.reviews import OutdatedError, plain_text
from isowatch_services.core.review.standing import ReviewState
from isowatch_services.core.tables import Fraction, Job, Result, Review
from isowatch_services.core.tables.reviews import Decision
from isowatch_services.core.trail import audit

MAX_OWNER_LENGTH = 100


@dataclass(frozen=True)
class Seen:
    """What a fraction's page showed."""

    edition: str
    last_review_id: int

    @classmethod
    def of(cls, fraction: Fraction) -> "Seen":
        last = standing.last_review(fraction)
        check_ids = (check.id for check in standing.current_checks(fraction))
        return cls(_edition(check_ids), last.id if last else 0)


def editions(db: Session, fraction_ids: Collection[int]) -> dict[int, str]:
    """For each fraction, a word that changes whenever one of its checks does."""
    return {id_: _edition(ids) for id_, ids in _check_ids(db, fraction_ids).items()}


def decide(
    db: Session,
    fraction_id: int,
    reviewer: str,
    decision: Decision,
    seen: Seen,
    *,
    comment: str = "",
    owner: str = "",
) -> Fraction:
    """Accept the fraction, escalate it to `owner`, or give its escalation's outcome."""
    fraction = _as_seen(db, fraction_id, seen)
    comment, owner = plain_text(comment), plain_text(owner, MAX_OWNER_LENGTH)
    checks = standing.current_checks(fraction)
    concerns = [check for check in checks if standing.severity_of(check)]
    concerns = [c for c in concerns if not acknowledgements.covering(db, c)] or concerns
    _require_complete(fraction, decision, comment, owner)
    owned_by = owner if decision is Decision.ESCALATED else None
    if concerns:
        clear = [check for check in checks if not standing.severity_of(check)]
        _sign(db, clear, reviewer, Decision.ACCEPTED, "")
    _sign(db, concerns or checks, reviewer, decision, comment, owned_by)
    standing.refresh(db, fraction)
    audit.record(
        db,
        reviewer,
        f"fraction {decision}",
        patient_id=fraction.chart.patient_id if fraction.chart else None,
        fraction=fraction.id,
        verdict=fraction.verdict,
        results=[check.id for check in checks],
        owner=owned_by,
        comment=comment,
    )
    return fraction


def acknowledge(
    db: Session,
    fraction_id: int,
    result_id: int,
    reviewer: str,
    seen: Seen,
    *,
    reason: str,
    bound: float,
    expires_on: date,
) -> Fraction:
    """It signs this one finding and the checks that passed. Any other concern stays open."""
    fraction = _as_seen(db, fraction_id, seen)
    checks = standing.current_checks(fraction)
    finding = next((check for check in checks if check.id == result_id), None)
    if finding is None:
        raise InputError("That finding is not one of this fraction's.")
    known = acknowledgements.acknowledge(
        db, finding, reviewer, reason=reason, bound=bound, expires_on=expires_on
    )
    _sign(db, [c for c in checks if not standing.severity_of(c)], reviewer, Decision.ACCEPTED, "")
    _sign(db, [finding], reviewer, Decision.ACKNOWLEDGED, known.reason)
    for affected in acknowledgements.affected_fractions(db, known):
        standing.refresh(db, affected)
    return fraction


def accept_passes(db: Session, reviewer: str, listed: Mapping[int, str]) -> int:
    """Accept those of the listed editions that are still open passes, and say how many were."""
    fractions = _lock(db, listed)
    is_ready = ~standing.is_pending() & ~standing.is_stalled()
    ready = set(db.scalars(select(Fraction.id).where(Fraction.id.in_(listed), is_ready)))
    check_ids = _check_ids(db, ready)
    passes = [
        fraction
        for fraction in fractions
        if fraction.id in check_ids
        and (fraction.verdict, fraction.review_state) == (Verdict.PASS, ReviewState.OPEN)
        and _edition(check_ids[fraction.id]) == listed[fraction.id]
    ]
    if not passes:
        return 0
    unviewed = {"reviewer": reviewer, "decision": Decision.ACCEPTED, "viewed": False, "comment": ""}
    rows = [{"result_id": id_, **unviewed} for fraction in passes for id_ in check_ids[fraction.id]]
    db.execute(insert(Review), rows)
    for fraction in passes:
        fraction.review_state = ReviewState.ACCEPTED_TOGETHER
    audit.record(
        db, reviewer, "passes accepted together", viewed=False, fractions=[f.id for f in passes]
    )
    return len(passes)


def _edition(check_ids: Iterable[int]) -> str:
    return key_of(sorted(check_ids))[:12]


def _check_ids(db: Session, fraction_ids: Collection[int]) -> dict[int, list[int]]:
    rows = db.execute(
        select(Result.fraction_id, Result.id).where(
            Result.fraction_id.in_(fraction_ids),
            Result.kind == "check",
            Result.superseded_at.is_(None),
        )
    )
    found: dict[Any, list[int]] = defaultdict(list)
    for fraction_id, result_id in rows:
        found[fraction_id].append(result_id)
    return dict(found)


def _lock(db: Session, fraction_ids: Collection[int]) -> Sequence[Fraction]:
    """The charts' jobs first, as the worker that supersedes their results takes them."""
    wanted = Fraction.id.in_(fraction_ids), Fraction.withdrawn_at.is_(None)
    jobs = select(Job.id).where(Job.chart_id.in_(select(Fraction.chart_id).where(*wanted)))
    db.execute(jobs.order_by(Job.id).with_for_update())
    fractions = select(Fraction).where(*wanted).order_by(Fraction.id).with_for_update()
    return db.scalars(fractions.execution_options(populate_existing=True)).all()


def _as_seen(db: Session, fraction_id: int, seen: Seen) -> Fraction:
    found = _lock(db, [fraction_id])
    if not found:
        raise OutdatedError("This fraction has been withdrawn. Nothing was signed.")
    (fraction,) = found
    standing.load_results(db, fraction)
    actual = Seen.of(fraction)
    if actual.edition != seen.edition or standing.is_pending_now(db, fraction):
        raise OutdatedError("More data has come since this page was shown. Nothing was signed.")
    is_stalled = db.scalar(select(standing.is_stalled()).where(Fraction.id == fraction.id))
    if is_stalled and fraction.severity == standing.Severity.PASS:
        raise OutdatedError(
            "The patient's newest data could not be checked, so this pass may not hold."
            " Retry the job on the System page. Nothing was signed."
        )
    if (last := standing.last_review(fraction)) and last.id != seen.last_review_id:
        raise OutdatedError(f"{last.reviewer} has reviewed this meanwhile. Nothing was signed.")
    return fraction


def _require_complete(fraction: Fraction, decision: Decision, comment: str, owner: str) -> None:
    escalation = standing.open_escalation(fraction)
    match decision:
        case Decision.ACCEPTED if escalation:
            raise InputError(f"It is with {escalation.owner}. Record the outcome to close it.")
        case Decision.ACCEPTED if fraction.severity >= standing.Severity.FLAG and not comment:
            raise InputError("Say why this flag can be accepted.")
        case Decision.ESCALATED if not (owner and comment):
            raise InputError("Name an owner, and say what they are to look into.")
        case Decision.RESOLVED if not escalation:
            raise InputError("This fraction is not escalated, so it has no outcome.")
        case Decision.RESOLVED if not comment:
            raise InputError("Say what the outcome was.")
        case Decision.ACKNOWLEDGED:
            raise InputError("An acknowledgement needs its finding, bound and expiry.")


def _sign(
    db: Session,
    checks: Iterable[Result],
    reviewer: str,
    decision: Decision,
    comment: str,
    owner: str | None = None,
) -> None:
    db.add_all(
        Review(result=check, reviewer=reviewer, decision=decision, comment=comment, owner=owner)
        for check in checks
    )
    db.flush()  # the last review of a fraction is the one that says how it stands
