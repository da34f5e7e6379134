"""Work to be done, and the services that do it."""

from datetime import datetime
from enum import StrEnum
from typing import TYPE_CHECKING

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column, relationship

from isowatch_services.core.tables.base import Row

if TYPE_CHECKING:
    from isowatch_services.core.tables.objects import Series


class JobState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    SET_ASIDE = "set_aside"


class Job(Row):
    """Work on one series, one patient's chart or one peer. The row is used again."""

    __tablename__ = "jobs"

    key: Mapped[str] = mapped_column(unique=True)
    queue: Mapped[str]
    task: Mapped[str]  # the analysis, or the destination
    series_id: Mapped[int | None] = mapped_column(ForeignKey("series.id"), index=True)
    chart_id: Mapped[int | None] = mapped_column(ForeignKey("charts.id"), index=True)
    state: Mapped[str] = mapped_column(default=JobState.WAITING, index=True)
    revision: Mapped[int] = mapped_column(default=1)  # rises with each change of its inputs
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime]
    published_at: Mapped[datetime | None]
    lease_token: Mapped[str | None]
    lease_ends_at: Mapped[datetime | None]
    error: Mapped[str | None]

    series: Mapped["Series | None"] = relationship(back_populates="jobs")

    @property
    def is_open(self) -> bool:
        return self.state in (JobState.WAITING, JobState.RUNNING)


class Heartbeat(Row):
    __tablename__ = "heartbeats"
    __table_args__ = (UniqueConstraint("service", "host", "process_id"),)

    service: Mapped[str]
    host: Mapped[str]
    process_id: Mapped[int]
    seen_at: Mapped[datetime]
