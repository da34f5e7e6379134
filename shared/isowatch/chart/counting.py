"""Counting a course's fractions across its plans."""

from datetime import datetime, timedelta

from isowatch.chart.fraction import Fraction
from isowatch.chart.groups import count_groups
from isowatch.chart.lineage import Lineage
from isowatch.chart.missing_times import has_time
from isowatch.chart.objects import VISIT_GAP, PatientRecord, Plan, recorded_number


def count_fractions(fractions: list[Fraction], record: PatientRecord, lineage: Lineage) -> None:
    """Set each one's number, how many are planned, and whether its plan was the one to use."""
    scheduled: Plan | None = None  # the latest that was treated and is no day's adaptation
    adaptations: dict[Plan, Plan] = {}  # to the plan that each was adapted from
    replaced: set[Plan | None] = set()
    planned: int | None = None
    count = 0
    offsets: dict[str, int] = {}  # fractions before a plan whose records count from 1 again
    for fraction in fractions:
        plan = fraction.plan
        recorded = recorded_number(fraction.beams)
        if (
            plan
            and plan not in adaptations
            and (parent := _adapted_from(fraction, record, lineage))
        ):
            fraction.adapted_from = adaptations[plan] = adaptations.get(parent, parent)
            plan = fraction.adapted_from
        elif plan in adaptations and plan is not scheduled:
            fraction.replaced_by = scheduled  # it was made for another day's anatomy
            plan = scheduled
        if plan and scheduled and (plan in replaced or _is_older(plan, scheduled, lineage)):
            fraction.replaced_by = scheduled
        elif plan and plan is not scheduled and fraction.beams:
            planned = _planned_after(plan.fractions(fraction.beams), planned, count, recorded)
            replaced.add(scheduled)
            scheduled = plan
        fraction.planned_fractions = planned or (plan.fractions() if plan else None)
        if fraction.beams:
            restarts = recorded is None or recorded <= count
            offset = offsets.setdefault(fraction.plan_uid, count if restarts else 0)
            # The record's number covers fractions from before isowatch, or whose record is late.
            count = fraction.number = max(count + 1, offset + (recorded or 0))
            # Some systems give the rest of an interrupted fraction the next number.
            numbers = {beam.fraction_number for beam in fraction.beams} - {None}
            offsets[fraction.plan_uid] -= max(0, len(numbers) - 1)
    count_groups(fractions)


def _adapted_from(fraction: Fraction, record: PatientRecord, lineage: Lineage) -> Plan | None:
    """The plan's predecessor, if the plan was made on this visit's image or during the visit."""
    plan, at = fraction.plan, fraction.at
    parents = lineage.ancestors(fraction.plan_uid)
    if not (plan and parents and parents[0] in record.plans and fraction.scans):
        return None
    parent, image = record.plans[parents[0]], record.reference_of(plan)
    if image in fraction.scans:
        return parent
    if record.frame_of(plan) != record.frame_of(parent):
        # A replan's CT is older than the visit, though the day's scan may share its frame.
        made_at = image.at if image else plan.at
        if at and made_at and _is_before_the_visit(made_at, at):
            return None
        if any(scan.frame_uid == record.frame_of(plan) for scan in fraction.scans):
            return parent
    # A revision that is saved while the patient waits keeps its structures, and stays in use.
    is_redrawn = plan.structure_set_uid != parent.structure_set_uid
    made_in_visit = plan.at and at and timedelta(0) < plan.at - at < VISIT_GAP
    return parent if is_redrawn and made_in_visit else None


def _is_before_the_visit(made_at: datetime, at: datetime) -> bool:
    return at - made_at > VISIT_GAP if has_time(made_at) else made_at.date() < at.date()


def _is_older(plan: Plan, scheduled: Plan, lineage: Lineage) -> bool:
    return plan.uid in lineage.ancestors(scheduled.uid)


def _planned_after(
    own: int | None, planned: int | None, given: int, recorded: int | None
) -> int | None:
    """A replan's own count is the course's whole, or what is left of it."""
    if own is None or planned is None:
        return own or planned
    if planned in (own, given + own):
        return planned
    counts_on = recorded is not None and recorded > given and own > given
    return own if counts_on else given + own
