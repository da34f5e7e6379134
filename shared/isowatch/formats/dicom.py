"""Reading DICOM files as machines really write them."""

import hashlib
import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import BinaryIO

import pydicom
from pydicom import Dataset, uid
from pydicom.filereader import read_dataset, read_preamble
from pydicom.tag import Tag
from pydicom.valuerep import DT

from isowatch.errors import InputError

MAX_INFLATED_BYTES = 2**28  # of a deflated object, which pydicom holds in memory whole
_BULK_BYTES = 2**24  # such as list-mode data, which a header does not need
_SYNTAX_BY_ENCODING = {  # (implicit VR, little endian)
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_FIRST_YEAR = 1880  # anonymisers write year 1, or 1800
_tag_of = cache(Tag)


def read_dicom(path: Path, *, pixels: bool = True, defer_bytes: int | None = None) -> Dataset:
    """Read a file with or without preamble and transfer syntax.

    A value longer than `defer_bytes` is read only when it is used.
    """
    try:
        _refuse_oversized_deflation(path)
        defer_size = defer_bytes if pixels else _BULK_BYTES
        dataset = pydicom.dcmread(path, defer_size, stop_before_pixels=not pixels, force=True)
        if "TransferSyntaxUID" not in dataset.file_meta:
            implicit, little = dataset.original_encoding
            dataset.file_meta.TransferSyntaxUID = _SYNTAX_BY_ENCODING[bool(implicit), bool(little)]
    except Exception as error:  # pydicom raises whatever its parser trips on
        if isinstance(error, OSError) and error.errno:
            raise  # the disk's fault, not the file's
        raise InputError(f"It cannot be read as DICOM: {error}") from error
    return dataset


@contextmanager
def naming_damage(part: str = "DICOM header") -> Iterator[None]:
    """pydicom converts a value when it is first used, so a file that was read can still trip it."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or (isinstance(error, OSError) and error.errno):
            raise
        raise InputError(f"Its {part} is damaged: {error}") from error


def content_digest(path: Path) -> str:
    """SHA-256 of the data set alone: its file meta differs with each program that saves it."""
    with path.open("rb") as file:
        _read_file_meta(file)
        return hashlib.file_digest(file, "sha256").hexdigest()


def _read_file_meta(file: BinaryIO) -> Dataset:
    read_preamble(file, force=True)
    return read_dataset(file, False, True, stop_when=lambda tag, _vr, _length: tag >> 16 != 2)


def _refuse_oversized_deflation(path: Path) -> None:
    deflated = uid.DeflatedExplicitVRLittleEndian
    with path.open("rb") as file:
        if deflated.encode() not in file.read(4096):  # far quicker than parsing, for every slice
            return
        file.seek(0)
        if _read_file_meta(file).get("TransferSyntaxUID") != deflated:
            return
        inflater, size = zlib.decompressobj(-zlib.MAX_WBITS), 0
        while piece := file.read(2**14):
            if (size := size + len(inflater.decompress(piece))) > MAX_INFLATED_BYTES:
                raise ValueError(f"it inflates past the limit of {MAX_INFLATED_BYTES >> 20} MiB.")


def text(dataset: Dataset, keyword: str) -> str:
    """An attribute as text; empty where it is absent."""
    tag = _tag_of(keyword)  # each slice comes here twenty times, and `get` is slow
    value = dataset[tag].value if tag in dataset.keys() else None  # noqa: SIM118
    if isinstance(value, pydicom.multival.MultiValue | list):
        value = "\\".join(map(str, value))
    return "" if value is None else str(value).replace("\0", "").strip()


def numbers(dataset: Dataset, keyword: str) -> list[float]:
    """Empty unless every value is a finite number."""
    with suppress(ValueError):
        values = [float(part) for part in text(dataset, keyword).split("\\")]
        if all(map(math.isfinite, values)):
            return values
    return []


def moment(dataset: Dataset, stage: str) -> datetime | None:
    """From `<stage>Date` and `<stage>Time`, on the machine's own clock."""
    day = text(dataset, f"{stage}Date")
    found = wall_time(day + text(dataset, f"{stage}Time")) if day else None
    return found if found and found.year >= _FIRST_YEAR else None


def wall_time(stamp: str) -> datetime | None:
    """A date and time in DICOM's spelling, without its zone."""
    with suppress(ValueError):
        if found := DT(stamp.replace(":", "")):
            return datetime.combine(found.date(), found.time())
    return None
