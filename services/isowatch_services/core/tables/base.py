"""What every table is built on."""

from datetime import UTC, datetime
from typing import Any, ClassVar

from pydantic import TypeAdapter
from sqlalchemy import JSON, DateTime, Dialect, MetaData, Text
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column
from sqlalchemy.types import TypeDecorator

from isowatch.formats.header import Header

_HEADER = TypeAdapter(Header)


def now() -> datetime:
    return datetime.now(UTC)


class UtcTime(TypeDecorator[datetime]):
    """SQLite keeps no time zone, so both databases hold plain UTC."""

    impl = DateTime
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC).replace(tzinfo=None)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.replace(tzinfo=UTC)


class HeaderJson(TypeDecorator[Header]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Header | None, dialect: Dialect) -> str | None:
        return None if value is None else _HEADER.dump_json(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Header | None:
        return None if value is None else _HEADER.validate_json(value)


class Row(DeclarativeBase):
    # Named constraints can be altered later, on SQLite too.
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(column_0_label)s",
            "uq": "uq_%(table_name)s_%(column_0_N_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar = {
        str: Text,
        datetime: UtcTime,
        Header: HeaderJson,
        dict[str, Any]: JSON,
        list[str]: JSON,
    }

    id: Mapped[int] = mapped_column(primary_key=True, sort_order=-1)
