"""The System page: services, queues, what fails and why, peers, disk, models and the trail."""

import shutil
from collections.abc import Iterator
from typing import Any

from flask import Blueprint, flash, redirect, render_template, request, url_for
from flask.typing import ResponseReturnValue
from sqlalchemy import case, func, select, update
from sqlalchemy.orm import Session

from isowatch import __version__
from isowatch.pipeline.routes import ROUTES
from isowatch_services.core import SERVICES
from isowatch_services.core.database import lock
from isowatch_services.core.models import describe_models
from isowatch_services.core.peers.pulls import pull_state, pull_trouble
from isowatch_services.core.review import notifications
from isowatch_services.core.tables import (
    AuditEvent,
    Delivery,
    Heartbeat,
    Job,
    JobState,
    Series,
    now,
)
from isowatch_services.core.trail import audit, chain_check, forwarding
from isowatch_services.core.upkeep.heartbeats import silent_services
from isowatch_services.core.work import jobs
from isowatch_services.dashboard.access import READERS, REVIEWERS, actor, allow
from isowatch_services.dashboard.context import ROW_ID, node
from isowatch_services.dashboard.lookup import found

MOST_FAILURES = 50
_RECENT_ROWS = 5000  # that are searched for when each peer was last heard from
_UNDONE = Job.state.in_([JobState.WAITING, JobState.RUNNING, JobState.SET_ASIDE])
_FAILING = _UNDONE & Job.error.is_not(None)
_UNSENT = Delivery.sent_at.is_(None)

blueprint = Blueprint("system", __name__)


@blueprint.get("/system")
@allow(READERS)
def index() -> ResponseReturnValue:
    models = describe_models(node, ROUTES)
    with node.database.read() as db:
        failing = select(Job).where(_FAILING)
        return render_template(
            "system.html",
            settings=node.settings,
            version=__version__,
            database=db.get_bind().dialect.name,
            services=_services(db),
            failures=db.scalars(failing.order_by(Job.due_at.desc()).limit(MOST_FAILURES)).all(),
            failure_count=db.scalar(select(func.count()).where(_FAILING)),
            destinations=list(_destinations(db)),
            sources=[
                (source, pull_state(db, source.name), pull_trouble(db, node.settings, source))
                for source in node.settings.sources
            ],
            senders=_senders(db),
            disk=shutil.disk_usage(node.store.root),
            has_room=node.store.has_room(),
            models=sorted((m for m in models if m["state"] == "active"), key=lambda m: m["kind"]),
            verification=_last_verification(db),
            unforwarded=forwarding.backlog(db),
            notices=notifications.waiting(db),
        )


def _services(db: Session) -> list[dict[str, Any]]:
    is_due = (Job.state == JobState.WAITING) & (Job.due_at <= now())
    counts = select(
        Job.queue,
        *(func.count(case((Job.state == state, 1))).label(state) for state in JobState),
        func.min(case((is_due, Job.due_at))).label("due_since"),
    )
    queues = {row.queue: row for row in db.execute(counts.where(_UNDONE).group_by(Job.queue))}
    beats = select(Heartbeat.service, func.max(Heartbeat.seen_at)).group_by(Heartbeat.service)
    seen, silent = dict(db.execute(beats).all()), silent_services(db)
    return [
        {"name": name, "runs": name not in silent, "seen": seen.get(name), "jobs": queues.get(name)}
        for name in SERVICES
    ]


def _destinations(db: Session) -> Iterator[dict[str, Any]]:
    """Also those that have left the settings while something waits for them."""
    unsent = select(Delivery.destination, Delivery.error, func.count()).where(_UNSENT)
    waiting = db.execute(unsent.group_by(Delivery.destination, Delivery.error)).all()
    recent = select(Delivery.destination, Delivery.sent_at).where(~_UNSENT)
    sent = recent.order_by(Delivery.sent_at.desc()).limit(_RECENT_ROWS).subquery()
    latest = select(sent.c.destination, func.max(sent.c.sent_at)).group_by(sent.c.destination)
    last_sent = dict(db.execute(latest).all())
    addresses = {
        d.name: d.url or f"{d.ae_title} at {d.host}:{d.port}" for d in node.settings.destinations
    }
    for name in dict.fromkeys([*addresses, *(row.destination for row in waiting)]):
        ours = [(cause, count) for destination, cause, count in waiting if destination == name]
        yield {
            "name": name,
            "address": addresses.get(name),
            "waiting": sum(count for _, count in ours),
            "refusals": [(cause, count) for cause, count in ours if cause],
            "fault": db.scalar(select(Job.error).filter_by(key=f"deliver {name}")),
            "last_sent": last_sent.get(name),
        }


def _senders(db: Session) -> dict[str, Any]:
    recent = select(Series.sender, Series.received_at).order_by(Series.id.desc())
    rows = recent.limit(_RECENT_ROWS).subquery()
    heard = db.execute(select(rows.c.sender, func.max(rows.c.received_at)).group_by(rows.c.sender))
    listed = dict.fromkeys(caller.ae_title for caller in node.settings.listener.callers)
    return listed | dict(heard.all())


def _last_verification(db: Session) -> AuditEvent | None:
    newest = select(AuditEvent).order_by(AuditEvent.at.desc()).limit(1)
    outcomes = (chain_check.VERIFIED, chain_check.BROKEN)
    entries = (db.scalar(newest.filter_by(action=action)) for action in outcomes)
    return max(filter(None, entries), key=lambda entry: entry.id, default=None)


@blueprint.post(f"/system/jobs/<{ROW_ID}:job_id>/retry")
@allow(REVIEWERS)
def retry_job(job_id: int) -> ResponseReturnValue:
    with node.database.write() as db:
        found(db, Job, job_id)
        count = _retry(db, Job.id == job_id)
        audit.record(db, actor(), "job retried", job=job_id)
    return _back("It will be tried again now." if count else "It is running, or done.")


@blueprint.post("/system/jobs/retry")
@allow(REVIEWERS)
def retry_jobs() -> ResponseReturnValue:
    with node.database.write() as db:
        count = _retry(db, _FAILING)
        audit.record(db, actor(), "jobs retried", jobs=count)
    return _back(f"Jobs that will be tried again now: {count}.")


@blueprint.post("/system/deliveries/retry")
@allow(REVIEWERS)
def retry_deliveries() -> ResponseReturnValue:
    name = request.form.get("destination", "").replace("\0", "")
    waiting = update(Delivery).where(_UNSENT, Delivery.destination == name)
    with node.database.write() as db:
        lock(db, "deliveries")
        # Only the refused: a scan that waits for its label to settle goes on waiting.
        db.execute(waiting.where(Delivery.error.is_not(None)).values(due_at=now()))
        _retry(db, Job.key == f"deliver {name}")
        audit.record(db, actor(), "deliveries retried", destination=name)
    return _back(f"What waits for {name} will be tried again now.")


def _retry(db: Session, which: Any) -> int:
    idle = Job.state.in_([JobState.WAITING, JobState.SET_ASIDE])
    again = update(Job).where(which, idle).returning(Job.id)
    anew = {"state": JobState.WAITING, "attempts": 0, "due_at": now(), "published_at": None}
    return len(db.scalars(again.values(anew)).all())


def _back(message: str) -> ResponseReturnValue:
    jobs.publish_due(node)
    flash(message)
    return redirect(url_for(".index"), 303)
