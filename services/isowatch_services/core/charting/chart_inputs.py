"""What the node knows of a patient, as the chart checks take it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError
from sqlalchemy.orm import Session, defer

from isowatch.chart.objects import Source
from isowatch.formats.header import Role
from isowatch.pipeline.chart import AssembledChart
from isowatch.pipeline.fraction_checks import Context
from isowatch.pipeline.scan_comparison import Comparer
from isowatch_services.core.charting import mentions
from isowatch_services.core.charting.commissioning import commissioned_machines
from isowatch_services.core.charting.patients import series_of
from isowatch_services.core.database import lock
from isowatch_services.core.models import active_model
from isowatch_services.core.node import Node
from isowatch_services.core.objects import files_by_series
from isowatch_services.core.peers.rules import why_off
from isowatch_services.core.tables import (
    Chart,
    Measurement,
    Result,
    Review,
    Series,
    StoredObject,
    now,
)
from isowatch_services.core.upkeep import removals
from isowatch_services.core.work.results import as_reviewed

_PLANAR = (Role.PROJECTION, Role.PORTAL)
# More objects than a course has set-up images. They are one scan, and any one tells of it.
_ONE_ROTATION = 300


@dataclass(frozen=True)
class ChartInputs:
    chart: AssembledChart
    context: Context
    series: dict[Source, Series]


def load_chart(node: Node, chart_id: int) -> ChartInputs:
    settings = node.settings
    with node.database.read() as db:
        row = db.get_one(Chart, chart_id)
        # Series without an ID are of any number of people, and make up no chart.
        series = _sources(db, node, series_of(db, row) if row.patient_id else [])
        model = active_model(db, node, "region")
        commissioned = commissioned_machines(db, settings.clinic)
    chart = AssembledChart.of(list(series), settings.clinic)
    with node.database.read() as db:
        owners = mentions.held_by_others(db, chart_id, chart.lacking)

    def switched_off(check: str, source: Source, machine: str) -> str | None:
        return why_off(settings.rules, check, caller=series[source].sender, machine=machine)

    context = Context(
        settings.clinic,
        Comparer(_Measurements(node), model),
        now().astimezone(settings.time_zone).replace(tzinfo=None),
        owners,
        lambda machine: machine.casefold() in commissioned,
        switched_off,
    )
    return ChartInputs(chart, context, series)


def _sources(db: Session, node: Node, every_series: list[Series]) -> dict[Source, Series]:
    ids = [series.id for series in every_series]
    planar = [series.id for series in every_series if series.role in _PLANAR]
    sizes = select(StoredObject.series_id).where(StoredObject.series_id.in_(planar))
    sizes = sizes.group_by(StoredObject.series_id).having(func.count() > _ONE_ROTATION)
    briefly = db.scalars(sizes).all()
    files = files_by_series(db, node.store, StoredObject.series_id.in_(set(ids) - set(briefly)))
    firsts = select(func.min(StoredObject.id)).where(StoredObject.series_id.in_(briefly))
    files |= files_by_series(
        db, node.store, StoredObject.id.in_(firsts.group_by(StoredObject.series_id))
    )
    files = removals.with_headers(db, node.store, files)
    results: dict[int | None, list[dict[str, Any]]] = {series_id: [] for series_id in ids}
    current = select(Result).filter_by(superseded_at=None).where(Result.series_id.in_(ids))
    corrections = select(Result.series_id).join(Review).where(Review.corrected_region.is_not(None))
    corrected = set(db.scalars(corrections.where(Result.series_id.in_(ids))))
    for result in db.scalars(current.order_by(Result.id).options(defer(Result.inputs))):
        body = as_reviewed(result) if result.series_id in corrected else result.body
        results[result.series_id].append(body)
    return {
        Source(files[series.id], results[series.id], series.unfinished): series
        for series in every_series
        if series.id in files
    }


class _Measurements:
    """Each is committed on its own, so that it outlives a job that new objects overtake."""

    def __init__(self, node: Node) -> None:
        self._database = node.database

    def get(self, fingerprint: str, /) -> Any:
        with _passing(), self._database.read() as db:
            return db.scalar(select(Measurement.found).filter_by(fingerprint=fingerprint))

    def __setitem__(self, fingerprint: str, found: Any, /) -> None:
        with _passing(), self._database.write() as db:
            lock(db, "measurement", fingerprint)
            row = db.scalar(select(Measurement).filter_by(fingerprint=fingerprint))
            row = row or Measurement(fingerprint=fingerprint)
            row.found = found
            db.add(row)


@contextmanager
def _passing() -> Iterator[None]:
    """The checks know no database, and would take its absence for their own failure."""
    try:
        yield
    except SQLAlchemyError as error:
        raise ConnectionError("The database does not answer.") from error
