"""A user's files, folders and zips into the node."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from isowatch.formats.files import Skipped
from isowatch.formats.inputs import find_inputs
from isowatch_services.core.intake import Receipt, take_in_copy
from isowatch_services.core.node import Node


def import_paths(node: Node, paths: Iterable[Path], sender: str) -> Iterator[Receipt | Skipped]:
    with TemporaryDirectory(dir=node.store.incoming) as scratch:
        for found in find_inputs(paths, Path(scratch)):
            yield found if isinstance(found, Skipped) else take_in_copy(node, found.path, sender)
