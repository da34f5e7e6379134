"""An audit's questions of results and of the trail, for the pages, the API and the command."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from typing import Annotated, Any, Self
from zoneinfo import ZoneInfo

from pydantic import BeforeValidator, Field, StringConstraints, model_validator
from sqlalchemy import ColumnElement, Select, func, select, tuple_
from sqlalchemy.orm import InstrumentedAttribute, Session

from isowatch.checks.verdict import Check, Verdict
from isowatch.errors import InputError
from isowatch.formats.toml_files import Section
from isowatch.keys import key_of
from isowatch_services.core.node import Node
from isowatch_services.core.planner import unindexed
from isowatch_services.core.review.acknowledgements import covering
from isowatch_services.core.review.reviews import standing_review
from isowatch_services.core.tables import AuditEvent, Result, Review, User
from isowatch_services.core.tables.tallies import StaleDay, Tally
from isowatch_services.core.trail import tallies

CHECKS = (*map(str, Check), "range")
ANALYSES = ("region", "projection", "diaphragm", "compton", "pgt", "object")
RESULT_COLUMNS = (
    *("id", "day", "patient_id", "machine", "fraction_id", "series_uid", "check", "verdict"),
    *("status", "region", "reason", "value", "tolerance", "unit", "commissioned", "model"),
    *("model_version", "version", "created_at", "superseded_at", "review", "reviewer"),
    *("signed_at", "viewed", "owner", "corrected_region", "comment", "earlier_reviews"),
)
ENTRY_COLUMNS = ("id", "at", "actor", "action", "patient_id", "details", "seal")

_FROM_BODY = (
    *("patient_id", "fraction_id", "series_uid", "status", "region", "reason", "value"),
    *("tolerance", "unit", "commissioned", "version"),
)
_FEW_STALE_DAYS = 20  # these are searched without their counts
_MOST_DAYS_A_QUERY = 16


def as_name(typed: object) -> object:
    return typed.strip().lower().replace(" ", "_") if isinstance(typed, str) else typed


Words = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00]*$")]
Keyword = Annotated[Words, BeforeValidator(as_name)]
Day = Annotated[date, Field(ge=date(1900, 1, 1), le=date(2999, 12, 31))]
RowId = Annotated[int, Field(ge=1, lt=2**31)]


class Period(Section):
    """An unknown parameter is refused: ignored, it would answer another question."""

    since: Day | None = Field(default=None, description="The first day, in the clinic's time zone.")
    until: Day | None = Field(default=None, description="The last day.")

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.since and self.until and self.until < self.since:
            raise ValueError("until lies before since")
        return self

    def days(self, day: InstrumentedAttribute[Any]) -> list[ColumnElement[bool]]:
        first = [day >= self.since] if self.since else []
        return [*first, day <= self.until] if self.until else first

    def asked(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class ResultQuestion(Period):
    patient_id: Words | None = None
    machine: Words | None = None
    check: Keyword | None = Field(default=None, description="A check, or another kind of result.")
    verdict: Annotated[Verdict, BeforeValidator(as_name)] | None = None
    reviewer: Words | None = Field(
        default=None, description="All that they signed, if superseded too."
    )
    model_version: Words | None = None
    superseded: bool = Field(default=False, description="Results that a rerun has replaced, too.")
    before: RowId | None = Field(default=None, description="Go on after the row with this id.")


class TrailQuestion(Period):
    patient_id: Words | None = None
    actor: Words | None = None
    action: Words | None = None
    before: RowId | None = Field(default=None, description="Go on after the row with this id.")


def same(column: InstrumentedAttribute[Any], typed: str) -> ColumnElement[bool]:
    return func.lower(column) == func.lower(typed)


def choices(db: Session) -> dict[str, list[str]]:
    """What a question's `machine`, `check`, `reviewer` and `model_version` can be."""
    stale = db.scalars(select(StaleDay.day).distinct()).all()
    latest = select(Result.machine, Result.model_version).where(Result.day.in_(stale))
    pairs = [
        *db.execute(select(Tally.machine, Tally.model_version).distinct()),
        *db.execute(latest.distinct()),
    ]
    return {
        "machine": sorted({machine for machine, _ in pairs if machine}),
        "check": [*CHECKS, *ANALYSES],
        "reviewer": sorted(db.scalars(select(User.name))),
        "model_version": sorted({version for _, version in pairs if version}),
    }


