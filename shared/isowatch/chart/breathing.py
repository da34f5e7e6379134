"""A visit's breathing, from the diaphragm traces of its projections."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from isowatch.chart.fraction import Session, Setup
from isowatch.checks.motion import Breathing, Dome
from isowatch.geometry.rigid import carry, invert

_SAME_SCAN = timedelta(minutes=2)  # between its first projection and its slices' time


def breathing_of(session: Session) -> Breathing | None:
    """By the set-up scan's own trace, or else the longest before the beam."""
    beam_at = next((beam.at for beam in session.beams), None)
    traces = [
        (image.at, result)
        for image in session.planar_images
        for result in image.origin.source.results_of("diaphragm")
        if result["status"] == "ok" and result.get("breathing")
    ]
    if not traces:
        return None
    before = [(at, r) for at, r in traces if not (beam_at and at) or at <= beam_at] or traces
    setup = session.setups[0] if session.setups else None
    # The match tells the couch's move after its own scan, and not after one that was repeated.
    scan_at = setup and setup.scan.at
    own = [(at, r) for at, r in before if at and scan_at and abs(at - scan_at) <= _SAME_SCAN]
    result = max((r for _, r in own or before), key=lambda r: len(r["frames"]))
    is_placed = own or len(session.scans) == 1
    up_mm = _travel_to_plan_mm(setup) if setup and is_placed else None
    domes = {side: _dome(dome, up_mm) for side, dome in result["domes"].items() if dome}
    return Breathing(domes, len(result["events"]))


def _travel_to_plan_mm(setup: Setup) -> float | None:
    """What to add to a height above the scan's isocentre, to have it above the plan's."""
    scan, matrix = setup.scan, setup.match.matrix
    if matrix is None or scan.isocentre_mm is None or setup.isocentre_mm is None:
        return None
    return float(scan.isocentre_mm[2] - carry(invert(matrix), setup.isocentre_mm)[2])


def _dome(found: Mapping[str, Any], up_mm: float | None) -> Dome:
    level_mm = None if up_mm is None else found["level_mm"] + up_mm
    return Dome(
        found["amplitude_mm"],
        level_mm,
        found["drift_mm"] or 0.0,
        found["breath_hold"],
        found["tracked_fraction"],
    )
