"""The database as one SQLite file, whichever kind the node has, and back into either kind."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sqlalchemy import URL, Connection, func, insert, inspect, select, table

from isowatch_services.core.database import Database
from isowatch_services.core.tables import Row
from isowatch_services.core.upkeep.backup.layout import shown

_BATCH = 2000


@contextmanager
def opened(file: Path) -> Iterator[Database]:
    """At this version's schema. Afterwards it is one file, which a read-only disk can hold."""
    database = Database(URL.create("sqlite", database=str(file)))
    try:
        database.upgrade()
        yield database
    finally:
        database.engine.dispose()
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("PRAGMA journal_mode = DELETE")


def snapshot(database: Database, file: Path) -> None:
    """As it stands at one moment. No writer has to wait."""
    file.touch(0o600)
    if database.engine.dialect.name == "sqlite":
        with closing(database.engine.raw_connection()) as source:
            source.cursor().execute("VACUUM INTO ?", [str(file)])
        return
    with database.engine.connect() as reading, opened(file) as copy, copy.engine.begin() as writing:
        _copy(reading.execution_options(isolation_level="REPEATABLE READ"), writing)


def has_rows(database: Database) -> bool:
    with database.engine.connect() as connection:
        names = Row.metadata.tables.keys() & inspect(connection).get_table_names()
        return any(connection.scalar(select(1).select_from(table(n)).limit(1)) for n in names)


def load(source: Database, target: Database) -> None:
    """Into one without rows: all of it, or nothing."""
    target.upgrade()
    with source.engine.connect() as reading, target.engine.begin() as writing:
        _copy(reading, writing)
        if target.engine.dialect.name == "postgresql":
            for one in Row.metadata.sorted_tables:
                sequence = func.pg_get_serial_sequence(one.name, "id")
                writing.execute(select(func.setval(sequence, func.max(one.c.id))))


def _copy(reading: Connection, writing: Connection) -> None:
    if writing.dialect.name == "sqlite":
        writing.exec_driver_sql("PRAGMA defer_foreign_keys = ON")
    for one in shown(Row.metadata.sorted_tables, "Database", "tables"):
        in_order = select(one).order_by(*one.primary_key).execution_options(yield_per=_BATCH)
        for rows in reading.execute(in_order).mappings().partitions():
            writing.execute(insert(one), [dict(row) for row in rows])
