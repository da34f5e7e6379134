"""Finding the files under a user's paths, zips included."""

import errno
import hashlib
import lzma
import os
import re
import shutil
import time
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import mkdtemp

MAX_ZIP_FILES = 200_000
MAX_ZIP_BYTES = 50 * 2**30

TABLE_ENDING = re.compile(r"\.(csv|tsv|csv\.gz|parquet)$", re.I)
ZIP_ERRORS = (
    *(zipfile.BadZipFile, lzma.LZMAError, zlib.error),
    *(EOFError, RuntimeError, OSError, ValueError),
)


@dataclass(frozen=True)
class FoundFile:
    name: str  # as the user knows it, such as `scans.zip/CT1.dcm`
    path: Path


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


class Unneeded(Skipped):
    """A file that belongs where it lies, such as a scan's calibration, and that nothing reads."""


def is_table(path: Path) -> bool:
    return bool(TABLE_ENDING.search(path.name))


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def find_files(
    paths: Iterable[Path], scratch: Path, *, keep_free_bytes: int = 0
) -> Iterator[FoundFile | Skipped]:
    """Every file at or under `paths`. Zips are unpacked into `scratch`.

    A lack of room there is no fault of the zip's, so it raises OSError.
    """
    for path in paths:
        files = sorted(f for f in path.rglob("*") if not f.is_dir()) if path.is_dir() else [path]
        for file in files:
            if not file.is_file():
                yield Skipped(str(file), "It is not a regular file.")
            elif file.suffix.lower() == ".zip":
                yield from _unpack(file, Path(mkdtemp(dir=scratch)), keep_free_bytes)
            else:
                yield FoundFile(str(file), file)


def _unpack(path: Path, folder: Path, keep_free_bytes: int) -> Iterator[FoundFile | Skipped]:
    try:
        archive = zipfile.ZipFile(path)
    except ZIP_ERRORS as error:
        yield Skipped(str(path), f"The zip cannot be opened: {error}.")
        return
    with archive:
        members = [member for member in archive.infolist() if not member.filename.endswith("/")]
        size = sum(member.file_size for member in members)
        if len(members) > MAX_ZIP_FILES or size > MAX_ZIP_BYTES:
            limits = f"{MAX_ZIP_FILES:,} files or {MAX_ZIP_BYTES >> 30} GiB"
            yield Skipped(str(path), f"The zip holds more than the limit of {limits}.")
            return
        if shutil.disk_usage(folder).free - size < keep_free_bytes:
            raise OSError(errno.ENOSPC, "There is no room to unpack the zip")
        seen: Counter[str] = Counter()
        for number, member in enumerate(members):
            seen[member.filename] += 1
            # A zip can hold a name twice, and neither may hide the other.
            copy = f"({seen[member.filename]})/" if seen[member.filename] > 1 else ""
            name = f"{path}/{copy}{member.filename}"
            unpacked = folder / str(number)  # a member's own name never becomes a path
            try:
                with archive.open(member) as source, unpacked.open("wb") as target:
                    shutil.copyfileobj(source, target)
                os.utime(unpacked, (time.mktime((*member.date_time, 0, 0, -1)),) * 2)
            except ZIP_ERRORS as error:
                if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                    raise
                yield Skipped(name, f"It cannot be unpacked: {error}.")
            else:
                yield FoundFile(name, unpacked)
