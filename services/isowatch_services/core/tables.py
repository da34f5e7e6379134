"""The database's tables. A change here needs a migration in `migrations/versions`."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any, ClassVar

from pydantic import TypeAdapter
from sqlalchemy import JSON, DateTime, Dialect, ForeignKey, MetaData, Text, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, relationship
from sqlalchemy.types import TypeDecorator

from isowatch.formats.header import Header

_HEADER = TypeAdapter(Header)


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """SQLite keeps no time zone, so both databases hold plain UTC."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class HeaderJson(TypeDecorator[Header]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Header | None, dialect: Dialect) -> str | None:
        return None if value is None else _HEADER.dump_json(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Header | None:
        return None if value is None else _HEADER.validate_json(value)


class Row(DeclarativeBase):
    # Named constraints can be altered later, on SQLite too.
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(column_0_label)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        str: Text,
        datetime: UtcTime,
        Header: HeaderJson,
        dict[str, Any]: JSON,
        list[str]: JSON,
    }

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)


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

    results: Mapped[list["Result"]] = relationship(back_populates="series", order_by="Result.id")
    jobs: Mapped[list["Job"]] = relationship(back_populates="series")


class StoredObject(Row):
    __tablename__ = "objects"

    digest: Mapped[str] = mapped_column(unique=True)  # its name in the store
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    header: Mapped[Header]
    sender: Mapped[str]
    received_at: Mapped[datetime] = mapped_column(default=now)  # the newest of a UID is used


class JobState(StrEnum):
    WAITING = "waiting"
    RUNNING = "running"
    DONE = "done"
    SET_ASIDE = "set_aside"


class Job(Row):
    """One analysis of one series, or one destination's deliveries. The row is used again."""

    __tablename__ = "jobs"

    key: Mapped[str] = mapped_column(unique=True)
    queue: Mapped[str]
    task: Mapped[str]  # the analysis, or the destination
    series_id: Mapped[int | None] = mapped_column(ForeignKey("series.id"), index=True)
    state: Mapped[str] = mapped_column(default=JobState.WAITING, index=True)
    revision: Mapped[int] = mapped_column(default=1)  # rises with each change of its inputs
    attempts: Mapped[int] = mapped_column(default=0)
    due_at: Mapped[datetime]
    published_at: Mapped[datetime | None]
    lease_token: Mapped[str | None]
    lease_ends_at: Mapped[datetime | None]
    error: Mapped[str | None]

    series: Mapped[Series | None] = relationship(back_populates="jobs")

    @property
    def is_open(self) -> bool:
        return self.state in (JobState.WAITING, JobState.RUNNING)


class Result(Row):
    """Never changed, but for the mark that a later run has superseded it."""

    __tablename__ = "results"

    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)
    analysis: Mapped[str]
    kind: Mapped[str] = mapped_column(index=True)
    part: Mapped[str]
    body: Mapped[dict[str, Any]]
    inputs: Mapped[list[str]]  # the objects' digests
    predecessor_id: Mapped[int | None] = mapped_column(ForeignKey("results.id"))
    created_at: Mapped[datetime] = mapped_column(default=now)
    superseded_at: Mapped[datetime | None]

    series: Mapped[Series] = relationship(back_populates="results")
    outputs: Mapped[list["Output"]] = relationship(order_by="Output.id")
    reviews: Mapped[list["Review"]] = relationship(back_populates="result", order_by="Review.id")
    deliveries: Mapped[list["Delivery"]] = relationship(back_populates="result")

    def digest_of(self, document: str) -> str | None:
        return next((o.digest for o in self.outputs if o.document == document), None)


class Output(Row):
    __tablename__ = "outputs"

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), index=True)
    document: Mapped[str]
    digest: Mapped[str]


class Delivery(Row):
    __tablename__ = "deliveries"
    __table_args__ = (UniqueConstraint("destination", "digest"),)

    destination: Mapped[str]
    digest: Mapped[str]
    document: Mapped[str]
    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), index=True)
    due_at: Mapped[datetime] = mapped_column(default=now)
    refusals: Mapped[int] = mapped_column(default=0)
    error: Mapped[str | None]
    sent_at: Mapped[datetime | None] = mapped_column(index=True)

    result: Mapped[Result] = relationship(back_populates="deliveries")


class User(Row):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    password_hash: Mapped[str]
    session_key: Mapped[str] = mapped_column(unique=True)  # a new one ends every sign-in
    failed_sign_ins: Mapped[int] = mapped_column(default=0)
    locked_until: Mapped[datetime | None]
    disabled: Mapped[bool] = mapped_column(default=False)


class Token(Row):
    __tablename__ = "tokens"

    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    digest: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)


class Review(Row):
    __tablename__ = "reviews"

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), index=True)
    reviewer: Mapped[str]
    corrected_region: Mapped[str | None]
    comment: Mapped[str]
    signed_at: Mapped[datetime] = mapped_column(default=now)

    result: Mapped[Result] = relationship(back_populates="reviews")


class Activation(Row):
    """The newest that is not rolled back decides the model."""

    __tablename__ = "activations"

    kind: Mapped[str]
    machine: Mapped[str]  # "" for every machine
    name: Mapped[str]
    version: Mapped[str]
    activated_at: Mapped[datetime] = mapped_column(default=now)
    rolled_back_at: Mapped[datetime | None]


class AuditEvent(Row):
    __tablename__ = "audit_events"

    at: Mapped[datetime] = mapped_column(default=now, index=True)
    actor: Mapped[str]
    action: Mapped[str]
    details: Mapped[dict[str, Any]]


class Heartbeat(Row):
    __tablename__ = "heartbeats"
    __table_args__ = (UniqueConstraint("service", "host", "process_id"),)

    service: Mapped[str]
    host: Mapped[str]
    process_id: Mapped[int]
    seen_at: Mapped[datetime]


class FolderFile(Row):
    """A watched file as it was when last taken in. It holds only digests."""

    __tablename__ = "folder_files"

    path_key: Mapped[str] = mapped_column(unique=True)
    signature: Mapped[str]
    pairing: Mapped[dict[str, Any]]  # of a table with its description and spots
