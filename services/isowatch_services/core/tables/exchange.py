"""What goes to and comes from peers."""

from datetime import datetime
from typing import TYPE_CHECKING

from sqlalchemy import ForeignKey, UniqueConstraint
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
