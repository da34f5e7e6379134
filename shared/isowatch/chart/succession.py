"""Which plan took over from which, where the planning system does not say."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import date, timedelta

from isowatch.chart.lineage import Lineage, newest_plan
from isowatch.chart.matching import Matches
from isowatch.chart.objects import Beam, PatientRecord, Plan, recorded_number
from isowatch.chart.visits import split_visits

_LONGEST_BREAK = timedelta(weeks=3)  # within a course
_LONGEST_COURSE = timedelta(weeks=12)  # from its plan to its last fraction


def implied_predecessors(record: PatientRecord, beams: Sequence[Beam]) -> dict[str, str]:
    """By their successors' UIDs. `beams` are in the order of time."""
    given: dict[Plan, list[Beam]] = defaultdict(list)
    for beam in beams:
        plan = record.plans.get(beam.plan_uid)
        if plan and plan.is_clinical and beam.treats and beam.at:
            given[plan].append(beam)
    named, matches = Lineage(record.plans, {}), Matches(record)
    unlinked = [plan for plan in given if not named.ancestors(plan.uid)]
    implied = {
        plan.uid: scheduled.uid
        for plan in unlinked
        if (scheduled := _scheduled(plan, given[plan], record, matches, named))
    }
    pairs = [
        (plan, other)
        for plan in unlinked
        for other in reversed(given)
        if _takes_over(plan, given[plan], other, given[other], record)
    ]
    # Two plans that are given together can be replaced together, each by one.
    replaced = {uid for plan in given for uid in named.ancestors(plan.uid)}
    for plan, other in sorted(pairs, key=lambda pair: not _is_called_after(*pair)):
        if plan.uid not in implied and other.uid not in replaced:
            implied[plan.uid] = other.uid
            replaced.add(other.uid)
    return implied


def _scheduled(
    plan: Plan, given: list[Beam], record: PatientRecord, matches: Matches, named: Lineage
) -> Plan | None:
    """For a plan that was drawn on a CBCT: the one that the CBCT was taken for."""
    frame_uid = record.frame_of(plan)
    scans = [scan for scan in record.scans if frame_uid and scan.frame_uid == frame_uid]
    if not scans or any(ct.frame_uid == frame_uid for ct in record.planning_cts):
        return None
    others = [p for p in record.plans.values() if p.is_clinical and record.frame_of(p) != frame_uid]
    matched = matches.frames_of(*scans)
    candidates = [p for p in others if any(scan.plan_uid == p.uid for scan in scans)]
    candidates = candidates or [p for p in others if record.frame_of(p) in matched]
    if not candidates and len(split_visits(given)) == 1:
        candidates = [
            other
            for other in others
            if record.reference_of(other) in record.planning_cts
            if not other.at or _day(given[0]) - other.at.date() < _LONGEST_COURSE
        ]
    is_one_course = len({named.root(candidate.uid) for candidate in candidates}) == 1
    return newest_plan(candidates, given[0].at) if is_one_course else None


def _takes_over(
    plan: Plan, given: list[Beam], other: Plan, others: list[Beam], record: PatientRecord
) -> bool:
    """Whether it began soon after the other stopped, with a sign that it is the same course."""
    began_on = _day(given[0])
    before = [beam for beam in others if _day(beam) <= began_on]
    if not (before and timedelta(0) < began_on - _day(before[-1]) <= _LONGEST_BREAK):
        return False
    count = max(recorded_number(before[::-1]) or 0, len(split_visits(before)))
    counts_on = recorded_number(given) == count + 1
    if count >= (other.fractions(before) or count + 1):
        return counts_on
    # Plans that were made together, on one CT, may be meant to alternate.
    is_new = record.frame_of(plan) != record.frame_of(other) or bool(
        plan.at and plan.at.date() >= _day(before[0])
    )
    return is_new and (counts_on or _is_called_after(plan, other))


def _is_called_after(plan: Plan, other: Plan) -> bool:
    return other.uid in plan.prior_uids or plan.label.casefold() == other.label.casefold() != ""


def _day(beam: Beam) -> date:
    assert beam.at is not None
    return beam.at.date()
