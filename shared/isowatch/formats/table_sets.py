"""An events table on disk, with the files that lie beside it under matching names."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydicom import Dataset

from isowatch.formats.files import TABLE_ENDING, is_table
from isowatch.formats.list_mode import EVENTS, SPOTS, Delivery, content_identity, wrap
from isowatch.formats.toml_files import read_toml, validated


@dataclass(frozen=True)
class TableSet:
    """`NAME.events.csv`, its `NAME.spots.csv`, and `NAME.events.toml`, which describes them."""

    events: Path
    spots: Path | None
    description: Path | None

    @classmethod
    def around(cls, events: Path, siblings: list[Path]) -> "TableSet":
        stem = _stem(events)
        spots_stem = SPOTS.join(stem.rsplit(EVENTS, 1))
        spots = [p for p in siblings if is_table(p) and _stem(p) == spots_stem != stem]
        # Of spots in two formats, those in the events' own.
        spots.sort(key=lambda path: (path.suffix != events.suffix, path.name))
        descriptions = [p for p in siblings if p.name.lower() == f"{stem}.toml"]
        return cls(events, next(iter(spots), None), next(iter(descriptions), None))

    @property
    def files(self) -> list[Path]:
        return [path for path in (self.events, self.spots, self.description) if path]

    def delivery(self, given: Mapping[str, object]) -> Delivery:
        """`given` overrides the description."""
        values = read_toml(self.description) if self.description else {}
        source = self.description.name if self.description else "The delivery"
        return validated(Delivery, {**values, **given}, source)

    def wrapped(self, given: Mapping[str, object], identity: str | None = None) -> Dataset:
        """Without `identity` the UIDs follow the content."""
        tables = {EVENTS: self.events} | ({SPOTS: self.spots} if self.spots else {})
        delivery = self.delivery(given)
        saved_at = datetime.fromtimestamp(self.events.stat().st_mtime)
        return wrap(tables, delivery, identity or content_identity(tables, delivery), saved_at)


def is_companion(path: Path) -> bool:
    """Such a file is read with its events, never alone."""
    is_spots = is_table(path) and SPOTS in _stem(path) and EVENTS not in _stem(path)
    return is_spots or path.suffix.lower() == ".toml"


def _stem(path: Path) -> str:
    return TABLE_ENDING.sub("", path.name.lower())
