"""Which plot goes with which check. Each is drawn only when it is asked for."""

from collections.abc import Callable, Sequence
from functools import partial

from isowatch.chart.fraction import Fraction
from isowatch.checks.motion import Breathing
from isowatch.checks.protocol import Protocol
from isowatch.checks.shift import Correction
from isowatch.checks.verdict import Judgement
from isowatch.pictures.fraction import couch_picture, trend_picture, visit_picture

Drawing = Callable[[], bytes] | None


def couch(judgement: Judgement) -> Drawing:
    beams = judgement.numbers.get("beams")
    return partial(couch_picture, beams, judgement.tolerance or 0) if beams else None


def shifts(days: Sequence[tuple[Fraction, Correction]], protocol: Protocol) -> bytes:
    series = {
        name: [correction.move_mm[axis] for _, correction in days]
        for axis, name in enumerate(("left", "posterior", "superior"))
    }
    allowed_mm = -protocol.shift_mm, protocol.shift_mm
    return trend_picture(_places([f for f, _ in days]), series, allowed_mm, "Correction (mm)")


def breathing(days: Sequence[tuple[Fraction, Breathing]], judgement: Judgement) -> Drawing:
    side, usual_mm = judgement.numbers.get("side"), judgement.numbers.get("usual_mm")
    if side is None or usual_mm is None or judgement.tolerance is None:
        return None
    is_held = judgement.numbers["breath_hold"]
    domes = [day.domes.get(side) for _, day in days]
    values_mm = [(d.level_mm if is_held else d.amplitude_mm) if d else None for d in domes]
    return partial(
        trend_picture,
        _places([fraction for fraction, _ in days]),
        {f"{side} dome": values_mm},
        (usual_mm - judgement.tolerance, usual_mm + judgement.tolerance),
        "Held level (mm)" if is_held else "Amplitude (mm)",
    )


def visit(fraction: Fraction) -> Drawing:
    setups = [s for session in fraction.sessions for s in (*session.abandoned, *session.setups)]
    planar = [image for session in fraction.sessions for image in session.planar_images]
    times = {
        "CBCT": [scan.at for scan in fraction.scans],
        "Planar image": [image.at for image in planar],
        "Match": [setup.match.registration.at for setup in setups if setup.match.registration],
        "Beam": [beam.at for beam in fraction.beams],
    }
    rows = {name: list(filter(None, moments)) for name, moments in times.items()}
    return partial(visit_picture, rows) if any(rows.values()) else None


def _places(fractions: Sequence[Fraction]) -> list[int]:
    """A fraction has no number until its record has come."""
    places: list[int] = []
    for fraction in fractions:
        places.append(fraction.number or (places[-1] + 1 if places else 1))
    return places
