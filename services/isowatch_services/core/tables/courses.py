"""Chart reviews, known findings, and series moved to their right patient."""

from datetime import date, datetime
from typing import Any

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from isowatch_services.core.tables.base import Row, now
from isowatch_services.core.tables.fractions import Chart, Course
from isowatch_services.core.tables.objects import Series


class Acknowledgement(Row):
    """A reviewer's word that a finding is known, for one plan and check."""

    __tablename__ = "acknowledgements"

    chart_id: Mapped[int] = mapped_column(ForeignKey("charts.id"), index=True)
    plan_uid: Mapped[str]
    plan_label: Mapped[str]
    check_name: Mapped[str]
    findings: Mapped[list[str]]
    bound: Mapped[float]
    unit: Mapped[str]
    finding_bounds: Mapped[dict[str, Any]]  # of findings that have a number of their own
    starts_at: Mapped[datetime]  # of the fraction that the reviewer saw
    expires_on: Mapped[date]  # the last treatment day that it covers
    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), index=True)
    reason: Mapped[str]
    reviewer: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    withdrawn_at: Mapped[datetime | None]
    withdrawn_by: Mapped[str | None]
    withdrawal_reason: Mapped[str | None]


class ChartReview(Row):
    """A signed review of a course. It is never changed."""

    __tablename__ = "chart_reviews"

    course_id: Mapped[int] = mapped_column(ForeignKey("courses.id"), index=True)
    reviewer: Mapped[str]
    occasion: Mapped[str]
    comment: Mapped[str]
    signed_at: Mapped[datetime]
    treated_fractions: Mapped[int]
    is_final: Mapped[bool]
    # By each fraction's row number: a digest of what was shown of it, or None if it had left.
    covered: Mapped[dict[str, Any]]
    pdf_digest: Mapped[str]
    dicom_digest: Mapped[str]  # the same as an Encapsulated PDF

    course: Mapped[Course] = relationship()


class Reassignment(Row):
    """A merge of two patients, or a move of series from one to another."""

    __tablename__ = "reassignments"

    source_id: Mapped[int] = mapped_column(ForeignKey("charts.id"), index=True)
    target_id: Mapped[int] = mapped_column(ForeignKey("charts.id"), index=True)
    is_merge: Mapped[bool]
    patient: Mapped[dict[str, Any]]  # the target's attributes, as the copies carry them
    reason: Mapped[str]
    actor: Mapped[str]
    created_at: Mapped[datetime] = mapped_column(default=now)
    undone_at: Mapped[datetime | None]
    undone_by: Mapped[str | None]

    source: Mapped[Chart] = relationship(foreign_keys=source_id)
    target: Mapped[Chart] = relationship(foreign_keys=target_id)
    moves: Mapped[list["MovedSeries"]] = relationship(order_by="MovedSeries.id")

    @property
    def state(self) -> str:
        if self.undone_at:
            return "undone"
        if any(move.is_waiting for move in self.moves):
            return "waiting"
        return "incomplete" if any(move.fault for move in self.moves) else "done"


class MovedSeries(Row):
    """A series that left its patient, and the corrected copy that stands for it."""

    __tablename__ = "moved_series"

    reassignment_id: Mapped[int] = mapped_column(ForeignKey("reassignments.id"), index=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    copy_id: Mapped[int | None] = mapped_column(ForeignKey("series.id"), index=True)
    originals: Mapped[list[str]] = mapped_column(default=list)  # digests, as last followed
    copies: Mapped[list[str]] = mapped_column(default=list)
    fault: Mapped[str | None]  # why it had to stay

    series: Mapped[Series] = relationship(foreign_keys=series_id)
    copy: Mapped[Series | None] = relationship(foreign_keys=copy_id)

    @property
    def is_waiting(self) -> bool:
        return not (self.originals or self.fault)
