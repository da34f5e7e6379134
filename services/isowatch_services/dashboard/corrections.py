"""Merging two patients, moving series to their right patient, and undoing either."""

from flask import Blueprint, abort, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue

from isowatch.errors import InputError
from isowatch_services.core.charting import patients, reassignment
from isowatch_services.core.tables import Chart
from isowatch_services.core.tables.courses import Reassignment
from isowatch_services.dashboard.access import REVIEWERS, actor, allow, saw
from isowatch_services.dashboard.context import ROW_ID, node
from isowatch_services.dashboard.lookup import found

blueprint = Blueprint("corrections", __name__)


@blueprint.get(f"/patients/<{ROW_ID}:chart_id>/correct")
@allow(REVIEWERS)
def prepare(chart_id: int, fault: str = "") -> str:
    """The right patient is named first, so that both are in view before anything moves."""
    with node.database.read() as db:
        chart, target, identities = found(db, Chart, chart_id), None, []
        saw("patient viewed", chart.patient_id, chart=chart_id)
        try:
            if request.args.get("id"):
                target = patients.named(db, request.args["id"], _issuer())
                reassignment.require_pair(db, chart, target)
                saw("patient viewed", target.patient_id, chart=target.id)
                identities = [reassignment.identity_of(db, node, one) for one in (chart, target)]
        except InputError as error:
            target, fault = None, str(error)
        return render_template(
            "correction.html",
            chart=chart,
            target=target,
            identities=identities,
            doubts=reassignment.differences(*identities) if target else [],
            series=patients.series_of(db, chart),
            fault=fault,
        )


@blueprint.post(f"/patients/<{ROW_ID}:chart_id>/correct")
@allow(REVIEWERS)
def correct(chart_id: int) -> ResponseReturnValue:
    form, reason = request.form, request.form.get("reason", "")
    try:
        with node.database.write() as db:
            source, target = (
                found(db, Chart, chart_id),
                patients.named(db, request.args["id"], _issuer()),
            )
            if form["action"] == "merge":
                is_sure = "same_person" in form
                reassignment.merge(
                    db,
                    node,
                    source,
                    target,
                    actor=actor(),
                    reason=reason,
                    despite_differences=is_sure,
                )
            else:
                series_ids = form.getlist("series", int)
                reassignment.move(
                    db, node, source, target, series_ids, actor=actor(), reason=reason
                )
    except InputError as error:
        return prepare(chart_id, str(error)), 400
    flash("The correction is recorded. The series are being moved, and the checks will run again.")
    return redirect(url_for("patients.chart", chart_id=target.id), 303)


@blueprint.post(f"/corrections/<{ROW_ID}:change_id>/undo")
@allow(REVIEWERS)
def undo(change_id: int) -> ResponseReturnValue:
    try:
        with node.database.write() as db:
            change = found(db, Reassignment, change_id)
            reassignment.undo(db, node, change, actor())
    except InputError as error:
        abort(409, str(error))
    flash("The correction is undone, and the checks will run again.")
    return redirect(url_for("patients.chart", chart_id=change.source_id), 303)


def _issuer() -> str | None:
    """A form cannot tell an empty issuer from none given, so a dash stands for the empty one."""
    issuer = request.args.get("issuer", "").strip()
    return "" if issuer == "-" else issuer or None
