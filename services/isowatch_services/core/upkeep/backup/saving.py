"""Making a backup. Only the store's files that the folder lacks are read."""

import fcntl
import heapq
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path

from sqlalchemy import case, false, func, null, select, union_all
from sqlalchemy.orm import Session

from isowatch.errors import InputError
from isowatch.formats.files import file_digest
from isowatch.formats.header import Role
from isowatch_services.core.node import Node
from isowatch_services.core.store import HEADER_SUFFIX, Store, is_intact, sync
from isowatch_services.core.tables import Output, Series, StoredObject, now
from isowatch_services.core.tables.courses import ChartReview
from isowatch_services.core.tables.upkeep import Removal
from isowatch_services.core.trail import audit
from isowatch_services.core.upkeep.backup import layout, rows
from isowatch_services.core.upkeep.backup.layout import BackupFolder
from isowatch_services.core.upkeep.retention import store_unchanging

MADE, INCOMPLETE = "backup made", "backup incomplete"
# Besides the objects, these name files in the store.
WRITTEN_FILES = (Output.digest, ChartReview.pdf_digest, ChartReview.dicom_digest)
_STAMP = "%Y%m%dT%H%M%SZ"


@dataclass
class Saved:
    snapshot: str = ""
    files: int = 0
    copied: int = 0
    copied_bytes: int = 0
    # In the node's store, with no good copy in the backup either:
    missing: list[str] = field(default_factory=list)
    damaged: list[str] = field(default_factory=list)


def back_up(
    node: Node,
    root: Path,
    actor: str,
    *,
    config: Path | None = None,
    keep: int | None = None,
    verify: bool = False,
) -> Saved:
    """`verify` reads back what the folder has already, and copies again what has decayed."""
    folder, saved = BackupFolder(root.resolve()), Saved()
    with _taken(node, folder) as draft:
        # The latest value may lag the database, but must never lead it.
        for file in (node.chain.key_file, node.chain.latest_file):
            with suppress(FileNotFoundError):
                layout.copy_file(file, draft / layout.AUDIT / file.name)
        with store_unchanging(node):
            rows.snapshot(node.database, draft / layout.DATABASE)
            # A file is in the store before a row names it, so all that the snapshot names is there.
            with rows.opened(draft / layout.DATABASE) as copy, copy.read() as db:
                _pool(db, node.store, folder, draft, saved, verify)
        for name in layout.FOLDERS:
            layout.copy_folder(node.settings.data_dir / name, draft / name)
        for file in (node.chain.key_file, node.chain.latest_file):
            (draft / "secrets" / file.name).unlink(missing_ok=True)
        if config:
            layout.copy_file(config, draft / "isowatch.toml")
        saved.snapshot = _seal(folder, draft).name
        is_whole = not (saved.missing or saved.damaged)
        if keep and is_whole:
            _prune(folder, keep)
    with node.database.write() as db:
        about = {"folder": str(folder.root), "snapshot": saved.snapshot, "files": saved.files}
        audit.record(db, actor, MADE if is_whole else INCOMPLETE, **about)
    return saved


@contextmanager
def _taken(node: Node, folder: BackupFolder) -> Iterator[Path]:
    """The folder for this run alone, and an empty draft of a snapshot in it."""
    root, snapshots = folder.root, folder.root / "snapshots"
    if root.is_relative_to(node.settings.data_dir.resolve()):
        raise InputError(f"{root} lies in the node's data_dir. Name a folder on another disk.")
    if not root.parent.is_dir():  # a share that is not mounted must not fill the local disk
        raise InputError(f"There is no folder {root.parent}.")
    if not snapshots.is_dir() and any(p.name != "lost+found" for p in root.glob("*")):
        raise InputError(f"{root} is neither empty nor a backup.")
    for private in (root, snapshots, folder.pool):
        private.mkdir(mode=0o700, exist_ok=True)
    key = node.chain.key()
    for last in folder.snapshots()[-1:]:
        if (last / layout.AUDIT / node.chain.key_file.name).read_bytes().strip() != key:
            raise InputError(f"{root} holds the backups of another node.")
    with (snapshots / ".lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another backup into {root} is running.") from None
        draft = snapshots / ".draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        yield draft


