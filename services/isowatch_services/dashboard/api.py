"""The API's results and fractions."""

from collections.abc import Sequence
from datetime import date
from typing import Annotated, Any

from flask import abort, current_app
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field
from sqlalchemy import literal, select, tuple_
from sqlalchemy.orm import Session, defer, joinedload, selectinload, undefer

from isowatch.checks.verdict import Verdict
from isowatch.formats.toml_files import Section
from isowatch.keys import key_of
from isowatch_services.core.planner import unindexed
from isowatch_services.core.review.reviews import standing_review
from isowatch_services.core.review.standing import OPEN_JOB_STATES, ReviewState, is_provisional
from isowatch_services.core.tables import (
    Chart,
    Fraction,
    FractionSeries,
    Job,
    Result,
    Review,
    Series,
)
from isowatch_services.core.trail import tallies
from isowatch_services.core.trail.audit_search import (
    Period,
    RowId,
    Words,
    as_name,
    require_known,
    same,
)
from isowatch_services.dashboard.access import READERS, allow, saw
from isowatch_services.dashboard.context import ROW_ID, node
from isowatch_services.dashboard.openapi import api_blueprint, described, description, page_of

blueprint = api_blueprint("api")


class ResultQuery(Section):
    """An unknown parameter is refused: ignored, it would answer with other patients' results."""

    patient_id: Words | None = None
    kind: str | None = Field(default=None, pattern=r"^\w*$")
    superseded: bool = Field(default=False, description="Results that a rerun has replaced, too.")
    before: RowId | None = None
    limit: int = Field(default=1000, ge=1, le=10_000)


class FractionQuery(Period):
    patient_id: Words | None = None
    machine: Words | None = None
    verdict: Annotated[Verdict, BeforeValidator(as_name)] | None = None
    review_state: Annotated[ReviewState, BeforeValidator(as_name)] | None = None
    before: RowId | None = None
    limit: int = Field(default=100, ge=1, le=1000)


class ReviewAnswer(BaseModel):
    reviewer: str
    signed_at: str
    decision: str
    viewed: bool
    owner: str | None
    corrected_region: str | None
    comment: str


class ResultAnswer(BaseModel):
    """With the further keys of its kind."""

    model_config = ConfigDict(extra="allow")

    id: int
    kind: str
    status: str | None = None
    patient_id: str | None = None
    issuer: str | None
    series_uid: str | None = None
    fraction: int | None
    created_at: str
    inputs: list[str]
    supersedes: int | None
    superseded: bool
    rerun_pending: bool
    transfer_unfinished: bool
    review: ReviewAnswer | None


class ResultPage(BaseModel):
    results: list[ResultAnswer]
    next: str | None


class FractionAnswer(BaseModel):
    id: int
    fraction_id: str
    patient_id: str | None
    issuer: str | None
    course: int | None
    plan_uid: str
    plan_label: str
    number: int | None
    at: str
    day: date
    machine: str
    region: str | None
    is_clinical: bool
    is_treated: bool
    is_imaged: bool
    verdict: Verdict | None
    reason: str
    review_state: ReviewState
    pending: bool = Field(description="Work is open that may change the verdict.")


class FractionPage(BaseModel):
    fractions: list[FractionAnswer]
    next: str | None


class WholeFraction(FractionAnswer):
    details: dict[str, Any]
    results: list[ResultAnswer]


@blueprint.get("/openapi.json")
@allow(READERS)
@described()
def openapi() -> dict[str, Any]:
    """This description."""
    return description(current_app)


@blueprint.get("/results")
@allow(READERS)
@described(ResultPage)
def results(query: ResultQuery) -> dict[str, Any]:
    """Results of analyses and checks, newest first."""
    chosen = select(Result.id).order_by(Result.id.desc())
    if query.kind is not None:
        kind = Result.kind if query.patient_id is None else unindexed(Result.kind)
        chosen = chosen.where(kind == query.kind.lower())
    if not query.superseded:
        chosen = chosen.where(Result.superseded_at.is_(None))
    if query.before:
        chosen = chosen.where(Result.id < query.before)
    if query.patient_id is None:
        chosen = chosen.limit(query.limit + 1)
    else:
        tallies.prepare(node)
        chosen = chosen.where(Result.patient_key == key_of(query.patient_id))
    with node.database.read() as db:
        rows = _results(db, db.scalars(chosen).all()[: query.limit + 1])
    saw("results queried", **query.model_dump(exclude_defaults=True))
    return page_of("results", rows, query.limit)


