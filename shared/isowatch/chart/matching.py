"""Which registration was the online match of which scan."""

import re
from datetime import datetime, timedelta

import numpy as np

from isowatch.chart.fraction import Match
from isowatch.chart.objects import VISIT_GAP, PatientRecord, Plan, Registration, Scan

# Without a beam to go by, a match that was made later than this after its scan is a review.
ONLINE_WITHIN = timedelta(minutes=60)
_CLOCKS_DIFFER_BY = timedelta(minutes=5)
_OFFLINE = re.compile(r"off[ _-]?line|^(?!.*on[ _-]?line).*review", re.I)
_ONLINE = re.compile(r"on[ _-]?line", re.I)
_NO_REGISTRATION = "The scan has no registration."


class Matches:
    def __init__(self, record: PatientRecord) -> None:
        self._record = record
        self._plan_frames = {record.frame_of(plan) for plan in record.plans.values()}
        self._image_uids = {
            scan: {file.header.sop_uid for file in scan.files} for scan in record.scans
        }
        self.of_scan: dict[Scan, list[Registration]] = {scan: [] for scan in record.scans}
        self.loose: list[Registration] = []
        for registration in sorted(record.registrations, key=_order):
            scan = self._scan_of(registration)
            (self.of_scan[scan] if scan else self.loose).append(registration)

    def frames_of(self, *scans: Scan) -> set[str]:
        """Those that their registrations name."""
        return {uid for scan in scans for r in self.of_scan[scan] for uid in r.frame_uids}

    def online(self, scan: Scan, plan: Plan | None, beam_at: datetime | None) -> Match:
        """The match that the beam at that time was given on; never a later, offline one."""
        frame_uid = self._record.frame_of(plan) if plan else ""
        online = _online(self.of_scan[scan], scan, beam_at)
        fitting = [r for r in online if frame_uid in r.frame_uids and not r.fault]
        is_in_its_frame = bool(frame_uid) and scan.frame_uid == frame_uid
        if is_in_its_frame:  # its match to any other image says nothing of this plan
            fitting = [r for r in fitting if len(r.frame_uids) == 1]
        if plan:  # one scan can be matched once for each of its plans
            fitting = [r for r in fitting if r.plan_uid == plan.uid] or fitting
        if fitting:
            return self._through(fitting, scan, frame_uid)
        if unreadable := [registration for registration in online if registration.fault]:
            return Match(None, unreadable[-1], unreadable[-1].fault)
        if is_in_its_frame:
            return Match(np.eye(4))
        if online:
            return Match(None, online[-1], "The scan was matched to another image than the plan's.")
        for late in self.of_scan[scan]:
            if late.fault and not _OFFLINE.search(late.label):  # its time may be its export's
                return Match(None, late, late.fault)
        if self.of_scan[scan]:
            return Match(
                doubt="The scan's only registration was made offline, after the treatment."
            )
        return Match(doubt=_NO_REGISTRATION)

    def _through(self, fitting: list[Registration], scan: Scan, frame_uid: str) -> Match:
        registration = fitting[-1]
        if len(fitting) > 1 and registration.at is None:
            return Match(None, registration, "The scan has several matches, and none has a time.")
        own = [frame for frame in registration.frames if frame.frame_uid == scan.frame_uid]
        if not own:
            return Match(
                None, registration, "The registration is of another frame than the scan's."
            )
        # Where both lie in one frame, the scan's item names its images, or is the one that moves.
        moving = max(
            own,
            key=lambda f: (
                bool(f.image_uids & self._image_uids[scan]),
                not np.allclose(f.matrix, np.eye(4)),
            ),
        )
        others = [f for f in registration.frames if f.frame_uid == frame_uid and f is not moving]
        fixed = others[0].matrix if others else np.eye(4)
        return Match(np.linalg.inv(fixed) @ moving.matrix, registration)

    def _scan_of(self, registration: Registration) -> Scan | None:
        images = frozenset().union(*(frame.image_uids for frame in registration.frames))
        named = [
            scan
            for scan in self._record.scans
            if not images.isdisjoint(self._image_uids[scan])
            or any(source.header.series_uid in registration.series_uids for source in scan.sources)
        ]
        # A machine can give one frame to all the scans of a visit, so the names come first.
        candidates = named or [s for s in self._record.scans if self._may_be_of(registration, s)]
        if not candidates or registration.at is None:
            return candidates[-1] if named or len(candidates) == 1 else None
        before = [scan for scan in candidates if scan.at and scan.at <= registration.at]
        return before[-1] if before else candidates[0]

    def _may_be_of(self, registration: Registration, scan: Scan) -> bool:
        is_timely = bool(
            registration.at
            and scan.at
            and -_CLOCKS_DIFFER_BY <= registration.at - scan.at <= ONLINE_WITHIN
        )
        if registration.fault and not registration.frames:
            is_of_its_frame = scan.frame_uid in set(registration.frame_uids) - self._plan_frames
            return is_timely or is_of_its_frame or not (registration.at or registration.frame_uids)
        if scan.frame_uid not in registration.frame_uids:
            return False
        # The planning CT's registration to an MR names the planning frame as well.
        return scan.frame_uid not in self._plan_frames or (
            len(registration.frame_uids) == 1 and is_timely
        )


def _order(registration: Registration) -> tuple[datetime, str]:
    return registration.at or datetime.min, registration.origin.file.header.sop_uid


def _online(
    registrations: list[Registration], scan: Scan, beam_at: datetime | None
) -> list[Registration]:
    """In their order; the last is the one that stood."""
    possible = [r for r in registrations if not _OFFLINE.search(r.label)]
    if beam_at and (before := [r for r in possible if r.at and r.at <= beam_at]):
        return before
    # A table of treatments leaves out the seconds.
    if in_its_minute := [r for r in possible if r.at and _minute_of(r.at) == beam_at]:
        return in_its_minute[:1]
    # The machine can save its match when the visit is closed, but then it calls it online.
    since = beam_at or scan.at
    in_visit = [r for r in possible if not (since and r.at) or r.at - since <= VISIT_GAP]
    if declared := [r for r in in_visit if _ONLINE.search(r.label)]:
        return declared[:1] if beam_at and declared[0].at else declared
    if undated := [r for r in possible if r.at is None]:
        return undated
    if beam_at:
        return []
    return [r for r in possible if not (scan.at and r.at) or r.at - scan.at <= ONLINE_WITHIN][:1]


def _minute_of(at: datetime) -> datetime:
    return at.replace(second=0, microsecond=0)
