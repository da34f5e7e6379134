"""One pull: which studies to search, and what of each belongs to the days."""

import fcntl
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from datetime import timedelta

from isowatch.keys import key_of
from isowatch_services.core.node import Node
from isowatch_services.core.peers.holdings import held
from isowatch_services.core.settings.peers import Source
from isowatch_services.core.tables import StoredObject
from isowatch_services.exchange.pull import queries
from isowatch_services.exchange.pull.catalogue import Catalogue, studies_in_treatment
from isowatch_services.exchange.pull.fetching import Fetcher, Steps, Tally
from isowatch_services.exchange.pull.following import Follower
from isowatch_services.exchange.pull.link import Link, QueryError, TooManyAnswersError
from isowatch_services.exchange.pull.queries import (
    CT,
    PLAN,
    RECORD,
    STRUCTURE_SET,
    Days,
    Listing,
    RemoteSeries,
    Study,
)

SEARCHED_WHOLE_UP_TO = 1000  # studies
# Made on a treatment day, these are a scan's own isocentre or a replan that is not yet in use.
_COMPANIONS = (PLAN, STRUCTURE_SET)
_EVIDENCE = (CT, RECORD, "RTIMAGE", "")  # of a treatment; too important to leave for want of a date

Wanted = dict[RemoteSeries, list[str]]


@contextmanager
def sole_puller(node: Node, source: Source, *, wait: bool) -> Iterator[None]:
    """Two pulls at once would both fetch what is missing. Raises BlockingIOError."""
    with (node.private_folder("locks") / key_of("pull", source.name)).open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


