"""What stands above the day's list: each machine's tally, and what is wrong with the node."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from isowatch.checks.verdict import Verdict
from isowatch_services.core.charting.commissioning import commissioned_machines
from isowatch_services.core.peers.pulls import pull_trouble
from isowatch_services.core.planner import unindexed
from isowatch_services.core.review.standing import OPEN_JOB_STATES, ReviewState
from isowatch_services.core.tables import Delivery, Fraction, Job, JobState
from isowatch_services.core.upkeep.heartbeats import silent_services
from isowatch_services.core.work.jobs import EXCHANGE_QUEUE
from isowatch_services.dashboard.context import node

_RETIRED_AFTER = timedelta(days=90)
_REMINDED_FOR = timedelta(days=7)
_IN_USE = Fraction.withdrawn_at.is_(None)


@dataclass(frozen=True)
class Tally:
    machine: str
    heard_at: datetime | None  # of its newest image or record, QA included
    is_commissioned: bool
    treated: int = 0
    imaged: int = 0
    checked: int = 0
    treated_unchecked: int = 0
    qa: int = 0


def tallies(db: Session, day: date) -> list[Tally]:
    clinical = Fraction.is_clinical
    counted = db.execute(
        select(
            Fraction.machine,
            func.count().filter(clinical & Fraction.is_treated),
            func.count().filter(clinical & Fraction.is_imaged),
            func.count().filter(clinical & Fraction.is_checked),
            func.count().filter(clinical & Fraction.is_treated & ~Fraction.is_checked),
            func.count().filter(~clinical),
        )
        .where(Fraction.day == day, _IN_USE)
        .group_by(unindexed(Fraction.machine))
    )
    counts = {machine: numbers for machine, *numbers in counted}
    heard = {machine: _heard_at(db, machine) for machine in _machines(db)}
    active = {m for m, at in heard.items() if at and at.date() > day - _RETIRED_AFTER}
    configured = {machine.name for machine in node.settings.clinic.machines}
    commissioned = commissioned_machines(db, node.settings.clinic)
    return [
        Tally(m, heard.get(m), m.casefold() in commissioned, *counts.get(m, ()))
        for m in sorted({*counts, *active, *configured})
    ]


def days_with_open_passes(db: Session, today: date) -> list[tuple[date, int]]:
    """The morning's review is mostly of yesterday."""
    query = (
        select(Fraction.day, func.count())
        .where(Fraction.day.between(today - _REMINDED_FOR, today - timedelta(days=1)))
        .where(_IN_USE, Fraction.is_clinical, Fraction.verdict == Verdict.PASS)
        .where(unindexed(Fraction.review_state) == ReviewState.OPEN)
        .group_by(Fraction.day)
    )
    return list(db.execute(query.order_by(Fraction.day.desc())))


def warnings(db: Session) -> Iterator[str]:
    if silent := silent_services(db):
        many = len(silent) > 1
        yield f"The {', '.join(silent)} service{'s are' if many else ' is'} not running."
    if not node.store.has_room():
        yield "The disk is full, so nothing more is accepted."
    for folder in node.settings.watched_folders:
        if not os.access(folder, os.R_OK | os.X_OK):
            yield f"The watched folder {folder} cannot be read."
    yield from filter(None, (pull_trouble(db, node.settings, s) for s in node.settings.sources))
    unfinished = Job.state.in_([*OPEN_JOB_STATES, JobState.SET_ASIDE])
    failing = db.scalars(
        select(Job).where(unfinished, Job.error.is_not(None), unindexed(Job.series_id).is_(None))
    ).all()
    if charts := [job for job in failing if job.chart_id]:
        yield (
            f"The checks of {len(charts)} patient(s) could not be run, so fractions may be missing"
            f" from this list. {charts[0].error}"
        )
    errors = {job.task: job.error for job in failing if job.queue == EXCHANGE_QUEUE}
    unsent = db.execute(
        select(Delivery.destination, func.count(), func.max(Delivery.error))
        .where(Delivery.sent_at.is_(None))
        .group_by(unindexed(Delivery.destination))
    )
    for destination, count, refusal in unsent:
        if cause := errors.get(destination) or refusal:
            yield f"{cause} Objects that wait for {destination}: {count}."


def _machines(db: Session) -> Iterator[str]:
    """One step in the index for each, where DISTINCT would read every fraction."""
    machine = db.scalar(select(func.min(Fraction.machine)))
    while machine is not None:
        yield machine
        machine = db.scalar(select(func.min(Fraction.machine)).where(Fraction.machine > machine))


def _heard_at(db: Session, machine: str) -> datetime | None:
    # A fraction without a chart is the report of a silence.
    heard = (
        select(Fraction.at)
        .filter_by(machine=machine)
        .where(_IN_USE, Fraction.chart_id.is_not(None))
    )
    return db.scalar(heard.order_by(Fraction.at.desc()).limit(1))
