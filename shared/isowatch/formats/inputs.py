"""All that a user's paths hold for analysis, as DICOM objects: other formats are converted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile, mkdtemp

from pydicom import Dataset

from isowatch.errors import InputError
from isowatch.formats.files import FoundFile, Skipped, Unneeded, find_files, is_table
from isowatch.formats.inventory import DicomFile, open_object, with_progress
from isowatch.formats.vendor import kinds

Input = DicomFile | Skipped


def find_inputs(
    paths: Iterable[Path],
    scratch: Path,
    given: Mapping[str, object] | None = None,
    *,
    needs_patient: bool = False,
    keep_free_bytes: int = 0,
) -> Iterator[Input]:
    """`given` describes XIM, HND and HIS files, by the keys of `patient.toml`.

    With `needs_patient`, those of them that still name no patient are skipped.
    """
    others: list[Skipped] = []
    frames: list[tuple[FoundFile, str]] = []
    unpacked: list[FoundFile] = []
    files = find_files(paths, scratch, keep_free_bytes=keep_free_bytes)
    for found in with_progress(files, "Reading"):
        if isinstance(found, Skipped):
            others.append(found)
            continue
        opened = _open(found)
        if isinstance(opened, DicomFile):
            yield opened
            continue
        if found.name != str(found.path):
            unpacked.append(found)
        if isinstance(opened, str):
            frames.append((found, opened))
        else:
            others.append(opened)
    if frames:
        yield from _projections(frames, unpacked, others, scratch, given or {}, needs_patient)
    yield from _tables(others, unpacked, scratch)


def _open(found: FoundFile) -> Input | str:
    """For a vendor's frame, its kind."""
    try:
        return kinds.kind_of(found) or open_object(found)
    except OSError as error:
        return Skipped(found.name, str(error))


def _projections(
    frames: Sequence[tuple[FoundFile, str]],
    unpacked: Sequence[FoundFile],
    others: list[Skipped],
    scratch: Path,
    given: Mapping[str, object],
    needs_patient: bool,
) -> Iterator[Input]:
    """Takes the side files that it reads out of `others`."""
    from isowatch.formats.toml_files import validated  # pydantic is slow to import
    from isowatch.formats.vendor.conversion import Converter
    from isowatch.formats.vendor.description import ScanDescription
    from isowatch.formats.vendor.image import EndOfScanError
    from isowatch.formats.vendor.scan_folder import place_of

    described = validated(ScanDescription, given, "The options")
    converter = Converter(described, unpacked, needs_patient=needs_patient)
    for file, kind in with_progress(frames, "Converting"):
        if kinds.is_air_scan(Path(file.name)):
            yield Unneeded(file.name, "It is a calibration image, which no analysis needs.")
            continue
        try:
            for image in converter.rt_images(file, kind):
                yield _saved(image, file.name, scratch)
        except EndOfScanError as error:
            yield Unneeded(file.name, str(error))
        except (InputError, FileNotFoundError, PermissionError) as error:
            yield Skipped(file.name, str(error))
    scans = converter.scans.values()
    yield from dict.fromkeys(fault for scan in scans for fault in scan.faults)
    read = {place_of(file.name) for scan in scans for file in scan.side_files.values()}
    roots = {place.parent for place in read if place.name.lower() in kinds.SCAN_MARKS}
    others[:] = [
        Unneeded(other.path, "No analysis needs this part of a scan's folder.")
        if roots.intersection(place.parents) and kinds.is_scan_litter(place.name)
        else other
        for other in others
        if (place := place_of(other.path)) not in read
    ]


def _tables(
    others: Sequence[Skipped], unpacked: Sequence[FoundFile], scratch: Path
) -> Iterator[Input]:
    members = _under_own_names(unpacked, scratch)
    places = {other.path: members.get(other.path, Path(other.path)) for other in others}
    tables = {name: place for name, place in places.items() if is_table(place) and place.is_file()}
    used: set[Path] = set()
    if tables:
        from isowatch.formats.table_sets import TableSet, is_companion  # pandas is slow to import
        from isowatch.formats.treatment_table import is_treatment_table, records_of

        for name, table in tables.items():
            try:
                if is_treatment_table(table):
                    used.add(table)
                    yield from (_saved(record, name, scratch) for record in records_of(table))
                elif not is_companion(table):
                    table_set = TableSet.around(table, sorted(table.parent.iterdir()))
                    used.update(table_set.files)
                    yield _saved(table_set.wrapped({}), name, scratch)
            except InputError as error:
                yield Skipped(name, str(error))
    yield from (other for other in others if places[other.path] not in used)


def _under_own_names(unpacked: Sequence[FoundFile], scratch: Path) -> dict[str, Path]:
    """A zip's tables find their companions by name. No name of a folder is taken from the zip."""
    folders: dict[Path, Path] = defaultdict(lambda: Path(mkdtemp(dir=scratch)))
    places = {}
    for member in unpacked:
        name = Path(member.name)
        if is_table(name) or name.suffix.lower() == ".toml":
            with suppress(OSError):  # no file can have that name, so it stays skipped
                places[member.name] = member.path.replace(folders[name.parent] / name.name)
    return places


def _saved(dataset: Dataset, name: str, scratch: Path) -> Input:
    with NamedTemporaryFile(dir=scratch, delete=False) as file:
        dataset.save_as(file.file, enforce_file_format=True)
    return open_object(FoundFile(name, Path(file.name)))
