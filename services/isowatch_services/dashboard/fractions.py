"""A fraction's page, and the decisions that are made on it."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from itertools import groupby

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import select
from sqlalchemy.orm import Session, selectinload

from isowatch.checks.verdict import Verdict
from isowatch.errors import InputError
from isowatch.formats.header import Role
from isowatch_services.core.charting.charts import request_chart
from isowatch_services.core.review import acknowledgements, decisions, standing
from isowatch_services.core.review.reviews import OutdatedError
from isowatch_services.core.tables import Fraction, FractionSeries, Job, Result, Series, User
from isowatch_services.core.tables.reviews import Decision, Review
from isowatch_services.core.trail import audit
from isowatch_services.dashboard.access import READERS, REVIEWERS, actor, allow, saw
from isowatch_services.dashboard.context import ROW_ID, node
from isowatch_services.dashboard.lookup import found
from isowatch_services.dashboard.selection import Selection
from isowatch_services.dashboard.standing import Shown, show, standing_of, state_of_fraction
from isowatch_services.dashboard.worklist import Entry, worklist

# In the order of the page. The CBCT's label comes last, since the viewer has shown that scan.
_OF_THE_DAY = (Role.COMPTON, Role.PGT, Role.PROJECTION, Role.CBCT)

blueprint = Blueprint("fractions", __name__, url_prefix=f"/fractions/<{ROW_ID}:fraction_id>")


@dataclass(frozen=True)
class Check:
    shown: Shown
    is_concern: bool
    known: str | None  # the acknowledgement that covers it, in words
    returned: str | None  # why an earlier one does not
    may_acknowledge: bool


@dataclass(frozen=True)
class Place:
    """Where a fraction is among those that wait for a review."""

    before: Entry | None
    after: Entry | None
    waiting: int


@blueprint.get("")
@allow(READERS)
def fraction(fraction_id: int, refusal: str = "", status: int = 200) -> ResponseReturnValue:
    chosen = Selection.from_request()
    with node.database.read() as db:
        shown = found(db, Fraction, fraction_id)
        saw("fraction viewed", shown.chart.patient_id if shown.chart else None, fraction=shown.id)
        standing.load_results(db, shown)
        is_pending = standing.is_pending_now(db, shown)
        is_stalled = db.scalar(select(standing.is_stalled()).where(Fraction.id == fraction_id))
        checks = [_check(db, result) for result in standing.current_checks(shown)]
        members = _members(db, shown)
        page = render_template(
            "fraction.html",
            fraction=shown,
            state=state_of_fraction(shown.severity, is_pending, bool(is_stalled)),
            is_pending=is_pending,
            errors=_errors(db, shown, members),
            checks=checks,
            seen=decisions.Seen.of(shown),
            stamp=_stamp(shown, is_pending),
            escalation=standing.open_escalation(shown),
            decisions=_decisions(shown.results),
            earlier=[show(r) for r in shown.results if r.kind == "check" and r.superseded_at],
            members=members,
            analyses=[standing_of(s) for role in _OF_THE_DAY for s in members if s.role == role],
            owners=db.scalars(select(User.name).where(~User.disabled).order_by(User.name)).all(),
            place=_place(db, chosen, fraction_id),
            chosen=chosen,
            refusal=refusal,
            acknowledgements=acknowledgements,
        )
    return page, status


@blueprint.get("/stamp")
@allow(READERS)
def stamp(fraction_id: int) -> ResponseReturnValue:
    """An open page asks whether it is still current."""
    with node.database.read() as db:
        shown = found(db, Fraction, fraction_id)
        standing.load_results(db, shown)
        return {"stamp": _stamp(shown, standing.is_pending_now(db, shown))}


@blueprint.post("/review")
@allow(REVIEWERS)
def review(fraction_id: int) -> ResponseReturnValue:
    chosen, form = Selection.from_request(), request.form
    seen = decisions.Seen(form.get("edition", ""), form.get("last_review", 0, type=int))
    decision = form.get("decision", type=Decision) or abort(400, "That is not a decision.")
    with node.database.read() as db:
        found(db, Fraction, fraction_id)
        following = _place(db, chosen, fraction_id).after
    try:
        with node.database.write() as db:
            signed = _apply(db, fraction_id, decision, seen)
    except OutdatedError as error:
        return fraction(fraction_id, f"{error} Here is how it stands now.", 409)
    except InputError as error:
        return fraction(fraction_id, f"{error} Nothing was signed.", 400)
    if signed.review_state == standing.ReviewState.OPEN:
        flash(f"The finding is {decision}. The rest of this fraction is still open.")
        return redirect(url_for(".fraction", fraction_id=fraction_id, **chosen.arguments), 303)
    if following is None:
        flash(f"The fraction is {decision}. No other flag waits.")
        return redirect(url_for("pages.day", **chosen.arguments), 303)
    flash(f"The last fraction is {decision}. This is the next one.")
    return redirect(following.url, 303)


@blueprint.post("/again")
@allow(REVIEWERS)
def again(fraction_id: int) -> ResponseReturnValue:
    with node.database.write() as db:
        chart = found(db, Fraction, fraction_id).chart or abort(400, "It has no patient to check.")
        request_chart(db, chart.id)
        audit.record(
            db, actor(), "checks requested", patient_id=chart.patient_id, fraction=fraction_id
        )
    flash("Queued. A check whose data and settings are unchanged keeps its result.")
    arguments = Selection.from_request().arguments
    return redirect(url_for(".fraction", fraction_id=fraction_id, **arguments), 303)


def _apply(db: Session, fraction_id: int, decision: Decision, seen: decisions.Seen) -> Fraction:
    form = request.form
    comment = form.get("comment", "")
    if decision is not Decision.ACKNOWLEDGED:
        owner = form.get("owner", "")
        return decisions.decide(
            db, fraction_id, actor(), decision, seen, comment=comment, owner=owner
        )
    bound = form.get("bound", type=lambda typed: float(typed.replace(",", ".")))
    expires_on = form.get("expires_on", type=date.fromisoformat)
    if bound is None or expires_on is None:
        raise InputError("Give the bound as a number, and the expiry as a day such as 2027-01-04.")
    result_id = form.get("result", 0, type=int)
    return decisions.acknowledge(
        db,
        fraction_id,
        result_id,
        actor(),
        seen,
        reason=comment,
        bound=bound,
        expires_on=expires_on,
    )


def _check(db: Session, result: Result) -> Check:
    is_flag = result.body.get("verdict") == Verdict.FLAG
    known = acknowledgements.covering(db, result) if is_flag else None
    return Check(
        show(result),
        bool(standing.severity_of(result)),
        acknowledgements.in_words(known) if known else None,
        acknowledgements.why_returned(db, result) if is_flag else None,
        not known and acknowledgements.refusal(result) is None,
    )


def _members(db: Session, shown: Fraction) -> list[Series]:
    results = selectinload(Series.results)
    query = select(Series).join(FractionSeries).filter_by(fraction_id=shown.id)
    query = query.options(
        selectinload(Series.jobs),
        results.selectinload(Result.outputs),
        results.selectinload(Result.reviews),
        results.selectinload(Result.deliveries),
    )
    return list(db.scalars(query.where(Series.withdrawn_at.is_(None)).order_by(Series.id)))


def _errors(db: Session, shown: Fraction, members: Iterable[Series]) -> list[str]:
    jobs = [job for series in members for job in standing.open_analyses(series)]
    if shown.chart_id:
        jobs += db.scalars(select(Job).filter_by(chart_id=shown.chart_id))
    return [job.error for job in jobs if job.error]


def _decisions(results: Iterable[Result]) -> list[Review]:
    """One for each time that it was signed: the last of the reviews that this wrote."""
    every = sorted((r for result in results for r in result.reviews), key=lambda r: r.id)
    told = [r for r in every if r.comment or r is every[-1]]
    signings = groupby(told, lambda r: (r.reviewer, r.decision, r.owner, r.comment))
    return [list(reviews)[-1] for _, reviews in signings]


def _stamp(shown: Fraction, is_pending: bool) -> str:
    seen = decisions.Seen.of(shown)
    parts = seen.edition, seen.last_review_id, shown.review_state, is_pending, shown.withdrawn_at
    return " ".join(map(str, parts))


def _place(db: Session, chosen: Selection, fraction_id: int) -> Place:
    waiting = worklist(db, chosen, node.settings.time_zone, open_only=True).to_review
    at = next((n for n, entry in enumerate(waiting) if entry.fraction_id == fraction_id), None)
    others = waiting if at is None else waiting[at + 1 :] + waiting[:at]
    return Place(others[-1], others[0], len(waiting)) if others else Place(None, None, len(waiting))
