"""What is remembered of a source's series, and when that is good enough."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

from sqlalchemy import select, update

from isowatch.keys import key_of
from isowatch_services.core.node import Node
from isowatch_services.core.tables import now
from isowatch_services.core.tables.exchange import SourceSeries
from isowatch_services.exchange.pull.queries import CT, Days, Listing, RemoteSeries, Study

IN_TREATMENT_FOR = timedelta(days=60)  # after a study's last object, more may come
RELISTED_AFTER = timedelta(hours=6)


class Catalogue:
    """One study of one source. The caller holds the source's lock."""

    def __init__(self, node: Node, source_name: str, study: Study) -> None:
        self._node, self._study, self._source_name = node, study, source_name
        self._key = key_of(source_name, study.uid)
        with node.database.read() as db:
            rows = db.scalars(select(SourceSeries).filter_by(study_key=self._key))
            self._rows = {row.series_key: row for row in rows}

    def row_of(self, series: RemoteSeries) -> SourceSeries | None:
        return self._rows.get(key_of(series.uid))

    def is_of(self, series: RemoteSeries, days: Days) -> bool:
        row = self.row_of(series)
        if not (row and row.first_day and row.last_day):
            return False
        return row.first_day <= days.last and days.first <= row.last_day

    def needs_listing(self, series: RemoteSeries, days: Days, *, thorough: bool) -> bool:
        row = self.row_of(series)
        if row is None:
            # A scan is not acquired after its series was made; a day's grace for midnight.
            is_older = series.day and series.day < days.first - timedelta(days=1)
            return not (series.modality == CT and is_older)
        if series.size not in (None, row.size) or not row.size:
            return True
        is_one_day = row.first_day == row.last_day
        if self.is_of(series, days):
            return thorough or not (series.size and row.settled and is_one_day)
        if row.has_undated and not row.settled:
            return True
        if series.size or series.modality == CT:
            return False
        # The source gives no count, so only a listing shows that a day was added to this series.
        is_live = row.last_day is None or row.last_day >= days.first - IN_TREATMENT_FOR
        is_stale = not is_one_day or row.listed_at < now() - RELISTED_AFTER
        return thorough or (is_live and is_stale)

    def note(self, series: RemoteSeries, listing: Listing) -> SourceSeries:
        days = frozenset().union(*listing.values())
        with self._node.database.write() as db:
            keys = {"study_key": self._key, "series_key": key_of(series.uid)}
            row = db.scalar(select(SourceSeries).filter_by(**keys)) or SourceSeries(**keys)
            if row.size != len(listing):
                row.settled = None
            row.source, row.listed_at, row.size = self._source_name, now(), len(listing)
            row.study_uid, row.patient_id = self._study.uid, self._study.patient_id
            row.first_day, row.last_day = min(days, default=None), max(days, default=None)
            row.has_undated = not all(listing.values())
            db.add(row)
        self._rows[row.series_key] = row
        return row

    def is_settled(self, series: RemoteSeries, sop_uids: Iterable[str]) -> bool:
        row = self.row_of(series)
        return row is not None and row.settled == key_of(*sorted(sop_uids))

    def settle(self, wanted: Mapping[RemoteSeries, Iterable[str]]) -> None:
        with self._node.database.write() as db:
            for series, sop_uids in wanted.items():
                which = {"study_key": self._key, "series_key": key_of(series.uid)}
                settled = key_of(*sorted(sop_uids))
                db.execute(update(SourceSeries).filter_by(**which).values(settled=settled))


def studies_in_treatment(node: Node, source_name: str, days: Days) -> list[Study]:
    recent = select(SourceSeries.study_uid, SourceSeries.patient_id).where(
        SourceSeries.source == source_name, SourceSeries.last_day >= days.first - IN_TREATMENT_FOR
    )
    with node.database.read() as db:
        return [Study(*row) for row in db.execute(recent.distinct())]
