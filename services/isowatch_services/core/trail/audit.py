"""Who did what. An entry commits, sealed, with the change that it records."""

import getpass
from datetime import timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch_services.core.tables import AuditEvent, now
from isowatch_services.core.trail import chain

FRESH_FOR = timedelta(minutes=10)


def record(db: Session, actor: str, action: str, /, **details: object) -> None:
    """A detail `patient_id`, `chart`, `fraction` or `series` files it under that patient."""
    chain.append(db, actor, action, details)


def is_fresh(db: Session, actor: str, action: str, patient_id: str | None) -> bool:
    """Whether the last minutes hold this actor with this patient, or else with this action."""
    recent = select(AuditEvent.id).filter_by(actor=actor).where(AuditEvent.at > now() - FRESH_FOR)
    if patient_id is None:
        recent = recent.filter_by(action=action)
    else:
        recent = recent.filter_by(patient_id=chain.storable(patient_id.strip()))
    return db.scalar(recent.limit(1)) is not None


def operator() -> str:
    """Whoever runs a command. The colon keeps it apart from every account's name."""
    return f"shell:{getpass.getuser()}"
