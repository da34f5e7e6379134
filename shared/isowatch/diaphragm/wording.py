"""A `diaphragm` result in words."""

from collections.abc import Mapping
from typing import Any


def headline(result: Mapping[str, Any]) -> str:
    if breathing := result["breathing"]:
        if breathing["breath_hold"]:
            return f"breath-hold at {breathing['level_mm']:+.1f} mm"
        period = f" every {breathing['period_s']:.1f} s" if breathing["period_s"] else ""
        return f"breathing {breathing['amplitude_mm']:.1f} mm{period}"
    frames = result["frames"]
    seen = sum(bool(frame["right"] or frame["left"]) for frame in frames)
    if not seen:
        return "no diaphragm in view"
    return "diaphragm in view" + (f" in {seen} of {len(frames)} frames" if len(frames) > 1 else "")


def event_notes(result: Mapping[str, Any]) -> list[str]:
    notes = []
    for kind, words in (("lost", "was lost"), ("jump", "jumped")):
        if indices := sorted({e["index"] for e in result["events"] if e["kind"] == kind}):
            more = f" and {len(indices) - 5} more" if len(indices) > 5 else ""
            listed = ", ".join(map(str, indices[:5]))
            notes.append(f"A dome {words} at frame{'s' * (len(indices) > 1)} {listed}{more}.")
    return notes
