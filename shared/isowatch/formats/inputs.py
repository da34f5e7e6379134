"""All that a user's paths hold for analysis: DICOM objects, and tables wrapped as such."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import mkdtemp

from isowatch.errors import InputError
from isowatch.formats.files import FoundFile, Skipped, is_table
from isowatch.formats.inventory import DicomFile, find_objects, open_object


def find_inputs(paths: Iterable[Path], scratch: Path) -> Iterator[DicomFile | Skipped]:
    others = []
    for found in find_objects(paths, scratch):
        if isinstance(found, Skipped):
            others.append(found)
        else:
            yield found
    # Members of a zip have names but no files of those names, so they stay skipped.
    tables = [Path(o.path) for o in others if is_table(Path(o.path)) and Path(o.path).is_file()]
    used: set[Path] = set()
    if tables:
        from isowatch.formats.table_sets import TableSet, is_companion  # pandas is slow to import

        for events in tables:
            if not is_companion(events):
                table_set = TableSet.around(events, sorted(events.parent.iterdir()))
                used.update(table_set.files)
                wrapped = Path(mkdtemp(dir=scratch), "wrapped")
                try:
                    table_set.wrapped({}).save_as(wrapped, enforce_file_format=True)
                except InputError as error:
                    yield Skipped(str(events), str(error))
                else:
                    yield open_object(FoundFile(str(events), wrapped))
    yield from (other for other in others if Path(other.path) not in used)
