"""Bringing a backup back. Nothing is put in place before all of it has been verified."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy.exc import DBAPIError

from isowatch.errors import InputError
from isowatch.formats.files import file_digest
from isowatch_services.core.database import Database
from isowatch_services.core.node import Node
from isowatch_services.core.settings import Settings
from isowatch_services.core.store import Store, sync
from isowatch_services.core.trail import audit, chain_check
from isowatch_services.core.trail.chain import Chain
from isowatch_services.core.upkeep.backup import layout, rows
from isowatch_services.core.upkeep.backup.layout import BackupFolder

_NODE_FOLDERS = ("database", *layout.FOLDERS, "objects")


@dataclass
class Restored:
    snapshot: str
    files: int
    lost: list[str]  # the pool's files that are missing or damaged
    trail_faults: list[str]


def check(root: Path, name: str | None = None) -> Restored:
    folder, snapshot = _chosen(root, name)
    files, lost = _each_object(folder, snapshot, file_digest)
    return Restored(snapshot.name, files, lost, [])


def restore(
    settings: Settings, root: Path, actor: str, name: str | None = None, *, partly: bool = False
) -> Restored:
    """With `partly`, the node comes back even though some of the pool's files are lost."""
    folder, snapshot = _chosen(root, name)
    url = settings.database_url
    server = Database(url.get_secret_value()) if url else None
    _require_no_node(settings, server, snapshot)
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = settings.data_dir / ".restoring"
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(mode=0o700)
    try:
        store = Store(draft / "objects", 0)
        files, lost = _each_object(folder, snapshot, lambda path: _into(store, path))
        if lost and not partly:
            raise InputError(
                f"{len(lost)} of the backup's {files} files are missing or damaged, such as"
                f" {folder.pooled(lost[0])}. Nothing was restored; --partly restores the rest."
            )
        for damaged in lost:
            store.path(damaged).unlink(missing_ok=True)
        for part in layout.FOLDERS:
            (draft / part).mkdir(mode=0o700)
            layout.copy_folder(snapshot / part, draft / part)
        file = draft / ("" if server else "database") / layout.DATABASE
        layout.copy_file(snapshot / layout.DATABASE, file)
        layout.sync_folders(draft)
        with rows.opened(file) as saved:
            if server:
                rows.load(saved, server)
                server.engine.dispose()
        _put_in_place(settings, snapshot, draft)
    finally:
        shutil.rmtree(draft)

    node = Node(settings)
    with node.database.write() as db:
        audit.record(db, actor, "backup restored", snapshot=snapshot.name, lost_files=len(lost))
    faults = [fault.words for fault in chain_check.verify(node, actor).unexplained]
    node.database.engine.dispose()
    return Restored(snapshot.name, files, lost, faults)


def _chosen(root: Path, name: str | None) -> tuple[BackupFolder, Path]:
    folder = BackupFolder(root)
    snapshots = {snapshot.name: snapshot for snapshot in folder.snapshots()}
    if not snapshots:
        raise InputError(f"{root} holds no finished backup. Name the folder given to `backup`.")
    if name and name not in snapshots:
        raise InputError(f"There is no snapshot {name!r}. There are: {', '.join(snapshots)}.")
    snapshot = snapshots[name or max(snapshots)]
    expected, found = dict(layout.listed(snapshot / layout.SUMS)), layout.checksums_of(snapshot)
    if wrong := sorted({path for path, _ in expected.items() ^ found.items()}):
        raise InputError(
            f"{snapshot / wrong[0]} is not as it was saved. Choose another with --snapshot."
        )
    return folder, snapshot


def _each_object(
    folder: BackupFolder, snapshot: Path, read: Callable[[Path], str]
) -> tuple[int, list[str]]:
    """`read` gives a file's checksum. Returns their number, and the names of the bad ones."""
    total, lost = sum(1 for _ in layout.listed_objects(snapshot)), []
    for name, checksum in layout.shown(layout.listed_objects(snapshot), "Objects", "files", total):
        if not folder.pooled(name).is_file() or read(folder.pooled(name)) != checksum:
            lost.append(name)
    return total, lost


def _into(store: Store, path: Path) -> str:
    return layout.copy_file(path, store.path(path.name))


def _require_no_node(settings: Settings, server: Database | None, snapshot: Path) -> None:
    if any((settings.data_dir / name).exists() for name in _NODE_FOLDERS):
        raise InputError(
            f"{settings.data_dir} holds a node already. Move it away, or set another data_dir."
        )
    try:
        if server and rows.has_rows(server):
            raise InputError("database_url names a database that is in use. Name an empty one.")
    except DBAPIError as error:
        raise InputError(f"The database cannot be opened: {error.orig}") from error
    saved_key = Chain(snapshot / layout.AUDIT).key_file
    key = Chain(settings.audit.key_dir).key_file if settings.audit.key_dir else saved_key
    if key.exists() and key.read_bytes() != saved_key.read_bytes():
        raise InputError(f"{key} is another node's. Move it away, or set another audit.key_dir.")


def _put_in_place(settings: Settings, snapshot: Path, draft: Path) -> None:
    # A latest value that outlived the node stays, and shows the entries that the backup lacks.
    key_dir = settings.audit.key_dir or draft / "secrets"
    for file in (snapshot / layout.AUDIT).iterdir():
        if not (key_dir / file.name).exists():
            layout.copy_file(file, key_dir / file.name)
    sync(key_dir)
    for name in _NODE_FOLDERS:
        if (draft / name).exists():
            (draft / name).rename(settings.data_dir / name)
    sync(settings.data_dir)
