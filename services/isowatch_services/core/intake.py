"""The one way in: store an object, index it, and ask for the work that it calls for."""

import shutil
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from sqlalchemy import bindparam, exists, insert, select, update
from sqlalchemy.orm import Session

from isowatch.errors import InputError
from isowatch.formats.dicom import content_digest
from isowatch.formats.files import file_digest
from isowatch.formats.header import Header, Role, read_header
from isowatch.formats.inventory import DicomFile, looks_whole, series_identity
from isowatch.keys import key_of
from isowatch.pipeline.routes import ANALYSED_ROLES, RELATED_ROLES, Route, routes_for
from isowatch_services.core.charting.charts import request_chart_of
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.objects import context_files, series_files
from isowatch_services.core.peers.deliveries import drop_unsent
from isowatch_services.core.peers.rules import why_off
from isowatch_services.core.store import Store, start_sync
from isowatch_services.core.tables import Series, StoredObject, now
from isowatch_services.core.upkeep import removals
from isowatch_services.core.work import jobs

# Built once and run without the ORM, which would cost each slice two milliseconds.
_KNOWN = exists().where(StoredObject.digest == bindparam("digest"))
_FIND = select(Series.id, Series.header, Series.sender, Series.withdrawn_at, _KNOWN).where(
    Series.key == bindparam("key")
)
_INDEX = insert(StoredObject)

TRACKING = "tracking"


@dataclass(frozen=True)
class Receipt:
    series_id: int
    header: Header
    is_new: bool


@dataclass(frozen=True)
class _Found:
    id: int
    sender: str
    has_digest: bool = False
    is_withdrawn: bool = False
    is_new: bool = False


def take_in(
    node: Node, incoming: Path, sender: str, fault: str = "", *, header: Header | None = None
) -> Receipt:
    """Returns once the file, which lies in the store's `incoming`, is on disk and indexed.

    One that cannot be read, or that comes with a `fault`, is kept and will show as failed.
    `header` spares reading it where the caller has, and nobody else can have changed the file.
    """
    return take_in_together(node, {incoming: header}, sender, fault)[0]


def take_in_together(
    node: Node, incoming: Mapping[Path, Header | None], sender: str, fault: str = ""
) -> list[Receipt]:
    """As `take_in`, for a few files of one patient, with one commit for all or none of them."""
    node.store.require_room()
    # The steps of `Store.keep`, with the disk at work while we parse and while we index.
    syncs = [start_sync(path) for path in incoming]
    identities = [_identify(path, fault, header) for path, header in incoming.items()]
    _wait_for(syncs)
    names = zip(incoming, (digest for _, digest in identities), strict=True)
    syncs = [start_sync(folder) for folder in {node.store.link(*name).parent for name in names}]
    with node.database.write() as db:
        receipts = [index(db, node, header, digest, sender) for header, digest in identities]
        _wait_for(syncs)
    return receipts


def _wait_for(syncs: Iterable[Future[None]]) -> None:
    for sync in syncs:
        sync.result()


def index(db: Session, node: Node, header: Header, digest: str, sender: str) -> Receipt:
    """Enter an object that is in the store already, and ask for the work that it calls for."""
    lock(db, "patient", header.patient_id)
    series = _look_up(db, header, digest, sender)
    if (
        series.has_digest
        and not removals.note_return(db, node.store, series.id, digest)
        and _is_latest(db, node.store, series.id, header, digest)
    ):
        return Receipt(series.id, header, is_new=False)

    context = context_files(db, node.store, header) if header.role in RELATED_ROLES else None
    if series.has_digest:  # it is wanted back, after another version or after retention
        db.execute(update(StoredObject).filter_by(digest=digest).values(received_at=now()))
    else:
        row = {"digest": digest, "series_id": series.id, "header": header, "sender": sender}
        db.connection().execute(_INDEX, row | {"sop_key": key_of(header.sop_uid)})
    due_at = jobs.after(node.settings.work.quiet_s)
    routes = [] if series.is_withdrawn else _routes(node, header, series.sender)
    for route in routes:
        jobs.request_analysis(db, route, series.id, due_at)
    if any(route.kind == "diaphragm" for route in routes):
        jobs.request(db, TRACKING, TRACKING, now(), series_id=series.id)
    if series.is_new or not routes:  # an analysis asks for the chart itself when it ends
        request_chart_of(db, header, due_at)
    if context is not None:
        _rerun_dependants(db, node, header, context)
    return Receipt(series.id, header, is_new=True)


def take_in_copy(node: Node, path: Path, sender: str, fault: str = "") -> Receipt:
    """For a file that stays its owner's."""
    node.store.require_room()
    with node.store.new_file() as incoming:
        shutil.copyfile(path, incoming)
        return take_in(node, incoming, sender, fault)


