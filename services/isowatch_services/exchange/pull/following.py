"""From a day's objects to the plan, the plans that it replaces, the structures and the CT."""

from collections.abc import Generator, Iterable
from contextlib import suppress

from isowatch.errors import InputError
from isowatch.formats.dicom import read_dicom
from isowatch.formats.references import References, references_of
from isowatch_services.core.node import Node
from isowatch_services.core.peers.holdings import held
from isowatch_services.core.tables import StoredObject
from isowatch_services.exchange.pull import queries
from isowatch_services.exchange.pull.fetching import Fault, Fetcher, Steps, Tally
from isowatch_services.exchange.pull.link import Link
from isowatch_services.exchange.pull.queries import (
    PLAN,
    STRUCTURE_SET,
    Listing,
    RemoteSeries,
    Study,
)

_WORDS = {PLAN: "plan", STRUCTURE_SET: "structure set"}


class Follower:
    """For one study. Nothing is asked of the source twice."""

    def __init__(
        self, node: Node, link: Link, fetcher: Fetcher, tally: Tally, study: Study
    ) -> None:
        self._node, self._link, self._fetcher, self._tally = node, link, fetcher, tally
        self._study = study
        self._series: dict[str, list[RemoteSeries]] = {}
        self._listings: dict[str, Listing] = {}
        self._studies: list[Study] | None = None
        self._followed: set[str] = set()
        self.unneeded_structure_sets: set[str] = set()  # of plans that are not in use

    def series_of(self, study: Study) -> list[RemoteSeries]:
        if study.uid not in self._series:
            self._series[study.uid] = queries.series_of(self._link, study)
        return self._series[study.uid]

    def listing_of(self, series: RemoteSeries) -> Listing:
        if series.uid not in self._listings:
            self._listings[series.uid] = queries.objects_of(self._link, series)
        return self._listings[series.uid]

    def follow(self, objects: Iterable[StoredObject]) -> Generator[None, None, bool]:
        """Returns whether any of them names a plan."""
        names_a_plan = False
        for stored in objects:
            references = self._references_of(stored)
            names_a_plan |= bool(references.plan_uids)
            for plan_uid in references.plan_uids:
                yield from self._follow_plan(plan_uid)
            yield from self._follow_anatomy(references)
        return names_a_plan

    def look_for_plans(self, frame_uids: set[str]) -> Steps:
        """Nothing names the plan, as where a system exports no records. Plans are small."""
        plans: dict[str, Study] = {}
        for series in self._patients_series():
            if series.modality == PLAN:
                listing = self.listing_of(series)
                plans |= dict.fromkeys(listing, series.study)
                yield from self._fetcher.fetch(series, listing, is_all=True)
                yield
        here = held(self._node, plans)
        for plan in here.values():  # the loop below fetches those of the plans in use
            self.unneeded_structure_sets.update(self._references_of(plan).structure_set_uids)
        registered = [uid for uid in here if frame_uids.intersection(here[uid].header.frame_uids)]
        for plan_uid in registered or [uid for uid in here if plans[uid].uid == self._study.uid]:
            yield from self._follow_plan(plan_uid)

    def _follow_plan(self, plan_uid: str) -> Steps:
        if self._is_new(plan_uid):
            references = yield from self._get(plan_uid, PLAN)
            yield from self._follow_anatomy(references)
            # The plans that it replaces join the course up; their own CTs are not needed.
            earlier = list(references.plan_uids)
            while earlier:
                if self._is_new(f"before {(earlier_uid := earlier.pop())}"):
                    replaced = yield from self._get(earlier_uid, PLAN)
                    self.unneeded_structure_sets.update(replaced.structure_set_uids)
                    earlier += replaced.plan_uids

    def _follow_anatomy(self, references: References) -> Steps:
        for sop_uid in filter(self._is_new, references.structure_set_uids):
            yield from self._follow_anatomy((yield from self._get(sop_uid, STRUCTURE_SET)))
        for series_uid in filter(self._is_new, references.series_uids):
            series = next((s for s in self._patients_series() if s.uid == series_uid), None)
            series = series or queries.series_anywhere(
                self._link, "SERIES", "SeriesInstanceUID", series_uid
            )
            if series is None:
                self._note_absent("image series")
            elif series.modality not in _WORDS:  # of those, only the object that is named
                yield from self._fetcher.fetch(series, self.listing_of(series), is_all=True)

    def _get(self, sop_uid: str, modality: str) -> Generator[None, None, References]:
        if self._fetcher.take_stock([sop_uid]):
            series = yield from self._locate(sop_uid, modality)
            if series:
                is_alone = self._listings.get(series.uid, {}).keys() == {sop_uid}
                yield from self._fetcher.fetch(series, [sop_uid], is_all=is_alone)
            else:
                self._note_absent(_WORDS[modality])
        return self._references_of(held(self._node, [sop_uid]).get(sop_uid))

    def _locate(self, sop_uid: str, modality: str) -> Generator[None, None, RemoteSeries | None]:
        for series in self._patients_series():
            if series.modality in (modality, ""):
                if sop_uid in self.listing_of(series):
                    return series
                yield
        return queries.series_anywhere(self._link, "IMAGE", "SOPInstanceUID", sop_uid)

    def _patients_series(self) -> Iterable[RemoteSeries]:
        """This study's first, which mostly spares the search for others."""
        yield from self.series_of(self._study)
        if self._studies is None:
            self._studies = queries.studies_of(self._link, self._study.patient_id)
        for study in self._studies:
            if study.uid != self._study.uid:
                yield from self.series_of(study)

    def _references_of(self, stored: StoredObject | None) -> References:
        # Retention may have removed the file, and the checks report one that is damaged.
        with suppress(InputError, FileNotFoundError, AttributeError, TypeError, ValueError):
            if stored:
                return references_of(read_dicom(self._node.store.path(stored.digest), pixels=False))
        return References((), (), ())

    def _is_new(self, name: str) -> bool:
        is_new = name not in self._followed
        self._followed.add(name)
        return is_new

    def _note_absent(self, what: str) -> None:
        reason = f"The source has no {what} under a UID that is referred to."
        self._tally.absent.append(Fault(self._study.patient_id, reason))
