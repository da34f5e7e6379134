"""A site's scans with their true regions: a folder for each region, or a table of labels."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from tqdm import tqdm

from isowatch.errors import InputError
from isowatch.formats.files import Skipped
from isowatch.formats.inventory import find_objects
from isowatch.formats.tables import Column, read_table
from isowatch.formats.volumes import find_scans
from isowatch.geometry.anatomy import Region
from isowatch.geometry.volume import Volume

LABELS_FILE = "labels.csv"
MAX_LABELS = 100_000
LABEL_COLUMNS = (
    Column("path", "text"),
    Column("region", "text"),
    Column("patient_id", "text", required=False, gaps=True),
)
# Ours, and the paper's in full and for short, with only their letters.
_REGION_NAMES = {
    name: region
    for region, names in {
        Region.HEAD_NECK: ("headneck", "hn"),
        Region.THORAX_ABDOMEN: ("thoraxabdomen", "thoracicabdominal", "ta"),
        Region.PELVIS: ("pelvis", "pl"),
        Region.EXTREMITY: ("extremity", "extremities", "ex"),
    }.items()
    for name in names
}
_CHOICES = ", ".join(Region)


@dataclass(frozen=True)
class LabelledScan:
    name: str
    patient_id: str
    region: Region
    load: Callable[[], Volume]  # raises InputError for a scan that cannot be read


def read_labelled_scans(path: Path) -> list[LabelledScan]:
    """List the scans without decoding them. One that is missing or damaged fails when loaded."""
    if (path / LABELS_FILE).is_file():
        path = path / LABELS_FILE
    scans = list(_from_folders(path) if path.is_dir() else _from_table(path))
    if not scans:
        raise InputError(
            f"{path} holds no labelled scans. Give it a {LABELS_FILE}, or put the scans in"
            f" folders named {_CHOICES}."
        )
    return scans


def _region_named(name: str) -> Region | None:
    words = re.findall(r"[^\W_]+", name.lower())
    return _REGION_NAMES.get("".join(word for word in words if word != "and"))


def _from_table(table: Path) -> Iterator[LabelledScan]:
    rows: dict[Path, tuple[Region, str]] = {}
    entries = cache(_entries_by_plain_name)
    for line, row in read_table(table, LABEL_COLUMNS, max_rows=MAX_LABELS).iterrows():
        region = _region_named(row["region"])
        if region is None:
            raise InputError(
                f"{table.name}, line {line}: the region is {row['region']!r}."
                f" Write one of {_CHOICES}."
            )
        path = _as_on_disk(table.parent / row["path"].replace("\\", "/"), entries)
        patient_id = "" if pd.isna(row.get("patient_id")) else _plain(row["patient_id"])
        earlier, _ = rows.setdefault(path, (region, patient_id))
        if earlier != region:
            raise InputError(
                f"{table.name}, line {line}: {row['path']} is {region} here and {earlier} above."
                " Keep one."
            )
    for path, (region, patient_id) in tqdm(rows.items(), "Finding scans", unit="row", delay=1):
        name = _short_name(path, table.parent)
        scans = _scans_under(path, table.parent, region, name) if path.exists() else []
        if patient_id:  # it outranks the headers, which an anonymiser may have made all alike
            scans = [replace(scan, patient_id=patient_id) for scan in scans]
        reason = "It holds no CT series and no NIfTI file." if path.exists() else "It is missing."
        yield from scans or [_unreadable(name, patient_id or name, region, reason)]


def _as_on_disk(path: Path, entries: Callable[[Path], dict[str, list[Path]]]) -> Path:
    """A path typed on Windows or macOS may differ in letter case and in how accents are coded."""
    if path.exists() or path == path.parent:
        return path
    alike = entries(_as_on_disk(path.parent, entries)).get(_plain(path.name).casefold(), [])
    exact = [entry for entry in alike if entry.name == path.name]
    return (exact or alike)[0] if len(exact or alike) == 1 else path


def _entries_by_plain_name(folder: Path) -> dict[str, list[Path]]:
    entries: dict[str, list[Path]] = {}
    for entry in folder.iterdir() if folder.is_dir() else ():
        entries.setdefault(_plain(entry.name).casefold(), []).append(entry)
    return entries


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _from_folders(root: Path) -> Iterator[LabelledScan]:
    regions = {folder: _folder_region(folder) for folder in _visible(root) if folder.is_dir()}
    for folder, region in tqdm(regions.items(), "Finding scans", unit="folder", delay=1):
        # A search does not follow links, and a site may link its scans in from an archive.
        searched = [folder, *(path for path in _packages(folder) if _is_linked_folder(path))]
        scans = [scan for path in searched for scan in _scans_under(path, root, region, None)]
        yield from scans
        covered = {path for scan in scans for path in (Path(scan.name), *Path(scan.name).parents)}
        for package in _packages(folder):
            name = _short_name(package, root)
            if Path(name) not in covered and (reason := _why_unreadable(package)):
                yield _unreadable(name, name, region, reason)


def _folder_region(folder: Path) -> Region:
    region = _region_named(folder.name)
    if region is None:
        raise InputError(
            f"The folder {folder} is not named after a region. Move it, or name it one of"
            f" {_CHOICES}."
        )
    return region


def _scans_under(
    path: Path, root: Path, region: Region, fallback_id: str | None
) -> list[LabelledScan]:
    """The patient is the header's, else `fallback_id`, else the entry in the region's folder."""
    scans = []
    for found in find_scans(path):
        name = _short_name(Path(found.name), root)
        patient = found.patient_id or fallback_id or "".join(Path(name).parts[1:2]) or name
        scans.append(LabelledScan(name, patient, region, found.load))
    return scans


def _is_linked_folder(path: Path) -> bool:
    return path.is_symlink() and path.is_dir()


def _visible(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))


def _packages(folder: Path) -> Iterator[Path]:
    """The zips and innermost folders under a region's folder: each was meant to hold something."""
    for path in _visible(folder):
        if path.suffix.lower() == ".zip" or _is_linked_folder(path):
            yield path
        elif path.is_dir():
            yield from list(_packages(path)) or [path]


def _why_unreadable(package: Path) -> str | None:
    """None for one with other DICOM objects, such as the plan that was exported with a scan."""
    with TemporaryDirectory() as scratch:
        objects = list(find_objects([package], Path(scratch)))
    reasons = [found.reason for found in objects if isinstance(found, Skipped)]
    if len(reasons) < len(objects):
        return None
    return reasons[0] if reasons else "It is empty."


def _short_name(path: Path, root: Path) -> str:
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def _unreadable(name: str, patient_id: str, region: Region, reason: str) -> LabelledScan:
    return LabelledScan(name, patient_id, region, partial(_refuse, f"{name}: {reason}"))


def _refuse(message: str) -> Volume:
    raise InputError(message)
