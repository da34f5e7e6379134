"""One visit's scans and beams as a session for each plan. The beams' times tell what a scan was."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import TypeVar

import numpy as np

from isowatch.chart.clinic import Clinic
from isowatch.chart.fraction import Purpose, Session, Setup
from isowatch.chart.imaged_plans import ImagedPlans
from isowatch.chart.lineage import Lineage
from isowatch.chart.matching import Matches
from isowatch.chart.objects import VISIT_GAP, Attachment, Beam, PatientRecord, Plan, Scan
from isowatch.geometry.rigid import Matrix, carry
from isowatch.geometry.volume import Vector

Event = Scan | Beam | Attachment
Kind = TypeVar("Kind", Scan, Beam, Attachment)

_OFF_THE_COUCH = timedelta(minutes=30)  # between two fractions of one plan


def split_visits(events: Sequence[Event]) -> list[list[Event]]:
    """What has no time stays with its own series, unless it all goes with one scan."""
    visits: list[list[Event]] = []
    last_at = datetime.min
    for at, event in sorted(((e.at, e) for e in events if e.at), key=lambda pair: pair[0]):
        if not visits or at - last_at > VISIT_GAP:
            visits.append([])
        visits[-1].append(event)
        last_at = at
    undated = [event for event in events if event.at is None]
    is_one_visit = len(_only(Scan, undated)) == 1
    by_series: dict[object, list[Event]] = {}
    for event in undated:
        by_series.setdefault(is_one_visit or (event.origin and event.origin.source), []).append(
            event
        )
    return visits + list(by_series.values())


class VisitReader:
    def __init__(self, record: PatientRecord, lineage: Lineage, clinic: Clinic) -> None:
        self._record, self._clinic = record, clinic
        self._matches = Matches(record)
        self._imaged = ImagedPlans(record, lineage, self._matches)

    def sessions(self, visit: list[Event]) -> list[Session]:
        sessions = [session for part in self._parts(visit) for session in self._sessions(part)]
        for session in sessions:
            session.qa_instead = self._qa_instead(session, sessions)
        return sessions

    def _qa_instead(self, session: Session, sessions: list[Session]) -> Plan | None:
        if session.beams or not (session.setups and session.plan and session.plan.is_clinical):
            return None
        scan = session.setups[-1].scan
        for other in sessions:
            if other.plan and not other.plan.is_clinical and other.beams and not other.setups:
                beam = other.beams[0]
                is_next = scan.at and beam.at and scan.at <= beam.at <= scan.at + _OFF_THE_COUCH
                if is_next and not self._clinic.are_different_machines(scan.machine, beam.machine):
                    return other.plan
        return None

    def _parts(self, visit: list[Event]) -> list[list[Event]]:
        """What only happens to lie close in time."""
        parts: dict[object, list[Event]] = defaultdict(list)
        if all(isinstance(event, Attachment) for event in visit):
            for event in visit:  # prompt-gamma deliveries that were sent together
                parts[event.origin and event.origin.file.header.fraction].append(event)
            return list(parts.values()) if len(parts.keys() - {None}) > 1 else [visit]
        # QA shortly before or after the patient. What names no plan goes with the nearest.
        plans = [self._plan_told_by(event) for event in visit]
        named = [(event.at, plan) for event, plan in zip(visit, plans, strict=True) if plan]
        for event, own in zip(visit, plans, strict=True):
            plan = own or _nearest(named, event.at)
            parts[plan is None or plan.is_clinical].append(event)
        return list(parts.values())

    def _plan_told_by(self, event: Event) -> Plan | None:
        """As far as it takes to tell QA from a patient."""
        if not isinstance(event, Scan):
            return self._record.plans.get(event.plan_uid)
        if named := self._record.plans.get(self._imaged.named_by(event)):
            return named
        matched = self._imaged.matched_to(event)
        return matched[0] if len({plan.is_clinical for plan in matched}) == 1 else None

    def _sessions(self, visit: list[Event]) -> list[Session]:
        scans, beams = _only(Scan, visit), _only(Beam, visit)
        sessions = self._treated([beam for beam in beams if beam.treats])
        self._assume_plans(sessions, scans)
        plans = tuple(session.plan for session in sessions if session.plan)
        for session in sessions:
            session.visit_plans = plans
            for beam in session.beams:
                self._position(session, beam, scans, sessions)
        if not sessions:
            sessions = self._untreated(visit)
        placed = {scan for session in sessions for scan in session.scans}
        for event in visit:
            session = self._session_of(event, sessions)
            if isinstance(event, Attachment):
                session.attachments.append(event)
            elif isinstance(event, Beam) and not event.treats:
                session.imaging_beams.append(event)
            elif isinstance(event, Scan) and event not in placed:
                session.scans[event] = Purpose.SETUP
        for session in sessions:
            self._share_planar_images(session, sessions)
            self._tell_purposes(session)
            session.loose_registrations = [
                registration
                for registration in self._matches.loose
                if registration.at and session.at
                if abs(registration.at - session.at) <= VISIT_GAP / 2
            ]
        return sessions

    def _new_session(self, plan_uid: str) -> Session:
        return Session(self._record.plans.get(plan_uid), plan_uid)

    def _treated(self, beams: list[Beam]) -> list[Session]:
        sessions: list[Session] = []
        for beam in beams:
            own = next((s for s in reversed(sessions) if _is_of(s, beam)), None)
            if own is None or _starts_again(own.beams, beam):
                sessions.append(own := self._new_session(beam.plan_uid))
            own.beams.append(beam)
        return sessions

    def _assume_plans(self, sessions: list[Session], scans: list[Scan]) -> None:
        """The plan imaged, where a record names none or the visit's only label fits none."""
        imaged = set(filter(None, self._imaged.of_visit(scans).values())) if sessions else set()
        for session in sessions if len(imaged) == 1 else ():
            if not session.plan_uid and (len(sessions) == 1 or not session.beams[0].plan_label):
                (session.plan_uid,), session.is_plan_assumed = imaged, True
                session.plan = self._record.plans.get(session.plan_uid)

    def _untreated(self, visit: list[Event]) -> list[Session]:
        """No record has come, so each plan that was imaged may have been treated."""
        scans = self._imaged.of_visit(_only(Scan, visit))
        named = list(filter(None, scans.values() if scans else (e.plan_uid for e in visit)))
        sessions = [self._new_session(plan_uid) for plan_uid in dict.fromkeys(named or [""])]
        for session in sessions:
            own = [scan for scan, uid in scans.items() if uid == session.plan_uid]
            session.scans = dict.fromkeys(own, Purpose.SETUP)
            if own:
                session.setups.append(self._setup(own, session.plan, None))
        return sessions

    def _position(
        self, session: Session, beam: Beam, scans: list[Scan], sessions: list[Session]
    ) -> None:
        """Find the scan that this beam was positioned by."""
        left_at = _end_of_the_last_fraction(session, sessions)
        before = [
            scan
            for scan in scans
            if not (scan.at and beam.at) or left_at <= scan.at <= beam.at
            if not self._clinic.are_different_machines(scan.machine, beam.machine)
        ]
        others = {other.plan_uid for other in sessions} - {session.plan_uid}
        own = [scan for scan in before if self._imaged.named_by(scan) not in others]
        # One scan serves two plans if they were made on the same image.
        shared = [
            scan
            for scan in before
            if self._matches.online(scan, session.plan, beam.at).matrix is not None
            or self._share_an_image(
                session.plan, self._record.plans.get(self._imaged.named_by(scan))
            )
        ]
        if not (own or shared):
            return
        setup = self._setup(own or shared, session.plan, beam)
        if not session.setups or session.setups[-1].scan is not setup.scan:
            session.setups.append(setup)
            session.scans[setup.scan] = Purpose.SETUP
            if setup.verification:
                session.scans[setup.verification] = Purpose.VERIFICATION
        session.setups[-1].beams.append(beam)

    def _share_an_image(self, first: Plan | None, second: Plan | None) -> bool:
        if not (first and second and first is not second):
            return False
        return self._record.frame_of(first) == self._record.frame_of(second) != ""

    def _share_planar_images(self, session: Session, sessions: list[Session]) -> None:
        """One kV pair sets up all the plans of one CT, as one scan does."""
        first = session.beams[0] if session.beams else None
        if session.setups or not (first and first.at):
            return
        left_at = _end_of_the_last_fraction(session, sessions)
        for other in sessions:
            if self._share_an_image(session.plan, other.plan):
                session.attachments += [
                    image
                    for image in other.planar_images
                    if image.at and left_at <= image.at <= first.at
                    if not self._clinic.are_different_machines(image.machine, first.machine)
                    if image not in session.attachments
                ]

    def _setup(self, scans: list[Scan], plan: Plan | None, beam: Beam | None) -> Setup:
        """By the last of the scans that was matched, or else the last."""
        matches = {
            scan: self._matches.online(scan, plan, beam.at if beam else None) for scan in scans
        }
        registered = [scan for scan in scans if matches[scan].registration]
        # A plan that was adapted on a scan is matched to it by being drawn on it.
        drawn_on = [scan for scan in scans if plan and self._record.reference_of(plan) is scan]
        scan = max([*registered, *drawn_on], key=scans.index, default=scans[-1])
        verification = None if scan is scans[-1] else scans[-1]
        isocentre_mm = beam and plan and plan.isocentre_of(beam)
        isocentre_mm = isocentre_mm or _nearest_isocentre(plan, scan, matches[scan].matrix)
        return Setup(scan, matches[scan], isocentre_mm, verification=verification)

    def _session_of(self, event: Event, sessions: list[Session]) -> Session:
        """That of the plan which it names; of those, the next to be treated, or else the last."""
        named = [session for session in sessions if session.plan_uid == event.plan_uid] or sessions
        ahead = [
            (beam.at, session)
            for session in named
            for beam in session.beams
            if beam.at and event.at and beam.at >= event.at
        ]
        return min(ahead, key=lambda pair: pair[0])[1] if ahead else named[-1]

    def _tell_purposes(self, session: Session) -> None:
        times = [beam.at for beam in session.beams if beam.at] or [datetime.max]
        scans = sorted(session.scans, key=lambda scan: scan.at or datetime.min)
        setup = session.setups[0] if session.setups else None
        purposes = {}
        for index, scan in enumerate(scans):
            at = scan.at or datetime.min
            if at > times[0]:
                purposes[scan] = Purpose.AFTER if at > times[-1] else Purpose.DURING
            elif setup and index > scans.index(setup.scan):
                purposes[scan] = Purpose.VERIFICATION
            else:
                purposes[scan] = Purpose.REPEAT if index else Purpose.SETUP
                if setup and scan is not setup.scan:
                    match = self._matches.online(scan, session.plan, setup.scan.at)
                    session.abandoned.append(Setup(scan, match, setup.isocentre_mm))
        session.scans = purposes


