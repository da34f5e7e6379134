"""The DICOM objects under a user's paths, grouped into series."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tqdm import tqdm

from isowatch.errors import InputError
from isowatch.formats.dicom import content_digest
from isowatch.formats.files import FoundFile, Skipped, find_files
from isowatch.formats.header import Header, read_header


@dataclass(frozen=True)
class DicomFile:
    name: str
    path: Path
    digest: str
    header: Header


def find_objects(paths: Iterable[Path], scratch: Path) -> Iterator[DicomFile | Skipped]:
    for found in tqdm(find_files(paths, scratch), "Reading", unit=" files", delay=2, leave=False):
        yield _open(found) if isinstance(found, FoundFile) else found


def _open(found: FoundFile) -> DicomFile | Skipped:
    try:
        header = read_header(found.path)
        return DicomFile(found.name, found.path, content_digest(found.path), header)
    except (InputError, OSError) as error:
        return Skipped(found.name, str(error))


def group_series(files: Iterable[DicomFile]) -> list[list[DicomFile]]:
    """Two patients never share a series, even under one UID."""
    series = defaultdict(list)
    for file in files:
        header = file.header
        series[header.issuer, header.patient_id, header.series_uid, header.role].append(file)
    return list(series.values())


def latest_versions(files: Iterable[DicomFile]) -> list[DicomFile]:
    """Of files that share a SOP Instance UID, the last; in an order that ignores arrival."""
    by_uid = {file.header.sop_uid: file for file in files}
    return [by_uid[sop_uid] for sop_uid in sorted(by_uid)]
