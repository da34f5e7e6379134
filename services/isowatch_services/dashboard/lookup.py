"""The row that a URL names."""

from typing import TypeVar

from flask import abort
from sqlalchemy.orm import Session

from isowatch_services.core.tables import Row

AnyRow = TypeVar("AnyRow", bound=Row)


def found(db: Session, table: type[AnyRow], row_id: int) -> AnyRow:
    return db.get(table, row_id) or abort(404)
