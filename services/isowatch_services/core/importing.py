"""A user's files, folders and zips into the node."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from isowatch.formats.files import Skipped
from isowatch.formats.inputs import find_inputs
from isowatch_services.core.intake import Receipt, take_in, take_in_copy
from isowatch_services.core.node import Node


def import_paths(
    node: Node, paths: Iterable[Path], sender: str, given: Mapping[str, object] | None = None
) -> Iterator[Receipt | Skipped]:
    """`given` describes XIM, HND and HIS files. Those that name no patient are left out."""
    with TemporaryDirectory(dir=node.store.incoming) as scratch:
        reserve = node.store.min_free_bytes
        for found in find_inputs(
            paths, Path(scratch), given, needs_patient=True, keep_free_bytes=reserve
        ):
            if isinstance(found, Skipped):
                yield found
            elif found.path.is_relative_to(scratch):  # unpacked or converted, and so ours
                yield take_in(node, found.path, sender, header=found.header)
                found.path.unlink()  # a second copy would keep its room to the end
            else:
                yield take_in_copy(node, found.path, sender)
