"""Which flags are to be told of. A message names no patient, only checks and a link."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta

from sqlalchemy import ColumnElement, func, select
from sqlalchemy.orm import Session

from isowatch.checks.verdict import Verdict
from isowatch_services.core.review.acknowledgements import covering
from isowatch_services.core.review.reviews import standing_review
from isowatch_services.core.settings import Settings
from isowatch_services.core.tables import Fraction, Result, Series, now
from isowatch_services.core.tables.access import Notification
from isowatch_services.core.work import jobs

TASK = "notify"

Subject = Fraction | Series


@dataclass(frozen=True)
class Notice:
    id: int
    findings: list[str]
    machine: str
    link: str

    @property
    def checks(self) -> list[str]:
        return sorted({finding.partition(":")[0] for finding in self.findings})

    @property
    def words(self) -> str:
        return f"Flag of {', '.join(self.checks)}{f' on {self.machine}' * bool(self.machine)}"


def queue(db: Session, settings: Settings, subject: Subject) -> None:
    """Call it when a fraction's checks, or a series' range check, may have changed."""
    if not settings.notify.channels:
        return
    flags = _open_flags(db, settings, subject)
    oldest = now().astimezone(settings.time_zone).date() - timedelta(settings.notify.within_days)
    if not any(flag.day and flag.day >= oldest for flag in flags):  # an import of past years
        return
    due_at = jobs.after(settings.notify.delay_minutes * 60)
    for channel in settings.notify.channels:
        which = {"channel": channel, **_naming(subject)}
        earlier = db.scalars(select(Notification.findings).filter_by(**which))
        if news := _findings(flags).difference(*earlier):
            db.add(Notification(findings=sorted(news), due_at=due_at, **which))


def due_channels(db: Session) -> Sequence[str]:
    return db.scalars(select(Notification.channel).where(*_is_due()).distinct()).all()


def waiting(db: Session) -> dict[str, int]:
    query = select(Notification.channel, func.count()).filter_by(sent_at=None)
    return dict(db.execute(query.group_by(Notification.channel)).all())


def take_due(db: Session, settings: Settings, channel: str, limit: int) -> list[Notice]:
    """Objects come in any order, so a flag may have gone meanwhile. It is then dropped."""
    due = select(Notification).filter_by(channel=channel).where(*_is_due())
    notices = []
    for row in db.scalars(due.order_by(Notification.id).limit(limit)).all():
        subject: Subject = (
            db.get_one(Fraction, row.fraction_id)
            if row.fraction_id
            else db.get_one(Series, row.series_id)
        )
        flags = _open_flags(db, settings, subject) if channel in settings.notify.channels else []
        row.findings = sorted(_findings(flags).intersection(row.findings))
        if row.findings:
            path = f"fractions/{row.fraction_id}" if row.fraction_id else f"scans/{row.series_id}"
            link = settings.dashboard.link(path)
            notices.append(Notice(row.id, row.findings, flags[0].machine or "", link))
        else:
            db.delete(row)
    return notices


def mark_sent(db: Session, notices: Iterable[Notice]) -> None:
    for notice in notices:
        db.get_one(Notification, notice.id).sent_at = now()


def _is_due() -> Sequence[ColumnElement[bool]]:
    return Notification.sent_at.is_(None), Notification.due_at <= now()


def _naming(subject: Subject) -> dict[str, int]:
    return {"fraction_id" if isinstance(subject, Fraction) else "series_id": subject.id}


def _open_flags(db: Session, settings: Settings, subject: Subject) -> list[Result]:
    is_fraction = isinstance(subject, Fraction)
    if subject.withdrawn_at or (isinstance(subject, Fraction) and not subject.is_clinical):
        return []
    query = select(Result).filter_by(**_naming(subject), superseded_at=None)
    wanted = settings.notify.checks
    return [
        result
        for result in db.scalars(query.filter_by(verdict=Verdict.FLAG))
        if (is_fraction or not result.fraction_id)
        and (not wanted or result.check_name in wanted)
        and not (standing_review(result) or covering(db, result))
    ]


def _findings(flags: Iterable[Result]) -> set[str]:
    return {
        f"{flag.check_name}:{finding}"
        for flag in flags
        for finding in flag.body.get("findings") or [""]
    }
