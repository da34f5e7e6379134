"""Finding a patient, and what is theirs."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from itertools import islice

from pydicom import Dataset
from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.chart.people import issuers_of
from isowatch.errors import InputError
from isowatch.formats.dicom import read_dicom
from isowatch.formats.header import Role
from isowatch.keys import key_of
from isowatch.names import folded
from isowatch_services.core.charting.charts import NOT_IN_A_CHART
from isowatch_services.core.objects import series_files
from isowatch_services.core.store import Store
from isowatch_services.core.tables import Chart, Fraction, Series
from isowatch_services.core.tables.courses import MovedSeries, Reassignment


def search(db: Session, words: str, limit: int) -> list[int]:
    """The charts whose ID or name holds every word; an exact ID first, then the newest."""
    wanted = folded(words).strip()
    parts = wanted.replace(",", " ").replace("^", " ").split()
    # Here and not in SQL: SQLite knows the case of ASCII only, and neither database drops accents.
    query = select(Chart.id, Chart.patient_id, Chart.patient_name).order_by(Chart.id.desc())
    found = [
        (chart_id, patient_id)
        # Row by row: holding every row at once sets off a full garbage collection.
        for chart_id, patient_id, name in db.connection().execute(query)
        if all(map(folded(f"{patient_id} {name}").__contains__, parts))
    ]
    charts_by_id = Counter(patient_id for _, patient_id in found)
    shown = (
        chart_id
        for chart_id, patient_id in sorted(found, key=lambda row: folded(row[1]) != wanted)
        if charts_by_id[patient_id] == 1 or not _is_stand_in(db, db.get_one(Chart, chart_id))
    )
    return list(islice(shown, limit))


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
    if len(matching) > 1:
        matching = [chart for chart in matching if not _is_stand_in(db, chart)]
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


def series_of(db: Session, chart: Chart) -> list[Series]:
    """With those that give no issuer, but this patient's ID and name."""
    query = select(Series).filter_by(patient_key=chart.patient_key).order_by(Series.id)
    query = query.where(Series.role.not_in(NOT_IN_A_CHART))
    # A patient who was merged away still claims such series, so that they follow the merge.
    merged_away = (
        select(MovedSeries.series_id)
        .join(Reassignment)
        .join(Reassignment.target)
        .where(Reassignment.is_merge, Reassignment.undone_at.is_(None))
        .where(Chart.patient_key != chart.patient_key, MovedSeries.series_id == Series.id)
    )
    found = db.scalars(query.where(Series.withdrawn_at.is_(None) | merged_away.exists())).all()
    issuers = issuers_of([series.header for series in found])
    return [
        series
        for series, issuer in zip(found, issuers, strict=True)
        if issuer == chart.issuer and not series.withdrawn_at
    ]


def _is_stand_in(db: Session, chart: Chart) -> bool:
    """A chart without an issuer, all of whose series are those of a patient who has one."""
    with_issuer = (
        select(Chart.id).filter_by(patient_key=chart.patient_key).where(Chart.issuer != "")
    )
    return not chart.issuer and bool(db.scalar(with_issuer.limit(1))) and not series_of(db, chart)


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
