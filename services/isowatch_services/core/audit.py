"""Who did what. An event commits with the change that it records."""

import getpass

from sqlalchemy.orm import Session

from isowatch_services.core.tables import AuditEvent


def record(db: Session, actor: str, action: str, /, **details: object) -> None:
    db.add(AuditEvent(actor=actor, action=action, details=details))


def is_fresh(db: Session, actor: str, action: str, patient_id: str | None) -> bool:
    return False


def operator() -> str:
    """Whoever runs a command. The colon keeps it apart from every account's name."""
    return f"shell:{getpass.getuser()}"
