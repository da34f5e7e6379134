"""When each source is due for a pull, and how its pulls stand."""

from datetime import datetime, timedelta

from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch_services.core.settings import Settings
from isowatch_services.core.settings.peers import Source
from isowatch_services.core.tables import Job, now
from isowatch_services.core.tables.exchange import PullState

TASK_PREFIX = "pull "
_LATE_AFTER = timedelta(hours=1)


def pull_state(db: Session, source_name: str) -> PullState | None:
    return db.scalar(select(PullState).filter_by(source=source_name))


def pull_job(db: Session, source_name: str) -> Job | None:
    return db.scalar(select(Job).filter_by(key=TASK_PREFIX + source_name))


def due_at(settings: Settings, source: Source, state: PullState | None) -> datetime:
    """Of a scheduled source. A time that was missed is due at once, and so is the first pull."""
    if state is None or state.finished_at is None:
        return now()
    last = state.finished_at.astimezone(settings.time_zone)
    moments = [
        datetime.combine(last.date() + timedelta(days=days), time_of_day, settings.time_zone)
        for days in (0, 1)
        for time_of_day in source.at
    ]
    if source.every_minutes:
        moments.append(state.finished_at + timedelta(minutes=source.every_minutes))
    return min(moment for moment in moments if moment > last)


def pull_trouble(db: Session, settings: Settings, source: Source) -> str | None:
    """A sentence, while treatments may be missing for want of a scheduled pull."""
    if not source.is_scheduled:
        return None
    state, job = pull_state(db, source.name), pull_job(db, source.name)
    if job and job.error:
        return f"Pulling from {source.name} fails: {job.error}"
    if state and state.faults:
        return f"The last pull from {source.name} is incomplete: {state.faults[0]}"
    if state and state.finished_at and due_at(settings, source, state) < now() - _LATE_AFTER:
        last = state.finished_at.astimezone(settings.time_zone)
        return f"No pull from {source.name} has ended since {last:%Y-%m-%d %H:%M}."
    return None
