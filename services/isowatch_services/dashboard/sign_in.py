"""Signing in and out, and changing a password."""

import logging
import re

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from flask_login import current_user, logout_user

from isowatch.errors import InputError
from isowatch_services.core.access import accounts
from isowatch_services.core.tables import User
from isowatch_services.core.trail import audit
from isowatch_services.dashboard.access import PUBLIC, READERS, actor, allow, begin_session
from isowatch_services.dashboard.context import node

_OWN_PAGE = re.compile(r"/(\w[\w/.-]*)?(\?[\w=&%+.-]*)?", re.ASCII)
_REFUSED = "The name or password is wrong, or the account is locked for a few minutes."
_DIRECTORY_AWAY = "The hospital's directory does not answer. Local accounts still work."

blueprint = Blueprint("sign_in", __name__)
log = logging.getLogger(__name__)


@blueprint.route("/login", methods=["GET", "POST"])
@allow(PUBLIC)
def sign_in() -> ResponseReturnValue:
    if request.method != "POST":
        return render_template("sign_in.html")
    try:
        user = _authenticate(request.form["username"], request.form["password"])
    except ConnectionError as error:
        log.error("The directory: %s", error)
        return render_template("sign_in.html", fault=_DIRECTORY_AWAY), 503
    if user is None:
        return render_template("sign_in.html", fault=_REFUSED), 401
    begin_session(user)
    wanted = request.args.get("next", "")
    return redirect(wanted if _OWN_PAGE.fullmatch(wanted) else "/", 303)


@blueprint.post("/logout")
@allow(READERS)
def sign_out() -> ResponseReturnValue:
    with node.database.write() as db:
        accounts.end_sessions(accounts.named_user(db, actor()))
        audit.record(db, actor(), "signed out")
    logout_user()
    return redirect(url_for("sign_in.sign_in"), 303)


@blueprint.route("/password", methods=["GET", "POST"])
@allow(READERS)
def change_password() -> ResponseReturnValue:
    if request.method != "POST" or not current_user.has_password:
        return render_template("password.html")
    try:
        if request.form["new"] != request.form["repeated"]:
            raise InputError("The two new passwords differ.")
        if not _authenticate(actor(), request.form["present"]):
            raise InputError("The present password is wrong.")
        with node.database.write() as db:
            user = accounts.named_user(db, actor())
            accounts.set_password(db, user, request.form["new"], user.name)
    except InputError as error:
        return render_template("password.html", fault=str(error)), 400
    accounts.forget_first_password(node, user)
    begin_session(user)
    flash("Your password is changed.")
    return redirect("/", 303)


def _authenticate(name: str, password: str) -> User | None:
    return accounts.authenticate(node, name, password, address=request.remote_addr)
