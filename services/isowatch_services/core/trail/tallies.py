"""Keeping the daily counts in step with the results."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date
from typing import Any, NamedTuple

from sqlalchemy import case, delete, func, insert, select, union
from sqlalchemy.orm import Session, selectinload

from isowatch.checks.verdict import Verdict
from isowatch_services.core.database import lock
from isowatch_services.core.node import Node
from isowatch_services.core.review.acknowledgements import covering
from isowatch_services.core.review.reviews import standing_review
from isowatch_services.core.tables import Fraction, Result, Review
from isowatch_services.core.tables.access import Bookmark
from isowatch_services.core.tables.tallies import StaleDay, Tally
from isowatch_services.core.work.results import make_searchable

ANY_CHECK = "any"  # the name of the rows that count fractions
_BEGUN = "tallies"
_KNOWN = -1  # in place of a wait: an acknowledgement covers the flag
_BATCH = 500

_SORT = Result.machine, Result.check_name, Result.kind, Result.verdict, Result.model_version
_IS_CURRENT = Result.superseded_at.is_(None)
_IS_COUNTED = _IS_CURRENT & (
    Result.fraction_id.is_(None) | (Fraction.is_clinical & Fraction.withdrawn_at.is_(None))
)
_WITH_REVIEWS = selectinload(Fraction.results).selectinload(Result.reviews)


class Sort(NamedTuple):
    machine: str
    name: str
    verdict: str
    model_version: str


def prepare(node: Node) -> None:
    """Take up results from before there were counts."""
    with node.database.read() as db:
        if db.scalar(select(Bookmark.id).filter_by(name=_BEGUN)) and not _undated(db, 1):
            return
    while _date_earlier_results(node):
        pass
    outdate_all(node)


def stale_days(node: Node) -> set[date]:
    prepare(node)
    with node.database.read() as db:
        return set(db.scalars(select(StaleDay.day).distinct()))


def outdate_all(node: Node) -> None:
    """For rows that came into the database by other means than this program."""
    days = union(*(select(table.day).distinct() for table in (Result, Fraction, Tally))).subquery()
    with node.database.write() as db:
        lock(db, "tallies")
        dated = select(days.c.day).where(days.c.day.is_not(None))
        db.execute(insert(StaleDay).from_select(["day"], dated))
        if not db.scalar(select(Bookmark.id).filter_by(name=_BEGUN)):
            db.add(Bookmark(name=_BEGUN, row_id=0))


def refresh(node: Node, most_days: int | None = None) -> None:
    for day in sorted(stale_days(node), reverse=True)[:most_days]:
        count_day(node, day)


def count_day(node: Node, day: date) -> None:
    with node.database.write() as db:
        lock(db, "tallies")
        # The marks go first: one that commits after this line outlives the count, as it must.
        if db.scalars(delete(StaleDay).filter_by(day=day).returning(StaleDay.id)).all():
            db.execute(delete(Tally).filter_by(day=day))
            when = {"day": day, "month": f"{day:%Y-%m}"}
            if rows := [when | sort._asdict() | row for sort, row in _count(db, day).items()]:
                db.connection().execute(insert(Tally), rows)


def _undated(db: Session, limit: int) -> Sequence[Result]:
    return db.scalars(select(Result).where(Result.day.is_(None)).limit(limit)).all()


def _date_earlier_results(node: Node) -> bool:
    """Version 0.1.0 kept no copies to search by."""
    zone = node.settings.time_zone
    with node.database.write() as db:
        undated = _undated(db, _BATCH)
        for result in undated:
            if series := result.series:
                at = series.header.acquired_at or series.received_at.astimezone(zone)
                make_searchable(result, series.patient_key, series.header.machine, at.date())
            else:
                result.day = result.created_at.astimezone(zone).date()
    return len(undated) == _BATCH


def _sort(*columns: Any) -> Sort:
    machine, check, kind, verdict, version = columns
    return Sort(machine or "", check or kind, verdict or "", version or "")


def _empty_row() -> dict[str, Any]:
    numbers = "results current counted known unanswered corrected confidences confidence_sum"
    return dict.fromkeys(numbers.split(), 0) | {"reviewers": "\n", "waits_s": None}


def _count(db: Session, day: date) -> dict[Sort, dict[str, Any]]:
    rows: dict[Sort, dict[str, Any]] = defaultdict(_empty_row)
    sums = (func.count(case((which, 1))) for which in (_IS_CURRENT, _IS_COUNTED))
    counts = select(*_SORT, func.count(), *sums).outerjoin(Result.fraction)
    for *sort, results, current, counted in db.execute(
        counts.where(Result.day == day).group_by(*_SORT)
    ):
        row = rows[_sort(*sort)]
        row["results"] += results
        row["current"] += current
        row["counted"] += counted
    signers = select(*_SORT, Review.reviewer).join(Result.reviews).where(Result.day == day)
    for *sort, reviewer in db.execute(signers.distinct()):
        rows[_sort(*sort)]["reviewers"] += f"{reviewer}\n"
    _count_answers(db, day, rows)
    _count_flags(db, day, rows)
    return rows


def _count_answers(db: Session, day: date, rows: dict[Sort, dict[str, Any]]) -> None:
    """What drift shows in: answers withheld, labels corrected, and confidence."""
    label = select(Review.corrected_region).where(Review.result_id == Result.id)
    answers = select(
        *_SORT,
        Result.body["status"].as_string(),
        Result.body["probabilities"],
        label.order_by(Review.id.desc()).limit(1).scalar_subquery(),
    ).where(Result.day == day, Result.verdict.is_(None), Result.model_version != "", _IS_CURRENT)
    for *sort, status, probabilities, corrected_region in db.execute(answers):
        row = rows[_sort(*sort)]
        row["unanswered"] += status != "ok"
        row["corrected"] += corrected_region is not None
        if probabilities:
            row["confidences"] += 1
            row["confidence_sum"] += max(probabilities.values())


def _count_flags(db: Session, day: date, rows: dict[Sort, dict[str, Any]]) -> None:
    clinical = Fraction.day == day, Fraction.is_clinical, Fraction.withdrawn_at.is_(None)
    by_verdict = Fraction.machine, Fraction.verdict
    counts = select(*by_verdict, func.count()).where(*clinical, Fraction.verdict.is_not(None))
    for machine, verdict, count in db.execute(counts.group_by(*by_verdict)):
        rows[Sort(machine, ANY_CHECK, verdict or "", "")]["counted"] = count
    flagged = select(Fraction).where(*clinical, Fraction.verdict == Verdict.FLAG)
    fractions = db.scalars(flagged.options(_WITH_REVIEWS)).all()
    for fraction in fractions:
        checks = [r for r in fraction.results if r.kind == "check" and not r.superseded_at]
        flags = [check for check in checks if check.verdict == Verdict.FLAG]
        _add_wait(db, rows[Sort(fraction.machine, ANY_CHECK, Verdict.FLAG, "")], flags)
    flags_of_day = select(Result).outerjoin(Result.fraction).where(Result.day == day, _IS_COUNTED)
    for flag in db.scalars(flags_of_day.where(Result.verdict == Verdict.FLAG)):
        sort = _sort(flag.machine, flag.check_name, flag.kind, flag.verdict, flag.model_version)
        _add_wait(db, rows[sort], [flag])


def _add_wait(db: Session, row: dict[str, Any], flags: Iterable[Result]) -> None:
    """Several flags count as one, which waits until the last of them is reviewed."""
    waits = [_wait_s(db, flag) for flag in flags]
    if not waits or None in waits:
        return
    if (longest := max(filter(None, waits), default=0)) == _KNOWN:
        row["known"] += 1
    else:
        row["waits_s"] = [*(row["waits_s"] or ()), longest]


def _wait_s(db: Session, flag: Result) -> int | None:
    """From when the flag was first raised to its first review. None while it is open."""
    review = standing_review(flag)
    if review is None:
        return _KNOWN if covering(db, flag) else None
    raised = review.result
    while raised.predecessor_id:
        earlier = db.get_one(Result, raised.predecessor_id)
        if earlier.verdict != Verdict.FLAG or earlier.reviews:
            break
        raised = earlier
    return max(1, round((review.result.reviews[0].signed_at - raised.created_at).total_seconds()))
