"""Files named by their content. Nothing that a sender wrote becomes part of a path."""

import errno
import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile

HEADER_SUFFIX = ".header"  # after a digest: what retention leaves of that object
_ABANDONED_AFTER_S = 6 * 3600


class Store:
    def __init__(self, root: Path, min_free_mb: int) -> None:
        self.root = root
        self.incoming = root / "incoming"  # on the same disk, so that keeping a file is a link
        self._min_free_mb = min_free_mb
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
        return shutil.disk_usage(self.root).free > self._min_free_mb * 2**20

    def require_room(self) -> None:
        if not self.has_room():
            raise OSError(errno.ENOSPC, f"Less than {self._min_free_mb} MB is free in {self.root}")

    @contextmanager
    def new_file(self) -> Iterator[Path]:
        """A private file in `incoming`, gone after the block unless it was kept."""
        with NamedTemporaryFile(dir=self.incoming) as file:
            yield Path(file.name)

    def keep(self, incoming: Path, digest: str) -> None:
        """Returns once the file would survive a power cut."""
        target = self.path(digest)
        sync(incoming)
        with suppress(FileExistsError):
            target.hardlink_to(incoming)
        sync(target.parent)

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


def sync(path: Path) -> None:
    """Of a file, its content; of a folder, the names in it."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