class Pull:
    """A `thorough` one looks again at what an earlier one found whole."""

    def __init__(
        self, node: Node, source: Source, link: Link, days: Days, *, thorough: bool = False
    ) -> None:
        self._node, self._source, self._thorough = node, source, thorough
        self.link, self.days = link, days
        self.tally = Tally()
        self.is_source_large = False
        self._recent = Days(days.first - timedelta(days=source.study_days), days.last)

    def steps(self, patient_id: str | None = None) -> Steps:
        """Raises ConnectionError or InputError where the source as a whole is no use."""
        try:
            if patient_id is None:
                studies = yield from self._studies()
            else:
                studies = queries.studies_of(self.link, patient_id)
        except QueryError as error:
            raise ConnectionError(f"{self._source.label} lists no studies: {error}.") from error
        unique = {study.uid: study for study in reversed(studies)}.values()
        self.tally.studies = len(unique)
        for study in sorted(unique, key=lambda study: study.day or self.days.last, reverse=True):
            try:
                yield from self._search(study)
            except QueryError as error:
                self.tally.fault(study, f"A study cannot be searched: {error}.")
            self.tally.searched += 1
            yield

    def _studies(self) -> Generator[None, None, list[Study]]:
        if not self.is_source_large:
            try:
                # Some sources answer a query that matches everything with nothing.
                if studies := queries.all_studies(self.link, SEARCHED_WHOLE_UP_TO):
                    return studies
            except QueryError as error:
                self.is_source_large = isinstance(error, TooManyAnswersError)
            yield
        # A later study can hold an earlier day: a replan's scans are filed under its new CT.
        until = self.days.last + timedelta(days=self._source.catch_up_days)
        studies = queries.studies_dated(self.link, Days(self._recent.first, until))
        yield
        studies += queries.studies_active_on(self.link, self.days)
        return studies + studies_in_treatment(self._node, self._source.name, self.days)

    def _search(self, study: Study) -> Steps:
        fetcher = Fetcher(self._node, self.link, self.tally)
        follower = Follower(self._node, self.link, fetcher, self.tally, study)
        catalogue = Catalogue(self._node, self._source.name, study)
        troubles_before = len(self.tally.faults), len(self.tally.absent)
        found = follower.series_of(study)
        daily = [s for s in found if s.modality in self._source.modalities or not s.modality]
        wanted = yield from self._choose(daily, follower, catalogue)
        if not wanted:
            return
        companions = [series for series in found if series.modality in _COMPANIONS]
        # The scan goes before the record, lest the fraction be flagged as not imaged meanwhile.
        in_order = sorted(wanted, key=lambda s: (s.modality == RECORD, s.modality != CT))
        objects: list[StoredObject] = []
        for series in in_order:
            if not (series.modality == CT and self._is_unneeded(series, wanted[series])):
                is_all = len(wanted[series]) == len(follower.listing_of(series))
                yield from fetcher.fetch(series, wanted[series], is_all=is_all)
                objects += self._to_follow(series, wanted[series])
        if objects:
            names_a_plan = yield from follower.follow(objects)
            has_record = any(catalogue.is_of(s, self.days) for s in daily if s.modality == RECORD)
            if not (names_a_plan or has_record):
                frame_uids = {uid for stored in objects for uid in stored.header.frame_uids}
                yield from follower.look_for_plans(frame_uids)
            has_scan = any(catalogue.is_of(s, self.days) for s in daily if s.modality == CT)
            for series in companions:
                listing = follower.listing_of(series)
                # Nothing refers to a scan's own structure set, and a source may not tell its date.
                made = self._of_the_days(listing, has_scan and series.modality == STRUCTURE_SET)
                made = [uid for uid in made if uid not in follower.unneeded_structure_sets]
                yield from fetcher.fetch(series, made, is_all=len(made) == len(listing))
                yield
        if (len(self.tally.faults), len(self.tally.absent)) == troubles_before:
            catalogue.settle(wanted)

    def _choose(
        self, daily: list[RemoteSeries], follower: Follower, catalogue: Catalogue
    ) -> Generator[None, None, Wanted]:
        listings = {}
        for series in daily:
            if catalogue.needs_listing(series, self.days, thorough=self._thorough):
                try:
                    listings[series] = follower.listing_of(series)
                except QueryError as error:  # the study's other series may be all that is needed
                    self.tally.fault(series.study, f"A series cannot be listed: {error}.")
                    continue
                catalogue.note(series, listings[series])
                yield
        is_active = any(catalogue.is_of(series, self.days) for series in daily)
        wanted = {}
        for series, listing in listings.items():
            is_recent = series.study.day is None or series.study.day in self._recent
            takes_undated = is_active or (is_recent and series.modality in _EVIDENCE)
            sop_uids = self._of_the_days(listing, takes_undated)
            if sop_uids and series.modality == CT:  # one that ran over midnight is still one scan
                sop_uids = list(listing)
            if sop_uids and len(listing) < (series.size or 0):
                counts = f"{len(listing)} of the {series.size} objects"
                self.tally.fault(series.study, f"The source lists only {counts} of a series.")
            if sop_uids and (self._thorough or not catalogue.is_settled(series, sop_uids)):
                wanted[series] = sop_uids
        return wanted

    def _of_the_days(self, listing: Listing, takes_undated: bool) -> list[str]:
        return [
            sop_uid
            for sop_uid, days in listing.items()
            if any(day in self.days for day in days) or (takes_undated and not days)
        ]

    def _is_unneeded(self, series: RemoteSeries, sop_uids: list[str]) -> bool:
        """A planning CT of the day waits until a plan that is in use refers to it."""
        return not held(self._node, sop_uids) and queries.is_planning_ct(self.link, series)

    def _to_follow(self, series: RemoteSeries, sop_uids: list[str]) -> list[StoredObject]:
        here = list(held(self._node, sop_uids).values())
        # What came for want of a date may now prove to be of another day.
        of_the_days = [
            stored
            for stored in here
            if not stored.header.acquired_at or stored.header.acquired_at.date() in self.days
        ]
        if series.modality == CT:  # its slices all say the same
            return of_the_days[:1]
        return of_the_days
