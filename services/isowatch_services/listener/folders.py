"""Watched folders. Their files are only read, and taken in again whenever they change."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NoReturn

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from isowatch.errors import InputError
from isowatch.formats.files import Skipped
from isowatch.formats.table_sets import TableSet, is_companion, is_table
from isowatch_services.core import jobs
from isowatch_services.core.importing import import_paths
from isowatch_services.core.intake import take_in_copy, take_in_dataset
from isowatch_services.core.keys import key_of
from isowatch_services.core.node import Node
from isowatch_services.core.tables import FolderFile

POLL_S = 0.5
SENDER = "watched folder"
_UNFINISHED = (".tmp", ".part", ".partial", ".filepart", ".crdownload")
_LITTER = ("thumbs.db", "desktop.ini", "dicomdir")
_OPENING_BYTES = 4096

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
            started_s = time.thread_time()
            self.poll()
            # A folder that nobody empties must not take the listener's time.
            time.sleep(max(POLL_S, min(5 * (time.thread_time() - started_s), 10)))

    def poll(self) -> None:
        """Take in what is new or changed, and has stood still since the poll before."""
        seen = {}
        for files, take in self._entries():
            key = key_of(str(files[0]))
            seen[key] = signature = _signature(files)
            if self._taken.get(key) != signature == self._last_seen.get(key):
                try:
                    self._take_or_show_as_failed(files[0], take)
                    self._remember(key, signature)
                except (OSError, SQLAlchemyError) as error:  # the file's name may be a patient's
                    log.error("A watched file will be tried again: %s", type(error).__name__)
        self._last_seen = seen

    def _entries(self) -> Iterator[tuple[list[Path], Callable[[], None]]]:
        """The files that are read together, and the call that takes them in."""
        for watched in self._node.settings.watched_folders:
            for folder, _, names in os.walk(watched):
                files = [Path(folder, name) for name in sorted(names) if _is_data(name.lower())]
                companions = [path for path in files if is_companion(path)]
                for path in files:
                    if is_companion(path) or not path.is_file():
                        continue
                    if is_table(path):
                        tables = TableSet.around(path, companions)
                        yield tables.files, partial(self._take_tables, tables)
                    else:
                        yield [path], partial(self._take_dicom, path)

    def _take_or_show_as_failed(self, path: Path, take: Callable[[], None]) -> None:
        try:
            take()
        except InputError as error:
            fault = str(error).encode(errors="backslashreplace").decode()  # a name of any bytes
            take_in_copy(self._node, path, SENDER, fault)

    def _take_dicom(self, path: Path) -> None:
        for outcome in list(import_paths(self._node, [path], SENDER)):
            if isinstance(outcome, Skipped):
                raise InputError(f"{outcome.path}: {outcome.reason}")

    def _take_tables(self, tables: TableSet) -> None:
        # A table that has grown is the same delivery; another saved under its name is not.
        with tables.events.open("rb") as file:
            identity = key_of(str(tables.events), file.read(_OPENING_BYTES).hex())
        receipt = take_in_dataset(self._node, tables.wrapped({}, identity), SENDER)
        jobs.start_now(self._node, receipt.series_id)
        jobs.publish_due(self._node)

    def _remember(self, key: str, signature: str) -> None:
        with self._node.database.write() as db:
            row = db.scalar(select(FolderFile).filter_by(path_key=key)) or FolderFile(path_key=key)
            row.signature = signature
            db.add(row)
        self._taken[key] = signature


def _is_data(name: str) -> bool:
    return not (name.startswith((".", "~")) or name.endswith(_UNFINISHED) or name in _LITTER)


def _signature(paths: list[Path]) -> str:
    marks = []
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            marks.append((path.name, status.st_size, status.st_mtime_ns))
    return key_of(marks)
