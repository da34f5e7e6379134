"""Flag rates, time to review and model drift, by machine and month."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from datetime import date
from statistics import median
from typing import Any

from pydantic import Field
from sqlalchemy import ColumnElement, case, func, select
from sqlalchemy.orm import Session

from isowatch.checks.verdict import Verdict
from isowatch.errors import InputError
from isowatch_services.core.node import Node
from isowatch_services.core.tables.tallies import Tally
from isowatch_services.core.trail import tallies
from isowatch_services.core.trail.audit_search import (
    ANALYSES,
    CHECKS,
    Keyword,
    Period,
    Words,
    require_known,
    same,
)

_RATE = ("count", "flagged", "not_checked", "flag_rate", "not_checked_rate")
COLUMNS = {
    "flags": (
        *("month", "machine", "check", *_RATE),
        *("reviewed", "known", "open", "median_hours", "slowest_tenth_hours"),
    ),
    "checks": ("check", *_RATE),
    "models": (
        *("month", "machine", "kind", "model_version", "count", "unanswered", "corrected"),
        *("doubt_rate", "earlier_doubt_rate", "mean_confidence", "drifting"),
    ),
}
_DRIFT_Z = 3  # a department reads some hundred of these rows a year


class FigureQuestion(Period):
    machine: Words | None = None
    check: Keyword | None = Field(
        default=None, description="Count this check. Without it, fractions."
    )

    @property
    def scope(self) -> list[ColumnElement[bool]]:
        machine = [] if self.machine is None else [same(Tally.machine, self.machine)]
        return [*self.days(Tally.day), *machine]


def figures(node: Node, question: FigureQuestion) -> dict[str, list[dict[str, Any]]]:
    """Of current, clinical results; the latest month first."""
    if question.check not in (None, *CHECKS):
        raise InputError(f"There is no check {question.check!r}. Use {', '.join(CHECKS)}.")
    tallies.refresh(node)
    scope = question.scope
    with node.database.read() as db:
        checks = _rates(db, [Tally.name.label("check")], [*scope, Tally.name.in_(CHECKS)])
        found = {
            "flags": _flags(db, scope, question.check or tallies.ANY_CHECK),
            "checks": sorted(checks, key=lambda row: CHECKS.index(row["check"])),
            "models": _models(db, question),
        }
    if not any(found.values()):
        require_known(node, question)
    return found


def _rates(
    db: Session, groups: Sequence[Any], scope: Iterable[ColumnElement[bool]]
) -> list[dict[str, Any]]:
    def count(verdict: Verdict) -> ColumnElement[int]:
        return func.sum(case((Tally.verdict == verdict, Tally.counted), else_=0))

    query = select(
        *groups,
        func.sum(Tally.counted).label("count"),
        count(Verdict.FLAG).label("flagged"),
        count(Verdict.NOT_CHECKED).label("not_checked"),
    ).where(*scope, Tally.verdict != Verdict.NOT_APPLICABLE)
    return [
        {
            **row,
            "flag_rate": round(row["flagged"] / row["count"], 5),
            "not_checked_rate": round(row["not_checked"] / row["count"], 5),
        }
        for row in db.execute(query.group_by(*groups)).mappings()
        if row["count"]
    ]


def _flags(db: Session, scope: list[ColumnElement[bool]], name: str) -> list[dict[str, Any]]:
    scope = [*scope, Tally.name == name]
    waits_s: dict[tuple[str, str], list[int]] = defaultdict(list)
    known: dict[tuple[str, str], int] = defaultdict(int)
    flags = select(Tally.month, Tally.machine, Tally.waits_s, Tally.known)
    for month, machine, waits, covered in db.execute(
        flags.where(*scope, Tally.verdict == Verdict.FLAG)
    ):
        waits_s[month, machine] += waits or ()
        known[month, machine] += covered
    rows = _rates(db, [Tally.month, Tally.machine], scope)
    for row in rows:
        key = row["month"], row["machine"]
        row |= {
            "check": name,
            "reviewed": len(waits_s[key]),
            "known": known[key],
            "open": row["flagged"] - len(waits_s[key]) - known[key],
            "median_hours": _hours(median, waits_s[key]),
            "slowest_tenth_hours": _hours(_slowest_tenth, waits_s[key]),
        }
    return _latest_first(rows)


def _hours(statistic: Callable[[list[int]], float], waits_s: list[int]) -> float | None:
    return round(statistic(waits_s) / 3600, 3) if waits_s else None


def _slowest_tenth(waits_s: list[int]) -> int:
    return sorted(waits_s)[math.ceil(0.9 * len(waits_s)) - 1]


def _models(db: Session, question: FigureQuestion) -> list[dict[str, Any]]:
    """The months before the period are read too: a drift is measured against them."""
    is_asked = (Tally.day >= (question.since or date.min)).label("is_asked")
    groups = Tally.name, Tally.month, Tally.machine, Tally.model_version, is_asked
    sums = Tally.counted, Tally.unanswered, Tally.corrected, Tally.confidences, Tally.confidence_sum
    query = (
        select(*groups, *map(func.sum, sums))
        .where(*question.model_copy(update={"since": None}).scope, Tally.name.in_(ANALYSES))
        .where(Tally.model_version != "", Tally.counted > 0)
        .group_by(*groups)
        .order_by(*groups)
    )
    rows = []
    earlier: dict[tuple[str, str, str], tuple[float, float]] = {}
    for kind, month, machine, version, is_in_period, *totals in db.execute(query):
        count, unanswered, corrected, confidences, confidence_sum = totals
        doubts = min(count, unanswered + corrected)
        doubts_before, count_before = earlier.get((kind, machine, version), (0, 0))
        is_drifting = _has_risen(doubts_before, count_before, doubts, count)
        if not is_drifting:  # a drift that lasts must not become the norm
            earlier[kind, machine, version] = doubts_before + doubts, count_before + count
        if not is_in_period:
            continue
        rows.append(
            {
                "month": month,
                "machine": machine,
                "kind": kind,
                "model_version": version,
                "count": count,
                "unanswered": unanswered,
                "corrected": corrected,
                "doubt_rate": round(doubts / count, 5),
                "earlier_doubt_rate": round(doubts_before / count_before, 5)
                if count_before
                else None,
                "mean_confidence": round(confidence_sum / confidences, 5) if confidences else None,
                "drifting": is_drifting,
            }
        )
    return _latest_first(rows)


def _has_risen(hits_before: float, count_before: float, hits: float, count: float) -> bool:
    """Two proportions on the arcsine scale, which holds for the small counts that are usual."""
    if not count_before:
        return False
    before, after = (
        2 * math.asin(math.sqrt((k + 3 / 8) / (n + 3 / 4)))
        for k, n in ((hits_before, count_before), (hits, count))
    )
    return after - before > _DRIFT_Z * math.sqrt(1 / count_before + 1 / count)


def _latest_first(rows: list[dict[str, Any]]) -> list[dict[str, Any]]:
    rows.sort(key=lambda row: row["machine"])
    return sorted(rows, key=lambda row: row["month"], reverse=True)
