"""The index's objects as the files that the pipeline reads."""

from collections import defaultdict

from sqlalchemy import ColumnElement, select
from sqlalchemy.orm import Session

from isowatch.formats.header import Header
from isowatch.formats.inventory import DicomFile, latest_versions
from isowatch.keys import key_of
from isowatch.pipeline.routes import RELATED_ROLES
from isowatch_services.core.store import Store
from isowatch_services.core.tables import Series, StoredObject


def series_files(db: Session, store: Store, series_id: int) -> list[DicomFile]:
    return files_by_series(db, store, Series.id == series_id).get(series_id, [])


def context_files(db: Session, store: Store, header: Header) -> list[DicomFile]:
    """What the patient has that an analysis of another series may draw on."""
    by_series = files_by_series(
        db,
        store,
        Series.patient_key == key_of(header.patient_id),
        Series.role.in_(RELATED_ROLES),
        Series.withdrawn_at.is_(None),
    )
    files = latest_versions(file for _, files in sorted(by_series.items()) for file in files)
    return [file for file in files if file.header.issuer == header.issuer]


def files_by_series(
    db: Session, store: Store, *conditions: ColumnElement[bool]
) -> dict[int, list[DicomFile]]:
    rows = db.execute(
        select(StoredObject.series_id, StoredObject.digest, StoredObject.header)
        .join(Series)
        .where(*conditions)
        .order_by(StoredObject.received_at, StoredObject.id)
    )
    files = defaultdict(list)
    for series_id, digest, header in rows:
        files[series_id].append(DicomFile(digest, store.path(digest), digest, header))
    return {series_id: latest_versions(versions) for series_id, versions in files.items()}
