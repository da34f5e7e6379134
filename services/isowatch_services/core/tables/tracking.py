"""The provisional trace of frames that are still arriving."""

from datetime import datetime
from typing import Any

from sqlalchemy import ForeignKey, UniqueConstraint
from sqlalchemy.orm import Mapped, mapped_column

from isowatch_services.core.tables.base import Row, now


class LiveTrace(Row):
    """How far a series has been tracked. Any worker can go on from here."""

    __tablename__ = "live_traces"

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id", ondelete="CASCADE"), unique=True)
    last_object_id: Mapped[int] = mapped_column(default=0)  # the last that is wholly done
    next_frame: Mapped[int] = mapped_column(default=0)  # of the object after that one
    points: Mapped[int] = mapped_column(default=0)
    tracker: Mapped[dict[str, Any]]  # its state
    notes: Mapped[list[str]]  # on how the frames are read
    updated_at: Mapped[datetime] = mapped_column(default=now, index=True)


class LivePoint(Row):
    __tablename__ = "live_points"
    __table_args__ = (UniqueConstraint("trace_id", "number"),)

    trace_id: Mapped[int] = mapped_column(ForeignKey("live_traces.id", ondelete="CASCADE"))
    number: Mapped[int]  # from 0, in the order of arrival
    body: Mapped[dict[str, Any]]
