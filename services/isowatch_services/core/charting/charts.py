"""A patient's chart, and the one job that checks it."""

from datetime import datetime

from sqlalchemy import bindparam, select
from sqlalchemy.orm import Session

from isowatch.formats.header import Header, Role
from isowatch.keys import key_of
from isowatch_services.core.database import lock
from isowatch_services.core.tables import Chart, now
from isowatch_services.core.work import jobs

TASK = "chart"
QUEUE = "imaging"
NOT_IN_A_CHART = (Role.OWN_OUTPUT, Role.OTHER, Role.UNREADABLE)

# Built once and run without the ORM, since each slice of a planning CT comes here.
_OF_PATIENT = select(Chart.key, Chart.id).where(Chart.patient_key == bindparam("patient_key"))


def chart_of(db: Session, header: Header) -> Chart:
    """Made if need be. The caller holds the patient's lock."""
    key = key_of(header.issuer, header.patient_id)
    chart = db.scalar(select(Chart).filter_by(key=key))
    if chart is None:
        chart = Chart(
            key=key,
            patient_key=key_of(header.patient_id),
            patient_id=header.patient_id,
            issuer=header.issuer,
            patient_name=header.patient_name,
        )
        db.add(chart)
        db.flush()
    return chart


def request_chart(db: Session, chart_id: int, due_at: datetime | None = None) -> None:
    jobs.request(db, QUEUE, TASK, due_at or now(), chart_id=chart_id)


def request_chart_of(db: Session, header: Header, due_at: datetime | None = None) -> None:
    if header.role not in NOT_IN_A_CHART:
        lock(db, "patient", header.patient_id)
        # An object without an issuer can belong to the chart of one.
        rows = db.connection().execute(_OF_PATIENT, {"patient_key": key_of(header.patient_id)})
        ids = {row.key: row.id for row in rows}
        own_id = ids.pop(key_of(header.issuer, header.patient_id), None) or chart_of(db, header).id
        for chart_id in (own_id, *sorted(ids.values())):
            request_chart(db, chart_id, due_at)
