"""The Flask application."""

from flask import Flask, render_template
from flask.typing import ResponseReturnValue
from sqlalchemy.exc import SQLAlchemyError
from werkzeug.exceptions import HTTPException

from isowatch_services.core.node import Node
from isowatch_services.core.upkeep.heartbeats import silent_services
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
    openapi,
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


def create_app(node: Node) -> Flask:
    app = Flask(__name__)
    app.extensions["node"] = node
    app.json.sort_keys = False  # type: ignore[attr-defined]
    access.protect(app, node)
    for module in _MODULES:
        app.register_blueprint(module.blueprint)
    app.register_error_handler(HTTPException, _explain)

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
    if access.is_api():
        return openapi.error_answer(error)
    headers = [pair for pair in error.get_headers() if pair[0] != "Content-Type"]
    return render_template("error.html", error=error), error.code or 500, headers
