"""A patient's chart, and the one job that checks it."""

from datetime import datetime

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.formats.header import Header, Role
from isowatch.keys import key_of
from isowatch_services.core.database import lock
from isowatch_services.core.tables import Chart, now
from isowatch_services.core.work import jobs

TASK = "chart"
QUEUE = "imaging"
NOT_IN_A_CHART = (Role.OWN_OUTPUT, Role.OTHER, Role.UNREADABLE)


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
        chart = chart_of(db, header)
        others = select(Chart.id).where(
            Chart.patient_key == chart.patient_key, Chart.id != chart.id
        )
        for chart_id in (chart.id, *db.scalars(others.order_by(Chart.id))):
            request_chart(db, chart_id, due_at)
