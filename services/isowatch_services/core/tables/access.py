"""Accounts, the trail of what was done, and what audits ask of it."""

from datetime import datetime
from typing import Any

from sqlalchemy import JSON, ForeignKey, Index
from sqlalchemy.orm import Mapped, mapped_column, relationship

from isowatch_services.core.tables import tallies  # noqa: F401
from isowatch_services.core.tables.base import Row, now
from isowatch_services.core.tables.fractions import Course


class User(Row):
    __tablename__ = "users"

    name: Mapped[str] = mapped_column(unique=True)
    role: Mapped[str]
    password_hash: Mapped[str]  # "" where the directory knows the password
    session_key: Mapped[str] = mapped_column(unique=True)  # a new one ends every sign-in
    failed_sign_ins: Mapped[int] = mapped_column(default=0)
    locked_until: Mapped[datetime | None]
    disabled: Mapped[bool] = mapped_column(default=False)

    @property
    def is_locked(self) -> bool:
        return self.locked_until is not None and self.locked_until > now()


class Token(Row):
    __tablename__ = "tokens"

    user_id: Mapped[int] = mapped_column(ForeignKey("users.id"))
    digest: Mapped[str] = mapped_column(unique=True)
    created_at: Mapped[datetime] = mapped_column(default=now)
    label: Mapped[str] = mapped_column(server_default="")
    expires_at: Mapped[datetime | None]


class AuditEvent(Row):
    """Written by `audit.record` alone: any other row is a fault in the chain."""

    __tablename__ = "audit_events"
    __table_args__ = (
        Index("ix_audit_events_actor", "actor", "at"),
        Index("ix_audit_events_action", "action", "at"),
        Index("ix_audit_events_actor_action", "actor", "action", "at"),
        Index("ix_audit_events_patient", "patient_id", "at"),
    )

    at: Mapped[datetime] = mapped_column(default=now, index=True)
    actor: Mapped[str]
    action: Mapped[str]
    details: Mapped[dict[str, Any]]
    patient_id: Mapped[str | None]
    previous: Mapped[str | None]  # the seal of the entry before
    seal: Mapped[str | None]


class Bookmark(Row):
    """How far some work has come through a table."""

    __tablename__ = "bookmarks"

    name: Mapped[str] = mapped_column(unique=True)
    row_id: Mapped[int]


class Notification(Row):
    """A flag that a channel is to hear of, or has heard of."""

    __tablename__ = "notifications"

    channel: Mapped[str]
    fraction_id: Mapped[int | None] = mapped_column(ForeignKey("fractions.id"), index=True)
    series_id: Mapped[int | None] = mapped_column(ForeignKey("series.id"), index=True)
    findings: Mapped[list[str]]  # each as "check:finding"
    due_at: Mapped[datetime]
    sent_at: Mapped[datetime | None] = mapped_column(index=True)


class Hold(Row):
    """An incident hold on a course."""

    __tablename__ = "holds"

    course_id: Mapped[int] = mapped_column(ForeignKey("courses.id"), index=True)
    reason: Mapped[str]
    placed_by: Mapped[str]
    placed_at: Mapped[datetime] = mapped_column(default=now)
    series_ids: Mapped[list[int]] = mapped_column(JSON)
    snapshot: Mapped[str] = mapped_column(deferred=True)  # JSON; the trail has its digest
    released_by: Mapped[str | None]
    released_at: Mapped[datetime | None]
    release_reason: Mapped[str | None]

    course: Mapped[Course] = relationship()
