"""Checking fractions again whose data has not changed, such as under new tolerances."""

from datetime import date, datetime, time

from sqlalchemy import delete, select

from isowatch.errors import InputError
from isowatch.formats.header import Header
from isowatch.keys import key_of
from isowatch.pipeline.scan_comparison import BEGUN
from isowatch_services.core.charting.charts import NOT_IN_A_CHART, chart_of, request_chart_of
from isowatch_services.core.database import lock
from isowatch_services.core.intake import analyse_again
from isowatch_services.core.node import Node
from isowatch_services.core.tables import Fraction, Measurement, Series
from isowatch_services.core.trail import audit


def check_again(
    node: Node, patient_id: str | None, since: date | None, actor: str, *, analyses: bool = False
) -> int:
    """Returns the number of patients. It goes by series, since old ones may be in no chart yet."""
    query = (
        select(Series.id, Series.header)
        .filter_by(withdrawn_at=None)
        .where(Series.role.not_in(NOT_IN_A_CHART))
    )
    if patient_id:
        query = query.where(Series.patient_key == key_of(patient_id))
    if since:
        query = query.where(
            Series.received_at >= datetime.combine(since, time(), node.settings.time_zone)
        )
    with node.database.read() as db:
        found = [(series_id, h) for series_id, h in db.execute(query) if h.patient_id]
    patients: dict[tuple[str, str], Header] = {(h.issuer, h.patient_id): h for _, h in found}
    if not patients:
        raise InputError("The node holds nothing for that patient and period.")
    with node.database.write() as db:  # a scan that crashed the worker gets another try
        db.execute(delete(Measurement).where(Measurement.found[BEGUN].as_integer() > 0))
    for series_id, _ in found if analyses else ():
        with node.database.write() as db:
            analyse_again(db, db.get_one(Series, series_id))
    for header in patients.values():
        with node.database.write() as db:
            lock(db, "patient", header.patient_id)
            chart = chart_of(db, header)
            request_chart_of(db, header)
            fractions = select(Fraction).filter_by(chart_id=chart.id)
            for fraction in db.scalars(fractions.where(Fraction.day >= (since or date.min))):
                fraction.details = fraction.details | {"basis": None}
            audit.record(db, actor, "checks run again", patient_id=header.patient_id, since=since)
    return len(patients)
