"""Watched folders. Their files are only read, and taken in again whenever they change."""

import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NoReturn

from sqlalchemy import select
from sqlalchemy.exc import SQLAlchemyError

from isowatch.errors import InputError
from isowatch.formats.files import FoundFile, Skipped, Unneeded, file_digest, is_table
from isowatch.formats.table_sets import TableSet, is_companion
from isowatch.formats.treatment_table import is_treatment_table
from isowatch.formats.vendor import kinds
from isowatch.formats.vendor.conversion import Converter, PatientError
from isowatch.formats.vendor.image import EndOfScanError
from isowatch.formats.vendor.scan_folder import ScanFolder
from isowatch.keys import key_of
from isowatch_services.core.importing import import_paths
from isowatch_services.core.intake import take_in_copy, take_in_dataset
from isowatch_services.core.node import Node
from isowatch_services.core.tables import FolderFile
from isowatch_services.core.upkeep.logs import kind_of
from isowatch_services.core.work import jobs
from isowatch_services.listener.pairing import Pairing, has_other_spots, mismatch, pairing_of

POLL_S = 0.5
PATIENCE_S = 60  # for the rest of a delivery or scan whose files are still being written
_AFTER_A_FAULT_S = 5
SENDER = "watched folder"
_UNFINISHED = (".tmp", ".part", ".partial", ".filepart", ".crdownload")
_LITTER = ("thumbs.db", "desktop.ini", "dicomdir", *kinds.SIDE_NAMES)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Entry:
    path: Path
    signature: str  # of the file and those that are read with it
    # Given what was remembered and whether it may wait: what to remember, or None to look again.
    take: Callable[[Pairing, bool], Pairing | None]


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
        # For one poll: the scans that wait, so that their other frames are not decoded in vain.
        self._waiting: set[ScanFolder] = set()
        self._failed: set[tuple[Path, str]] = set()  # and the faults that they have all reported
        self._obstacles: set[str] = set()  # each is logged once, and not for each file and poll

    def run(self) -> NoReturn:
        while True:
            started_s = time.thread_time()
            try:
                self.poll()
            except Exception:  # it must not take the DICOM ports with it
                log.exception("The watched folders cannot be read.")
                time.sleep(_AFTER_A_FAULT_S)
            # A folder that nobody empties must not take the listener's time.
            time.sleep(max(POLL_S, min(5 * (time.thread_time() - started_s), 10)))

    def poll(self) -> None:
        """Take in what is new or changed, and has stood still since the poll before."""
        before, self._first_seen_s = self._first_seen_s, {}
        self._waiting, self._failed = set(), set()
        logged, self._obstacles = self._obstacles, set()
        for entry in self._entries():
            row = self._row(entry.path)
            if row.signature == entry.signature:
                continue
            state = row.path_key, entry.signature
            seen_s = self._first_seen_s[state] = before.get(state, time.monotonic())
            if state not in before:
                continue
            try:
                may_wait = time.monotonic() - seen_s < self._patience_s
                pairing = self._take(entry, row.pairing, may_wait)
                if pairing is not None:
                    self._remember(entry.path, entry.signature, pairing)
            except (OSError, SQLAlchemyError) as error:
                self._obstacles.add(kind_of(error))
        for obstacle in sorted(self._obstacles - logged):
            log.error("Watched files will be tried again after %s.", obstacle)

    def _take(self, entry: _Entry, taken: Pairing, may_wait: bool) -> Pairing | None:
        try:
            return entry.take(taken, may_wait)
        except (OSError, SQLAlchemyError):
            raise
        except InputError as error:
            self._keep_as_failed(entry.path, str(error))
        except Exception as error:  # or no file behind it would ever be taken
            log.exception("A watched file cannot be read.")
            self._keep_as_failed(entry.path, f"{entry.path.name} cannot be read: {error!r}")
        return taken

    def _entries(self) -> Iterator[_Entry]:
        for watched in self._node.settings.watched_folders:
            in_scans: set[Path] = set()
            for place, subfolders, names in os.walk(watched):
                folder, plain = Path(place), {name: name.lower() for name in sorted(names)}
                if folder.parent in in_scans or any(n in kinds.SCAN_MARKS for n in plain.values()):
                    in_scans.add(folder)
                    subfolders[:] = [name for name in subfolders if name.lower() != "calibrations"]
                    plain = {n: low for n, low in plain.items() if not kinds.is_scan_litter(n)}
                yield from self._entries_of([folder / n for n in plain if _is_data(plain[n])])

    def _entries_of(self, files: list[Path]) -> Iterator[_Entry]:
        companions = [path for path in files if is_companion(path)]
        converter = Converter(needs_patient=True)
        side_signatures: dict[ScanFolder, str] = {}
        for path in files:
            if is_companion(path) or not (os.access(path, os.F_OK) and path.is_file()):
                continue
            if is_table(path):
                tables = TableSet.around(path, companions)
                yield _Entry(path, _signature(tables.files), partial(self._take_tables, tables))
            elif kind := kinds.kind_by_name(path.name):
                if kinds.is_air_scan(path):
                    continue
                file = FoundFile(str(path), path)
                scan = converter.scan_of(file, kind)
                if scan not in side_signatures:
                    side_signatures[scan] = _signature(f.path for f in scan.side_files.values())
                signature = key_of(_signature([path]), side_signatures[scan])
                yield _Entry(path, signature, partial(self._take_frames, converter, file, kind))
            else:
                yield _Entry(path, _signature([path]), partial(self._take_file, path))

    def _take_file(self, path: Path, taken: Pairing, _may_wait: bool) -> Pairing:
        for outcome in list(import_paths(self._node, [path], SENDER)):
            if isinstance(outcome, Skipped) and not isinstance(outcome, Unneeded):
                raise InputError(f"{outcome.path}: {outcome.reason}")
        return taken

    def _take_tables(self, tables: TableSet, taken: Pairing, may_wait: bool) -> Pairing | None:
        if is_treatment_table(tables.events):
            return self._take_file(tables.events, taken, may_wait)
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

    def _take_frames(
        self, converter: Converter, file: FoundFile, kind: str, taken: Pairing, may_wait: bool
    ) -> Pairing | None:
        scan = converter.scan_of(file, kind)
        if may_wait and (scan.lacks_side_file or scan in self._waiting):
            return None
        found = taken
        try:
            for image in converter.rt_images(file, kind):
                if may_wait and scan.faults:  # its side file may be half written, or the last one
                    self._waiting.add(scan)
                    return None
                found = self._pair_frame(scan, file, image.AcquisitionUID, taken)
                take_in_dataset(self._node, image, SENDER)
        except EndOfScanError:
            return taken
        except PatientError as error:
            if may_wait:
                self._waiting.add(scan)
                return None
            # Under the scan's first frame, so that it shows once and not for each frame.
            reason = f"The frames in {scan.folder} are not analysed. {error}"
            self._keep_as_failed((scan.members or [file])[0].path, reason)
            return taken
        except InputError as error:
            raise InputError(f"{file.name}: {error}") from error
        for fault in scan.faults:
            self._keep_as_failed(Path(fault.path), f"{fault.path}: {fault.reason}")
        return found

    def _pair_frame(
        self, scan: ScanFolder, file: FoundFile, scan_id: str, taken: Pairing
    ) -> Pairing:
        """Raises PatientError if only one of the scan and its `patient.toml` is new."""
        naming = scan.description.patient_id and scan.side_files[kinds.DESCRIPTION]
        # An exporter writes the same description anew for the same patient's next scan.
        description = key_of(_signature([naming.path]), file_digest(naming.path)) if naming else ""
        of_scan = {"scan": scan_id, "description": description}
        of_frame = {"frame": file_digest(file.path), "description": description}
        before = self._row(scan.folder).pairing
        if fault := mismatch(before, of_scan, "scan") or mismatch(taken, of_frame, "frame"):
            raise PatientError(f"Whose they are is in doubt: {fault}.")
        if before != of_scan:
            self._remember(scan.folder, "", of_scan)
        return of_frame

    def _keep_as_failed(self, path: Path, reason: str) -> None:
        fault = reason.encode(errors="backslashreplace").decode()  # a name of any bytes
        if (path, fault) not in self._failed:
            take_in_copy(self._node, path, SENDER, fault)
            self._failed.add((path, fault))

    def _row(self, path: Path) -> FolderFile:
        key = key_of(str(path))
        return self._taken.get(key) or FolderFile(path_key=key, signature="", pairing={})

    def _remember(self, path: Path, signature: str, pairing: Pairing) -> None:
        known = self._row(path)
        row = FolderFile(id=known.id, path_key=known.path_key, signature=signature, pairing=pairing)
        with self._node.database.write() as db:
            row = db.merge(row)
        self._taken[row.path_key] = row


def _is_data(name: str) -> bool:
    return not (name.startswith((".", "~")) or name.endswith(_UNFINISHED) or name in _LITTER)


def _signature(paths: Iterable[Path]) -> str:
    marks = []
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            marks.append((path.name, status.st_size, status.st_mtime_ns))
    return key_of(marks)
