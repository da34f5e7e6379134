"""A held course as a zip that is written as it is read."""

import hashlib
import io
import json
import zipfile
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from sqlalchemy import select

from isowatch_services.core.node import Node
from isowatch_services.core.spreadsheet import as_csv
from isowatch_services.core.tables import AuditEvent, now
from isowatch_services.core.trail import audit
from isowatch_services.core.trail.audit_search import (
    ENTRY_COLUMNS,
    RESULT_COLUMNS,
    TrailQuestion,
    find_entries,
)
from isowatch_services.core.trail.chain import seal_of
from isowatch_services.core.upkeep import holds

_README = """\
An incident hold of isowatch. It holds patient data.

hold.json      who placed the hold, when and why
as-held.json   the course when the hold was placed: fractions with their protocols, every result
               with its tolerance and reviews, known findings, chart reviews and commissioning.
               Its SHA-256 stands in the trail's entry "hold placed".
as-held.csv    those results and reviews, as a table
at-export.*    the same at the time of this export
originals/     each object as it was received, in a folder for each series
outputs/       what each result wrote: DICOM reports and segmentations, and pictures
chart-reviews/ the signed chart reviews
trail.csv      the trail's entries for this patient
MISSING.txt    present only if files were no longer in the store
SHA256SUMS     check the files with: sha256sum -c SHA256SUMS
"""
_SUFFIXES = {b"\x89PNG": ".png", b"%PDF": ".pdf", b"PK\x03\x04": ".zip"}
_PIECE_BYTES = 2**20

Member = tuple[str, Iterable[bytes]]


def export(node: Node, hold_id: int, actor: str) -> Iterator[bytes]:
    """A refusal comes from this call, before any byte."""
    with node.database.read() as db:
        hold = holds.numbered(db, hold_id)
        summary, snapshot = holds.describe(node, hold), hold.snapshot
        placings = select(AuditEvent.__table__).where(AuditEvent.action == holds.PLACED)
        is_sealed = any(
            entry["details"].get("snapshot_sha256") == holds.digest_of(hold)
            and entry["details"].get("hold") == hold_id
            and entry["seal"] == seal_of(node.chain.key(), dict(entry))
            for entry in db.execute(placings).mappings()
        )
        present = holds.as_text(holds.state_of(db, node, hold.course))
    with node.database.write() as db:
        audit.record(db, actor, "hold exported", hold=hold_id, patient_id=summary["patient_id"])
    summary["snapshot_matches_trail"] = is_sealed
    return _zipped(_members(node, summary, {"as-held": snapshot, "at-export": present}))


def _members(node: Node, summary: dict[str, Any], texts: dict[str, str]) -> Iterator[Member]:
    yield "README.txt", [_README.encode()]
    if not summary["snapshot_matches_trail"]:
        yield "WARNING.txt", [b"The trail does not vouch for as-held.json. It may be altered.\n"]
    yield "hold.json", [json.dumps(summary, indent=2).encode()]
    files: dict[str, str] = {}
    for name, text in texts.items():
        state = json.loads(text)
        yield f"{name}.json", [text.encode()]
        yield f"{name}.csv", as_csv(RESULT_COLUMNS, state["table"])
        files |= _files_of(state)
    patient = TrailQuestion(patient_id=summary["patient_id"])
    yield "trail.csv", as_csv(ENTRY_COLUMNS, find_entries(node, patient, oldest_first=True))
    missing = []
    for name, digest in files.items():
        try:
            with node.store.path(digest).open("rb") as file:
                start = file.read(132)
                suffix = ".dcm" if start[128:] == b"DICM" else _SUFFIXES.get(start[:4], "")
                file.seek(0)
                yield name + suffix, iter(partial(file.read, _PIECE_BYTES), b"")
        except FileNotFoundError:
            missing.append(name)
    if missing:
        yield "MISSING.txt", ["".join(f"{name}\n" for name in missing).encode()]


def _files_of(state: dict[str, Any]) -> dict[str, str]:
    """Digests by their name in the zip. No sender's text becomes part of one."""
    folders = {series["id"]: f"{series['id']}-{series['role']}" for series in state["series"]}
    objects = {row["digest"]: folders[row["series_id"]] for row in state["objects"]}
    # A result may have read a series that is no member of a fraction, such as a reference.
    inputs = {digest: "other-inputs" for result in state["results"] for digest in result["inputs"]}
    files = {
        f"originals/{folder}/{digest}": digest for digest, folder in (inputs | objects).items()
    }
    for result in state["results"]:
        for output in result["outputs"]:
            files[f"outputs/{result['id']}/{output['id']}-{output['document']}"] = output["digest"]
    return files | {f"chart-reviews/{r['id']}": r["pdf_digest"] for r in state["chart_reviews"]}


class _Pipe(io.RawIOBase):
    """Not seekable, so that zipfile writes each size after its data."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, piece: Any) -> int:
        self._pieces.append(bytes(piece))
        return len(piece)

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def _zipped(members: Iterable[Member]) -> Iterator[bytes]:
    pipe, sums, moment = _Pipe(), [], now().timetuple()[:6]
    with zipfile.ZipFile(pipe, "w") as archive:
        for name, pieces in members:
            digest = hashlib.sha256()
            with archive.open(zipfile.ZipInfo(name, moment), "w", force_zip64=True) as member:
                for piece in pieces:
                    member.write(piece)
                    digest.update(piece)
                    yield pipe.take()
            sums.append(f"{digest.hexdigest()}  {name}\n")
        archive.writestr("SHA256SUMS", "".join(sums))
    yield pipe.take()
