"""Walking the trail's chain to find what was edited, removed or slipped in."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import Text, cast, select

from isowatch.errors import InputError
from isowatch.keys import key_of
from isowatch_services.core.node import Node
from isowatch_services.core.tables import AuditEvent
from isowatch_services.core.trail import audit
from isowatch_services.core.trail.chain import LATEST_LOST, START, Link, seal_of

VERIFIED, BROKEN, EXPLAINED = "trail verified", "trail found broken", "trail faults explained"
_WORDS = {
    "edited": "{} was edited, or sealed with another key",
    "removed": "{} was removed",
    "unsealed": "{} has no seal, so isowatch did not write it",
    "misplaced": "{} does not follow from the entry before it",
    "unanchored": "The latest value was missing before {}, so entries may have been removed there",
}
# As text, since an edited row need not hold a valid time or valid JSON.
_ROWS = select(
    *(column for column in AuditEvent.__table__.c if column.name not in ("at", "details")),
    cast(AuditEvent.at, Text).label("at"),
    cast(AuditEvent.details, Text).label("details"),
).order_by(AuditEvent.id)


@dataclass
class Fault:
    kind: str
    first: int
    last: int
    content: str = ""  # a digest, so that an explanation does not cover a further edit
    explanation: str | None = None

    @property
    def key(self) -> str:
        return key_of(self.kind, self.first, self.last, self.content)

    @property
    def words(self) -> str:
        span = f"each of entries {self.first} to {self.last}"
        words = _WORDS[self.kind].format(f"entry {self.first}" if self.first == self.last else span)
        return f"{words[0].upper()}{words[1:]}."


@dataclass
class Report:
    entries: int = 0
    latest: Link = START
    faults: list[Fault] = field(default_factory=list)

    @property
    def unexplained(self) -> list[Fault]:
        return [fault for fault in self.faults if not fault.explanation]

    def as_json(self) -> dict[str, Any]:
        return {
            "intact": not self.unexplained,
            "entries": self.entries,
            "latest": self.latest._asdict(),
            "faults": [asdict(fault) | {"reason": fault.words} for fault in self.faults],
        }

    def add(self, kind: str, first: int, last: int, content: str = "") -> None:
        before = self.faults[-1] if self.faults else None
        if before and before.kind == kind and before.last + 1 == first:
            before.last, before.content = last, key_of(before.content, content)
        else:
            self.faults.append(Fault(kind, first, last, content))


def verify(node: Node, actor: str, progress: Any = iter) -> Report:
    """`progress` wraps the stream of entries. The outcome is itself put in the trail."""
    with node.database.write() as db:
        node.chain.take_up(db)
    latest = node.chain.latest() or START  # read first: it never leads the database
    with node.database.read() as db:
        rows = db.execute(_ROWS.execution_options(yield_per=2000)).mappings()
        report = _walk(progress(rows), node.chain.key(), latest)
    with node.database.write() as db:
        faults = len(report.unexplained)
        audit.record(db, actor, BROKEN if faults else VERIFIED, entries=report.entries)
    return report


def explain(node: Node, actor: str, reason: str, progress: Any = iter) -> list[Fault]:
    """Put on record why the present faults are there, so that a new one stands out."""
    faults = verify(node, actor, progress).unexplained
    if not faults:
        raise InputError("The trail has no fault to explain.")
    with node.database.write() as db:
        audit.record(db, actor, EXPLAINED, reason=reason, faults={f.key: f.words for f in faults})
    return faults


def _walk(rows: Iterable[Any], key: bytes, latest: Link) -> Report:
    report = Report()
    explanations: dict[str, str] = {}
    before, is_before_sound = START, True
    for row, entry in _checked(rows, key):
        report.entries += 1
        if entry is None:
            content = key_of([str(value) for value in row.values()])
            report.add("edited" if row["seal"] else "unsealed", row["id"], row["id"], content)
            if row["seal"]:
                before, is_before_sound = Link(row["id"], row["seal"]), False
            continue
        if entry["previous"] != before.seal:
            if before.id + 1 < entry["id"]:
                report.add("removed", before.id + 1, entry["id"] - 1)
            elif is_before_sound:
                report.add("misplaced", entry["id"], entry["id"])
        if entry["id"] == latest.id and entry["seal"] != latest.seal:
            report.add("misplaced", entry["id"], entry["id"])
        if entry["action"] == LATEST_LOST:
            report.add("unanchored", entry["id"], entry["id"])
        elif entry["action"] == EXPLAINED:
            words = f"{entry['actor']}, {entry['at']:%Y-%m-%d}: {entry['details']['reason']}"
            explanations |= dict.fromkeys(entry["details"]["faults"], words)
        before, is_before_sound = Link(entry["id"], entry["seal"]), True
    if before.id < latest.id:
        report.add("removed", before.id + 1, latest.id)
    for fault in report.faults:
        fault.explanation = explanations.get(fault.key)
    report.latest = before
    return report


def _checked(rows: Iterable[Any], key: bytes) -> Iterator[tuple[Any, dict[str, Any] | None]]:
    """Each row, with its entry where the seal holds."""
    for row in rows:
        try:
            at = datetime.fromisoformat(row["at"])
            entry = {**row, "at": at.replace(tzinfo=UTC), "details": json.loads(row["details"])}
            yield row, entry if not at.tzinfo and seal_of(key, entry) == row["seal"] else None
        except (TypeError, ValueError):
            yield row, None
