"""What was received."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from isowatch.formats.header import Header
from isowatch_services.core.tables.base import Row, now

if TYPE_CHECKING:
    from isowatch_services.core.tables.jobs import Job
    from isowatch_services.core.tables.results import Result


class Series(Row):
    """Keys are digests, because a sender's UIDs and IDs can be any text of any length."""

    __tablename__ = "series"

    key: Mapped[str] = mapped_column(unique=True)
    patient_key: Mapped[str] = mapped_column(index=True)  # of the ID; its issuer is in the header
    role: Mapped[str]
    header: Mapped[Header]  # its first object's
    sender: Mapped[str]
    received_at: Mapped[datetime] = mapped_column(default=now, index=True)
    # An association that carried it is still open, or broke off.
    unfinished: Mapped[bool] = mapped_column(default=False)
    # It was moved to another patient, or that move was undone. It is kept, and nothing reads it.
    withdrawn_at: Mapped[datetime | None]

    results: Mapped[list["Result"]] = relationship(back_populates="series", order_by="Result.id")
    jobs: Mapped[list["Job"]] = relationship(back_populates="series")


class StoredObject(Row):
    __tablename__ = "objects"

    digest: Mapped[str] = mapped_column(unique=True)  # its name in the store
    sop_key: Mapped[str | None] = mapped_column(index=True)  # of its SOP Instance UID
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    header: Mapped[Header]
    sender: Mapped[str]
    received_at: Mapped[datetime] = mapped_column(default=now)  # the newest of a UID is used


class FolderFile(Row):
    """A watched file as it was when last taken in. It holds only digests."""

    __tablename__ = "folder_files"

    path_key: Mapped[str] = mapped_column(unique=True)
    signature: Mapped[str]
    pairing: Mapped[dict[str, Any]]  # of a table with its description and spots
