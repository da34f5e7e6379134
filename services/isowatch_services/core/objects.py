"""The index's objects as the files that the pipeline reads."""

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from isowatch.formats.header import Header
from isowatch.formats.inventory import DicomFile, latest_versions
from isowatch.keys import key_of
from isowatch.pipeline.routes import RELATED_ROLES
from isowatch_services.core.store import Store
from isowatch_services.core.tables import Series, StoredObject


def series_files(db: Session, store: Store, series_id: int) -> list[DicomFile]:
    return _files(db, store, Series.id == series_id)


def context_files(db: Session, store: Store, header: Header) -> list[DicomFile]:
    """What the patient has that an analysis of another series may draw on."""
    files = _files(
        db,
        store,
        Series.patient_key == key_of(header.patient_id),
        Series.role.in_(RELATED_ROLES),
        Series.withdrawn_at.is_(None),
    )
    return [file for file in files if file.header.issuer == header.issuer]


def _files(db: Session, store: Store, *conditions: ColumnElement[bool]) -> list[DicomFile]:
    rows = db.execute(
        select(StoredObject.digest, StoredObject.header)
        .join(Series)
        .where(*conditions)
        .order_by(StoredObject.received_at, StoredObject.id)
    )
    return latest_versions(
        DicomFile(digest, store.path(digest), digest, header) for digest, header in rows
    )
