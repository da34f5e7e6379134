"""Watched folders. Their files are only read, and taken in again whenever they change."""

import logging
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from isowatch.errors import InputError
from isowatch.formats.files import Skipped, is_table
from isowatch.formats.table_sets import TableSet, is_companion
from isowatch.keys import key_of
from isowatch_services.core import jobs
from isowatch_services.core.importing import import_paths
from isowatch_services.core.intake import take_in_copy, take_in_dataset
from isowatch_services.core.node import Node
from isowatch_services.core.tables import FolderFile
from isowatch_services.listener.pairing import Pairing, has_other_spots, mismatch, pairing_of

POLL_S = 0.5
PATIENCE_S = 60  # for the rest of a delivery whose files are being replaced
SENDER = "watched folder"
_UNFINISHED = (".tmp", ".part", ".partial", ".filepart", ".crdownload")
_LITTER = ("thumbs.db", "desktop.ini", "dicomdir")

log = logging.getLogger(__name__)


class FolderWatcher:
    def __init__(self, node: Node, patience_s: float = PATIENCE_S) -> None:
        self._node, self._patience_s = node, patience_s
        for folder in node.settings.watched_folders:
            if node.settings.data_dir.is_relative_to(folder):
                raise InputError(f"watched_folders: {folder} holds the node's own data_dir.")
            if not folder.is_dir():  # a share that is away must not stop the DICOM listener
                log.warning("The watched folder %s is not there.", folder)
        with node.database.read() as db:
            self._taken = {row.path_key: row for row in db.scalars(select(FolderFile))}
        self._first_seen_s: dict[tuple[str, str], float] = {}

    def run(self) -> NoReturn:
        while True:
            started_s = time.thread_time()
            self.poll()
            # A folder that nobody empties must not take the listener's time.
            time.sleep(max(POLL_S, min(5 * (time.thread_time() - started_s), 10)))

    def poll(self) -> None:
        """Take in what is new or changed, and has stood still since the poll before."""
        before, self._first_seen_s = self._first_seen_s, {}
        for path, tables in self._entries():
            key, signature = key_of(str(path)), _signature(tables.files if tables else [path])
            row = self._taken.get(key) or FolderFile(path_key=key, signature="", pairing={})
            if row.signature == signature:
                continue
            seen_s = self._first_seen_s[key, signature] = before.get(
                (key, signature), time.monotonic()
            )
            if (key, signature) not in before:
                continue
            try:
                may_wait = time.monotonic() - seen_s < self._patience_s
                if (pairing := self._take(path, tables, row.pairing, may_wait)) is not None:
                    self._remember(
                        FolderFile(id=row.id, path_key=key, signature=signature, pairing=pairing)
                    )
            except (OSError, SQLAlchemyError) as error:  # the file's name may be a patient's
                log.error("A watched file will be tried again: %s", type(error).__name__)

    def _entries(self) -> Iterator[tuple[Path, TableSet | None]]:
        for watched in self._node.settings.watched_folders:
            for folder, _, names in os.walk(watched):
                files = [Path(folder, name) for name in sorted(names) if _is_data(name.lower())]
                companions = [path for path in files if is_companion(path)]
                for path in files:
                    if not is_companion(path) and os.access(path, os.F_OK) and path.is_file():
                        yield path, TableSet.around(path, companions) if is_table(path) else None

    def _take(
        self, path: Path, tables: TableSet | None, taken: Pairing, may_wait: bool
    ) -> Pairing | None:
        """What to remember of the file; None to look at it again."""
        try:
            if tables:
                return self._take_tables(tables, taken, may_wait)
            for outcome in list(import_paths(self._node, [path], SENDER)):
                if isinstance(outcome, Skipped):
                    raise InputError(f"{outcome.path}: {outcome.reason}")
        except InputError as error:
            fault = str(error).encode(errors="backslashreplace").decode()  # a name of any bytes
            take_in_copy(self._node, path, SENDER, fault)
        return taken

    def _take_tables(self, tables: TableSet, taken: Pairing, may_wait: bool) -> Pairing | None:
        found = pairing_of(tables, bool(tables.delivery({}).patient_id))
        fault = mismatch(taken, found)
        if may_wait and (fault or has_other_spots(taken, found)):
            return None
        if fault:
            raise InputError(f"{tables.events.name} is not analysed: {fault}.")
        dataset = tables.wrapped({}, found["table"])
        if pairing_of(tables, bool(dataset.PatientID)) != found:  # replaced while it was read
            return None
        jobs.start_now(self._node, take_in_dataset(self._node, dataset, SENDER).series_id)
        jobs.publish_due(self._node)
        return found

    def _remember(self, row: FolderFile) -> None:
        with self._node.database.write() as db:
            row = db.merge(row)
        self._taken[row.path_key] = row


def _is_data(name: str) -> bool:
    return not (name.startswith((".", "~")) or name.endswith(_UNFINISHED) or name in _LITTER)


def _signature(paths: list[Path]) -> str:
    marks = []
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            marks.append((path.name, status.st_size, status.st_mtime_ns))
    return key_of(marks)
