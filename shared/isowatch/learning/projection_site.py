"""A site's own projections, in a folder for each region."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from isowatch.errors import InputError
from isowatch.formats.files import Skipped, Unneeded
from isowatch.formats.frames import FrameSeries
from isowatch.formats.header import Role
from isowatch.formats.inputs import find_inputs
from isowatch.formats.inventory import DicomFile, group_series, latest_versions
from isowatch.learning.projection_cases import Case, KnownFrame
from isowatch.learning.projection_evaluation import ANSWERS
from isowatch.pipeline.projection_frames import settle

FRAMES_PER_SERIES = 24


def site_cases(root: Path, skipped: list[Skipped]) -> Iterator[Case]:
    """Frames spread evenly over each series. What cannot be read is added to `skipped`.

    The patient is the header's, or else the entry in the region's folder.
    """
    for folder in _region_folders(root):
        for entry in sorted(path for path in folder.iterdir() if not path.name.startswith(".")):
            if entry.is_dir() or entry.suffix.lower() == ".zip":
                yield from _cases([entry], folder, entry.name, skipped)
        loose = [p for p in sorted(folder.iterdir()) if p.is_file() and p.suffix.lower() != ".zip"]
        yield from _cases([p for p in loose if not p.name.startswith(".")], folder, "", skipped)


def _region_folders(root: Path) -> list[Path]:
    entries = sorted(root.iterdir()) if root.is_dir() else []
    folders = [p for p in entries if p.is_dir() and not p.name.startswith((".", "__MACOSX"))]
    for folder in folders:
        if folder.name.strip().lower() not in ANSWERS:
            raise InputError(
                f"The folder {folder} is not named after a region. Move it, or name it one of"
                f" {', '.join(ANSWERS)}."
            )
    if not folders:
        raise InputError(f"{root} needs a folder for each region: {', '.join(ANSWERS)}.")
    return folders


def _cases(paths: list[Path], folder: Path, entry: str, skipped: list[Skipped]) -> Iterator[Case]:
    with TemporaryDirectory() as scratch:
        found = list(find_inputs(paths, Path(scratch)))
        skipped += [f for f in found if isinstance(f, Skipped) and not isinstance(f, Unneeded)]
        images = [f for f in found if isinstance(f, DicomFile) and f.header.role is Role.PROJECTION]
        for files in group_series(images):
            name = files[0].name
            with suppress(ValueError):
                name = str(Path(name).relative_to(folder.parent))
            yield from series_cases(files, folder.name.strip().lower(), name, skipped, entry)


def series_cases(
    files: Sequence[DicomFile], region: str, name: str, skipped: list[Skipped], patient: str = ""
) -> Iterator[Case]:
    """One case, unless no frame of the series can be read."""
    series = FrameSeries(latest_versions(files))
    settle(series)
    series.frames = series.frames[:: -(-len(series) // FRAMES_PER_SERIES) or 1]
    frames = [KnownFrame(frame, region) for _, frame in series]
    skipped += [Skipped(bad.name, bad.reason) for bad in series.bad_files]
    header = files[0].header
    if frames:
        subject = header.patient_id or patient or name
        yield Case(name, subject, header.machine or "no machine named", frames)
