"""A patient's record as courses of fractions. The order in which objects came plays no part."""

from collections import Counter, defaultdict
from datetime import timedelta

from isowatch.chart.beams import beams_given
from isowatch.chart.clinic import Clinic
from isowatch.chart.counting import count_fractions
from isowatch.chart.delivered import tallies
from isowatch.chart.fraction import Course, Fraction, Session
from isowatch.chart.lineage import Lineage
from isowatch.chart.missing_times import fill_in_times
from isowatch.chart.objects import VISIT_GAP, Beam, PatientRecord, Scan, recorded_number
from isowatch.chart.succession import implied_predecessors
from isowatch.chart.visits import VisitReader, split_visits
from isowatch.keys import key_of


def assemble(record: PatientRecord, clinic: Clinic) -> list[Course]:
    """Fractions whose plan is unknown make up a course without plans."""
    fill_in_times(record)
    beams = beams_given(record)
    for scan in [scan for scan in record.scans if _is_only_a_reference(scan, record, beams)]:
        record.scans.remove(scan)
        record.planning_cts.append(scan)
    lineage = Lineage(record.plans, implied_predecessors(record, beams))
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


def _is_only_a_reference(scan: Scan, record: PatientRecord, beams: list[Beam]) -> bool:
    """A planning CT from an unknown scanner looks like a CBCT, until a plan is made on it."""
    plans = [plan for plan in record.plans.values() if record.reference_of(plan) is scan]
    if not plans or scan.plan_uid:
        return False
    treated = {
        beam.plan_uid
        for beam in beams
        if beam.at and scan.at and timedelta(0) <= beam.at - scan.at <= VISIT_GAP
    }
    if scan.couch or any(plan.predecessor_uids for plan in plans):
        return not treated
    matched = {
        uid for r in record.registrations if scan.frame_uid in r.frame_uids for uid in r.frame_uids
    }
    has_scheduled_plan = any(
        plan.is_clinical and plan not in plans and record.frame_of(plan) in matched
        for plan in record.plans.values()
    )
    return not (has_scheduled_plan and any(plan.uid in treated for plan in plans))


def _add(session: Session, fractions: list[Fraction]) -> None:
    treated = [f for f in fractions if f.beams and f.plan_uid == session.plan_uid]
    if session.beams and (continued := _continued_by(session, treated)):
        continued.sessions.append(session)
    else:
        fractions.append(Fraction([session]))


def _continued_by(session: Session, treated: list[Fraction]) -> Fraction | None:
    number = recorded_number(session.beams)
    is_declared = session.beams[0].delivery == "CONTINUATION"
    for fraction in reversed(treated) if number else ():
        if recorded_number(fraction.beams) == number and (is_declared or fraction.is_cut_short):
            return fraction
    if not treated:
        return None
    last = treated[-1]
    if number and recorded_number(last.beams):  # some systems give each session a new number
        return last if is_declared and _makes_up(session, last) else None
    return last if is_declared or _makes_up(session, last) else None


def _makes_up(session: Session, fraction: Fraction) -> bool:
    """Whether this gives what was left, and not a whole fraction."""
    together = tallies(fraction.plan, [*fraction.beams, *session.beams])
    are_parts = fraction.is_cut_short and Fraction([session]).is_cut_short
    # Without MU, a beam that was not stopped was given whole.
    whole = {
        b.words for b in fraction.beams if b.is_named and b.mu is None and not b.is_interrupted
    }
    repeats = any(beam.delivery == "TREATMENT" and beam.words in whole for beam in session.beams)
    return are_parts and not repeats and not any(tally.is_over for tally in together)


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
