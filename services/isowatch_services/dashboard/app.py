"""The Flask application."""

import secrets
from contextlib import suppress
from datetime import timedelta
from tempfile import NamedTemporaryFile

from flask import Flask, Response, jsonify, render_template, request
from flask.typing import ResponseReturnValue
from flask_wtf import CSRFProtect
from sqlalchemy.exc import SQLAlchemyError
from werkzeug.exceptions import HTTPException

from isowatch_services.core.heartbeats import silent_services
from isowatch_services.core.node import Node
from isowatch_services.dashboard import api, filters, navigation, pages, sign_in

_MODULES = (
    sign_in,
    api,
    filters,
    navigation,
    pages,
)
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'; form-action 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


def create_app(node: Node) -> Flask:
    app = Flask(__name__)
    app.extensions["node"] = node
    app.config.update(
        SECRET_KEY=_secret_key(node),
        SESSION_COOKIE_NAME="isowatch",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=node.settings.dashboard.behind_tls_proxy,
        # One shift, counted from the sign-in: a page that updates itself must not prolong it.
        PERMANENT_SESSION_LIFETIME=timedelta(hours=12),
        SESSION_REFRESH_EACH_REQUEST=False,
        WTF_CSRF_TIME_LIMIT=None,
        MAX_CONTENT_LENGTH=2**20,
    )
    app.json.sort_keys = False  # type: ignore[attr-defined]
    CSRFProtect(app).exempt(api.blueprint)  # the API takes tokens, never cookies
    sign_in.logins.init_app(app)
    for module in _MODULES:
        app.register_blueprint(module.blueprint)
    app.after_request(_protect)
    app.register_error_handler(HTTPException, _explain)

    @app.get("/healthz")
    def health() -> ResponseReturnValue:
        try:
            with node.database.read() as db:
                silent = silent_services(db)
        except SQLAlchemyError:
            silent = ["database"]
        return {"ready": not silent, "waiting_for": silent}, 503 if silent else 200

    return app


def _secret_key(node: Node) -> str:
    """Linked into place, so that two dashboards that start together agree on one."""
    path = node.private_folder("secrets") / "session-key"
    with NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        print(secrets.token_hex(32), file=draft, flush=True)
        path.hardlink_to(draft.name)
    return path.read_text()


def _protect(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint != "static":
        response.headers["Cache-Control"] = "no-store"  # control-room computers are shared
    return response


def _explain(error: HTTPException) -> ResponseReturnValue:
    headers = [pair for pair in error.get_headers() if pair[0] != "Content-Type"]
    if request.path.startswith("/api/"):
        return jsonify(error=error.description), error.code or 500, headers
    return render_template("error.html", error=error), error.code or 500, headers
