"""Signing in and out, and changing a password."""

import re

from flask import (
    Blueprint,
    flash,
    redirect,
    render_template,
    request,
    url_for,
)
from flask.typing import ResponseReturnValue
from flask_login import current_user, logout_user

from isowatch.errors import InputError
from isowatch_services.core import accounts, audit
from isowatch_services.dashboard.access import PUBLIC, READERS, allow, begin_session
from isowatch_services.dashboard.context import node

REVIEWING_ROLES = ("reviewer", "admin")
_OWN_PAGE = re.compile(r"/(\w[\w/]*)?(\?[\w=&-]*)?", re.ASCII)

blueprint = Blueprint("sign_in", __name__)


@blueprint.route("/login", methods=["GET", "POST"])
@allow(PUBLIC)
def sign_in() -> ResponseReturnValue:
    if request.method != "POST":
        return render_template("sign_in.html")
    user = accounts.authenticate(node, request.form["username"], request.form["password"])
    if user is None:
        return render_template("sign_in.html", failed=True), 401
    begin_session(user)
    wanted = request.args.get("next", "")
    return redirect(wanted if _OWN_PAGE.fullmatch(wanted) else f"{request.script_root}/", 303)


@blueprint.post("/logout")
@allow(READERS)
def sign_out() -> ResponseReturnValue:
    with node.database.write() as db:
        accounts.end_sessions(accounts.named_user(db, current_user.name))
        audit.record(db, current_user.name, "signed out")
    logout_user()
    return redirect(url_for("sign_in.sign_in"), 303)


@blueprint.route("/password", methods=["GET", "POST"])
@allow(READERS)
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
    begin_session(user)
    flash("Your password is changed.")
    return redirect(f"{request.script_root}/", 303)
