"""What reviewers decided."""

from datetime import datetime
from enum import StrEnum

from sqlalchemy import ForeignKey, Index, true
from sqlalchemy.orm import Mapped, mapped_column, relationship

from isowatch_services.core.tables.base import Row, now
from isowatch_services.core.tables.fractions import Fraction
from isowatch_services.core.tables.results import Result


class Decision(StrEnum):
    ACCEPTED = "accepted"
    ACKNOWLEDGED = "acknowledged"  # as a known finding
    ESCALATED = "escalated"
    RESOLVED = "resolved"  # the comment is the escalation's outcome


class Review(Row):
    """One reviewer's word on one result. Signing a fraction adds one for each of its checks."""

    __tablename__ = "reviews"

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), index=True)
    reviewer: Mapped[str]
    decision: Mapped[str] = mapped_column(server_default=Decision.ACCEPTED.value)
    owner: Mapped[str | None]  # of an escalation
    viewed: Mapped[bool] = mapped_column(server_default=true())  # false: accepted with the day
    corrected_region: Mapped[str | None]
    comment: Mapped[str]
    signed_at: Mapped[datetime] = mapped_column(default=now)

    result: Mapped[Result] = relationship(back_populates="reviews")


# Today finds the open flags of every day, and when each machine was last heard from.
Index("ix_fractions_worklist", Fraction.review_state, Fraction.severity)
Index("ix_fractions_machine_at", Fraction.machine, Fraction.at)
# It also finds the flags that belong to no fraction.
Index("ix_results_fraction_kind", Result.fraction_id, Result.kind)
