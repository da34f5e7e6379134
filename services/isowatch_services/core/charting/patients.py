"""Finding a patient, and what is theirs."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import date

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.errors import InputError
from isowatch.formats.dicom import read_dicom
from isowatch.formats.header import Role
from isowatch.keys import key_of
from isowatch.names import folded
from isowatch_services.core.charting.charts import NOT_IN_A_CHART
from isowatch_services.core.objects import series_files
from isowatch_services.core.store import Store
from isowatch_services.core.tables import Chart, Fraction, Series


def search(db: Session, words: str, limit: int) -> list[int]:
    """The charts whose ID or name holds every word; an exact ID first, then the newest."""
    wanted = folded(words).strip()
    parts = wanted.replace(",", " ").replace("^", " ").split()
    # Here and not in SQL: SQLite knows the case of ASCII only, and neither database drops accents.
    query = select(Chart.id, Chart.patient_id, Chart.patient_name).order_by(Chart.id.desc())
    exact: list[int] = []
    others: list[int] = []
    # Row by row: holding every row at once sets off a full garbage collection.
    for chart_id, patient_id, name in db.connection().execute(query):
        if all(map(folded(f"{patient_id} {name}").__contains__, parts)):
            (exact if folded(patient_id) == wanted else others).append(chart_id)
    return (exact + others)[:limit]


def seen_since(db: Session, day: date, limit: int) -> list[int]:
    """The charts of clinical fractions since `day`, the latest first."""
    query = select(Fraction.chart_id, Fraction.at).filter_by(is_clinical=True, withdrawn_at=None)
    rows = sorted(
        db.execute(query.where(Fraction.day >= day)), key=lambda row: row[1], reverse=True
    )
    return list(dict.fromkeys(chart_id for chart_id, _ in rows if chart_id))[:limit]


def named(db: Session, patient_id: str, issuer: str | None = None) -> Chart:
    """The issuer is needed only where two have given out this ID."""
    patient_id = patient_id.strip()
    charts = db.scalars(select(Chart).filter_by(patient_key=key_of(patient_id))).all()
    matching = [chart for chart in charts if issuer is None or chart.issuer == issuer.strip()]
    if not matching:
        of_issuer = f" from the issuer {issuer!r}" if charts else ""
        raise InputError(f"No patient has the ID {patient_id!r}{of_issuer}.")
    if len(matching) > 1:
        issuers = ", ".join(sorted(repr(chart.issuer) for chart in matching))
        raise InputError(
            f"Several patients have the ID {patient_id!r}. Name the issuer: {issuers}."
        )
    return matching[0]


def label(chart: Chart) -> str:
    return (chart.patient_id or "No ID") + (f" ({chart.issuer})" if chart.issuer else "")


def series_of(db: Session, chart: Chart) -> Sequence[Series]:
    query = select(Series).filter_by(patient_key=chart.patient_key, withdrawn_at=None)
    found = db.scalars(query.where(Series.role.not_in(NOT_IN_A_CHART)).order_by(Series.id))
    return [series for series in found if series.header.issuer == chart.issuer]


def series_named(db: Session, chart: Chart, names: Iterable[str]) -> list[int]:
    """By row number or by Series Instance UID, which several rows can share."""
    series, ids = series_of(db, chart), []
    for name in names:
        matching = [one.id for one in series if name in (str(one.id), one.header.series_uid)]
        if not (name and matching):
            raise InputError(f"{label(chart)} has no series {name!r}.")
        ids += matching
    return ids


def describing(db: Session, store: Store, chart: Chart, series: Iterable[Series]) -> Dataset:
    """The header of the newest plan among `series`, or of what else is still in the store."""
    for one in sorted(series, key=lambda one: (one.role != Role.PLAN, -one.id)):
        for file in series_files(db, store, one.id)[:1]:
            with suppress(FileNotFoundError, InputError):
                return read_dicom(file.path, pixels=False)
    dataset = Dataset()
    dataset.PatientID, dataset.IssuerOfPatientID = chart.patient_id, chart.issuer
    dataset.PatientName = chart.patient_name
    return dataset
