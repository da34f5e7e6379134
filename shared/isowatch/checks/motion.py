"""`motion`: the day's breathing against the patient's earlier fractions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import median

from isowatch.checks.protocol import Protocol
from isowatch.checks.verdict import Judgement, Verdict, not_checked

MIN_TRACKED_SHARE = 0.5
EXTRA_EVENTS = 3  # beyond the most that an earlier fraction had
BASELINE_FRACTIONS = 5  # the first ones, so that a slow change cannot become the norm


@dataclass(frozen=True)
class Dome:
    amplitude_mm: float
    level_mm: float | None  # above the plan's isocentre; None where the correction is unknown
    drift_mm: float
    is_held: bool
    tracked_share: float


@dataclass(frozen=True)
class Breathing:
    domes: Mapping[str, Dome]  # by side
    events: int


def judge_motion(
    today: Breathing, earlier: Sequence[Breathing], protocol: Protocol, *, is_first: bool
) -> Judgement:
    baseline = [day for day in earlier if _tracked(day)][:BASELINE_FRACTIONS]
    domes = _tracked(today)
    if not domes:
        return not_checked("The diaphragm was tracked in under half of the day's projections.")
    # The two domes move differently, so a day is compared with the same side's past.
    side = max(
        domes, key=lambda s: (any(s in _tracked(day) for day in baseline), domes[s].tracked_share)
    )
    dome = domes[side]
    usual = [_tracked(day)[side] for day in baseline if side in _tracked(day)]
    is_held = protocol.breath_hold or (
        median(d.is_held for d in usual) > 0.5 if usual else dome.is_held
    )

    usual_mm = _usual_mm(usual, is_held)
    name, words, change_mm = _change(dome, usual_mm, is_held)
    found: dict[str, tuple[float, str]] = {}
    tolerance = f"(tolerance {protocol.motion_mm:g} mm)"
    if is_held and not dome.is_held:
        found["not_held"] = (
            dome.amplitude_mm,
            f"The breath was not held: the {side} dome moved {dome.amplitude_mm:.1f} mm.",
        )
    elif change_mm is not None and abs(change_mm) > protocol.motion_mm:
        found[name] = abs(change_mm), f"{words} {tolerance}."
    if abs(dome.drift_mm) > protocol.motion_mm:
        found["drift"] = (
            abs(dome.drift_mm),
            f"The {side} dome drifted {abs(dome.drift_mm):.1f} mm during the scan {tolerance}.",
        )
    most_events = max((day.events for day in baseline), default=None)
    if most_events is not None and today.events >= most_events + EXTRA_EVENTS:
        found["events"] = (
            today.events,
            f"The dome was lost or jumped {today.events} times, and at most {most_events}"
            " times before.",
        )

    if found:
        verdict, reason = Verdict.FLAG, " ".join(sentence for _, sentence in found.values())
    elif change_mm is not None:
        verdict, reason = Verdict.PASS, f"{words}."
    elif is_first:
        verdict = Verdict.NOT_APPLICABLE
        reason = "It is the first fraction; its breathing is the baseline."
    else:
        lacking = "level against the plan's isocentre" if is_held else "trace of this dome"
        verdict = Verdict.NOT_CHECKED
        reason = f"There is no {lacking} to compare between fractions."
    numbers = {
        "side": side,
        "breath_hold": is_held,
        "amplitude_mm": round(dome.amplitude_mm, 1),
        "level_mm": None if dome.level_mm is None else round(dome.level_mm, 1),
        "usual_mm": None if usual_mm is None else round(usual_mm, 1),
        "drift_mm": round(dome.drift_mm, 1),
        "events": today.events,
        "by_finding": {finding: round(size, 1) for finding, (size, _) in found.items()},
    }
    value = round(abs(change_mm or 0.0), 1) if found or change_mm is not None else None
    return Judgement(verdict, reason, value, protocol.motion_mm, "mm", tuple(found), numbers)


def _tracked(day: Breathing) -> dict[str, Dome]:
    return {
        side: dome for side, dome in day.domes.items() if dome.tracked_share >= MIN_TRACKED_SHARE
    }


def _usual_mm(usual: Sequence[Dome], is_held: bool) -> float | None:
    """A held breath is judged by its level, and free breathing by its amplitude."""
    if is_held:
        values_mm = [d.level_mm for d in usual if d.is_held and d.level_mm is not None]
    else:
        values_mm = [d.amplitude_mm for d in usual]
    return median(values_mm) if values_mm else None


def _change(dome: Dome, usual_mm: float | None, is_held: bool) -> tuple[str, str, float | None]:
    """The finding's name, its sentence and its size."""
    today_mm = dome.level_mm if is_held else dome.amplitude_mm
    if usual_mm is None or today_mm is None:
        return "", "", None
    change_mm = today_mm - usual_mm
    if is_held:
        direction = "higher" if change_mm > 0 else "lower"
        words = f"The breath was held with the dome {abs(change_mm):.1f} mm {direction} than usual"
        return f"held_{direction}", words, change_mm
    words = f"The breathing amplitude was {today_mm:.1f} mm, against a usual {usual_mm:.1f} mm"
    return "deeper_breathing" if change_mm > 0 else "shallower_breathing", words, change_mm
