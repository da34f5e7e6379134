"""The DICOM objects under a user's paths, grouped into series."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from tqdm import tqdm

from isowatch.errors import InputError
from isowatch.formats.dicom import content_digest
from isowatch.formats.files import FoundFile, Skipped, find_files
from isowatch.formats.header import Header, Role, read_header

_ANALYSED_ALONE = (Role.COMPTON, Role.PGT, Role.UNREADABLE)
_FEWEST_SLICES = 10

Item = TypeVar("Item")


@dataclass(frozen=True)
class DicomFile:
    name: str
    path: Path
    digest: str
    header: Header


def find_objects(paths: Iterable[Path], scratch: Path) -> Iterator[DicomFile | Skipped]:
    for found in with_progress(find_files(paths, scratch), "Reading"):
        yield open_object(found) if isinstance(found, FoundFile) else found


def with_progress(files: Iterable[Item], doing: str) -> Iterable[Item]:
    return tqdm(files, doing, unit=" files", delay=2, leave=False)


def open_object(found: FoundFile) -> DicomFile | Skipped:
    try:
        header = read_header(found.path)
        return DicomFile(found.name, found.path, content_digest(found.path), header)
    except (InputError, OSError) as error:
        return Skipped(found.name, str(error))


def series_identity(header: Header) -> tuple[str, ...]:
    """Two patients never share a series, even under one UID."""
    alone = header.sop_uid if header.role in _ANALYSED_ALONE else ""
    return header.issuer, header.patient_id, header.series_uid, header.role, alone


def looks_whole(headers: Sequence[Header]) -> bool:
    """Whether these objects of one series could be all of it. It is never proof."""
    if headers[0].role in _ANALYSED_ALONE:
        return True
    if sum(header.frames for header in headers) < _FEWEST_SLICES:
        return False
    positions_mm = sorted({h.position_mm for h in headers if h.position_mm is not None})
    steps_mm = [upper - lower for lower, upper in pairwise(positions_mm)]
    return not steps_mm or max(steps_mm) < 1.5 * min(steps_mm)


def group_series(files: Iterable[DicomFile]) -> list[list[DicomFile]]:
    series = defaultdict(list)
    for file in files:
        series[series_identity(file.header)].append(file)
    return list(series.values())


def latest_versions(files: Iterable[DicomFile]) -> list[DicomFile]:
    """Of files that share a SOP Instance UID, the last; in an order that ignores arrival."""
    by_uid = {file.header.sop_uid: file for file in files}
    return [by_uid[sop_uid] for sop_uid in sorted(by_uid)]
