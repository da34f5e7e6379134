"""How a fraction stands, kept in its row so that lists need read no results."""

from collections.abc import Sequence
from enum import IntEnum, StrEnum

from sqlalchemy import ColumnElement, or_, select
from sqlalchemy.orm import Session, selectinload
from sqlalchemy.orm.attributes import set_committed_value

from isowatch.checks.verdict import Verdict
from isowatch.pipeline.routes import ROUTES
from isowatch_services.core.planner import unindexed
from isowatch_services.core.review.acknowledgements import covering
from isowatch_services.core.review.reviews import standing_review
from isowatch_services.core.tables import (
    Fraction,
    FractionSeries,
    Job,
    JobState,
    Result,
    Review,
    Series,
)
from isowatch_services.core.tables.reviews import Decision


class Severity(IntEnum):
    PASS = 0
    NOT_CHECKED = 10
    FAILED = 20
    FLAG = 30  # a change in the patient, or something missing
    DELIVERY = 40  # the dose may have gone to the wrong place
    GROSS = 50  # the wrong patient, site, side or vertebra


class ReviewState(StrEnum):
    OPEN = "open"
    ESCALATED = "escalated"
    ACCEPTED = "accepted"
    ACCEPTED_TOGETHER = "accepted_together"  # with the day's passes, not viewed one by one
    ACKNOWLEDGED = "acknowledged"
    RESOLVED = "resolved"


UNSETTLED = (ReviewState.OPEN, ReviewState.ESCALATED)
OPEN_JOB_STATES = (JobState.WAITING, JobState.RUNNING)
_OF_A_CHART = unindexed(Job.chart_id).is_not(None)
_FLAG_SEVERITIES = {
    "identity": Severity.GROSS,
    "site": Severity.GROSS,
    "alignment": Severity.DELIVERY,
    "applied": Severity.DELIVERY,
    "range": Severity.DELIVERY,
}


def refresh(db: Session, fraction: Fraction) -> None:
    """Call it after any change to the fraction's results, reviews or known findings."""
    load_results(db, fraction)
    checks = current_checks(fraction)
    known = [c for c in checks if c.body.get("verdict") == Verdict.FLAG and covering(db, c)]
    _summarise(fraction, checks, [check for check in checks if check not in known])


def load_results(db: Session, *fractions: Fraction) -> None:
    """Read them and their reviews afresh, in two queries."""
    db.flush()
    results: dict[int | None, list[Result]] = {fraction.id: [] for fraction in fractions}
    query = select(Result).where(Result.fraction_id.in_(results)).order_by(Result.id)
    query = query.options(selectinload(Result.reviews)).execution_options(populate_existing=True)
    for result in db.scalars(query):
        results[result.fraction_id].append(result)
    for fraction in fractions:
        set_committed_value(fraction, "results", results[fraction.id])


def _summarise(fraction: Fraction, checks: Sequence[Result], unknown: Sequence[Result]) -> None:
    """`unknown` is `checks` less the flags that an acknowledgement covers."""
    if not checks:
        fraction.verdict, fraction.severity, fraction.reason = None, Severity.NOT_CHECKED, ""
        fraction.review_state = ReviewState.OPEN
        return
    verdicts = {check.body.get("verdict") for check in checks}
    # A known finding must not outrank, or hide, what is new.
    concerns = [check for check in unknown if severity_of(check)]
    concerns = concerns or [check for check in checks if severity_of(check)]
    if concerns:
        fraction.verdict = Verdict.FLAG if Verdict.FLAG in verdicts else Verdict.NOT_CHECKED
        fraction.severity, fraction.reason = severity_of(concerns[0]), _reason(concerns)
    elif Verdict.PASS in verdicts:
        fraction.verdict, fraction.severity = Verdict.PASS, Severity.PASS
        passed = [check for check in checks if check.body["verdict"] == Verdict.PASS]
        fraction.reason = min(passed, key=lambda c: name_of(c) != "alignment").body["reason"] or ""
    else:
        fraction.verdict, fraction.severity = Verdict.NOT_CHECKED, Severity.NOT_CHECKED
        fraction.reason = "No check applies to it."
    fraction.review_state = _review_state(fraction, checks, unknown)


def current_checks(fraction: Fraction) -> list[Result]:
    """The most pressing first."""
    checks = [r for r in fraction.results if r.kind == "check" and not r.superseded_at]
    return sorted(checks, key=lambda check: (-severity_of(check), -_excess(check), check.id))


def name_of(check: Result) -> str:
    return str(check.body.get("check", ""))


