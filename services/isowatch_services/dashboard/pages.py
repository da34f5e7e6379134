"""The day's list, and the page of one series."""

from datetime import timedelta

from flask import Blueprint, abort, flash, redirect, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue
from pydantic import TypeAdapter, ValidationError
from sqlalchemy import func, select

from isowatch.errors import InputError
from isowatch.formats.header import Role
from isowatch.geometry.anatomy import Region
from isowatch.pipeline.routes import ANALYSED_ROLES
from isowatch.projection.regions import ProjectionRegion
from isowatch_services.core.charting.charts import request_chart_of
from isowatch_services.core.intake import analyse_again
from isowatch_services.core.peers.deliveries import route_scan
from isowatch_services.core.review import decisions, reviews, standing
from isowatch_services.core.tables import Fraction, FractionSeries, Result, Series, StoredObject
from isowatch_services.core.trail import audit
from isowatch_services.core.trail.audit_search import RowId
from isowatch_services.dashboard import overview
from isowatch_services.dashboard.access import READERS, REVIEWERS, actor, allow, glimpsed, saw
from isowatch_services.dashboard.context import ROW_ID, node
from isowatch_services.dashboard.selection import CHOICES, Selection
from isowatch_services.dashboard.standing import show, standing_of
from isowatch_services.dashboard.worklist import (
    MOST_EARLIER,
    Group,
    is_loose,
    received_on,
    worklist,
)

# What a reviewer may put in place of a model's label, by the kind of result.
LABELS = {
    "region": (*Region, reviews.NOT_A_PATIENT),
    "projection": (*ProjectionRegion, reviews.NOT_A_PATIENT),
}
_LISTED = TypeAdapter(list[tuple[RowId, str]])

blueprint = Blueprint("pages", __name__)
blueprint.add_app_template_global(LABELS.get, "labels_for")


@blueprint.get("/")
@allow(READERS)
def day() -> ResponseReturnValue:
    chosen, zone = Selection.from_request(), node.settings.time_zone
    saw("day viewed", **{**chosen.arguments, "day": chosen.day.isoformat()})
    with node.database.read() as db:
        listed = worklist(db, chosen, zone)
        passes = listed.groups[Group.PASSES]
        unsigned = [e.fraction_id for e in passes if e.review_state == standing.ReviewState.OPEN]
        editions = decisions.editions(db, list(filter(None, unsigned)))
        stored = db.execute(
            select(Series.role, func.count())
            .where(received_on(chosen.day, zone), Series.role.not_in(ANALYSED_ROLES), is_loose())
            .group_by(Series.role)
        )
        return render_template(
            "day.html",
            chosen=chosen,
            choices=CHOICES,
            one_day=timedelta(days=1),
            listed=listed,
            most_earlier=MOST_EARLIER,
            acceptable=[f"{fraction_id}:{edition}" for fraction_id, edition in editions.items()],
            tallies=overview.tallies(db, chosen.day),
            earlier_passes=chosen.is_today and overview.days_with_open_passes(db, chosen.day),
            stored={Role(role).words: count for role, count in stored},
            warnings=list(overview.warnings(db)),
        )


@blueprint.post("/passes")
@allow(REVIEWERS)
def accept_passes() -> ResponseReturnValue:
    chosen = Selection.from_request()
    try:
        pairs = [token.split(":") for token in request.form.get("listed", "").split()]
        listed = dict(_LISTED.validate_python(pairs))
    except ValidationError:
        abort(400, "That is not a list of passes. Nothing was signed.")
    with node.database.write() as db:
        accepted = decisions.accept_passes(db, actor(), listed)
    flash(f"Passes accepted: {accepted}, recorded as not viewed one by one.")
    if changed := len(listed) - accepted:
        flash(f"Left out, because they changed after the list was shown: {changed}.")
    return redirect(url_for(".day", **chosen.arguments), 303)


@blueprint.get(f"/scans/<{ROW_ID}:series_id>")
@allow(READERS)
def scan(series_id: int, conflict: str = "") -> ResponseReturnValue:
    with node.database.read() as db:
        series = db.get(Series, series_id)
        if series is None or series.role not in ANALYSED_ROLES:
            abort(404, "There is no such scan.")
        saw("scan viewed", series.header.patient_id, series=series_id)
        fractions = select(Fraction).join(FractionSeries).filter_by(series_id=series_id)
        page = render_template(
            "scan.html",
            standing=standing_of(series),
            history=[show(result) for result in reversed(series.results) if result.superseded_at],
            objects=db.scalar(select(func.count()).where(StoredObject.series_id == series_id)),
            fractions=db.scalars(
                fractions.where(Fraction.withdrawn_at.is_(None)).order_by(Fraction.at)
            ).all(),
            conflict=conflict,
        )
    return page, 409 if conflict else 200


@blueprint.get(f"/results/<{ROW_ID}:result_id>/picture.png")
@allow(READERS)
def picture(result_id: int) -> ResponseReturnValue:
    with node.database.read() as db:
        result = db.get(Result, result_id)
        digest = result.digest_of("picture") if result else None
        if result is None or digest is None or not node.store.path(digest).exists():
            abort(404, "There is no such picture, or it is no longer kept.")
        glimpsed("picture viewed", result.body.get("patient_id"), result=result_id)
    return send_file(node.store.path(digest), "image/png")


@blueprint.post(f"/results/<{ROW_ID}:result_id>/review")
@allow(REVIEWERS)
def review(result_id: int) -> ResponseReturnValue:
    region = request.form.get("region") or None
    try:
        with node.database.write() as db:
            result = db.get(Result, result_id)
            if result is None or result.series is None:  # a fraction is signed as a whole
                abort(404, "No scan has such a result.")
            series = result.series
            if region and region not in LABELS.get(result.kind, ()):
                abort(400, "That is not a label that this result can have.")
            series_id, label = series.id, show(result).region
            if result.kind in LABELS and region != label:  # the site check reads the label
                request_chart_of(db, series.header)
            db.expire_all()  # to be read again under the lock
            reviews.sign_off(
                db,
                result_id,
                actor(),
                seen_review_id=request.form.get("seen_review", type=int),
                corrected_region=region,
                comment=reviews.plain_text(request.form.get("comment", "")),
            )
            route_scan(db, node, series_id)
            if result.fraction:
                db.refresh(result.fraction, with_for_update=True)
                standing.refresh(db, result.fraction)
    except reviews.OutdatedError as error:
        return scan(series_id, conflict=str(error))
    except InputError as error:
        abort(400, str(error))
    flash("Signed.")
    if fraction_id := request.form.get("fraction", type=int):
        arguments = Selection.from_request().arguments
        return redirect(url_for("fractions.fraction", fraction_id=fraction_id, **arguments), 303)
    return redirect(url_for(".scan", series_id=series_id), 303)


@blueprint.post(f"/scans/<{ROW_ID}:series_id>/again")
@allow(REVIEWERS)
def again(series_id: int) -> ResponseReturnValue:
    with node.database.write() as db:
        series = db.get(Series, series_id) or abort(404, "There is no such scan.")
        analyse_again(db, series)
        patient_id = series.header.patient_id
        audit.record(db, actor(), "analysis requested", patient_id=patient_id, series=series_id)
    flash("Queued. If the data, settings and model are unchanged, the result stays.")
    return redirect(url_for(".scan", series_id=series_id), 303)
