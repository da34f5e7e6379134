"""`anatomy`: has the body's outline changed from the plan's, or is it on its way?"""

from collections.abc import Sequence

import numpy as np

from isowatch.checks.measurement import ImageMeasurement
from isowatch.checks.protocol import Protocol
from isowatch.checks.verdict import Judgement, Verdict

DRIFT_FRACTIONS = 5  # the fewest that show a drift
DRIFT_WINDOW = 15
DRIFT_SHARE = 0.6  # of the tolerance
_STEADY = 0.6  # Kendall's tau: four in five pairs of fractions go the same way


def judge_anatomy(
    measured: ImageMeasurement, earlier: Sequence[ImageMeasurement], protocol: Protocol
) -> Judgement:
    """`earlier` holds one measurement for each fraction on the same planning CT, oldest first."""
    if measured.obstacle:
        return Judgement(Verdict.NOT_CHECKED, measured.obstacle)
    if not measured.fits:
        return Judgement(
            Verdict.NOT_CHECKED,
            "The scan does not fit the planning CT, so no outline was compared.",
        )
    outline = measured.outline
    if outline is None:
        return Judgement(
            Verdict.NOT_CHECKED, "The scan and the planning CT show too little of the same skin."
        )
    size_mm = abs(outline.quarter_mm)
    side = f", mostly {outline.side}" if outline.side else ""
    reason = (
        f"A quarter of the skin that both scans show lies {size_mm:.1f} mm or more"
        f" {'inside' if outline.quarter_mm < 0 else 'outside'} the planned outline{side};"
        f" the tolerance is {protocol.outline_mm:g} mm."
    )
    sizes_mm = {}
    if size_mm > protocol.outline_mm:
        sizes_mm[_direction(outline.quarter_mm)] = size_mm
        reason = f"The body has {'shrunk' if outline.quarter_mm < 0 else 'swollen'}. {reason}"

    medians_mm = [m.outline.median_mm for m in (*earlier, measured) if m.outline][-DRIFT_WINDOW:]
    drift_mm = _steady_drift_mm(medians_mm)
    # A drift back towards the plan is a recovery.
    away_mm = min(abs(drift_mm), np.sign(drift_mm) * outline.median_mm)
    if not sizes_mm and away_mm > DRIFT_SHARE * protocol.outline_mm:
        sizes_mm[_direction(drift_mm)] = size_mm
        reason = (
            f"The outline is drifting: it has {'shrunk' if drift_mm < 0 else 'grown'} steadily, by"
            f" {abs(drift_mm):.1f} mm over {len(medians_mm)} fractions. {reason}"
        )
    numbers = {
        "outline_mm": outline.quarter_mm,
        "median_mm": outline.median_mm,
        "drift_mm": round(drift_mm, 1),
        "skin_seen_share": outline.seen_share,
    }
    notes = (f"Only {outline.seen_share:.0%} of the skin at the target's level could be compared.",)
    return Judgement(
        Verdict.FLAG if sizes_mm else Verdict.PASS,
        reason,
        size_mm,
        protocol.outline_mm,
        "mm",
        tuple(sizes_mm),
        numbers,
        notes if outline.seen_share < 0.4 else (),
    )


def _direction(change_mm: float) -> str:
    return "weight_loss" if change_mm < 0 else "swelling"


def _steady_drift_mm(values_mm: Sequence[float]) -> float:
    """The change along Theil and Sen's line, which one odd day cannot tilt; 0 if unsteady."""
    if len(values_mm) < DRIFT_FRACTIONS:
        return 0.0
    first, second = np.triu_indices(len(values_mm), 1)
    slopes = (np.take(values_mm, second) - np.take(values_mm, first)) / (second - first)
    if abs(np.sign(slopes).mean()) < _STEADY:
        return 0.0
    return float(np.median(slopes) * (len(values_mm) - 1))
