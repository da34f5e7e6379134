"""What goes to and comes from peers."""

from datetime import date, datetime
from typing import TYPE_CHECKING

from sqlalchemy import JSON, ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from isowatch_services.core.tables.base import Row, now

if TYPE_CHECKING:
    from isowatch_services.core.tables.results import Result


class Delivery(Row):
    __tablename__ = "deliveries"
    __table_args__ = (UniqueConstraint("destination", "digest"),)

    destination: Mapped[str]
    digest: Mapped[str]
    document: Mapped[str]
    result_id: Mapped[int | None] = mapped_column(ForeignKey("results.id"), index=True)
    due_at: Mapped[datetime] = mapped_column(default=now)
    refusals: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    sent_at: Mapped[datetime | None] = mapped_column(index=True)

    result: Mapped["Result | None"] = relationship(back_populates="deliveries")


class PullState(Row):
    """How far a source's scheduled pulls have come."""

    __tablename__ = "pull_states"

    source: Mapped[str] = mapped_column(unique=True)
    # The first day that may hold something not yet fetched. It stands still through a fault.
    open_from: Mapped[date | None]
    started_at: Mapped[datetime | None]
    finished_at: Mapped[datetime | None]  # of the last that ended
    faults: Mapped[list[str]] = mapped_column(default=list)  # of that one; they name no patient
    is_large: Mapped[bool] = mapped_column(default=False)  # too many studies to search them all


class SourceSeries(Row):
    """A series as its source last listed it, so that old ones need not be listed again."""

    __tablename__ = "source_series"
    __table_args__ = (UniqueConstraint("study_key", "series_key"),)

    source: Mapped[str]
    study_key: Mapped[str]  # of the source's name and the study's UID
    series_key: Mapped[str]
    study_uid: Mapped[str]
    patient_id: Mapped[str]
    size: Mapped[int]
    first_day: Mapped[date | None]
    last_day: Mapped[date | None] = mapped_column(index=True)
    has_undated: Mapped[bool]
    listed_at: Mapped[datetime]
    # A key of the objects that were wanted, once they and all that they refer to are here.
    settled: Mapped[str | None]


class Commitment(Row):
    """A request for storage commitment, kept until its report is acknowledged."""

    __tablename__ = "commitments"

    transaction_uid: Mapped[str]
    ae_title: Mapped[str]
    address: Mapped[str]
    objects: Mapped[list[list[str]]] = mapped_column(JSON)  # SOP Class and Instance UIDs
    asked_at: Mapped[datetime] = mapped_column(default=now)
