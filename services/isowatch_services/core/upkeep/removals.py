"""How the rest of the node treats a series whose pixel data retention has removed."""

import errno
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

from sqlalchemy import Select, bindparam, select
from sqlalchemy.orm import Session

from isowatch.errors import InputError
from isowatch.formats.inventory import DicomFile
from isowatch_services.core.store import Store
from isowatch_services.core.tables import Fraction, FractionSeries, Result, StoredObject, now
from isowatch_services.core.tables.upkeep import Removal
from isowatch_services.core.trail import audit
from isowatch_services.core.trail.chain import NODE

_FIND = select(Removal.id).where(Removal.series_id == bindparam("series_id"))


def is_removed(db: Session, series_id: int) -> bool:
    return db.connection().scalar(_FIND, {"series_id": series_id}) is not None


def is_going(db: Session, series_id: int) -> bool:
    """Its files are gone or marked to go, and none has come again."""
    return bool(db.scalar(select(Removal.id).filter_by(series_id=series_id, returned_at=None)))


def require_kept(db: Session, series_id: int, name: str) -> None:
    if at := db.scalar(select(Removal.removed_at).filter_by(series_id=series_id)):
        raise InputError(f"The {name} was removed by retention on {at:%Y-%m-%d}.")


def with_headers(
    db: Session, store: Store, files: Mapping[int, list[DicomFile]]
) -> dict[int, list[DicomFile]]:
    """Where only an object's header is left, it stands for the file."""

    def readable(file: DicomFile) -> DicomFile:
        header = store.header_path(file.digest)
        return replace(file, path=header) if header.exists() else file

    removed = db.scalars(select(Removal.series_id).where(Removal.series_id.in_(files)))
    return {**files, **{series_id: list(map(readable, files[series_id])) for series_id in removed}}


def frozen_fractions(fraction_ids: Collection[int]) -> Select[Any]:
    """Those that were checked on pixels that are now gone. To check them again would lose that."""
    was_checked = select(Result.id).where(
        Result.fraction_id == FractionSeries.fraction_id, Result.created_at < Removal.removed_at
    )
    return (
        select(FractionSeries.fraction_id)
        .join(Removal, Removal.series_id == FractionSeries.series_id)
        .where(FractionSeries.fraction_id.in_(fraction_ids), was_checked.exists())
    )


def note_return(db: Session, store: Store, series_id: int, digest: str) -> bool:
    """A known object has come again. True if that makes a removed series whole.

    The caller holds the patient's lock, as retention does while it unlinks.
    """
    if not is_removed(db, series_id):
        return False
    if not store.path(digest).exists():
        raise OSError(errno.EAGAIN, "Retention removed it as it came. Send it again")
    removal = db.scalars(select(Removal).filter_by(series_id=series_id)).one()
    removal.returned_at = now()
    stored = select(StoredObject.digest, StoredObject.sop_key).filter_by(series_id=series_id)
    newest = {key or d: d for d, key in db.execute(stored.order_by(StoredObject.received_at))}
    if not all(store.path(d).exists() for d in reversed(newest.values())):
        return False
    fractions = db.scalars(select(Fraction).join(FractionSeries).filter_by(series_id=series_id))
    by_id = {fraction.id: fraction for fraction in fractions}
    for fraction_id in by_id.keys() - set(db.scalars(frozen_fractions(by_id))):
        by_id[fraction_id].details = by_id[fraction_id].details | {"basis": None}  # check it anew
    end(db, store, removal)
    return True


def end(db: Session, store: Store, removal: Removal) -> None:
    for digest in db.scalars(select(StoredObject.digest).filter_by(series_id=removal.series_id)):
        store.header_path(digest).unlink(missing_ok=True)
    db.delete(removal)
    audit.record(db, NODE, "pixel data returned", series=removal.series_id)
