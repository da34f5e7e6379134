"""Known findings. An acknowledged flag stays a flag, and no longer asks for a review."""

import math
from collections.abc import Sequence
from datetime import date, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.checks.verdict import Verdict
from isowatch.errors import InputError
from isowatch_services.core.tables import Chart, Fraction, Result, now
from isowatch_services.core.tables.courses import Acknowledgement
from isowatch_services.core.trail import audit

# These describe the patient, who changes slowly. The other checks judge what was done on one day:
# tomorrow's wrong patient, site, match or couch would look just like today's explained one.
LASTING_CHECKS = frozenset({"anatomy", "motion", "range", "shift"})
LONGEST = timedelta(days=60)
WIDEST_BOUND_FACTOR = 2  # so that 150 typed for 15.0 does not switch a check off
_LONGEST_REASON = 1000


def refusal(result: Result) -> str | None:
    """Why this result cannot be acknowledged; None if it can."""
    if result.verdict != Verdict.FLAG:
        return "Only a flag can be acknowledged."
    if result.check_name not in LASTING_CHECKS:
        return (
            f"A flag of {result.check_name} cannot be acknowledged ahead of time, since a new"
            " error would look the same. Review each one."
        )
    if not (result.fraction and result.fraction.chart_id and result.fraction.plan_uid):
        return "This fraction has no plan, and an acknowledgement is for one plan."
    if not result.body.get("value"):
        return "This flag has no number that could show it worsening. Review each one."
    return None


def acknowledge(
    db: Session, result: Result, reviewer: str, *, reason: str, bound: float, expires_on: date
) -> Acknowledgement:
    """The caller has made sure that `result` is current, and refreshes `affected_fractions`."""
    if why := refusal(result):
        raise InputError(why)
    fraction, value, unit = result.fraction, result.body["value"], result.body.get("unit") or ""
    assert fraction
    reason = required_reason(reason)
    widest = WIDEST_BOUND_FACTOR * value
    if not (math.isfinite(bound) and value <= bound <= widest):
        raise InputError(
            f"The bound must lie between this flag's {value:g} {unit} and {widest:g} {unit}."
        )
    if not fraction.day <= expires_on <= fraction.day + LONGEST:
        raise InputError(
            f"The expiry must lie between this fraction's day, {fraction.day},"
            f" and {fraction.day + LONGEST}."
        )
    known = Acknowledgement(
        chart_id=fraction.chart_id,
        plan_uid=fraction.plan_uid,
        plan_label=fraction.plan_label,
        check_name=result.check_name,
        findings=list(result.body.get("findings") or ()),
        bound=bound,
        unit=unit,
        finding_bounds={name: size * (bound / value) for name, size in _sizes(result).items()},
        starts_at=fraction.at,
        expires_on=expires_on,
        result_id=result.id,
        reason=reason,
        reviewer=reviewer,
    )
    db.add(known)
    db.flush()
    _audit(db, reviewer, "finding acknowledged", known, bound=bound, expires_on=str(expires_on))
    return known


def withdraw(db: Session, known: Acknowledgement, reviewer: str, reason: str) -> None:
    """Every flag that it covered returns, once the caller has refreshed `affected_fractions`."""
    db.refresh(known, with_for_update=True)
    if known.withdrawn_at:
        raise InputError(f"{known.withdrawn_by} has already withdrawn this acknowledgement.")
    known.withdrawal_reason = required_reason(reason)
    known.withdrawn_at, known.withdrawn_by = now(), reviewer
    _audit(db, reviewer, "acknowledgement withdrawn", known)


def covering(db: Session, result: Result) -> Acknowledgement | None:
    """The acknowledgement under which this flag needs no review."""
    return next((known for known in _for(db, result) if not _excess(known, result)), None)


def why_returned(db: Session, result: Result) -> str | None:
    """For a flag that was acknowledged and is no longer covered: what has changed."""
    excesses = [_excess(known, result) for known in _for(db, result)]
    return excesses[0] if excesses and all(excesses) else None


def affected_fractions(db: Session, known: Acknowledgement) -> Sequence[Fraction]:
    query = select(Fraction).filter_by(
        chart_id=known.chart_id, plan_uid=known.plan_uid, withdrawn_at=None
    )
    return db.scalars(query.where(Fraction.at >= known.starts_at).order_by(Fraction.id)).all()


def of_chart(db: Session, chart_id: int) -> Sequence[Acknowledgement]:
    """The newest first, expired and withdrawn ones too."""
    query = select(Acknowledgement).filter_by(chart_id=chart_id)
    return db.scalars(query.order_by(Acknowledgement.id.desc())).all()


def in_words(known: Acknowledgement) -> str:
    findings = f" ({', '.join(known.findings).replace('_', ' ')})" if known.findings else ""
    return (
        f"{known.check_name}{findings} under {known.plan_label or 'its plan'}, up to"
        f" {known.bound:g} {known.unit} until {known.expires_on}, by {known.reviewer}:"
        f" {known.reason}"
    )


def required_reason(reason: str) -> str:
    reason = reason.replace("\0", "").strip()
    if not reason:
        raise InputError("Give a reason.")
    if len(reason) > _LONGEST_REASON:
        raise InputError(f"A reason can have at most {_LONGEST_REASON} characters.")
    return reason


def _for(db: Session, result: Result) -> list[Acknowledgement]:
    fraction = result.fraction
    if result.verdict != Verdict.FLAG or result.check_name not in LASTING_CHECKS:
        return []
    if fraction is None or fraction.chart_id is None:
        return []
    return [
        known
        for known in of_chart(db, fraction.chart_id)
        if (known.plan_uid, known.check_name) == (fraction.plan_uid, result.check_name)
        and known.starts_at <= fraction.at
        and not known.withdrawn_at
        # A range is measured for each beam, and known for that one alone.
        and db.get_one(Result, known.result_id).body.get("beam") == result.body.get("beam")
    ]


def _excess(known: Acknowledgement, result: Result) -> str | None:
    body = result.body
    if result.fraction and result.fraction.day > known.expires_on:
        return f"Its acknowledgement expired on {known.expires_on}."
    if new := sorted(set(body.get("findings") or ()) - set(known.findings)):
        return f"Its acknowledgement does not cover: {', '.join(new).replace('_', ' ')}."
    if body.get("value") is None or (body.get("unit") or "") != known.unit:
        return "It has no number to compare with the acknowledged bound."
    # Flagged for a rotation alone, a shift that is within its tolerance may vary as it likes.
    is_beside_the_point = _sizes(result) and body["value"] <= (body.get("tolerance") or 0)
    if not (body["value"] <= known.bound or is_beside_the_point):
        return f"It has worsened past the acknowledged {known.bound:g} {known.unit}."
    for name, size in _sizes(result).items():
        if not size <= known.finding_bounds.get(name, math.inf):
            return f"It has worsened since it was acknowledged: {name.replace('_', ' ')}."
    return None


def _sizes(result: Result) -> dict[str, float]:
    """Each finding's own number: `value` in mm says nothing of a rotation that grows."""
    return dict((result.body.get("numbers") or {}).get("by_finding") or {})


def _audit(db: Session, actor: str, action: str, known: Acknowledgement, **more: object) -> None:
    audit.record(
        db,
        actor,
        action,
        patient_id=db.get_one(Chart, known.chart_id).patient_id,
        acknowledgement=known.id,
        result=known.result_id,
        check=known.check_name,
        **more,
    )