def _only(kind: type[Kind], visit: list[Event]) -> list[Kind]:
    return [event for event in visit if isinstance(event, kind)]


def _nearest(plans: list[tuple[datetime | None, Plan]], at: datetime | None) -> Plan | None:
    if not plans:
        return None
    return min(plans, key=lambda pair: abs(pair[0] - at) if pair[0] and at else VISIT_GAP)[1]


def _is_of(session: Session, beam: Beam) -> bool:
    numbers = {given.fraction_number for given in (*session.beams, beam)} - {None}
    return session.beams[0].plan_key == beam.plan_key and len(numbers) <= 1


def _end_of_the_last_fraction(session: Session, sessions: list[Session]) -> datetime:
    """Of the same plan in this visit, if the patient has had time to leave the couch since."""
    first = session.beams[0]
    ends = [s.beams[-1].at for s in sessions if s.beams[0].plan_key == first.plan_key]
    left = [at for at in ends if at and first.at and first.at - at > _OFF_THE_COUCH]
    return max(left, default=datetime.min)


def _starts_again(given: list[Beam], beam: Beam) -> bool:
    """Without fraction numbers: the day's own fraction, after the rest of an interrupted one."""
    is_rest = given[0].delivery == "CONTINUATION" and None in (
        given[0].fraction_number,
        beam.fraction_number,
    )
    return (
        is_rest and beam.delivery == "TREATMENT" and (beam.number or 0) <= (given[-1].number or 0)
    )


def _nearest_isocentre(plan: Plan | None, scan: Scan, matrix: Matrix | None) -> Vector | None:
    if not (plan and plan.isocentres_mm):
        return None
    if matrix is None or scan.isocentre_mm is None:
        return plan.isocentres_mm[0]
    imaged_mm = carry(matrix, scan.isocentre_mm)
    return min(plan.isocentres_mm, key=lambda point_mm: float(np.linalg.norm(point_mm - imaged_mm)))
