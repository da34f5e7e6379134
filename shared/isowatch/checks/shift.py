"""`shift`: the day's couch correction, and the trend of the corrections over a course."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from isowatch.checks.measurement import DIRECTIONS
from isowatch.checks.protocol import Protocol
from isowatch.checks.verdict import Judgement, Verdict
from isowatch.geometry.volume import Vector

TREND_FRACTIONS = 5
FEWEST_FOR_A_TREND = 4


@dataclass(frozen=True)
class Correction:
    """How the patient was moved from where they were set up, in their own axes (LPS)."""

    move_mm: Vector  # NaN along an axis that the couch's centring hides
    turn_deg: Vector
    is_certain: bool = True  # without couch values, centring cannot be told from a correction


def judge_shift(today: Correction, earlier: Sequence[Correction], protocol: Protocol) -> Judgement:
    """Each axis is held to the tolerance on its own, as a clinic's action levels are."""
    size_mm, direction = _largest(today.move_mm)
    turn_deg = float(np.abs(today.turn_deg).max())
    found: dict[str, tuple[float, str]] = {}
    if size_mm > protocol.shift_mm:
        found[f"shift_{direction}"] = (
            size_mm,
            f"The patient had to be moved {size_mm:.1f} mm {direction}"
            f" (tolerance {protocol.shift_mm:g} mm).",
        )
    if turn_deg > protocol.shift_deg:
        found["rotation"] = (
            turn_deg,
            f"The patient had to be turned {turn_deg:.1f}° (tolerance {protocol.shift_deg:g}°).",
        )
    recent_mm = np.array([c.move_mm for c in (*earlier, today)][-TREND_FRACTIONS:])
    # The median, so that one large correction is one flag and not five.
    usual_mm = [
        float(np.nanmedian(axis)) if np.isfinite(axis).sum() >= FEWEST_FOR_A_TREND else 0.0
        for axis in recent_mm.T
    ]
    trend_mm, trend_direction = _largest(usual_mm)
    if trend_mm > protocol.shift_trend_mm:
        found[f"trend_{trend_direction}"] = (
            trend_mm,
            f"The last {len(recent_mm)} corrections lie round {trend_mm:.1f} mm"
            f" {trend_direction}"
            f" (tolerance {protocol.shift_trend_mm:g} mm), so the set-up is off in the"
            " same way each day.",
        )
    verdict = Verdict.FLAG if found else Verdict.PASS
    reason = " ".join(sentence for _, sentence in found.values())
    reason = reason or f"The correction was at most {size_mm:.1f} mm and {turn_deg:.1f}°."
    if found and not today.is_certain and "rotation" not in found:
        verdict, found = Verdict.NOT_CHECKED, {}
        reason = (
            f"The isocentre lay {size_mm:.1f} mm from the machine's. Without couch values, a"
            " correction cannot be told from centring or a planned move."
        )
    elif not found and np.isnan(today.move_mm).any():
        verdict = Verdict.NOT_CHECKED
        reason = (
            "The couch was centred for the scan, which hides the lateral correction. Otherwise,"
            f" {reason[0].lower()}{reason[1:]}"
        )
    numbers = {
        "shift_mm": [None if np.isnan(mm) else round(mm, 1) + 0.0 for mm in today.move_mm],
        "rotation_deg": [round(deg, 1) + 0.0 for deg in today.turn_deg],
        "trend_mm": round(trend_mm, 1) if len(recent_mm) >= FEWEST_FOR_A_TREND else None,
        "by_finding": {name: round(size, 1) for name, (size, _) in found.items()},
    }
    return Judgement(
        verdict, reason, round(size_mm, 1), protocol.shift_mm, "mm", tuple(found), numbers
    )


def _largest(move_mm: Sequence[float]) -> tuple[float, str]:
    axis = int(np.nanargmax(np.abs(move_mm)))
    return abs(move_mm[axis]), DIRECTIONS[axis][bool(move_mm[axis] > 0)]
