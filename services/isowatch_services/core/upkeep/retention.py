"""Removing old pixel data. Rows, results, reports and pictures stay.

A series goes in two transactions: one marks it and writes the trail, the next unlinks. So a crash
leaves files too many, which the next run takes, and never a loss that the database does not know.
"""

import fcntl
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import pydicom
from pydicom import uid
from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.errors import InputError
from isowatch.formats.header import Header, Role
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.store import HEADER_SUFFIX, Store
from isowatch_services.core.tables import Series, StoredObject, now
from isowatch_services.core.tables.upkeep import Removal
from isowatch_services.core.trail import audit
from isowatch_services.core.upkeep import removals
from isowatch_services.core.upkeep.retention_rules import old_series

REMOVED = "pixel data removed"
_PAUSE_S = 0.05  # SQLite has no queue of writers, and the listener must get its turn

log = logging.getLogger(__name__)


@dataclass
class Survey:
    removable: list[int] = field(default_factory=list)  # series ids
    needed: Counter[str] = field(default_factory=Counter)  # old series, by why they stay


def survey(node: Node, days: int) -> Survey:
    found = Survey()
    with node.database.read() as db:
        query = old_series(db, _cut_off(days)).add_columns(Series.header)
        for series_id, need, header in db.execute(query.execution_options(yield_per=1000)):
            if need and _has_pixels(header):
                found.needed[need] += 1
            elif _has_pixels(header):
                found.removable.append(series_id)
    return found


def remove_old(
    node: Node, actor: str, progress: Callable[[list[int]], Iterable[int]] = iter
) -> tuple[int, int]:
    """The number of series removed, and the bytes that it freed."""
    days = node.settings.retention.pixel_days
    if days is None:
        raise InputError("Nothing is removed unless retention.pixel_days is set.")
    with node.database.read() as db:
        begun = db.scalars(select(Removal.series_id).filter_by(is_swept=False)).all()
    freed = []
    for series_id in progress(sorted({*begun, *survey(node, days).removable})):
        with store_unchanging(node):
            _mark(node, series_id, days, actor)
            if (size := _sweep(node, series_id, days)) is not None:
                freed.append(size)
        time.sleep(_PAUSE_S)
    if freed:
        log.info("Retention removed %d series, %d MB.", len(freed), sum(freed) >> 20)
    return len(freed), sum(freed)


@contextmanager
def store_unchanging(node: Node) -> Iterator[None]:
    """Files leave the store only under this lock, so a backup that holds it misses none."""
    with (node.private_folder("locks") / "removal").open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _mark(node: Node, series_id: int, days: int, actor: str) -> None:
    with node.database.write() as db:
        if not _is_removable(db, series_id, days):
            return
        removal = db.scalar(select(Removal).filter_by(series_id=series_id))
        if removal and not removal.is_swept and not removal.returned_at:
            return
        files = _objects(db, series_id)
        # The chart is assembled from the headers of these two, for as long as the patient comes.
        first_uid = min(header.sop_uid for _, header in files) if files else None
        for number, (digest, header) in enumerate(files):
            if number == 0 or header.sop_uid == first_uid:
                _keep_header(node.store, digest)
        removal = removal or Removal(series_id=series_id)
        removal.is_swept, removal.returned_at = False, None
        db.add(removal)
        audit.record(db, actor, REMOVED, series=series_id, objects=len(files), pixel_days=days)


def _sweep(node: Node, series_id: int, days: int) -> int | None:
    with node.database.write() as db:
        is_removable = _is_removable(db, series_id, days)
        removal = db.scalar(select(Removal).filter_by(series_id=series_id, is_swept=False))
        if removal is None:
            return None
        paths = [node.store.path(digest) for digest, _ in _objects(db, series_id)]
        if not is_removable:  # a hold, say, has come since the mark
            if all(path.exists() for path in paths):
                removals.end(db, node.store, removal)
            return None
        size = 0
        for path in paths:
            with suppress(FileNotFoundError):
                size += path.stat().st_size
                path.unlink()
        removal.is_swept, removal.returned_at = True, None
        return size


def _is_removable(db: Session, series_id: int, days: int) -> bool:
    """It takes the lock that intake, the chart job and a hold take, so the answer lasts."""
    lock(db, "patient", db.get_one(Series, series_id).header.patient_id)
    row = db.execute(old_series(db, _cut_off(days)).where(Series.id == series_id)).first()
    return row is not None and row.need is None


def _cut_off(days: int) -> datetime:
    return now() - timedelta(days=days)


def _objects(db: Session, series_id: int) -> list[tuple[str, Header]]:
    query = select(StoredObject.digest, StoredObject.header).filter_by(series_id=series_id)
    return [(digest, header) for digest, header in db.execute(query.order_by(StoredObject.id))]


def _has_pixels(header: Header) -> bool:
    sop_class = uid.UID(header.sop_class_uid, pydicom.config.IGNORE)
    is_image = "Image Storage" in sop_class.name or sop_class == uid.RTDoseStorage
    return is_image or header.role is not Role.OTHER


def _keep_header(store: Store, digest: str) -> None:
    """The file's own bytes up to its pixel data."""
    with (
        suppress(FileNotFoundError),
        store.path(digest).open("rb") as file,
        store.new_file() as new,
    ):
        try:
            dataset = pydicom.dcmread(file, stop_before_pixels=True, force=True)
        except Exception as error:
            if isinstance(error, OSError) and error.errno:
                raise
            return  # damaged since it came: the chart could not read it either
        if dataset.file_meta.get("TransferSyntaxUID") == uid.DeflatedExplicitVRLittleEndian:
            dataset.save_as(new)
        else:
            length = file.tell()
            file.seek(0)
            new.write_bytes(file.read(length))
        store.keep(new, digest + HEADER_SUFFIX)
