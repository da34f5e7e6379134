"""A proton range measurement and its check as an SR."""

from collections.abc import Sequence

from pydicom import Dataset

from isowatch.checks.proton_range import Shift
from isowatch.checks.verdict import Judgement
from isowatch.formats.outputs import Provenance
from isowatch.formats.report import MILLIMETRE, Group, Quantity, own_code, verdict_of, write_report

RANGE = own_code("RANGE", "Proton range")
RANGE_UNCERTAINTY = own_code("RANGE_SD", "Standard deviation of the range")
_SHIFT = own_code("RANGE_SHIFT", "Range shift, positive when deeper")
_SHIFT_UNCERTAINTY = own_code("RANGE_SHIFT_SD", "Standard deviation of the range shift")
_PROCEDURE = own_code("PROMPT_GAMMA", "Prompt gamma range verification")


def range_report(
    quantities: Sequence[Quantity],
    shifts: Sequence[Shift],
    judgement: Judgement | None,
    *,
    comment: str,
    description: str,
    sources: Sequence[Dataset],
    provenance: Provenance,
    predecessors: Sequence[Dataset],
) -> Dataset:
    groups = [Group("Delivery", quantities=quantities, comment=comment)]
    if judgement:
        check = Group(
            "Range check", evaluations=[verdict_of(judgement.verdict)], comment=judgement.reason
        )
        groups.append(check)
    for number, shift in enumerate(shifts, start=1):
        values = [
            Quantity(_SHIFT, round(shift.shift_mm, 2), MILLIMETRE),
            Quantity(_SHIFT_UNCERTAINTY, round(shift.uncertainty_mm, 2), MILLIMETRE),
        ]
        groups.append(Group(f"Shift {number}: {shift.where}", quantities=values))
    return write_report(
        groups,
        description=description,
        procedure=_PROCEDURE,
        sources=sources,
        provenance=provenance,
        predecessors=predecessors,
    )
