"""A patient's record as courses of fractions. The order in which objects came plays no part."""

from collections import Counter, defaultdict
from dataclasses import replace
from datetime import datetime, timedelta

from isowatch.chart.clinic import Clinic
from isowatch.chart.counting import count_fractions
from isowatch.chart.fraction import Course, Fraction, Session
from isowatch.chart.lineage import Lineage
from isowatch.chart.missing_times import fill_in_times
from isowatch.chart.objects import Beam, PatientRecord, Scan
from isowatch.chart.visits import VISIT_GAP, VisitReader, split_visits
from isowatch.keys import key_of

# A table of treatments gives minutes where the machine's record gives seconds.
_SAME_BEAM_WITHIN = timedelta(seconds=60)


def assemble(record: PatientRecord, clinic: Clinic) -> list[Course]:
    """Fractions whose plan is unknown make up a course without plans."""
    lineage = Lineage(record.plans)
    fill_in_times(record)
    beams = _distinct([_with_plan(beam, record, lineage) for beam in record.beams])
    for scan in [scan for scan in record.scans if _is_only_a_reference(scan, record, beams)]:
        record.scans.remove(scan)
        record.planning_cts.append(scan)
    reader = VisitReader(record, lineage, clinic)
    by_root: dict[str, list[Fraction]] = defaultdict(list)
    for visit in split_visits([*record.scans, *record.attachments, *beams]):
        for session in reader.sessions(visit):
            label = "" if session.plan_uid else next((b.plan_label for b in session.beams), "")
            _add(session, by_root[lineage.root(session.plan_uid) + label.casefold()])
    courses = []
    for fractions in by_root.values():
        count_fractions(fractions, record, lineage)
        plan_uids = list(dict.fromkeys(f.plan_uid for f in fractions if f.plan_uid))
        courses.append(Course(plan_uids, fractions))
    _name([fraction for course in courses for fraction in course.fractions])
    return courses


def _with_plan(beam: Beam, record: PatientRecord, lineage: Lineage) -> Beam:
    if not beam.plan_uid and beam.plan_label:
        plan = lineage.by_label(beam.plan_label, beam.at)
        beam = replace(beam, plan_uid=plan.uid if plan else "")
    plan = record.plans.get(beam.plan_uid)
    planned = plan.planned(beam) if plan and beam.treats else None
    return replace(beam, number=planned.number, name=planned.name or beam.name) if planned else beam


def _distinct(beams: list[Beam]) -> list[Beam]:
    """A beam can be reported twice: in a second export, or in a record and in a table."""
    kept: list[Beam] = []
    for beam in sorted(
        beams, key=lambda b: (b.at or datetime.min, b.number or 0, b.name, not b.couch)
    ):
        twins = [i for i in range(max(0, len(kept) - 50), len(kept)) if _is_same(kept[i], beam)]
        if not twins:
            kept.append(beam)
        elif beam.couch and not kept[twins[0]].couch:
            kept[twins[0]] = beam
    return kept


def _is_same(first: Beam, second: Beam) -> bool:
    def identity(beam: Beam) -> tuple[object, ...]:
        return beam.plan_uid or beam.plan_label, beam.number or beam.name, beam.delivery

    numbers = {first.fraction_number, second.fraction_number} - {None}
    if identity(first) != identity(second) or len(numbers) > 1:
        return False
    if first.at is None or second.at is None:
        return first == second
    if first.origin and second.origin and first.origin.file is second.origin.file:
        return False  # one record does not tell a beam twice
    same_mu = first.mu is None or second.mu is None or abs(first.mu - second.mu) < 0.5
    return same_mu and abs(first.at - second.at) < _SAME_BEAM_WITHIN


def _is_only_a_reference(scan: Scan, record: PatientRecord, beams: list[Beam]) -> bool:
    """A planning CT from an unknown scanner looks like a CBCT, until a plan is made on it."""
    plans = [plan for plan in record.plans.values() if record.reference_of(plan) is scan]
    if not plans or scan.plan_uid:
        return False
    may_be_adapted_on = scan.couch or any(plan.predecessor_uids for plan in plans)
    waits = (beam.at - scan.at for beam in beams if beam.at and scan.at)
    return not (may_be_adapted_on and any(timedelta(0) <= wait <= VISIT_GAP for wait in waits))


def _add(session: Session, fractions: list[Fraction]) -> None:
    treated = [f for f in fractions if f.beams and f.plan_uid == session.plan_uid]
    if session.beams and (continued := _continued_by(session, treated)):
        continued.sessions.append(session)
    else:
        fractions.append(Fraction([session]))


def _continued_by(session: Session, treated: list[Fraction]) -> Fraction | None:
    number = session.beams[0].fraction_number
    is_declared = session.beams[0].delivery == "CONTINUATION"
    for fraction in reversed(treated):
        recorded = fraction.beams[0].fraction_number
        if number and recorded:
            if number == recorded and (is_declared or fraction.is_cut_short):
                return fraction
        elif fraction is treated[-1] and (is_declared or _makes_up(session, fraction)):
            return fraction
    return None


def _makes_up(session: Session, fraction: Fraction) -> bool:
    """Without fraction numbers: whether this gives what was left, and not a whole fraction."""
    rest = Fraction([session])
    planned_mu = fraction.plan and fraction.plan.mu
    if not planned_mu or rest.delivered_mu is None or fraction.delivered_mu is None:
        return False
    total_mu = fraction.delivered_mu + rest.delivered_mu
    return fraction.is_cut_short and rest.is_cut_short and total_mu < 1.05 * planned_mu


def _name(fractions: list[Fraction]) -> None:
    """PLAN_UID/NUMBER with the record's own number, as a prompt-gamma delivery names it too."""
    uses: Counter[str] = Counter()
    for fraction in fractions:
        recorded = [beam.fraction_number for beam in fraction.beams]
        recorded += [a.origin.file.header.fraction for a in fraction.attachments]
        plan = fraction.plan_uid or "unknown"
        if fraction.plan_uid and (number := next(filter(None, recorded), None)):
            name = f"{plan}/{number}"
        else:
            first = min(origin.file.header.series_uid for origin in fraction.origins())
            when = f"{fraction.at:%Y%m%dT%H%M%S}" if fraction.at else "undated"
            name = f"{plan}/{when}" + (
                "" if fraction.plan_uid and fraction.at else f"-{key_of(first)[:8]}"
            )
        uses[name] += 1
        fraction.name = name if uses[name] == 1 else f"{name}-{uses[name]}"