def require_known(node: Node, question: Period) -> None:
    """A slip of the finger must not read as "no flags"."""
    tallies.prepare(node)
    with node.database.read() as db:
        offered = choices(db)
    for what, known in offered.items():
        if (typed := getattr(question, what, None)) is None or typed in known:
            continue
        # SQLite takes Ä and ä for two letters, so there only the right spelling finds anything.
        if not typed.isascii() or typed.lower() not in map(str.lower, known):
            hint = f" Use {', '.join(known[:30])}." if known else ""
            raise InputError(f"There is no {what.replace('_', ' ')} {typed!r}.{hint}")


def find_results(
    node: Node, question: ResultQuestion, batch: int = 500
) -> Iterator[dict[str, Any]]:
    """The latest day first. Each batch has a transaction of its own, so a reader may dawdle."""
    waiting: list[int] = []
    has_found = False
    for ids in _matching_ids(node, question):
        waiting += ids
        has_found |= bool(ids)
        while len(waiting) >= batch:
            yield from _result_rows(node, waiting[:batch])
            del waiting[:batch]
    if not has_found:
        require_known(node, question)
    yield from _result_rows(node, waiting)


def _matching_ids(node: Node, question: ResultQuestion) -> Iterator[list[int]]:
    if len(stale := tallies.stale_days(node)) > _FEW_STALE_DAYS:
        tallies.refresh(node)
        stale = tallies.stale_days(node)
    query = _results_query(question)
    with node.database.read() as db:
        start = date.max, 0
        if question.before:
            day = db.scalar(select(Result.day).filter_by(id=question.before))
            if day is None:
                raise InputError(f"There is no result {question.before} to go on from.")
            start = day, question.before
        first, last = question.since or date.min, min(question.until or date.max, start[0])
        parts: Iterable[Select[Any, int]]
        if question.patient_id is None:
            days = sorted(stale.union(db.scalars(_days_query(question))), reverse=True)
            runs = _growing_runs([day for day in days if first <= day <= last])
            parts = (query.where(Result.day.in_(run)) for run in runs)
        else:
            parts = [query.where(Result.patient_key == key_of(question.patient_id))]
    for part in parts:
        # Sorted here: asked to, PostgreSQL may walk every result in the order of its ids.
        with node.database.read() as db:
            found = sorted(((day, id_) for day, id_ in db.execute(part)), reverse=True)
        yield [id_ for day, id_ in found if first <= day <= last and (day, id_) < start]


def _growing_runs(days: Sequence[date]) -> Iterator[Sequence[date]]:
    """One day fills a page of a common match, and a rare one must not cost a query a day."""
    size = 1
    while days:
        yield days[:size]
        days, size = days[size:], min(2 * size, _MOST_DAYS_A_QUERY)


def _alike(table: type[Result | Tally], question: ResultQuestion) -> list[ColumnElement[bool]]:
    """What a result and its day's tally are both asked, or the tally would hide a match."""
    conditions = [table.verdict == question.verdict] if question.verdict else []
    if question.machine is not None:
        conditions.append(same(table.machine, question.machine))
    if question.model_version is not None:
        conditions.append(same(table.model_version, question.model_version))
    return conditions


def _results_query(question: ResultQuestion) -> Select[Any, int]:
    name = func.coalesce(Result.check_name, Result.kind)
    query = select(Result.day, Result.id).where(
        name == question.check if question.check else name != "fraction"  # that is only its SR
    )
    query = query.where(*_alike(Result, question))
    if question.reviewer is not None:
        return query.where(Result.reviews.any(reviewer=question.reviewer.casefold()))
    return query if question.superseded else query.where(Result.superseded_at.is_(None))


def _days_query(question: ResultQuestion) -> Select[Any]:
    """The days that hold a match, so that a rare one costs no walk through the years."""
    query = select(Tally.day).distinct().where(*question.days(Tally.day))
    if question.check:
        query = query.where(Tally.name == question.check)
    query = query.where(*_alike(Tally, question))
    if question.reviewer is not None:
        signed = f"\n{question.reviewer.casefold()}\n"
        return query.where(Tally.reviewers.contains(signed, autoescape=True))
    return query.where((Tally.results if question.superseded else Tally.current) > 0)


def _result_rows(node: Node, ids: Sequence[int]) -> list[dict[str, Any]]:
    with node.database.read() as db:
        return result_rows(db, node.settings.time_zone, ids)


