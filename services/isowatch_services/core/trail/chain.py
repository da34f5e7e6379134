"""The keyed hash chain over the trail. Its key and its latest value lie outside the database.

An entry is sealed as its transaction commits, and the latest value is written after that. So the
file may lag the database, after a crash, but never leads it unless entries were removed.
"""

import fcntl
import hmac
import json
import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import event, insert, select, update
from sqlalchemy.orm import Session, SessionTransaction, sessionmaker

from isowatch_services.core.database import lock
from isowatch_services.core.secret_files import secret_in
from isowatch_services.core.tables import AuditEvent, Chart, Fraction, Series, now

NODE = "isowatch:node"  # the actor of what no person did; the colon is in no account's name
LATEST_LOST = "latest value of the trail lost"
_LONGEST_ID = 256  # DICOM allows 64, and an index holds only so much
_BATCH = 2000

log = logging.getLogger(__name__)


class Link(NamedTuple):
    id: int
    seal: str


START = Link(0, "0" * 64)


class Chain:
    def __init__(self, folder: Path) -> None:
        self.key_file, self.latest_file = folder / "audit-key", folder / "audit-latest"

    def guard(self, writers: sessionmaker[Session]) -> None:
        """Seal what `append` is given in these sessions."""
        event.listen(writers, "after_transaction_create", _note_length)
        event.listen(writers, "after_soft_rollback", _drop_undone)
        event.listen(writers, "before_commit", self._write_entries)
        event.listen(writers, "after_commit", self._write_latest)

    def key(self) -> bytes:
        if not self.key_file.exists():
            # The latest value comes first, so that a key without one means that it was lost.
            self.key_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with self._opened() as file:
                if not os.fstat(file).st_size and not self.key_file.exists():
                    _store(file, START)
        return secret_in(self.key_file).strip().encode()

    def latest(self) -> Link | None:
        """None where the file is gone or damaged."""
        with self._opened() as file:
            return _stored(file)

    def take_up(self, db: Session) -> Link:
        """Lock the chain until the transaction ends, and give the link to go on from."""
        db.flush()  # this lock is the last that a transaction takes, so it cannot deadlock
        lock(db, "trail")
        key, latest = self.key(), self.latest()
        sealed = select(AuditEvent.id, AuditEvent.seal).where(AuditEvent.seal.is_not(None))
        row = db.execute(sealed.order_by(AuditEvent.id.desc()).limit(1)).first()
        last = Link(row.id, row.seal) if row else START
        if latest is None:  # to write it anew in silence would hide a removal
            last = _insert(db, key, last, {"actor": NODE, "action": LATEST_LOST, "details": {}})
        elif latest == last == START:
            last = _adopt(db, key)
        elif latest.id >= last.id:  # going on from the file keeps a removal in sight
            last = latest
        db.info["sealed"] = last
        return last

    def _write_entries(self, db: Session) -> None:
        if db.info.get("entries") and not db.in_nested_transaction():
            last, key = self.take_up(db), self.key()
            for entry in db.info["entries"]:
                last = _insert(db, key, last, entry)
            db.info.update(entries=[], sealed=last)

    def _write_latest(self, db: Session) -> None:
        if db.in_nested_transaction() or (link := db.info.pop("sealed", None)) is None:
            return
        try:
            with self._opened() as file:
                if (stored := _stored(file)) is None or stored.id < link.id:
                    _store(file, link)
        except OSError as error:  # the change has committed, and the next entry catches up
            log.error("The trail's latest value cannot be written: %s", error)

    @contextmanager
    def _opened(self) -> Iterator[int]:
        file = os.open(self.latest_file, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file
        finally:
            os.close(file)


def append(db: Session, actor: str, action: str, details: Mapping[str, object]) -> None:
    # As the database will give it back.
    plain = json.loads(json.dumps(details, default=str), parse_constant=str)
    entry = {"actor": storable(actor), "action": action, "details": plain}
    db.info["entries"].append(entry | {"patient_id": _patient_of(db, plain)})


def seal_of(key: bytes, entry: Mapping[str, Any]) -> str:
    at: datetime = entry["at"].astimezone(UTC)
    named = (entry[name] for name in ("id", "previous", "actor", "action", "patient_id", "details"))
    content = json.dumps([at.isoformat(timespec="microseconds"), *named], sort_keys=True)
    return hmac.digest(key, content.encode(), "sha256").hex()


def storable(text: str) -> str:
    return text.replace("\0", "").encode(errors="replace").decode()[:_LONGEST_ID]


def _patient_of(db: Session, details: Mapping[str, Any]) -> str | None:
    patient_id = details.get("patient_id")
    if patient_id is None and type(chart_id := details.get("chart")) is int:
        patient_id = db.scalar(select(Chart.patient_id).filter_by(id=chart_id))
    if patient_id is None and type(fraction_id := details.get("fraction")) is int:
        patient_id = db.scalar(select(Chart.patient_id).join(Fraction).filter_by(id=fraction_id))
    if patient_id is None and type(series_id := details.get("series")) is int:
        header = db.scalar(select(Series.header).filter_by(id=series_id))
        patient_id = header and header.patient_id
    return None if patient_id is None else storable(str(patient_id).strip())


def _insert(db: Session, key: bytes, last: Link, entry: Mapping[str, Any]) -> Link:
    # Numbered here and not by the database, which would give a removed last entry's number again.
    highest = db.scalar(select(AuditEvent.id).order_by(AuditEvent.id.desc()).limit(1)) or 0
    row = {"id": max(last.id, highest) + 1, "at": now(), "previous": last.seal, "patient_id": None}
    row |= entry
    link = Link(max(last.id, highest) + 1, seal_of(key, row))
    db.connection().execute(insert(AuditEvent), row | {"seal": link.seal})
    return link


def _adopt(db: Session, key: bytes) -> Link:
    """Seal, as they stand, the entries from before there was a chain."""
    last = START
    query = select(AuditEvent.__table__).order_by(AuditEvent.id).limit(_BATCH)
    while rows := db.execute(query.where(AuditEvent.id > last.id)).mappings().all():
        changes = []
        for row in rows:
            added = {"previous": last.seal, "patient_id": _patient_of(db, row["details"])}
            last = Link(row["id"], seal_of(key, {**row, **added}))
            changes.append(added | last._asdict())
        db.execute(update(AuditEvent), changes)
    if last == START:
        return last
    adoption = {"actor": NODE, "action": "earlier entries sealed", "details": {"up_to": last.id}}
    return _insert(db, key, last, adoption)


def _note_length(db: Session, transaction: SessionTransaction) -> None:
    entries = db.info.setdefault("entries", [])
    if transaction.nested:
        db.info.setdefault("savepoints", {})[transaction] = len(entries)


def _drop_undone(db: Session, transaction: SessionTransaction) -> None:
    if transaction.nested:
        del db.info["entries"][db.info["savepoints"][transaction] :]
    elif transaction.parent is None:
        db.info.update(entries=[], sealed=None)


def _stored(file: int) -> Link | None:
    number, _, seal = os.pread(file, 200, 0).decode("ascii", "replace").strip().partition(" ")
    return Link(int(number), seal) if number.isdigit() and len(seal) == len(START.seal) else None


def _store(file: int, link: Link) -> None:
    """In place and within one sector: that is atomic, and works on a full disk."""
    os.ftruncate(file, os.pwrite(file, f"{link.id:019} {link.seal}\n".encode(), 0))
    os.fsync(file)
