"""The one way in: store an object, index it, and ask for the work that it calls for."""

import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from pydicom import Dataset
from sqlalchemy import bindparam, exists, insert, select, update
from sqlalchemy.orm import Session

from isowatch.errors import InputError
from isowatch.formats.dicom import content_digest
from isowatch.formats.files import file_digest
from isowatch.formats.header import Header, Role, read_header
from isowatch.formats.inventory import DicomFile, series_identity
from isowatch.keys import key_of
from isowatch.pipeline.routes import ANALYSED_ROLES, RELATED_ROLES, routes_for
from isowatch_services.core import jobs
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.objects import context_files, series_files
from isowatch_services.core.store import Store
from isowatch_services.core.tables import Series, StoredObject, now

# Built once and run without the ORM, which would cost each slice two milliseconds.
_KNOWN = exists().where(StoredObject.digest == bindparam("digest"))
_FIND = select(Series.id, Series.header, _KNOWN).where(Series.key == bindparam("key"))
_INDEX = insert(StoredObject)

_KEEPERS = ThreadPoolExecutor(8)


@dataclass(frozen=True)
class Receipt:
    series_id: int
    header: Header
    is_new: bool


def take_in(node: Node, incoming: Path, sender: str, fault: str = "") -> Receipt:
    """Returns once the file, which lies in the store's `incoming`, is on disk and indexed.

    One that cannot be read, or that comes with a `fault`, is kept and will show as failed.
    """
    node.store.require_room()
    header, digest = _identify_and_keep(node.store, incoming, fault)
    with node.database.write() as db:
        lock(db, "patient", header.patient_id)
        series_id, is_known = _look_up(db, header, digest, sender)
        if is_known and digest in {f.digest for f in series_files(db, node.store, series_id)}:
            return Receipt(series_id, header, is_new=False)

        context = context_files(db, node.store, header) if header.role in RELATED_ROLES else None
        if is_known:  # another version came in between, and this one is wanted back
            db.execute(update(StoredObject).filter_by(digest=digest).values(received_at=now()))
        else:
            row = {"digest": digest, "series_id": series_id, "header": header, "sender": sender}
            db.connection().execute(_INDEX, row)
        for route in routes_for(header.role):
            jobs.request_analysis(db, route, series_id, jobs.after(node.settings.work.quiet_s))
        if context is not None:
            _rerun_dependants(db, node, header, context)
    return Receipt(series_id, header, is_new=True)


def take_in_copy(node: Node, path: Path, sender: str, fault: str = "") -> Receipt:
    """For a file that stays its owner's."""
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
            db.execute(update(Series).filter_by(id=series_id).values(unfinished=unfinished))


def analyse_again(db: Session, series: Series) -> None:
    lock(db, "patient", series.header.patient_id)
    for route in routes_for(series.header.role):
        jobs.request_analysis(db, route, series.id, now())


def _identify_and_keep(store: Store, path: Path, fault: str) -> tuple[Header, str]:
    if not fault:
        # Hashing and syncing release the GIL, so they cost no time beside the header.
        kept = _KEEPERS.submit(_keep_by_content, store, path)
        try:
            return read_header(path), kept.result()
        except InputError as error:
            fault = str(error)
            wait([kept])
    # Not the plain digest: the same bytes may be readable elsewhere, or have another fault.
    digest = key_of(fault, file_digest(path))
    store.keep(path, digest)
    return Header(Role.UNREADABLE, sop_uid=digest, fault=fault), digest


def _keep_by_content(store: Store, path: Path) -> str:
    digest = content_digest(path)
    store.keep(path, digest)
    return digest


def _look_up(db: Session, header: Header, digest: str, sender: str) -> tuple[int, bool]:
    """The object's series, made if need be, and whether it has this very content already."""
    key = key_of(*series_identity(header))
    if found := db.connection().execute(_FIND, {"key": key, "digest": digest}).first():
        series_id, first_header, is_known = found
        if first_header.sop_uid == header.sop_uid:
            db.execute(update(Series).filter_by(id=series_id).values(header=header))
        return series_id, is_known
    patient_key = key_of(header.patient_id)
    series = Series(
        key=key, patient_key=patient_key, role=header.role, header=header, sender=sender
    )
    db.add(series)
    db.flush()
    return series.id, False


def _rerun_dependants(db: Session, node: Node, arrived: Header, before: list[DicomFile]) -> None:
    after = context_files(db, node.store, arrived)
    others = select(Series).where(
        Series.patient_key == key_of(arrived.patient_id), Series.role.in_(ANALYSED_ROLES)
    )
    for series in db.scalars(others.order_by(Series.id)).all():
        for route in routes_for(series.header.role):
            if route.related(series.header, before) != route.related(series.header, after):
                jobs.request_analysis(db, route, series.id, jobs.after(node.settings.work.quiet_s))
