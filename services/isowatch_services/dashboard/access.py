"""Who may use which route, and the record of what they saw. An undeclared route is closed."""

import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from flask import Flask, Response, abort, current_app, flash, g, redirect, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_login import LoginManager, UserMixin, current_user, login_user
from flask_wtf import CSRFProtect
from sqlalchemy import select
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

from isowatch_services.core.access import accounts
from isowatch_services.core.access.roles import ROLES
from isowatch_services.core.node import Node
from isowatch_services.core.tables import User
from isowatch_services.core.trail import audit
from isowatch_services.dashboard.context import node

PUBLIC = ("anyone",)
READERS = ROLES
REVIEWERS = ("reviewer", "admin")
AUDITORS = ("auditor", "admin")
STAFF = ("reviewer", "auditor", "admin")
ADMINS = ("admin",)

POLL_HEADER = "X-Background"
SHIFT = timedelta(hours=12)
_ACTIVITY_STEP_S = 10  # a cookie rewritten by every picture would race with the page's messages
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:;"
    " connect-src 'self'; font-src 'self'; form-action 'self'; base-uri 'none';"
    " frame-ancestors 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}

View = TypeVar("View", bound=Callable[..., Any])
logins = LoginManager()
_csrf = CSRFProtect()


@dataclass
class SignedIn(UserMixin):  # type: ignore[misc]
    id: str
    name: str
    role: str
    has_password: bool

    @classmethod
    def of(cls, user: User) -> "SignedIn":
        return cls(user.session_key, user.name, user.role, bool(user.password_hash))

    @property
    def may_review(self) -> bool:
        return self.role in REVIEWERS

    @property
    def may_audit(self) -> bool:
        return self.role in AUDITORS


def allow(roles: Collection[str]) -> Callable[[View], View]:
    """Open a view to these roles. It goes below the line that gives the route."""

    def declare(view: View) -> View:
        view.roles = roles  # type: ignore[attr-defined]
        return view

    return declare


def roles_of(app: Flask, endpoint: str) -> Collection[str]:
    return PUBLIC if endpoint == "static" else getattr(app.view_functions[endpoint], "roles", ())


def may_open(endpoint: str) -> bool:
    return getattr(current_user, "role", None) in roles_of(current_app, endpoint)


def actor() -> str:
    """The name behind this request's cookie or token."""
    return str(g.visitor.name)


def saw(action: str, /, patient_id: str | None = None, **details: object) -> None:
    """Put a view or query in the trail before the answer leaves. A poll counts as a glimpse."""
    g.setdefault("seen", []).append((action, patient_id, details, is_poll()))


def glimpsed(action: str, /, patient_id: str | None = None, **details: object) -> None:
    """As `saw`, unless the trail has this user with this patient in the last minutes."""
    g.setdefault("seen", []).append((action, patient_id, details, True))


def is_poll() -> bool:
    return POLL_HEADER in request.headers


def is_api() -> bool:
    return request.path.startswith("/api/")


def begin_session(user: User) -> None:
    session.clear()
    session.permanent = True
    session["began"] = session["active"] = int(time.time())
    login_user(SignedIn.of(user))


def protect(app: Flask, served: Node) -> None:
    app.config.update(
        SECRET_KEY=accounts.session_secret(served),
        SESSION_COOKIE_NAME="isowatch",
        SESSION_COOKIE_SAMESITE="Lax",
        SESSION_COOKIE_SECURE=served.settings.dashboard.is_encrypted,
        PERMANENT_SESSION_LIFETIME=SHIFT,
        SESSION_REFRESH_EACH_REQUEST=False,
        WTF_CSRF_TIME_LIMIT=None,
        WTF_CSRF_SSL_STRICT=False,  # a proxy may rewrite the host that the referrer would match
        WTF_CSRF_CHECK_DEFAULT=False,  # the guard checks it; the API takes tokens, never cookies
        MAX_CONTENT_LENGTH=2**20,
    )
    logins.init_app(app)
    _csrf.init_app(app)
    app.before_request(_guard)
    app.after_request(_add_headers)
    app.after_request(_record_views)


def _load(session_key: str) -> SignedIn | None:
    idle_s = node.settings.dashboard.idle_minutes * 60
    moment = time.time()
    if moment - session.get("began", 0) > SHIFT.total_seconds():
        return None
    if moment - session.get("active", 0) > idle_s:
        g.timed_out = True
        return None
    with node.database.read() as db:
        user = db.scalar(select(User).where(User.session_key == session_key, ~User.disabled))
        return SignedIn.of(user) if user else None


logins.user_loader(_load)


def _guard() -> ResponseReturnValue | None:
    if request.endpoint is None:  # no such route, which Flask goes on to say
        return None
    roles = roles_of(current_app, request.endpoint)
    if roles != PUBLIC:
        g.visitor = _token_holder() if is_api() else current_user
        if not g.visitor.is_authenticated:
            return _ask_to_sign_in()
        if g.visitor.role not in roles:
            with node.database.write() as db:
                audit.record(db, actor(), "access refused", route=str(request.url_rule))
            abort(403, f"That needs the {' or '.join(roles)} role." if roles else "That is closed.")
        if not (is_api() or is_poll()) and time.time() - session["active"] > _ACTIVITY_STEP_S:
            session["active"] = int(time.time())
    if not is_api() and current_app.config["WTF_CSRF_ENABLED"]:
        _csrf.protect()
    return None


def _token_holder() -> SignedIn:
    given = request.authorization
    with node.database.read() as db:
        user = given and given.type == "bearer" and accounts.token_holder(db, given.token or "")
        if not user:
            raise Unauthorized(
                "Send a token from `isowatch user token` as `Authorization: Bearer TOKEN`.",
                www_authenticate=WWWAuthenticate("bearer"),
            )
        return SignedIn.of(user)


def _ask_to_sign_in() -> ResponseReturnValue:
    if is_poll():
        abort(401, "Sign in again.")
    if g.get("timed_out"):
        session.clear()
        flash("You were signed out after a while without activity.")
    wanted = request.full_path.rstrip("?") if request.method == "GET" else None
    return redirect(url_for("sign_in.sign_in", next=wanted))


def _record_views(response: Response) -> Response:
    """If the trail cannot be written, this raises, and nothing is shown."""
    for action, patient_id, details, is_glimpse in g.pop("seen", ()):
        if is_glimpse:
            with node.database.read() as db:
                if audit.is_fresh(db, actor(), action, patient_id):
                    continue
        about = {} if patient_id is None else {"patient_id": patient_id}
        with node.database.write() as db:
            audit.record(db, actor(), action, **about, **details)
    return response


def _add_headers(response: Response) -> Response:
    response.headers.update(_HEADERS)
    if request.endpoint != "static":
        # Control-room computers are shared.
        response.headers.setdefault("Cache-Control", "no-store")
        if "no-cache" in response.headers["Cache-Control"]:  # what `send_file` says unasked
            response.headers["Cache-Control"] = "no-store"
    return response
