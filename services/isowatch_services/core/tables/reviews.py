"""What reviewers decided."""

from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from isowatch_services.core.tables.base import Row, now

if TYPE_CHECKING:
    from isowatch_services.core.tables.results import Result


class Review(Row):
    __tablename__ = "reviews"

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), index=True)
    reviewer: Mapped[str]
    corrected_region: Mapped[str | None]
    comment: Mapped[str]
    signed_at: Mapped[datetime] = mapped_column(default=now)

    result: Mapped["Result"] = relationship(back_populates="reviews")
