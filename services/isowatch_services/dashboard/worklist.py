"""A day's fractions and loose results as one list, the most pressing first."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from enum import StrEnum
from typing import Any
from zoneinfo import ZoneInfo

from flask import url_for
from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session, selectinload

from isowatch.checks.verdict import Verdict
from isowatch.pipeline.routes import ANALYSED_ROLES
from isowatch_services.core.review.standing import ReviewState, Severity, is_pending, is_stalled
from isowatch_services.core.tables import (
    Chart,
    Delivery,
    Fraction,
    FractionSeries,
    Result,
    Review,
    Series,
)
from isowatch_services.dashboard.selection import Selection
from isowatch_services.dashboard.standing import Standing, State, standing_of, state_of_fraction

MOST_EARLIER = 100  # of each kind; the next ones appear as these are signed
# Not a join, for which PostgreSQL would read every review.
_LAST_REVIEW = select(func.max(Review.id)).where(Review.result_id == Result.id).scalar_subquery()


class Group(StrEnum):
    """In the order of the page."""

    FLAGS = "flags"
    ESCALATED = "escalated"
    UNCHECKED = "unchecked"
    PENDING = "pending"
    LOOSE = "loose"
    REVIEWED = "reviewed"
    PASSES = "passes"


@dataclass(frozen=True)
class Entry:
    group: Group
    url: str
    state: State
    severity: int
    patient: Any  # has patient_name, patient_id and issuer; None for a machine's silence
    why: str
    subject: str
    machine: str
    at: datetime
    review_state: str
    reviewer: str = ""  # or the owner, while it is escalated
    headline: str = ""
    remarks: Sequence[str] = ()
    picture_id: int | None = None
    fraction_id: int | None = None


@dataclass(frozen=True)
class Worklist:
    groups: Mapping[Group, list[Entry]]
    has_more: bool  # earlier days have more open than is listed

    @property
    def to_review(self) -> list[Entry]:
        return self.groups[Group.FLAGS] + self.groups[Group.UNCHECKED]


def worklist(
    db: Session, chosen: Selection, zone: ZoneInfo, *, open_only: bool = False
) -> Worklist:
    rows, has_more = _fraction_rows(db, chosen, open_only)
    signers = _signers(db, [row.id for row in rows if row.review_state != ReviewState.OPEN])
    entries = [_fraction_entry(row, chosen, signers.get(row.id, "")) for row in rows]
    if not chosen.qa:
        loose = map(standing_of, _loose_series(db, chosen, zone))
        entries += [_loose_entry(item, chosen) for item in loose if chosen.admits(item)]
    entries.sort(key=lambda entry: (-entry.severity, entry.state.rank, entry.at, entry.url))
    return Worklist({group: [e for e in entries if e.group is group] for group in Group}, has_more)


def received_on(day: date, zone: ZoneInfo) -> ColumnElement[bool]:
    start, end = (datetime.combine(d, time(), zone) for d in (day, day + timedelta(days=1)))
    return (Series.received_at >= start) & (Series.received_at < end)


def is_loose() -> ColumnElement[bool]:
    """For a query of series: it is in use, and no fraction leads to it."""
    memberships = select(FractionSeries.id).join(Fraction).filter_by(withdrawn_at=None)
    is_member = memberships.where(FractionSeries.series_id == Series.id).exists()
    return Series.withdrawn_at.is_(None) & ~is_member


def _fraction_rows(db: Session, chosen: Selection, open_only: bool) -> tuple[list[Any], bool]:
    query = select(
        Fraction.id,
        Fraction.at,
        Fraction.machine,
        Fraction.plan_label,
        Fraction.number,
        Fraction.severity,
        Fraction.reason,
        Fraction.review_state,
        is_pending().label("is_pending"),
        is_stalled().label("is_stalled"),
        Chart.patient_name,
        Chart.patient_id,
        Chart.issuer,
    )
    query = query.outerjoin(Chart, Chart.id == Fraction.chart_id).where(*chosen.conditions())
    is_open = Fraction.review_state == ReviewState.OPEN
    of_day = query.where(Fraction.day == chosen.day)
    is_raised = (Fraction.severity > Severity.PASS) | is_stalled()
    rows = list(db.execute(of_day.where(is_raised) if open_only else of_day))
    has_more = False
    if chosen.is_today:  # nothing open may drop out of sight at midnight
        other_days = query.where(Fraction.day != chosen.day).limit(MOST_EARLIER + 1)
        for kind in (
            is_open & (Fraction.severity >= Severity.FLAG),
            is_open & Fraction.severity.between(Severity.NOT_CHECKED, Severity.FAILED),
            Fraction.review_state == ReviewState.ESCALATED,
        ):
            worst_first = other_days.order_by(Fraction.severity.desc(), Fraction.id.desc())
            found = db.execute(worst_first.where(kind)).all()
            rows += found[:MOST_EARLIER]
            has_more |= len(found) > MOST_EARLIER
    return rows, has_more


def _signers(db: Session, fraction_ids: list[int]) -> dict[int | None, str]:
    last = db.execute(
        select(func.max(_LAST_REVIEW), Result.fraction_id)
        .where(Result.fraction_id.in_(fraction_ids))
        .group_by(Result.fraction_id)
    )
    fractions = {review_id: fraction_id for review_id, fraction_id in last if review_id}
    names = select(Review.id, func.coalesce(Review.owner, Review.reviewer))
    return {fractions[id_]: name for id_, name in db.execute(names.where(Review.id.in_(fractions)))}


def _fraction_entry(row: Any, chosen: Selection, signer: str) -> Entry:
    state = state_of_fraction(row.severity, row.is_pending, row.is_stalled)
    if row.review_state == ReviewState.ESCALATED:
        group = Group.ESCALATED
    elif state is State.PENDING:
        group = Group.PENDING
    elif state is State.PASS:
        group = Group.PASSES
    elif row.review_state == ReviewState.OPEN:
        group = Group.FLAGS if state is State.FLAG else Group.UNCHECKED
    else:
        group = Group.REVIEWED
    why = row.reason
    if row.is_stalled or row.is_pending:
        again = "More data has come, and is being checked." if why else "Not checked yet."
        again = "The patient's newest data could not be checked." if row.is_stalled else again
        why = f"{why} {again}" if state is State.FLAG else again
    return Entry(
        group,
        url_for("fractions.fraction", fraction_id=row.id, **chosen.arguments),
        state,
        row.severity,
        None if row.patient_id is None else row,
        why,
        ", ".join(filter(None, [row.plan_label, row.number and f"fraction {row.number}"])),
        row.machine,
        row.at,
        row.review_state,
        signer,
        fraction_id=row.id,
    )


def _loose_series(db: Session, chosen: Selection, zone: ZoneInfo) -> Sequence[Series]:
    of_day = received_on(chosen.day, zone), Series.role.in_(ANALYSED_ROLES), is_loose()
    ids = set(db.scalars(select(Series.id).where(*of_day)))
    flags = select(Result.series_id).filter_by(fraction_id=None, kind="check", superseded_at=None)
    flags = flags.where(Result.body["verdict"].as_string() == Verdict.FLAG, _LAST_REVIEW.is_(None))
    flagged = set(db.scalars(flags)) if chosen.is_today else set()
    unreadable = select(Result.series_id).filter_by(kind="object", superseded_at=None)
    if chosen.is_today:  # nobody can tell whose it is, so no fraction keeps it in view
        ids |= set(filter(None, db.scalars(unreadable.where(_LAST_REVIEW.is_(None)))))
    results = selectinload(Series.results)
    found = db.scalars(
        select(Series)
        .where(Series.id.in_(ids | flagged), Series.withdrawn_at.is_(None))
        .options(
            selectinload(Series.jobs),
            results.selectinload(Result.outputs),
            results.selectinload(Result.reviews),
            results.selectinload(Result.deliveries.and_(Delivery.sent_at.is_(None))),
        )
    )
    # A flag without a review of its own may carry its predecessor's.
    return [series for series in found if series.id in ids or standing_of(series).has_open_flag]


def _loose_entry(item: Standing, chosen: Selection) -> Entry:
    series, header, state = item.series, item.series.header, item.state
    group, severity = Group.LOOSE, Severity.PASS
    if item.has_open_flag:
        group, severity = Group.FLAGS, Severity.DELIVERY
    elif state is State.WAITING:
        group = Group.PENDING
    elif state.is_doubtful and not item.is_reviewed:
        group = Group.UNCHECKED
        severity = Severity.FAILED if state is State.FAILED else Severity.NOT_CHECKED
    remarks = ["Not delivered yet."] if item.undelivered else []
    if header.acquired_at and header.acquired_at.date() != chosen.day:
        remarks.append(f"Acquired on {header.acquired_at.date()}.")
    if state is State.WAITING:
        why = "More data has come, and is being analysed." if item.results else "Not analysed yet."
        why = " ".join([why, *(job.error for job in series.jobs if job.error)])
        headline = ""
    else:
        headline, why = item.results[0].headline, item.results[0].sentence
        if others := dict.fromkeys(shown.headline for shown in item.results[1:]):
            remarks.append(f"Also: {'; '.join(others)}.")
    review = item.results[0].review if item.is_reviewed else None
    return Entry(
        group,
        url_for("pages.scan", series_id=series.id),
        state,
        severity,
        header,
        why,
        header.role.words,
        header.machine or series.sender,
        series.received_at,
        ReviewState.ACCEPTED if review else ReviewState.OPEN,
        review.reviewer if review else "",
        headline,
        remarks,
        picture_id=item.pictured.id if item.pictured else None,
    )
