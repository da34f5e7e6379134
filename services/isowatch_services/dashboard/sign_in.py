"""Signing in and out, and changing a password."""

import re
from dataclasses import dataclass

from flask import Blueprint, flash, redirect, render_template, request, session, url_for
from flask.typing import ResponseReturnValue
from flask_login import LoginManager, UserMixin, current_user, login_user, logout_user
from sqlalchemy import select

from isowatch.errors import InputError
from isowatch_services.core import accounts, audit
from isowatch_services.core.tables import User
from isowatch_services.dashboard.context import node

REVIEWING_ROLES = ("reviewer", "admin")
_OPEN_TO_ALL = ("sign_in.sign_in", "static", "health")
_OWN_PAGE = re.compile(r"/(\w[\w/]*)?(\?[\w=&-]*)?", re.ASCII)

blueprint = Blueprint("sign_in", __name__)
logins = LoginManager()


@dataclass
class SignedIn(UserMixin):  # type: ignore[misc]
    id: str
    name: str
    role: str

    @property
    def may_review(self) -> bool:
        return self.role in REVIEWING_ROLES


def _load(session_key: str) -> SignedIn | None:
    with node.database.read() as db:
        user = db.scalar(select(User).where(User.session_key == session_key, ~User.disabled))
        return SignedIn(user.session_key, user.name, user.role) if user else None


logins.user_loader(_load)


@blueprint.before_app_request
def require_sign_in() -> ResponseReturnValue | None:
    """For the whole application, so that a new page cannot be left open by oversight."""
    has_own_guard = request.blueprint == "api" or request.routing_exception
    if has_own_guard or request.endpoint in _OPEN_TO_ALL or current_user.is_authenticated:
        return None
    wanted = request.full_path.rstrip("?") if request.method == "GET" else None
    return redirect(url_for("sign_in.sign_in", next=wanted))


@blueprint.route("/login", methods=["GET", "POST"])
def sign_in() -> ResponseReturnValue:
    if request.method != "POST":
        return render_template("sign_in.html")
    user = accounts.authenticate(node, request.form["username"], request.form["password"])
    if user is None:
        return render_template("sign_in.html", failed=True), 401
    session.clear()
    session.permanent = True
    login_user(SignedIn(user.session_key, user.name, user.role))
    wanted = request.args.get("next", "")
    return redirect(wanted if _OWN_PAGE.fullmatch(wanted) else url_for("pages.day"), 303)


@blueprint.post("/logout")
def sign_out() -> ResponseReturnValue:
    with node.database.write() as db:
        accounts.end_sessions(accounts.named_user(db, current_user.name))
        audit.record(db, current_user.name, "signed out")
    logout_user()
    return redirect(url_for("sign_in.sign_in"), 303)


@blueprint.route("/password", methods=["GET", "POST"])
def change_password() -> ResponseReturnValue:
    if request.method != "POST":
        return render_template("password.html")
    try:
        if request.form["new"] != request.form["repeated"]:
            raise InputError("The two new passwords differ.")
        if not accounts.authenticate(node, current_user.name, request.form["present"]):
            raise InputError("The present password is wrong.")
        with node.database.write() as db:
            user = accounts.named_user(db, current_user.name)
            accounts.set_password(db, user, request.form["new"], user.name)
    except InputError as error:
        return render_template("password.html", fault=str(error)), 400
    accounts.forget_first_password(node, user)
    login_user(SignedIn(user.session_key, user.name, user.role))
    flash("Your password is changed.")
    return redirect(url_for("pages.day"), 303)
