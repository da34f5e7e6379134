"""Transactions that behave alike on SQLite and PostgreSQL, and the schema's upgrade."""

import weakref
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sqlalchemy import URL, Connection, create_engine, event, func, inspect, make_url, select, text
from sqlalchemy.exc import ArgumentError, DBAPIError
from sqlalchemy.orm import Session, sessionmaker

from isowatch.errors import InputError
from isowatch.keys import key_of

if TYPE_CHECKING:
    from alembic.config import Config

_MIGRATIONS = Path(__file__).parent / "migrations"
_SQLITE_PRAGMAS = ("journal_mode = WAL", "synchronous = FULL", "foreign_keys = ON")
_WAIT_S = 30


class Database:
    def __init__(self, url: str | URL) -> None:
        try:
            url = make_url(url)
        except (ArgumentError, ValueError):
            raise InputError("database_url must look like postgresql://user@host/name.") from None
        backend = url.get_backend_name()
        if backend == "sqlite":
            options: dict[str, Any] = {"connect_args": {"timeout": _WAIT_S}}
        elif backend in ("postgresql", "postgres"):
            url = url.set(drivername="postgresql+psycopg")
            options = {"connect_args": {"connect_timeout": 5}, "pool_pre_ping": True}
        else:
            raise InputError(f"database_url must name PostgreSQL or SQLite, not {backend}.")
        # Parameters hold patients' names, and errors end in the log.
        self.engine = create_engine(url, hide_parameters=True, max_overflow=40, **options)
        weakref.finalize(self, self.engine.dispose)  # at exit too, so that SQLite folds its log in
        if backend == "sqlite":
            event.listen(self.engine, "connect", _set_up_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        else:
            event.listen(self.engine, "connect", _set_up_postgresql)
        writing = self.engine.execution_options(writes=True)
        self._readers = sessionmaker(self.engine)
        self.writers = sessionmaker(writing, expire_on_commit=False)

    def read(self) -> Session:
        return self._readers()

    def write(self) -> AbstractContextManager[Session]:
        """Commits at the end of the block. On SQLite it shuts out other writers: keep it short."""
        return self.writers.begin()

    def upgrade(self) -> None:
        try:
            if not self._is_current():
                self._migrate()
        except DBAPIError as error:
            raise InputError(f"The database cannot be opened: {error.orig}") from error

    def _is_current(self) -> bool:
        """Without Alembic, whose import would slow every command, and without a write lock."""
        newest = max(path.name for path in _MIGRATIONS.glob("versions/[0-9]*.py")).partition("_")[0]
        with self.engine.connect() as connection:
            if not inspect(connection).has_table("alembic_version"):
                return False
            found: str = connection.scalar(text("SELECT version_num FROM alembic_version"))
        return found == newest

    def _migrate(self) -> None:
        from alembic import command
        from alembic.util import CommandError

        try:
            with self.engine.execution_options(writes=True).connect() as connection:
                if self.engine.dialect.name == "sqlite":
                    # It alters a table by making it anew, which rows that refer to it would forbid.
                    connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
                    connection.detach()
                with Session(connection) as db, db.begin():
                    lock(db, "schema")
                    command.upgrade(migration_config(db.connection()), "head")
        except CommandError as error:
            raise InputError(
                f"The database was written by a newer isowatch; upgrade this one. ({error})"
            ) from error


def migration_config(connection: Connection) -> "Config":
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    return config


def lock(db: Session, *name: str) -> None:
    """Hold `name` until the transaction ends. A SQLite writer already holds everything."""
    if db.get_bind().dialect.name == "postgresql":
        db.execute(select(func.pg_advisory_xact_lock(int(key_of(*name)[:15], 16))))


def _set_up_sqlite(connection: Any, _record: object) -> None:
    connection.isolation_level = None  # transactions begin below
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _set_up_postgresql(connection: Any, _record: object) -> None:
    # Compiling an overestimated index lookup takes a hundred times as long as running it.
    connection.execute("SET jit = off")
    connection.commit()


def _begin_sqlite(connection: Connection) -> None:
    # A reader that turns writer fails at once if another has written, so lock from the start.
    writes = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")