def severity_of(check: Result) -> Severity:
    verdict = check.body.get("verdict")
    if verdict == Verdict.FLAG:
        if "vertebra_off" in check.body.get("findings", ()):
            return Severity.GROSS
        return _FLAG_SEVERITIES.get(name_of(check), Severity.FLAG)
    if check.body.get("status") == "failed":
        return Severity.FAILED
    is_clear = verdict in (Verdict.PASS, Verdict.NOT_APPLICABLE)
    return Severity.PASS if is_clear else Severity.NOT_CHECKED


def last_review(fraction: Fraction) -> Review | None:
    """Of superseded checks too: a rerun does not end an escalation."""
    reviews = [review for r in fraction.results if r.kind == "check" for review in r.reviews]
    return max(reviews, key=lambda review: review.id, default=None)


def open_escalation(fraction: Fraction) -> Review | None:
    reviews = [review for result in fraction.results for review in result.reviews]
    steps = [r for r in reviews if r.decision in (Decision.ESCALATED, Decision.RESOLVED)]
    last = max(steps, key=lambda review: review.id, default=None)
    return last if last and last.decision == Decision.ESCALATED else None


def is_pending() -> ColumnElement[bool]:
    """For a query of fractions: work is open that may change what its checks say."""
    is_open = Job.state.in_(OPEN_JOB_STATES)
    charts = select(Job.chart_id).where(is_open, _OF_A_CHART)
    members = select(FractionSeries.fraction_id).where(
        FractionSeries.series_id.in_(select(Job.series_id).where(is_open, Job.task.in_(ROUTES)))
    )
    has_open_chart = Fraction.chart_id.is_not(None) & Fraction.chart_id.in_(charts)
    return or_(Fraction.verdict.is_(None), has_open_chart, Fraction.id.in_(members))


def open_analyses(series: Series) -> list[Job]:
    """Not the live tracking of its frames, which changes no result."""
    return [job for job in series.jobs if job.is_open and job.task in ROUTES]


def is_stalled() -> ColumnElement[bool]:
    """For a query of fractions: unsigned, while the patient's newest data could not be checked."""
    charts = select(Job.chart_id).filter_by(state=JobState.SET_ASIDE).where(_OF_A_CHART)
    has_failed = Fraction.chart_id.is_not(None) & Fraction.chart_id.in_(charts)
    return has_failed & (Fraction.review_state == ReviewState.OPEN)


def is_provisional() -> ColumnElement[bool]:
    """For a query of fractions: its verdict does not yet rest on all the data that has come."""
    return is_pending() | is_stalled()


def is_pending_now(db: Session, fraction: Fraction) -> bool:
    return bool(db.scalar(select(is_pending()).where(Fraction.id == fraction.id)))


def _excess(check: Result) -> float:
    value, tolerance = check.body.get("value"), check.body.get("tolerance")
    return float(value / tolerance) if severity_of(check) and value and tolerance else 0


def _reason(concerns: Sequence[Result]) -> str:
    first, *others = concerns
    flagged = dict.fromkeys(name_of(c) for c in others if severity_of(c) >= Severity.FLAG)
    unchecked = dict.fromkeys(name_of(c) for c in others if severity_of(c) < Severity.FLAG)
    parts = [first.body.get("reason") or ""]
    if flagged:
        parts.append(f"Also flagged: {', '.join(flagged)}.")
    if unchecked:
        also = "Not" if severity_of(first) >= Severity.FLAG else "Also not"
        parts.append(f"{also} checked: {', '.join(unchecked)}.")
    return " ".join(parts)


def _is_signed(check: Result) -> bool:
    """A flag whose acknowledgement was withdrawn returns, on the day that it was made too."""
    review = standing_review(check)
    return review is not None and review.decision != Decision.ACKNOWLEDGED


def _review_state(
    fraction: Fraction, checks: Sequence[Result], unknown: Sequence[Result]
) -> ReviewState:
    unsigned = [check for check in unknown if not _is_signed(check)]
    if open_escalation(fraction):
        has_new_flag = any(severity_of(check) >= Severity.FLAG for check in unsigned)
        return ReviewState.OPEN if has_new_flag else ReviewState.ESCALATED
    if len(unknown) < len(checks) and not any(map(severity_of, unknown)):
        return ReviewState.ACKNOWLEDGED
    last = last_review(fraction)
    if unsigned or last is None:
        return ReviewState.OPEN
    if last.decision == Decision.RESOLVED:
        return ReviewState.RESOLVED
    return ReviewState.ACCEPTED if last.viewed else ReviewState.ACCEPTED_TOGETHER