@blueprint.get("/fractions")
@allow(READERS)
@described(FractionPage)
def fractions(query: FractionQuery) -> dict[str, Any]:
    """Fractions and how they stand, the last assembled first; with `until`, by day first."""
    chosen = select(Fraction, is_provisional()).filter_by(withdrawn_at=None)
    exact = query.model_dump(include={"verdict", "review_state"}, exclude_none=True)
    chosen = chosen.filter_by(**exact).where(*query.days(Fraction.day))
    if query.patient_id is not None:
        charts = select(Chart.id).filter_by(patient_key=key_of(query.patient_id))
        chosen = chosen.where(Fraction.chart_id.in_(charts))
    if query.machine is not None:
        require_known(node, query)
        chosen = chosen.where(same(Fraction.machine, query.machine))
    # In the order of ids, a page of a past year would be found by reading every later fraction.
    order = (Fraction.day, Fraction.id) if query.until else (Fraction.id,)
    if query.before and query.until:
        day = select(Fraction.day).filter_by(id=query.before).correlate(None).scalar_subquery()
        chosen = chosen.where(tuple_(*order) < tuple_(day, literal(query.before)))
    elif query.before:
        chosen = chosen.where(Fraction.id < query.before)
    chosen = chosen.order_by(*(column.desc() for column in order)).limit(query.limit + 1)
    loads = defer(Fraction.details), selectinload(Fraction.chart)
    with node.database.read() as db:
        rows = [_fraction(*row) for row in db.execute(chosen.options(*loads))]
    saw("fractions queried", **query.asked())
    return page_of("fractions", rows, query.limit)


@blueprint.get(f"/fractions/<{ROW_ID}:fraction_id>")
@allow(READERS)
@described(WholeFraction)
def fraction(fraction_id: int) -> dict[str, Any]:
    """One fraction, with its current checks and the results of its series."""
    chosen = select(Fraction, is_provisional()).filter_by(id=fraction_id, withdrawn_at=None)
    members = select(FractionSeries.series_id).filter_by(fraction_id=fraction_id)
    current = select(Result.id).filter_by(superseded_at=None)
    with node.database.read() as db:
        found, pending = db.execute(chosen).first() or abort(404, "There is no such fraction.")
        ids = {
            *db.scalars(current.filter_by(fraction_id=fraction_id)),
            *db.scalars(current.where(Result.series_id.in_(members))),
        }
        answer = _fraction(found, pending)
        answer |= {"details": found.details, "results": _results(db, list(ids))}
    saw("fraction viewed", answer["patient_id"], fraction=fraction_id)
    return answer


def _fraction(fraction: Fraction, pending: bool) -> dict[str, Any]:
    chart = fraction.chart
    columns = Fraction.__table__.c
    named = {n: getattr(fraction, n) if n in columns else None for n in FractionAnswer.model_fields}
    return named | {
        "fraction_id": fraction.name,
        "patient_id": chart and chart.patient_id,
        "issuer": (chart and chart.issuer) or None,
        "course": fraction.course_id,
        "at": fraction.at.isoformat(),
        "day": fraction.day.isoformat(),
        "pending": bool(pending),
    }


def _results(db: Session, ids: Sequence[int]) -> list[dict[str, Any]]:
    query = select(Result).where(Result.id.in_(ids)).order_by(Result.id.desc())
    loads = undefer(Result.inputs), joinedload(Result.series), selectinload(Result.reviews)
    found = db.scalars(query.options(*loads)).all()
    # A sign-off may be carried over from an earlier run, so those are read too, and all at once.
    reruns = select(Result).where(Result.id.in_([r.id for r in found if r.predecessor_id]))
    earlier = (
        selectinload(Result.series).selectinload(Series.results).selectinload(Result.reviews),
        selectinload(Result.fraction).selectinload(Fraction.results).selectinload(Result.reviews),
    )
    db.scalars(reruns.options(*earlier)).all()
    subjects = select(Fraction.id, Chart.issuer, is_provisional()).outerjoin(Chart)
    subjects = subjects.where(Fraction.id.in_({result.fraction_id or 0 for result in found}))
    fractions = {id_: (issuer, pending) for id_, issuer, pending in db.execute(subjects)}
    busy = set(db.scalars(select(Job.series_id).where(Job.state.in_(OPEN_JOB_STATES)))) - {None}
    rows = []
    for result in found:
        series = result.series
        issuer, pending = fractions.get(result.fraction_id or 0, ("", False))
        review = standing_review(result)
        rows.append(
            {
                "id": result.id,
                "kind": result.kind,
                **result.body,
                "issuer": (series.header.issuer if series else issuer) or None,
                "fraction": result.fraction_id,
                "created_at": result.created_at.isoformat(),
                "inputs": result.inputs,
                "supersedes": result.predecessor_id,
                "superseded": result.superseded_at is not None,
                "rerun_pending": result.series_id in busy or bool(pending),
                "transfer_unfinished": bool(series and series.unfinished),
                "review": review and _review(review),
            }
        )
    return rows


def _review(review: Review) -> dict[str, Any]:
    named = {name: getattr(review, name) for name in ReviewAnswer.model_fields}
    return named | {"signed_at": review.signed_at.isoformat()}
