"""The day's list and a scan's page."""

import os
from collections import Counter
from datetime import date, datetime, time, timedelta

from flask import Blueprint, abort, flash, redirect, render_template, request, send_file, url_for
from flask.typing import ResponseReturnValue
from flask_login import current_user
from sqlalchemy import func, select
from sqlalchemy.orm import Session, selectinload

from isowatch.geometry.anatomy import Region
from isowatch.pipeline.routes import ANALYSED_ROLES
from isowatch_services.core import audit, reviews
from isowatch_services.core.deliveries import route_scan
from isowatch_services.core.heartbeats import silent_services
from isowatch_services.core.intake import analyse_again
from isowatch_services.core.jobs import EXCHANGE_QUEUE
from isowatch_services.core.tables import Delivery, Job, Result, Series, StoredObject, now
from isowatch_services.dashboard.context import ROW_ID, node
from isowatch_services.dashboard.standing import State, show, standing_of

LABELS = (*Region, reviews.NOT_A_PATIENT)
MAX_COMMENT_LENGTH = 2000

_UNSIGNED_FLAGS = (
    select(Result.series_id)
    .filter_by(kind="check", superseded_at=None)
    .where(Result.body["verdict"].as_string() == "flag", ~Result.reviews.any())
)

blueprint = Blueprint("pages", __name__)


@blueprint.get("/")
def day() -> ResponseReturnValue:
    zone = node.settings.time_zone
    today = now().astimezone(zone).date()
    try:
        shown_day = date.fromisoformat(request.args.get("day") or today.isoformat())
        before, after = shown_day - timedelta(days=1), shown_day + timedelta(days=1)
    except (ValueError, OverflowError):
        abort(400, "Write the day as 2027-01-04.")
    start, end = (datetime.combine(d, time(), zone) for d in (shown_day, after))
    listed = that_day = (Series.received_at >= start) & (Series.received_at < end)
    if shown_day == today:  # a flag must not drop out of sight at midnight, or arise out of sight
        listed = that_day | Series.id.in_(_UNSIGNED_FLAGS)
    results = selectinload(Series.results)
    with node.database.read() as db:
        series = db.scalars(
            select(Series)
            .where(listed, Series.role.in_(ANALYSED_ROLES))
            .order_by(Series.id.desc())
            .options(
                selectinload(Series.jobs),
                results.selectinload(Result.outputs),
                results.selectinload(Result.reviews),
                results.selectinload(Result.deliveries.and_(Delivery.sent_at.is_(None))),
            )
        )
        rows = sorted(map(standing_of, series), key=lambda row: (row.is_reviewed, row.state.rank))
        others = db.scalars(select(Series).where(that_day, Series.role.not_in(ANALYSED_ROLES)))
        return render_template(
            "day.html",
            day=shown_day,
            before=before,
            after=after,
            is_today=shown_day == today,
            rows=rows,
            counts=sorted(Counter(row.state for row in rows).items(), key=lambda c: c[0].rank),
            others=Counter(other.header.role.words for other in others),
            warnings=_warnings(db),
        )


def _warnings(db: Session) -> list[str]:
    warnings = [f"The {service} service is not running." for service in silent_services(db)]
    if not node.store.has_room():
        warnings.append("The disk is full, so nothing more is accepted.")
    for folder in node.settings.watched_folders:
        if not os.access(folder, os.R_OK | os.X_OK):
            warnings.append(f"The watched folder {folder} cannot be read.")
    errors = {j.task: j.error for j in db.scalars(select(Job).where(Job.queue == EXCHANGE_QUEUE))}
    unsent = db.execute(
        select(Delivery.destination, func.count(), func.max(Delivery.error))
        .where(Delivery.sent_at.is_(None))
        .group_by(Delivery.destination)
    )
    for destination, count, refusal in unsent:
        if cause := errors.get(destination) or refusal:
            warnings.append(f"{cause} Objects that wait for {destination}: {count}.")
    return warnings


@blueprint.get(f"/scans/<{ROW_ID}:series_id>")
def scan(series_id: int, conflict: str = "") -> ResponseReturnValue:
    with node.database.read() as db:
        series = db.get(Series, series_id)
        if series is None or series.role not in ANALYSED_ROLES:
            abort(404, "There is no such scan.")
        page = render_template(
            "scan.html",
            standing=standing_of(series),
            history=[show(result) for result in reversed(series.results) if result.superseded_at],
            objects=db.scalar(select(func.count()).where(StoredObject.series_id == series_id)),
            labels=LABELS,
            conflict=conflict,
            State=State,
        )
    with node.database.write() as db:
        audit.record(db, current_user.name, "scan viewed", series=series_id)
    return page, 409 if conflict else 200


@blueprint.get(f"/results/<{ROW_ID}:result_id>/picture.png")
def picture(result_id: int) -> ResponseReturnValue:
    with node.database.read() as db:
        result = db.get(Result, result_id)
        digest = result.digest_of("picture") if result else None
    if digest is None:
        abort(404, "There is no such picture.")
    return send_file(node.store.path(digest), "image/png")


@blueprint.post(f"/results/<{ROW_ID}:result_id>/review")
def review(result_id: int) -> ResponseReturnValue:
    _require_reviewer()
    region, comment = request.form.get("region") or None, request.form.get("comment", "").strip()
    if len(comment) > MAX_COMMENT_LENGTH or "\0" in comment:
        abort(400, f"A comment is plain text of at most {MAX_COMMENT_LENGTH} characters.")
    try:
        with node.database.write() as db:
            result = db.get(Result, result_id) or abort(404, "There is no such result.")
            series_id = result.series_id
            if region and (result.kind != "region" or region not in LABELS):
                abort(400, "That is not a label that this result can have.")
            db.expire(result)  # to be read again under the lock
            reviews.sign_off(
                db,
                result_id,
                current_user.name,
                seen_review_id=request.form.get("seen_review", type=int),
                corrected_region=region,
                comment=comment,
            )
            route_scan(db, node, series_id)
    except reviews.OutdatedError as error:
        return scan(series_id, conflict=str(error))
    flash("Signed.")
    return redirect(url_for(".scan", series_id=series_id), 303)


@blueprint.post(f"/scans/<{ROW_ID}:series_id>/again")
def again(series_id: int) -> ResponseReturnValue:
    _require_reviewer()
    with node.database.write() as db:
        analyse_again(db, db.get(Series, series_id) or abort(404, "There is no such scan."))
        audit.record(db, current_user.name, "analysis requested", series=series_id)
    flash("Queued. If the data, settings and model are unchanged, the result stays.")
    return redirect(url_for(".scan", series_id=series_id), 303)


def _require_reviewer() -> None:
    if not current_user.may_review:
        abort(403, "That needs the reviewer or admin role.")