def _pool(
    db: Session, store: Store, folder: BackupFolder, draft: Path, saved: Saved, verify: bool
) -> None:
    earlier = _Names(*map(layout.listed_objects, folder.snapshots()[-1:]))
    with (draft / layout.OBJECTS).open("w") as listing:
        for name, is_named_by_content in _wanted(db, store):
            pooled, checksum = folder.pooled(name), earlier.checksum_of(name)
            if not pooled.exists():
                checksum = None
            elif checksum is None:  # from a run that was cut short, or an older snapshot
                checksum = file_digest(pooled)
                checksum = checksum if _fits(pooled, checksum, is_named_by_content) else None
            elif verify and file_digest(pooled) != checksum:
                checksum = None
            if checksum is None:
                if not store.path(name).exists():
                    saved.missing.append(name)
                    continue
                checksum = layout.copy_file(store.path(name), pooled)
                saved.copied += 1
                saved.copied_bytes += pooled.stat().st_size
                if not _fits(pooled, checksum, is_named_by_content):
                    saved.damaged.append(name)
                    continue
            listing.write(f"{checksum}  {name}\n")
            saved.files += 1


def _wanted(db: Session, store: Store) -> Iterator[tuple[str, bool]]:
    """The names, in order, and whether each is a digest that its content can be held to."""
    # NULL unless retention has marked the series; then, whether some of its files may be there.
    has_some = case((Removal.id.is_not(None), Removal.returned_at.is_not(None) | ~Removal.is_swept))
    objects = (
        select(StoredObject.digest, Series.role == Role.UNREADABLE, has_some)
        .join(Series, Series.id == StoredObject.series_id)
        .outerjoin(Removal, Removal.series_id == Series.id)
    )
    named = union_all(objects, *(select(c, false(), null()) for c in WRITTEN_FILES)).subquery()
    total, last = db.scalar(select(func.count()).select_from(named)), ""
    in_order = db.execute(select(named).order_by(named.c[0]).execution_options(yield_per=5000))
    for digest, is_unreadable, is_partial in layout.shown(in_order, "Objects", "files", total):
        if digest == last:
            continue
        last = digest
        if is_partial is None or (is_partial and store.path(digest).exists()):
            yield digest, not is_unreadable
        if is_partial is not None and store.header_path(digest).exists():
            yield digest + HEADER_SUFFIX, False


def _fits(path: Path, checksum: str, is_named_by_content: bool) -> bool:
    return not is_named_by_content or path.name == checksum or is_intact(path)


def _seal(folder: BackupFolder, draft: Path) -> Path:
    sums = layout.checksums_of(draft)
    (draft / layout.SUMS).write_text("".join(f"{sums[name]}  {name}\n" for name in sums))
    for name in (layout.SUMS, layout.OBJECTS, layout.DATABASE):
        sync(draft / name)
    for written in (*folder.pool.iterdir(), folder.pool):
        sync(written)
    layout.sync_folders(draft)
    moment = now()
    while (snapshot := draft.with_name(f"{moment:{_STAMP}}")).exists():
        moment += timedelta(seconds=1)
    draft.rename(snapshot)
    sync(snapshot.parent)
    return snapshot


def _prune(folder: BackupFolder, keep: int) -> None:
    """Drop the older snapshots, and the pool's files that only they named."""
    for snapshot in folder.snapshots()[:-keep]:
        shutil.rmtree(snapshot.rename(snapshot.with_name(".draft")))  # never half a snapshot
    needed = _Names(*map(layout.listed_objects, folder.snapshots()))
    for prefix in sorted(folder.pool.iterdir()):
        for path in sorted(prefix.iterdir()):
            if needed.checksum_of(path.name) is None:
                path.unlink()


class _Names:
    """Listings too long for memory, asked about in the order of their names."""

    def __init__(self, *listings: Iterator[tuple[str, str]]) -> None:
        self._entries = heapq.merge(*listings)
        self._next = next(self._entries, None)

    def checksum_of(self, name: str) -> str | None:
        while self._next and self._next[0] < name:
            self._next = next(self._entries, None)
        return self._next[1] if self._next and self._next[0] == name else None