def result_rows(db: Session, zone: ZoneInfo, ids: Sequence[int]) -> list[dict[str, Any]]:
    """Without the ORM where it can be, which makes an export several times faster."""
    reviews: dict[int, list[Any]] = {id_: [] for id_ in ids}
    signed = select(Review.__table__).where(Review.result_id.in_(ids)).order_by(Review.id)
    for review in db.execute(signed):
        reviews[review.result_id].append(review)
    columns = (column for column in Result.__table__.c if column.name != "inputs")
    found = {row.id: row for row in db.execute(select(*columns).where(Result.id.in_(ids)))}
    return [_result_row(db, zone, found[id_], reviews[id_]) for id_ in ids]


def _result_row(db: Session, zone: ZoneInfo, result: Any, reviews: Sequence[Any]) -> dict[str, Any]:
    row: dict[str, Any] = dict.fromkeys(RESULT_COLUMNS)
    body = result.body
    row |= {key: body.get(key) for key in _FROM_BODY}
    row |= {
        "id": result.id,
        "day": result.day and result.day.isoformat(),
        "machine": result.machine,
        "check": result.check_name or result.kind,
        "verdict": result.verdict,
        "model": (body.get("model") or {}).get("name"),
        "model_version": result.model_version,
        "created_at": clinic_time(result.created_at, zone),
        "superseded_at": result.superseded_at and clinic_time(result.superseded_at, zone),
        "review": "none",
        "fraction": result.fraction_id,
        "series": result.series_id,
    }
    if not reviews and result.predecessor_id:
        carried = standing_review(db.get_one(Result, result.id))
        reviews = carried.result.reviews if carried else ()
    if reviews:
        *earlier, last = reviews
        row |= {key: getattr(last, key) for key in ("reviewer", "viewed", "owner", "comment")}
        row |= {
            "review": last.decision,
            "signed_at": clinic_time(last.signed_at, zone),
            "corrected_region": last.corrected_region,
            "earlier_reviews": " / ".join(_in_words(review, zone) for review in earlier) or None,
        }
    elif result.verdict == Verdict.FLAG and (known := covering(db, db.get_one(Result, result.id))):
        row |= {"review": "known", "reviewer": known.reviewer, "comment": known.reason}
        row |= {"signed_at": clinic_time(known.created_at, zone), "viewed": False}
    return row


def _in_words(review: Any, zone: ZoneInfo) -> str:
    words = f"{review.decision} by {review.reviewer} at {clinic_time(review.signed_at, zone)}"
    return f"{words}: {review.comment}" if review.comment else words


def clinic_time(moment: datetime, zone: ZoneInfo) -> str:
    return moment.astimezone(zone).isoformat(timespec="seconds")


def find_entries(
    node: Node, question: TrailQuestion, batch: int = 1000, *, oldest_first: bool = False
) -> Iterator[dict[str, Any]]:
    zone, place = node.settings.time_zone, tuple_(AuditEvent.at, AuditEvent.id)
    order = (c.asc() if oldest_first else c.desc() for c in (AuditEvent.at, AuditEvent.id))
    query = _trail_query(question, zone).order_by(*order).limit(batch)
    last_id = question.before
    while True:
        with node.database.read() as db:
            part = query
            if last_id:
                at = db.scalar(select(AuditEvent.at).filter_by(id=last_id))
                if at is None:
                    raise InputError(f"There is no entry {last_id} to go on from.")
                part = query.where(place > (at, last_id) if oldest_first else place < (at, last_id))
            entries = db.execute(part).mappings().all()
        for entry in entries:
            yield {key: entry[key] for key in ENTRY_COLUMNS} | {
                "at": clinic_time(entry["at"], zone)
            }
        if len(entries) < batch:
            return
        last_id = entries[-1]["id"]


def _trail_query(question: TrailQuestion, zone: ZoneInfo) -> Select[Any]:
    query = select(AuditEvent.__table__)
    if question.since:
        query = query.where(AuditEvent.at >= datetime.combine(question.since, time(), zone))
    if question.until:
        end = datetime.combine(question.until + timedelta(days=1), time(), zone)
        query = query.where(AuditEvent.at < end)
    actor, action = AuditEvent.actor.expression, AuditEvent.action.expression
    if question.patient_id is not None:
        query = query.where(AuditEvent.patient_id == question.patient_id)
        actor, action = unindexed(actor), unindexed(action)
    if (name := question.actor) is not None:  # accounts' names are folded, and others have a colon
        query = query.where(actor == (name if ":" in name else name.casefold()))
    if question.action is not None:
        query = query.where(action == question.action.casefold())
    return query
