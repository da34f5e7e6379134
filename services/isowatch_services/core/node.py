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
        os.umask(0o077)  # whatever a process writes from here on may be a patient's
        settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.store = Store(settings.data_dir / "objects", settings.min_free_mb)
        if settings.database_url:
            self.database = Database(settings.database_url.get_secret_value())
        else:
            file = self.private_folder("database") / "isowatch.sqlite"
            self.database = Database(URL.create("sqlite", database=str(file)))
        self.database.upgrade()
        self.chain = Chain(settings.audit.key_dir or self.private_folder("secrets"))
        self.chain.guard(self.database.writers)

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


def node_exists(settings: Settings) -> bool:
    return bool(settings.database_url) or (settings.data_dir / "objects").is_dir()


def open_existing_node(config_path: Path | None) -> Node:
    """Run in the wrong folder, a command must not make an empty node and report success."""
    settings = load_settings(config_path)
    is_described = config_path or DEFAULT_FILE.exists() or "ISOWATCH_DATA_DIR" in os.environ
    if not (is_described or node_exists(settings)):
        raise InputError(f"There is no node in {settings.data_dir}. Name its file with --config.")
    return Node(settings)
