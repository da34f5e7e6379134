"""Results counted by the day, so that an audit of years reads thousands of rows, not millions."""

from datetime import date

from sqlalchemy import JSON, Index, event, insert, select
from sqlalchemy.orm import Mapped, Session, mapped_column
from sqlalchemy.orm.attributes import get_history

from isowatch_services.core.tables.base import Row
from isowatch_services.core.tables.fractions import Fraction
from isowatch_services.core.tables.results import Result
from isowatch_services.core.tables.reviews import Review


class Tally(Row):
    """One day's results of one sort, counted. `tallies.refresh` can make every row again."""

    __tablename__ = "tallies"
    __table_args__ = (Index("ix_tallies_name", "name", "day", "verdict", "machine", "counted"),)

    day: Mapped[date] = mapped_column(index=True)
    month: Mapped[str]
    machine: Mapped[str]
    name: Mapped[str]  # a check, another kind of result, or `tallies.ANY_CHECK`
    verdict: Mapped[str]
    model_version: Mapped[str]
    results: Mapped[int]  # superseded and non-clinical ones too
    reviewers: Mapped[str]  # of those, each between line ends
    current: Mapped[int]
    counted: Mapped[int]  # current and clinical, as are all below
    known: Mapped[int] = mapped_column(default=0)  # flags that an acknowledgement covers
    waits_s: Mapped[list[int] | None] = mapped_column(JSON(none_as_null=True))  # of reviewed flags
    unanswered: Mapped[int] = mapped_column(default=0)
    corrected: Mapped[int] = mapped_column(default=0)
    confidences: Mapped[int] = mapped_column(default=0)
    confidence_sum: Mapped[float] = mapped_column(default=0)


class StaleDay(Row):
    """A day to count again. Rows are only added by writers, who so never wait for each other."""

    __tablename__ = "stale_days"

    day: Mapped[date]


Index("ix_results_patient_key", Result.patient_key)
Index("ix_results_day", Result.day, Result.verdict, Result.check_name, Result.machine, Result.kind)

_COUNTED = {
    Result: ("day", "superseded_at", "fraction_id"),
    Fraction: ("day", "machine", "verdict", "review_state", "is_clinical", "withdrawn_at"),
}


@event.listens_for(Session, "after_flush")
def _mark_stale_days(db: Session, _context: object) -> None:
    """In the transaction of the change, so that no count can miss it."""
    days: set[date | None] = set()
    reviewed, fractions = [], []
    for row in (*db.new, *db.dirty, *db.deleted):
        if isinstance(row, Review):
            reviewed.append(row.result_id)
        elif isinstance(row, Result | Fraction) and (_has_changed(row) or row in db.deleted):
            days.update([row.day, *get_history(row, "day").deleted])
            fractions += [row.id] * isinstance(row, Fraction)
    # A fraction's results can bear another day than it does.
    for column, ids in ((Result.id, reviewed), (Result.fraction_id, fractions)):
        if ids:
            days.update(db.connection().scalars(select(Result.day).where(column.in_(ids))))
    if stale := [{"day": day} for day in days if day]:
        db.connection().execute(insert(StaleDay), stale)


def _has_changed(row: Result | Fraction) -> bool:
    return any(get_history(row, name).has_changes() for name in _COUNTED[type(row)])
