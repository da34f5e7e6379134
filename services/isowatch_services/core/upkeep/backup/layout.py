"""A backup folder: a snapshot for each run, and one pool of the store's files that they share."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from isowatch.errors import InputError
from isowatch.formats.files import file_digest
from isowatch_services.core.store import sync

DATABASE = "isowatch.sqlite"
OBJECTS = "OBJECTS"  # the checksum and name of each of the pool's files that it needs, by name
SUMS = "SHA256SUMS"  # of the snapshot's own files
FOLDERS = ("secrets", "models")  # as in data_dir
AUDIT = "audit"
_LISTED = re.compile(r"([0-9a-f]{64})  (.+)\n")
_STORE_NAME = re.compile(r"[0-9a-f]{64}(\.header)?")

Item = TypeVar("Item")


@dataclass(frozen=True)
class BackupFolder:
    root: Path

    @property
    def pool(self) -> Path:
        return self.root / "objects"

    def pooled(self, name: str) -> Path:
        return self.pool / name[:2] / name

    def snapshots(self) -> list[Path]:
        """The oldest first. One gets its name only once it is whole."""
        return sorted((self.root / "snapshots").glob("[0-9]*Z"))


def listed(listing: Path) -> Iterator[tuple[str, str]]:
    """Each name, with its checksum."""
    with listing.open(errors="replace") as lines:
        for line in lines:
            if not (found := _LISTED.fullmatch(line)):
                raise InputError(f"{listing} is damaged.")
            yield found[2], found[1]


def listed_objects(snapshot: Path) -> Iterator[tuple[str, str]]:
    for name, checksum in listed(snapshot / OBJECTS):
        if not _STORE_NAME.fullmatch(name):
            raise InputError(f"{snapshot / OBJECTS} is damaged.")
        yield name, checksum


def checksums_of(snapshot: Path) -> dict[str, str]:
    files = (path for path in sorted(snapshot.rglob("*")) if path.is_file() and path.name != SUMS)
    return {str(path.relative_to(snapshot)): file_digest(path) for path in files}


def copy_file(source: Path, target: Path) -> str:
    """Its checksum. The copy is private, and has its name only once it is on the disk."""
    digest, draft = hashlib.sha256(), target.with_name(".partial")
    with source.open("rb") as reading:
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft.touch(0o600)
        with draft.open("wb") as writing:
            while piece := reading.read(2**20):
                digest.update(piece)
                writing.write(piece)
    sync(draft)
    draft.replace(target)
    return digest.hexdigest()


def copy_folder(source: Path, target: Path) -> None:
    for path in filter(Path.is_file, source.rglob("*")):
        copy_file(path, target / path.relative_to(source))


def sync_folders(root: Path) -> None:
    for folder in (root, *root.rglob("*/")):
        sync(folder)


def shown(items: Iterable[Item], doing: str, unit: str, total: int | None = None) -> Iterable[Item]:
    return tqdm(items, doing, total, unit=f" {unit}", delay=2, leave=False)
