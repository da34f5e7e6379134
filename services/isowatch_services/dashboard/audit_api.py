"""The API's audit queries and incident holds."""

from itertools import islice
from typing import Any

from flask import Response, abort
from pydantic import BaseModel, Field, create_model

from isowatch.formats.toml_files import Section
from isowatch_services.core.tables.access import Hold
from isowatch_services.core.trail import audit_figures
from isowatch_services.core.trail.audit_figures import FigureQuestion
from isowatch_services.core.trail.audit_search import (
    ENTRY_COLUMNS,
    RESULT_COLUMNS,
    ResultQuestion,
    RowId,
    TrailQuestion,
    find_entries,
    find_results,
)
from isowatch_services.core.upkeep import holds
from isowatch_services.dashboard import downloads
from isowatch_services.dashboard.access import AUDITORS, STAFF, actor, allow, saw
from isowatch_services.dashboard.context import ROW_ID, node
from isowatch_services.dashboard.openapi import api_blueprint, described, page_of

blueprint = api_blueprint("audit_api")


class PagedResults(ResultQuestion):
    limit: int = Field(default=100, ge=1, le=1000)


class PagedEntries(TrailQuestion):
    limit: int = Field(default=100, ge=1, le=1000)


class Reason(Section):
    reason: str


class NewHold(Reason):
    course: RowId = Field(description="As a fraction gives it.")


def _rows(name: str, columns: tuple[str, ...]) -> Any:
    fields: dict[str, Any] = dict.fromkeys(columns, (Any, ...))
    return list[create_model(name, **fields)], ...  # type: ignore[misc]


def _page(key: str, name: str, columns: tuple[str, ...]) -> type[BaseModel]:
    return create_model(f"{name}Page", **{key: _rows(name, columns)}, next=(str | None, ...))


_Figures = create_model(
    "Figures",
    **{key: _rows(f"{key.title()}Row", names) for key, names in audit_figures.COLUMNS.items()},
)


@blueprint.get("/audit/results")
@allow(AUDITORS)
@described(_page("results", "AuditedResult", RESULT_COLUMNS))
def results(query: PagedResults) -> dict[str, Any]:
    """Results with who reviewed them, when, and by which model; the latest day first."""
    rows = list(islice(find_results(node, query, query.limit + 1), query.limit + 1))
    saw("audit queried", **query.asked())
    return page_of("results", rows, query.limit)


@blueprint.get("/audit/results.csv")
@allow(AUDITORS)
@described()
def results_csv(query: ResultQuestion) -> Response:
    """Every match, streamed as CSV."""
    return downloads.results(query)


@blueprint.get("/audit/figures")
@allow(AUDITORS)
@described(_Figures)
def figures(query: FigureQuestion) -> dict[str, Any]:
    """Flag rates, time to review and model drift, by machine and month."""
    found = audit_figures.figures(node, query)
    saw("figures queried", **query.asked())
    return found


@blueprint.get("/audit/events")
@allow(AUDITORS)
@described(_page("events", "Event", ENTRY_COLUMNS))
def events(query: PagedEntries) -> dict[str, Any]:
    """The trail, newest first."""
    rows = list(islice(find_entries(node, query, query.limit + 1), query.limit + 1))
    saw("trail queried", **query.asked())
    return page_of("events", rows, query.limit)


@blueprint.get("/audit/events.csv")
@allow(AUDITORS)
@described()
def events_csv(query: TrailQuestion) -> Response:
    """Every match, streamed as CSV."""
    return downloads.entries(query)


@blueprint.get("/holds")
@allow(AUDITORS)
@described()
def list_holds() -> dict[str, Any]:
    """Every incident hold, newest first."""
    saw("holds queried")
    with node.database.read() as db:
        return {"holds": holds.listed(db, node)}


@blueprint.post("/holds")
@allow(STAFF)
@described(status=201)
def place_hold(json: NewHold) -> tuple[dict[str, Any], int]:
    """Keep a course from retention, and record how it stands."""
    with node.database.write() as db:
        return holds.describe(node, holds.place(db, node, json.course, actor(), json.reason)), 201


@blueprint.post(f"/holds/<{ROW_ID}:hold_id>/release")
@allow(AUDITORS)
@described()
def release_hold(hold_id: int, json: Reason) -> dict[str, Any]:
    """End a hold. It can still be exported."""
    with node.database.write() as db:
        hold = db.get(Hold, hold_id) or abort(404, "There is no such hold.")
        holds.release(db, hold_id, actor(), json.reason)
        return holds.describe(node, hold)


@blueprint.get(f"/holds/<{ROW_ID}:hold_id>/export.zip")
@allow(AUDITORS)
@described()
def export_hold(hold_id: int) -> Response:
    """The course's originals, results, tolerances and reviews, streamed as a zip."""
    return downloads.hold(hold_id)
