"""What retention has removed."""

from datetime import datetime

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column

from isowatch_services.core.tables.base import Row, now


class Removal(Row):
    """A series whose files are gone, or about to go. Its rows stay. It ends if they all return."""

    __tablename__ = "removals"

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), unique=True)
    removed_at: Mapped[datetime] = mapped_column(default=now)
    is_swept: Mapped[bool] = mapped_column(default=False)  # its files have been unlinked
    returned_at: Mapped[datetime | None]  # when part of it was last sent again
