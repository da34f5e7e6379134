"""The `range` check: did the protons stop where they did in the reference delivery?"""

from collections.abc import Sequence
from dataclasses import dataclass

from isowatch.checks.verdict import Judgement, Verdict

DEFAULT_TOLERANCE_MM = 5.0
_ONE_SIDED_95 = 1.645
_TWO_SIDED_95 = 1.96


@dataclass(frozen=True)
class Shift:
    """Positive is deeper. The uncertainty is one standard deviation."""

    where: str
    shift_mm: float
    uncertainty_mm: float

    def __str__(self) -> str:
        return f"{self.shift_mm:+.1f} ± {self.uncertainty_mm:.1f} mm in {self.where}"

    def is_within(self, tolerance_mm: float) -> bool:
        return abs(self.shift_mm) + _ONE_SIDED_95 * self.uncertainty_mm <= tolerance_mm

    def is_beyond(self, tolerance_mm: float) -> bool:
        return abs(self.shift_mm) - _ONE_SIDED_95 * self.uncertainty_mm > tolerance_mm

    @property
    def is_real(self) -> bool:
        return abs(self.shift_mm) > _TWO_SIDED_95 * self.uncertainty_mm


def judge_range(
    shifts: Sequence[Shift], tolerance_mm: float, *, detectable_mm: float = 0, doubt: str = ""
) -> Judgement:
    """A pass needs proof: too few counts to see a shift are not a sign that there is none.

    `detectable_mm` is the smallest local shift that the search for them would have found.
    """
    tolerance = f"the tolerance of {tolerance_mm:g} mm"
    unproven = [shift for shift in shifts if not shift.is_within(tolerance_mm)]
    if real := [shift for shift in unproven if shift.is_real]:
        worst = max(real, key=lambda shift: abs(shift.shift_mm))
        exceeds = "exceeds" if worst.is_beyond(tolerance_mm) else "may exceed"
        reason = f"The range moved by {worst}, which {exceeds} {tolerance}. {doubt}"
        findings = sorted({"deeper" if shift.shift_mm > 0 else "shallower" for shift in real})
        size_mm = round(abs(worst.shift_mm), 1)
        numbers = {"shift_mm": round(worst.shift_mm, 1)}
        return Judgement(
            Verdict.FLAG, reason.strip(), size_mm, tolerance_mm, "mm", tuple(findings), numbers
        )
    if doubt or not shifts:
        return Judgement(Verdict.NOT_CHECKED, doubt or "No shift was measured.")
    if unproven:
        return Judgement(Verdict.NOT_CHECKED, f"{unproven[0]} is too imprecise for {tolerance}.")
    if detectable_mm > tolerance_mm:
        reason = (
            f"The counts show local shifts only from {detectable_mm:.1f} mm, above {tolerance}."
        )
        return Judgement(Verdict.NOT_CHECKED, reason)
    largest = max(shifts, key=lambda shift: abs(shift.shift_mm))
    reason = f"The largest shift, {largest}, is within {tolerance}."
    shift_mm = round(largest.shift_mm, 1)
    return Judgement(
        Verdict.PASS, reason, abs(shift_mm), tolerance_mm, "mm", numbers={"shift_mm": shift_mm}
    )
