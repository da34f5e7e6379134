"""The beams that were given, each once, and named as its plan names it."""

from dataclasses import replace
from datetime import datetime, timedelta

from isowatch.chart.lineage import newest_plan
from isowatch.chart.objects import VISIT_GAP, Beam, PatientRecord, Plan, total_mu

_MINUTE = timedelta(minutes=1)
_SAME_START = timedelta(minutes=10)  # of a fraction's row in a table, and of its first beam
_MOST_IMAGING_MU = 15  # an MV CBCT takes up to 10


def beams_given(record: PatientRecord) -> list[Beam]:
    """In the order of time."""
    came_on = [beam for beam in record.beams if not (beam.mu == 0 and beam.is_interrupted)]
    beams = _distinct([_as_planned(beam, record) for beam in came_on])
    return [beam for beam in beams if beam.is_named or not _sums_up(beam, beams)]


def _as_planned(beam: Beam, record: PatientRecord) -> Beam:
    plan = record.plans.get(beam.plan_uid) if beam.plan_uid else _by_label(beam, record)
    if plan is None:
        return beam
    beam = replace(beam, plan_uid=plan.uid)
    if not beam.treats:
        return beam
    if _only_images(beam, plan):
        return replace(beam, delivery="SETUP")
    planned = plan.planned(beam)
    return replace(beam, number=planned.number, name=planned.name or beam.name) if planned else beam


def _by_label(beam: Beam, record: PatientRecord) -> Plan | None:
    """A label can be used again: the plan that was imaged for, or else the newest by then."""
    label, plans = beam.plan_label.casefold(), record.plans.values()
    named = [plan for plan in plans if plan.label.casefold() == label]
    named = named or [plan for plan in plans if plan.name.casefold() == label]
    if not (label and named):
        return None
    named = [plan for plan in named if plan.is_clinical] or named
    newest = newest_plan(named, beam.at)
    for scan in reversed(record.scans):
        imaged = record.plans.get(scan.plan_uid)
        if imaged in named and scan.at and beam.at and scan.at <= beam.at <= scan.at + VISIT_GAP:
            is_adapted = newest and newest.at and scan.at < newest.at <= beam.at
            return newest if is_adapted else imaged
    return newest


def _only_images(beam: Beam, plan: Plan) -> bool:
    """A table, or a record without delivery types, lists set-up fields like any other."""
    planned = plan.planned(beam)
    is_for_setup = planned.mu == 0 if planned else beam.among(plan.setup_beams) is not None
    if is_for_setup:
        return (beam.mu or 0) <= _MOST_IMAGING_MU
    return not planned and beam.is_named and beam.mu == 0


def _distinct(beams: list[Beam]) -> list[Beam]:
    """A beam can be reported twice: in a second export, or in a record and in a table."""
    kept: list[Beam] = []
    for beam in sorted(beams, key=_order):
        twins = [i for i in range(max(0, len(kept) - 50), len(kept)) if _is_same(kept[i], beam)]
        if not twins:
            kept.append(beam)
        elif beam.couch and not kept[twins[0]].couch:
            kept[twins[0]] = beam
    return kept


def _order(beam: Beam) -> tuple[datetime, int, int, str, bool]:
    at = beam.at or datetime.min
    return at, beam.fraction_number or 0, beam.number or 0, beam.name, not beam.couch


def _is_same(first: Beam, second: Beam) -> bool:
    names = {(beam.number or beam.name, beam.delivery) for beam in (first, second)}
    if len(names) > 1 or not _may_share_a_fraction(first, second):
        return False
    if first.at is None or second.at is None:
        return first == second
    if _are_of_one_record(first, second):
        return False
    endings = {beam.termination for beam in (first, second)}
    if "NORMAL" in endings and (first.is_interrupted or second.is_interrupted):
        return False
    # A table, which gives labels, has another clock than the machine's record, or only minutes.
    is_rough = 0 in (first.at.second, second.at.second)
    is_rough |= bool(first.plan_label) != bool(second.plan_label)
    within = _MINUTE if is_rough else timedelta(seconds=2)
    return _is_same_mu(first.mu, second.mu) and abs(first.at - second.at) < within


def _sums_up(row: Beam, beams: list[Beam]) -> bool:
    """Whether this is a whole fraction's row, and its beams have been reported one by one too."""
    own = [
        beam
        for beam in beams
        if beam.treats and beam.is_named and _may_share_a_fraction(row, beam)
        if beam.at and row.at and abs(beam.at - row.at) < VISIT_GAP
        if not _are_of_one_record(row, beam)
    ]
    if not (row.treats and row.at and own and own[0].at):
        return False
    return abs(own[0].at - row.at) < _SAME_START and _is_same_mu(row.mu, total_mu(own))


def _may_share_a_fraction(first: Beam, second: Beam) -> bool:
    numbers = {first.fraction_number, second.fraction_number} - {None}
    return first.plan_key == second.plan_key and len(numbers) <= 1


def _are_of_one_record(first: Beam, second: Beam) -> bool:
    """One record does not tell a beam twice."""
    return bool(first.origin and second.origin and first.origin.file is second.origin.file)


def _is_same_mu(first: float | None, second: float | None) -> bool:
    return first is None or second is None or abs(first - second) < 0.5