def take_in_dataset(node: Node, dataset: Dataset, sender: str) -> Receipt:
    with node.store.new_file() as incoming:
        dataset.save_as(incoming, enforce_file_format=True)
        return take_in(node, incoming, sender)


def mark_transfer(node: Node, series_ids: Iterable[int], *, unfinished: bool) -> None:
    with node.database.write() as db:
        for series_id in sorted(series_ids):
            series = db.get_one(Series, series_id)
            if not unfinished:
                request_chart_of(db, series.header, jobs.after(node.settings.work.quiet_s))
            series.unfinished = unfinished
            db.flush()


def end_transfer(node: Node, carried: Mapping[int, Sequence[Header]]) -> None:
    """A sender has sent all that it meant to, of these series. Those that look whole start now."""
    mark_transfer(node, carried, unfinished=False)
    for series_id, headers in carried.items():
        if looks_whole(headers):
            jobs.start_now(node, series_id)
    jobs.publish_due(node)


def analyse_again(db: Session, series: Series) -> None:
    lock(db, "patient", series.header.patient_id)
    for route in routes_for(series.header.role):
        jobs.request_analysis(db, route, series.id, now())


def set_withdrawn(db: Session, node: Node, series: Series, withdrawn: bool) -> None:
    """Take a series out of its patient's record, or put it back. Its objects stay in the store."""
    lock(db, "patient", series.header.patient_id)
    context = context_files(db, node.store, series.header)
    series.withdrawn_at = now() if withdrawn else None
    if withdrawn:
        drop_unsent(db, series.results)
        for result in series.results:
            result.superseded_at = result.superseded_at or now()
    db.flush()
    for route in _routes(node, series.header, series.sender):  # it takes back reports, too
        jobs.request_analysis(db, route, series.id, now())
    request_chart_of(db, series.header)
    _rerun_dependants(db, node, series.header, context)


def _is_latest(db: Session, store: Store, series_id: int, header: Header, digest: str) -> bool:
    """By the object's key, or else a series sent again would be read once for each of its files."""
    query = select(StoredObject.digest, StoredObject.series_id)
    query = query.filter_by(sop_key=key_of(header.sop_uid))
    in_order = db.execute(query.order_by(StoredObject.received_at, StoredObject.id))
    versions = [version for version, its_series in in_order if its_series == series_id]
    if digest in versions:
        return digest == versions[-1]
    return digest in {f.digest for f in series_files(db, store, series_id)}  # 0.1.0 kept no key


def _identify(path: Path, fault: str, header: Header | None) -> tuple[Header, str]:
    if not fault:
        try:
            return header or read_header(path), content_digest(path)
        except InputError as error:
            fault = str(error)
    # Not the plain digest: the same bytes may be readable elsewhere, or have another fault.
    digest = key_of(fault, file_digest(path))
    return Header(Role.UNREADABLE, sop_uid=digest, fault=fault), digest


def _routes(node: Node, header: Header, sender: str) -> list[Route]:
    asked = {"caller": sender, "machine": node.settings.clinic.machine_name(header.machine)}
    return [r for r in routes_for(header.role) if not why_off(node.settings.rules, r.kind, **asked)]


def _look_up(db: Session, header: Header, digest: str, sender: str) -> _Found:
    """The object's series, made if need be."""
    key = key_of(*series_identity(header))
    if found := db.connection().execute(_FIND, {"key": key, "digest": digest}).first():
        series_id, first_header, first_sender, withdrawn_at, has_digest = found
        if first_header.sop_uid == header.sop_uid:
            db.execute(update(Series).filter_by(id=series_id).values(header=header))
        return _Found(series_id, first_sender, has_digest, is_withdrawn=bool(withdrawn_at))
    # An earlier version may have taken the same object for another kind.
    if known := db.scalar(select(Series).join(StoredObject).where(StoredObject.digest == digest)):
        return _Found(known.id, known.sender, True, is_withdrawn=bool(known.withdrawn_at))
    patient_key = key_of(header.patient_id)
    series = Series(
        key=key, patient_key=patient_key, role=header.role, header=header, sender=sender
    )
    db.add(series)
    db.flush()
    return _Found(series.id, sender, is_new=True)


def _rerun_dependants(db: Session, node: Node, arrived: Header, before: list[DicomFile]) -> None:
    after = context_files(db, node.store, arrived)
    others = select(Series).where(
        Series.patient_key == key_of(arrived.patient_id),
        Series.role.in_(ANALYSED_ROLES),
        Series.withdrawn_at.is_(None),
    )
    for series in db.scalars(others.order_by(Series.id)).all():
        for route in _routes(node, series.header, series.sender):
            if route.related(series.header, before) != route.related(series.header, after):
                jobs.request_analysis(db, route, series.id, jobs.after(node.settings.work.quiet_s))
