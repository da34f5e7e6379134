"""Keeping a watched file with its own description when file names are used again.

An exporter that overwrites `latest.events.csv` and `latest.events.toml` cannot replace both at
once. In between, one patient's events lie beside another's description. The same holds for a
folder of projections and its `patient.toml`.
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


def mismatch(taken: Pairing, found: Pairing, subject: str = "table") -> str | None:
    """`subject` is the key of what the description describes."""
    if not taken.get("description"):
        return None
    same = found[subject] == taken.get(subject)
    if same and found["description"] != taken["description"]:
        return f"its description has changed, but the {subject} is the one analysed before"
    if not same and found["description"] == taken["description"]:
        return f"the {subject} is new, but its description is that of the {subject} before"
    return None


def has_other_spots(taken: Pairing, found: Pairing) -> bool:
    """They may be a correction, or the first file of the next delivery."""
    return taken.get("table") == found["table"] and taken["spots"] not in ("", found["spots"])
