"""Fetching what is missing of a series. The index, not the source, says what has arrived."""

import time
from collections.abc import Collection, Generator, Iterator
from dataclasses import dataclass, field

from sqlalchemy import select

from isowatch.formats.header import Role
from isowatch_services.core.intake import mark_transfer
from isowatch_services.core.node import Node
from isowatch_services.core.peers.holdings import held
from isowatch_services.core.tables import Series
from isowatch_services.exchange.pull.link import Link, Outcome
from isowatch_services.exchange.pull.queries import RemoteSeries, Study

MOST_AT_ONCE = 400  # objects in one retrieval, which nothing can interrupt
_MOST_SINGLE_FAILURES = 5
_STRAGGLERS_S = 1.0

# Work that can be put aside wherever it yields.
Steps = Iterator[None]


@dataclass(frozen=True)
class Fault:
    patient_id: str
    reason: str  # it names no patient, so that it can be logged


@dataclass
class Tally:
    studies: int = 0
    searched: int = 0
    fetched: int = 0
    known: int = 0  # wanted, and here already
    faults: list[Fault] = field(default_factory=list)
    absent: list[Fault] = field(default_factory=list)  # referred to, and not at the source

    def fault(self, study: Study, reason: str) -> None:
        self.faults.append(Fault(study.patient_id, reason))


class Fetcher:
    def __init__(self, node: Node, link: Link, tally: Tally) -> None:
        self._node, self._link, self._tally = node, link, tally
        self._counted: set[str] = set()

    def take_stock(self, wanted: Collection[str]) -> list[str]:
        """Those that are missing; the others count as known."""
        missing = self._missing(wanted)
        self._tally.known += len(set(wanted) - set(missing) - self._counted)
        self._counted.update(wanted)
        return missing

    def fetch(self, series: RemoteSeries, wanted: Collection[str], *, is_all: bool) -> Steps:
        missing = self.take_stock(wanted)
        if missing:
            is_new = is_all and len(missing) == len(wanted)
            outcome = yield from self._try_each_way(series, missing, is_new)
            missing = self._missing(wanted)
        if is_all:
            self._mark_scans(wanted, unfinished=bool(missing))
        if missing:
            self._tally.fault(
                series.study,
                f"{len(missing)} of {len(wanted)} {series.modality or 'DICOM'} objects of a series"
                f" did not arrive ({outcome}).{self._advice(outcome, len(missing) == len(wanted))}",
            )

    def _mark_scans(self, sop_uids: Collection[str], *, unfinished: bool) -> None:
        """Cut short at one end, a scan looks whole; only the source's list tells."""
        series_ids = {stored.series_id for stored in held(self._node, sop_uids).values()}
        changed = select(Series.id).where(
            Series.id.in_(series_ids),
            Series.role.in_((Role.CBCT, Role.PLANNING_CT)),
            Series.unfinished != unfinished,
        )
        with self._node.database.read() as db:
            scans = db.scalars(changed).all()
        if scans:
            mark_transfer(self._node, scans, unfinished=unfinished)

    def _try_each_way(
        self, series: RemoteSeries, missing: list[str], is_new: bool
    ) -> Generator[None, None, Outcome]:
        """The series at once, then lists of its objects, then each alone: sources differ."""
        tried_series = is_new and len(missing) <= MOST_AT_ONCE
        if tried_series:
            outcome, arrived = self._retrieve(series, missing, whole=True)
            yield
            if outcome.sent and not arrived:  # it goes somewhere else; do not send more there
                return outcome
        while len(missing := self._missing(missing)) > 1:
            outcome, arrived = self._retrieve(series, missing[:MOST_AT_ONCE])
            yield
            if not arrived:
                break
        failures = []
        for sop_uid in self._missing(missing):
            outcome, arrived = self._retrieve(series, [sop_uid])
            yield
            failures += [] if arrived else [outcome]
            if len(failures) == _MOST_SINGLE_FAILURES:
                break
        if failures and not tried_series and all(failure.is_refusal for failure in failures):
            # It sends only whole series. A second copy of the others is dropped on arrival.
            outcome, _ = self._retrieve(series, self._missing(missing), whole=True)
            yield
            return outcome
        return failures[-1] if failures else Outcome(None)

    def _retrieve(
        self, series: RemoteSeries, sop_uids: list[str], *, whole: bool = False
    ) -> tuple[Outcome, int]:
        self._node.store.require_room()
        if whole:
            outcome = self._link.retrieve("SERIES", series.keys)
        else:
            outcome = self._link.retrieve("IMAGE", {**series.keys, "SOPInstanceUID": sop_uids})
        arrived, before = len(held(self._node, sop_uids)), -1
        # A source may answer before its last objects are in, or go on sending after a break.
        expected = len(sop_uids) if outcome.status is None else min(outcome.sent, len(sop_uids))
        while before < arrived < expected:
            time.sleep(_STRAGGLERS_S)
            arrived, before = len(held(self._node, sop_uids)), arrived
        self._tally.fetched += arrived
        return outcome, arrived

    def _missing(self, sop_uids: Collection[str]) -> list[str]:
        here = held(self._node, sop_uids)
        return [sop_uid for sop_uid in sop_uids if sop_uid not in here]

    def _advice(self, outcome: Outcome, has_none: bool) -> str:
        title = self._node.settings.listener.ae_title
        if outcome.sent:
            return f" They cannot be read, or the source has another node's address for {title}."
        if has_none and outcome.status is not None:
            return f" It must know and reach {title}, and be among listener.callers if any is."
        return ""
