"""The audit's streamed files, for the pages and the API alike."""

from collections.abc import Iterator
from itertools import chain

from flask import Response, abort, current_app

from isowatch.errors import InputError
from isowatch_services.core.node import Node
from isowatch_services.core.spreadsheet import as_csv
from isowatch_services.core.trail import audit_figures, audit_search
from isowatch_services.core.upkeep import hold_export
from isowatch_services.dashboard.access import actor, saw


def results(question: audit_search.ResultQuestion) -> Response:
    rows = audit_search.find_results(_node(), question)
    return _csv("results", question, as_csv(audit_search.RESULT_COLUMNS, rows))


def entries(question: audit_search.TrailQuestion) -> Response:
    rows = audit_search.find_entries(_node(), question)
    return _csv("trail", question, as_csv(audit_search.ENTRY_COLUMNS, rows))


def figures(question: audit_figures.FigureQuestion, table: str) -> Response:
    rows = audit_figures.figures(_node(), question)[table]
    return _csv(table, question, as_csv(audit_figures.COLUMNS[table], rows))


def hold(hold_id: int) -> Response:
    try:
        pieces = hold_export.export(_node(), hold_id, actor())
    except InputError as error:
        abort(404, str(error))
    return _attachment(f"isowatch-hold-{hold_id}.zip", "application/zip", pieces)


def _node() -> Node:
    """Itself, since a stream outlives the request's proxy for it."""
    served: Node = current_app.extensions["node"]
    return served


def _csv(name: str, question: audit_search.Period, pieces: Iterator[bytes]) -> Response:
    first = next(pieces)  # a wrong question must fail before the status is sent
    saw(f"{name} exported", **question.asked())
    return _attachment(f"isowatch-{name}.csv", "text/csv", chain([first], pieces))


def _attachment(name: str, mimetype: str, pieces: Iterator[bytes]) -> Response:
    disposition = {"Content-Disposition": f"attachment; filename={name}"}
    return Response(filter(None, pieces), mimetype=mimetype, headers=disposition)
