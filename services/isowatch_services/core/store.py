"""Files named by their content. Nothing that a sender wrote becomes part of a path."""

import errno
import filecmp
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

from isowatch.formats.dicom import content_digest
from isowatch.formats.files import file_digest

HEADER_SUFFIX = ".header"  # after a digest: what retention leaves of that object
_ABANDONED_AFTER_S = 6 * 3600
_SYNCERS = ThreadPoolExecutor(64)


class Store:
    def __init__(self, root: Path, min_free_mb: int) -> None:
        self.root = root
        self.incoming = root / "incoming"  # on the same disk, so that keeping a file is a link
        self.min_free_bytes = min_free_mb << 20
        root.mkdir(mode=0o700, exist_ok=True)
        if not self.incoming.is_dir():
            for prefix in range(256):
                (root / f"{prefix:02x}").mkdir(mode=0o700, exist_ok=True)
            self.incoming.mkdir(mode=0o700, exist_ok=True)
            sync(root)
            sync(root.parent)

    def path(self, digest: str) -> Path:
        return self.root / digest[:2] / digest

    def header_path(self, digest: str) -> Path:
        return self.path(digest + HEADER_SUFFIX)

    def has_room(self) -> bool:
        """Stop short of a full disk, so that the database can still record the work in hand."""
        return shutil.disk_usage(self.root).free > self.min_free_bytes

    def require_room(self) -> None:
        if not self.has_room():
            least_mb = self.min_free_bytes >> 20
            raise OSError(errno.ENOSPC, f"Less than {least_mb} MB is free in {self.root}")

    @contextmanager
    def new_file(self) -> Iterator[Path]:
        """A private file in `incoming`, gone after the block unless it was kept."""
        with NamedTemporaryFile(dir=self.incoming) as file:
            yield Path(file.name)

    def keep(self, incoming: Path, digest: str) -> None:
        """Returns once the file would survive a power cut."""
        sync(incoming)
        sync(self.link(incoming, digest).parent)

    def link(self, synced: Path, digest: str) -> Path:
        """Give a file its name, which lasts once its folder is synced. It mends a damaged copy."""
        target = self.path(digest)
        try:
            target.hardlink_to(synced)
        except FileExistsError:
            if not (filecmp.cmp(synced, target, shallow=False) or is_intact(target)):
                spare = synced.with_name(f"{synced.name}.spare")
                spare.hardlink_to(synced)
                spare.replace(target)
        return target

    def keep_bytes(self, content: bytes) -> str:
        digest = hashlib.sha256(content).hexdigest()
        with self.new_file() as path:
            path.write_bytes(content)
            self.keep(path, digest)
        return digest

    def sweep(self) -> None:
        """Remove what broken transfers left. None of it was acknowledged."""
        for path in self.incoming.iterdir():
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < time.time() - _ABANDONED_AFTER_S:
                    (shutil.rmtree if path.is_dir() else os.unlink)(path)


def is_intact(path: Path) -> bool:
    """Whether its name is the digest of its data set, as if received, or of all of it."""
    for digest_of in (content_digest, file_digest):
        with suppress(Exception):  # pydicom raises whatever its parser trips on
            if digest_of(path) == path.name:
                return True
    return False


def sync(path: Path) -> None:
    """Of a file, its content; of a folder, the names in it."""
    _sync_and_close(os.open(path, os.O_RDONLY))


def start_sync(path: Path) -> Future[None]:
    # Opened here: the thread would wait for the GIL again after each call that it makes.
    return _SYNCERS.submit(_sync_and_close, os.open(path, os.O_RDONLY))


def _sync_and_close(descriptor: int) -> None:
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
