"""A delivery's `range` check as a result."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import date
from typing import Any

from isowatch.checks.proton_range import DEFAULT_TOLERANCE_MM, Shift, judge_range
from isowatch.checks.verdict import Verdict
from isowatch.errors import InputError
from isowatch.formats.inventory import DicomFile
from isowatch.formats.ion_plan import read_ion_plan
from isowatch.pipeline.delivery_context import original_of, plan_of, references_of
from isowatch.pipeline.run import Finding, Run, Status

RESEARCH = "Research only: the detector is not recorded as commissioned."


def is_research(run: Run) -> bool:
    """What was measured before the commissioning stays research."""
    commissioned_on, acquired_at = run.settings.get("commissioned_on"), run.header.acquired_at
    return not (
        commissioned_on
        and acquired_at
        and date.fromisoformat(commissioned_on) <= acquired_at.date()
    )


def delivery_keys(run: Run, reference: DicomFile | None) -> dict[str, Any]:
    header = run.header
    return {
        "delivery_uid": header.sop_uid,
        "detector": header.machine or None,
        "plan_uid": header.plan_uid or None,
        "beam": header.beam,
        "fraction": header.fraction,
        "reference_uid": reference.header.sop_uid if reference else None,
        "research": is_research(run),
    }


def range_check(
    run: Run,
    doubt: str | None,
    reference: DicomFile | None = None,
    shifts: Sequence[Shift] = (),
    detectable_mm: float = 0,
) -> list[Finding]:
    """One for a patient's delivery, whatever became of it; none for a bare table."""
    header = run.header
    if not header.patient_id:
        return []
    tolerance_mm = run.settings.get("tolerance_mm", DEFAULT_TOLERANCE_MM)
    shifts = shifts if reference else ()
    doubts = " ".join(filter(None, [doubt, _lacking(run, reference)]))
    judgement = judge_range(shifts, tolerance_mm, detectable_mm=detectable_mm, doubt=doubts)
    research = is_research(run)
    details = {
        **delivery_keys(run, reference),
        "kind": "check",
        "check": "range",
        "verdict": (Verdict.NOT_CHECKED if research else judgement.verdict).value,
        "research_verdict": judgement.verdict.value if research else None,
        "fraction_id": f"{header.plan_uid}/{header.fraction}" if header.plan_uid else None,
        "machine": _treatment_machine(run) or header.machine or None,
        "tolerance_mm": tolerance_mm,
        "value": judgement.value,
        "tolerance": tolerance_mm,
        "unit": "mm",
        "findings": [] if research else list(judgement.findings),
        "numbers": dict(judgement.numbers),
        "shifts": [asdict(shift) for shift in shifts],
    }
    reason = [RESEARCH] * research + [judgement.reason]
    if reference and reference.header.fraction:
        reason.append(f"The reference is fraction {reference.header.fraction}.")
    return [Finding(Status.OK, " ".join(reason), details, part="range")]


def _lacking(run: Run, reference: DicomFile | None) -> str:
    header = run.header
    if original_of(header, run.related):
        return "Its events are those of an earlier delivery, so they were not measured this time."
    if not header.plan_uid:
        return "The delivery names no plan."
    if plan_of(header, run.related) is None:
        return "The plan that the delivery names has not come for this patient."
    if reference:
        return ""
    if references_of(header, run.related):
        return "It was compared with no reference."
    if header.reference_uid:
        return "The reference that it names has not come for this plan, beam and detector."
    return "No earlier fraction of this beam was measured, so there is nothing to compare with."


def _treatment_machine(run: Run) -> str:
    plan = plan_of(run.header, run.related)
    try:
        return read_ion_plan(plan.path).beam(run.header.beam).machine if plan else ""
    except (InputError, OSError):  # the measurement has failed with the same cause
        return ""
