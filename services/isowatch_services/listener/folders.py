"""Watched folders. Their files are only read, and taken in again whenever they change."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from isowatch.errors import InputError
from isowatch.formats.files import Skipped
from isowatch_services.core.importing import import_paths
from isowatch_services.core.intake import take_in_copy
from isowatch_services.core.keys import key_of
from isowatch_services.core.node import Node
from isowatch_services.core.tables import FolderFile

POLL_S = 0.5
SENDER = "watched folder"
_UNFINISHED = (".tmp", ".part", ".partial", ".filepart", ".crdownload")
_LITTER = ("thumbs.db", "desktop.ini", "dicomdir")

log = logging.getLogger(__name__)


class FolderWatcher:
    def __init__(self, node: Node) -> None:
        self._node = node
        for folder in node.settings.watched_folders:
            if not folder.is_dir():
                raise InputError(f"watched_folders: {folder} is not a folder.")
            if node.settings.data_dir.is_relative_to(folder):
                raise InputError(f"watched_folders: {folder} holds the node's own data_dir.")
        with node.database.read() as db:
            self._taken = {row.path_key: row.signature for row in db.scalars(select(FolderFile))}
        self._last_seen: dict[str, str] = {}

    def run(self) -> NoReturn:
        while True:
            started_s = time.process_time()
            self.poll()
            # A folder that nobody empties must not take the listener's time.
            time.sleep(max(POLL_S, min(5 * (time.process_time() - started_s), 10)))

    def poll(self) -> None:
        """Take in each new or changed file that has stood still since the poll before."""
        seen = {}
        for path in self._files():
            key = key_of(str(path))
            seen[key] = signature = _signature([path])
            if self._taken.get(key) != signature == self._last_seen.get(key):
                try:
                    self._take(path)
                    self._remember(key, signature)
                except (OSError, SQLAlchemyError) as error:  # the file's name may be a patient's
                    log.error("A watched file will be tried again: %s", type(error).__name__)
        self._last_seen = seen

    def _files(self) -> Iterator[Path]:
        for folder in self._node.settings.watched_folders:
            with suppress(FileNotFoundError):  # a folder removed during the walk
                for path in folder.rglob("*"):
                    name = path.name.lower()
                    litter = name.startswith((".", "~")) or name in _LITTER
                    if not (litter or name.endswith(_UNFINISHED)) and path.is_file():
                        yield path

    def _take(self, path: Path) -> None:
        outcomes = list(import_paths(self._node, [path], SENDER))
        if faults := [o for o in outcomes if isinstance(o, Skipped)]:
            fault = f"{faults[0].path}: {faults[0].reason}"
            take_in_copy(self._node, path, SENDER, fault)

    def _remember(self, key: str, signature: str) -> None:
        with self._node.database.write() as db:
            row = db.scalar(select(FolderFile).filter_by(path_key=key)) or FolderFile(path_key=key)
            row.signature = signature
            db.add(row)
        self._taken[key] = signature


def _signature(paths: list[Path]) -> str:
    marks = []
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            marks.append((path.name, status.st_size, status.st_mtime_ns))
    return key_of(marks)
