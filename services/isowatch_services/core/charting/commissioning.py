"""Which machines' checks a physicist has tested."""

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.chart.clinic import Clinic
from isowatch.errors import InputError
from isowatch_services.core.tables import Commissioning, Fraction
from isowatch_services.core.trail import audit


def commissioned_machines(db: Session, clinic: Clinic) -> dict[str, Commissioning]:
    """By their names in lower case."""
    rows = db.scalars(select(Commissioning).order_by(Commissioning.id))
    latest = {clinic.machine_name(row.machine).casefold(): row for row in rows}
    return {machine: row for machine, row in latest.items() if row.is_commissioned}


def known_machines(db: Session, clinic: Clinic) -> dict[str, str]:
    """Those of the config and those that have fractions, by their names in lower case."""
    names = [*db.scalars(select(Fraction.machine).distinct()), *(m.name for m in clinic.machines)]
    return {name.casefold(): name for name in sorted(map(clinic.machine_name, names)) if name}


def record_commissioning(db: Session, clinic: Clinic, entry: Commissioning, actor: str) -> None:
    known = known_machines(db, clinic)
    if (name := known.get(clinic.machine_name(entry.machine).casefold())) is None:
        choices = f"Known are {', '.join(known.values())}." if known else "None has sent anything."
        raise InputError(f"There is no machine {entry.machine!r}. {choices}")
    entry.machine = name
    db.add(entry)
    action = "machine commissioned" if entry.is_commissioned else "commissioning withdrawn"
    audit.record(
        db, actor, action, machine=entry.machine, physicist=entry.physicist, note=entry.note
    )
