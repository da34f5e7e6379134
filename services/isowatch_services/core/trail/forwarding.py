"""How far the trail has gone to the audit repository."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from isowatch_services.core.tables import AuditEvent
from isowatch_services.core.tables.access import Bookmark

TASK = "forward"


def last_forwarded(db: Session) -> int:
    """Entries commit in the order of their ids, so none can turn up before this one."""
    return db.scalar(select(Bookmark.row_id).filter_by(name=TASK)) or 0


def backlog(db: Session) -> int:
    return max(0, (db.scalar(select(func.max(AuditEvent.id))) or 0) - last_forwarded(db))


def mark_forwarded(db: Session, entry_id: int) -> None:
    bookmark = db.scalar(select(Bookmark).filter_by(name=TASK)) or Bookmark(name=TASK)
    bookmark.row_id = entry_id
    db.add(bookmark)
