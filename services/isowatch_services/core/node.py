"""A node's settings, database, store and broker, opened together."""

import os
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import URL

from isowatch.errors import InputError
from isowatch_services.core.database import Database
from isowatch_services.core.settings import DEFAULT_FILE, Settings, load_settings
from isowatch_services.core.store import Store
from isowatch_services.core.trail.chain import Chain

if TYPE_CHECKING:
    from celery import Celery


class Node:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        url = settings.database_url
        self.database = Database(url.get_secret_value() if url else self._embedded_database())
        self.store = Store(settings.data_dir / "objects", settings.min_free_mb)
        self.database.upgrade()
        self.chain = Chain(settings.audit.key_dir or self.private_folder("secrets"))
        self.chain.guard(self.database.writers)

    def _embedded_database(self) -> URL:
        """Its folder is made before the store, so a store without one has its index elsewhere."""
        data_dir = self.settings.data_dir
        if (data_dir / "objects").is_dir() and not (data_dir / "database").is_dir():
            raise InputError(
                f"{data_dir} holds a node's objects but no database. Set database_url or"
                " ISOWATCH_DATABASE_URL as its services have it, or restore a backup."
            )
        file = self.private_folder("database") / "isowatch.sqlite"
        if not file.exists():  # closing an open database would drop this process's locks on it
            file.touch(0o600)
        return URL.create("sqlite", database=str(file))

    def private_folder(self, name: str) -> Path:
        """Closed to other users even where the operator made `data_dir` open to them."""
        folder = self.settings.data_dir / name
        folder.mkdir(mode=0o700, exist_ok=True)
        return folder

    @cached_property
    def celery(self) -> "Celery":
        from isowatch_services.core.work.broker import make_celery

        url = self.settings.broker_url
        return make_celery(
            url.get_secret_value() if url else None, self.settings.data_dir / "broker"
        )


def keep_files_private() -> None:
    """For a command that has a node's data: what it writes from here on may be a patient's."""
    os.umask(0o077)


def open_node(settings: Settings) -> Node:
    """As a command does."""
    keep_files_private()
    return Node(settings)


def node_exists(settings: Settings) -> bool:
    return bool(settings.database_url) or (settings.data_dir / "objects").is_dir()


def open_existing_node(config_path: Path | None) -> Node:
    """Run in the wrong folder, a command must not make an empty node and report success."""
    settings = load_settings(config_path)
    is_described = config_path or DEFAULT_FILE.exists() or "ISOWATCH_DATA_DIR" in os.environ
    if not (is_described or node_exists(settings)):
        raise InputError(f"There is no node in {settings.data_dir}. Name its file with --config.")
    return open_node(settings)
