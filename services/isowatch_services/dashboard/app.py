"""The Flask application."""

import logging

from flask import Flask, Response, render_template
from flask.typing import ResponseReturnValue
from sqlalchemy.exc import OperationalError, SQLAlchemyError
from werkzeug.exceptions import HTTPException

from isowatch_services.core.node import Node
from isowatch_services.core.upkeep.heartbeats import silent_services
from isowatch_services.core.upkeep.logs import kind_of
from isowatch_services.dashboard import (
    access,
    api,
    audit_api,
    audit_pages,
    chart_reviews,
    cine,
    corrections,
    filters,
    fractions,
    metrics,
    navigation,
    pages,
    patients,
    sign_in,
    stow,
    system,
    tracking_api,
    uploads,
    viewer,
)

_MODULES = (
    sign_in,
    api,
    audit_api,
    tracking_api,
    stow,
    uploads,
    audit_pages,
    system,
    metrics,
    filters,
    navigation,
    pages,
    fractions,
    viewer,
    cine,
    patients,
    chart_reviews,
    corrections,
)

log = logging.getLogger(__name__)


def create_app(node: Node) -> Flask:
    app = Flask(__name__)
    app.extensions["node"] = node
    app.json.sort_keys = False  # type: ignore[attr-defined]
    access.protect(app, node)
    for module in _MODULES:
        app.register_blueprint(module.blueprint)
    app.register_error_handler(HTTPException, _explain)
    app.register_error_handler(OperationalError, _database_away)

    @app.get("/healthz")
    @access.allow(access.PUBLIC)
    def health() -> ResponseReturnValue:
        try:
            with node.database.read() as db:
                silent = silent_services(db)
        except SQLAlchemyError:
            silent = ["database"]
        return {"ready": not silent, "waiting_for": silent}, 503 if silent else 200

    return app


def _explain(error: HTTPException) -> ResponseReturnValue:
    headers = [pair for pair in error.get_headers() if pair[0] != "Content-Type"]
    if access.is_api():
        return {"error": error.description}, error.code or 500, headers
    return render_template("error.html", error=error), error.code or 500, headers


def _database_away(error: OperationalError) -> ResponseReturnValue:
    """In plain text, since a page needs the database to know its user."""
    log.error("The database cannot be used: %s", kind_of(error))
    words = "The database cannot be used just now. Try again shortly."
    if access.is_api():
        return {"error": words}, 503
    return Response(words, 503, mimetype="text/plain")
