"""`completeness` of a machine: one that sends nothing is not one whose patients are all well."""

from datetime import datetime, time, timedelta

from pydantic_core import to_jsonable_python
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from isowatch import __version__
from isowatch.chart.clinic import Clinic
from isowatch.checks.verdict import Check, Judgement, Verdict
from isowatch.pipeline.run import Status
from isowatch_services.core.charting.commissioning import commissioned_machines
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.review import notifications, standing
from isowatch_services.core.tables import Fraction, Result, now
from isowatch_services.core.work.results import record_checks

EVERY_S = 120
REMEMBERED = timedelta(days=30)  # a machine that was last heard from before this has been retired


def tick(node: Node, at: datetime | None = None) -> None:
    at, clinic = at or now(), node.settings.clinic
    recent = Fraction.day >= (at - REMEMBERED).date(), Fraction.withdrawn_at.is_(None)
    with node.database.write() as db:
        lock(db, "silence")
        heard = select(Fraction.machine, func.max(Fraction.at)).group_by(Fraction.machine)
        last_heard: dict[str, datetime] = {}
        for name, last_at in db.execute(
            heard.where(*recent, Fraction.chart_id.is_not(None), Fraction.at <= at)
        ):
            machine = clinic.machine_name(name)
            last_heard[machine] = max(last_at, last_heard.get(machine, last_at))
        silences = db.scalars(select(Fraction).filter_by(chart_id=None).where(*recent)).all()
        for silence in silences:
            _withdraw_if_disproved(db, silence)
        told = {silence.name for silence in silences if not silence.withdrawn_at}
        for machine, last_at in last_heard.items():
            is_silent = treatment_hours(last_at, at, clinic) > clinic.checks.silent_after_h
            if machine and is_silent and _name(machine, last_at) not in told:
                _flag(db, node, machine, last_at, at)


def treatment_hours(start: datetime, end: datetime, clinic: Clinic) -> float:
    """The hours between two moments that lie on the clinic's treatment days."""
    start, end = (
        moment.astimezone(clinic.time_zone).replace(tzinfo=None) for moment in (start, end)
    )
    total = timedelta(0)
    while start < end:
        midnight = datetime.combine(start.date() + timedelta(days=1), time())
        total += (min(midnight, end) - start) * clinic.checks.is_treatment_day(start.date())
        start = midnight
    return total / timedelta(hours=1)


def _name(machine: str, last_at: datetime) -> str:
    return f"{machine}/silent-since-{last_at:%Y%m%dT%H%M%S}Z"


def _withdraw_if_disproved(db: Session, silence: Fraction) -> None:
    """Its data was only late. A real gap stays flagged after the machine is back."""
    since = datetime.fromisoformat(silence.details["silent_since"])
    within = Fraction.day.between(since.date() - timedelta(days=1), silence.day)
    late = select(Fraction.id).filter_by(machine=silence.machine, withdrawn_at=None)
    late = late.where(
        within, Fraction.chart_id.is_not(None), Fraction.at > since, Fraction.at <= silence.at
    )
    if db.scalar(late.limit(1)):
        silence.withdrawn_at = now()
        for result in silence.results:
            result.superseded_at = silence.withdrawn_at


def _flag(db: Session, node: Node, machine: str, last_at: datetime, at: datetime) -> None:
    clinic = node.settings.clinic
    row = Fraction(
        name=_name(machine, last_at),
        machine=machine,
        at=at,
        day=at.astimezone(clinic.time_zone).date(),
        details={"silent_since": last_at.isoformat()},
    )
    db.add(row)
    db.flush()
    judgement = Judgement(
        Verdict.FLAG,
        f"Nothing has come from {machine} since"
        f" {last_at.astimezone(clinic.time_zone):%Y-%m-%d %H:%M}. If it has treated"
        " since, those fractions are not checked.",
        value=round(treatment_hours(last_at, at, clinic), 1),
        tolerance=clinic.checks.silent_after_h,
        unit="h",
        findings=("machine_silent",),
    )
    body = {
        "kind": "check",
        "check": Check.COMPLETENESS,
        "patient_id": None,
        "series_uid": None,
        "status": Status.OK,
        **to_jsonable_python(judgement),
        "fraction_id": row.name,
        "machine": machine,
        "commissioned": machine.casefold() in commissioned_machines(db, clinic),
        "version": __version__,
    }
    record_checks(db, row, [Result(kind="check", part=Check.COMPLETENESS, body=body, inputs=[])])
    standing.refresh(db, row)
    notifications.queue(db, node.settings, row)
