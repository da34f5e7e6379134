"""Keeping a watched table with its own description when file names are used again.

An exporter that overwrites `latest.events.csv` and `latest.events.toml` cannot replace both at
once. In between, one patient's events lie beside another's description.
"""

from pathlib import Path

from isowatch.formats.files import file_digest
from isowatch.formats.table_sets import TableSet
from isowatch.keys import key_of

_OPENING_BYTES = 4096

Pairing = dict[str, str]


def pairing_of(tables: TableSet, names_a_patient: bool) -> Pairing:
    description = tables.description if names_a_patient else None
    return {
        "table": table_identity(tables.events),
        "description": file_digest(description) if description else "",
        "spots": file_digest(tables.spots) if tables.spots else "",
    }


def table_identity(events: Path) -> str:
    """A table that has grown is the same delivery; another saved under its name is not."""
    with events.open("rb") as file:
        return key_of(str(events), file.read(_OPENING_BYTES).hex())


def mismatch(taken: Pairing, found: Pairing) -> str | None:
    if not taken.get("description"):
        return None
    same_table = found["table"] == taken["table"]
    if same_table and found["description"] != taken["description"]:
        return "its description has changed, but the table is the one analysed before"
    if not same_table and found["description"] == taken["description"]:
        return "the table is new, but its description is that of the table before"
    return None


def has_other_spots(taken: Pairing, found: Pairing) -> bool:
    """They may be a correction, or the first file of the next delivery."""
    return taken.get("table") == found["table"] and taken["spots"] not in ("", found["spots"])
