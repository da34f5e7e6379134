"""Which machines' checks a physicist has tested."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.chart.clinic import Clinic
from isowatch_services.core import audit
from isowatch_services.core.tables import Commissioning


def commissioned_machines(db: Session, clinic: Clinic) -> dict[str, Commissioning]:
    """By their names in lower case."""
    rows = db.scalars(select(Commissioning).order_by(Commissioning.id))
    latest = {clinic.machine_name(row.machine).casefold(): row for row in rows}
    return {machine: row for machine, row in latest.items() if row.is_commissioned}


def record_commissioning(db: Session, entry: Commissioning, actor: str) -> None:
    db.add(entry)
    action = "machine commissioned" if entry.is_commissioned else "commissioning withdrawn"
    audit.record(
        db, actor, action, machine=entry.machine, physicist=entry.physicist, note=entry.note
    )
