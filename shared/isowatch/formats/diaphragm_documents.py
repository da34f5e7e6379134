"""A `diaphragm` result as an SR and as CSV."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from pydicom import Dataset
from pydicom.sr.coding import Code

from isowatch.diaphragm.dome import SIDES
from isowatch.diaphragm.scan import table_rows
from isowatch.formats.outputs import Provenance
from isowatch.formats.report import MILLIMETRE, NO_UNITS, Group, Quantity, own_code, write_report

DIAPHRAGM = Code("5798000", "SCT", "Diaphragm")
_SECOND = Code("s", "UCUM", "s")
_LATERALITY = Code("272741003", "SCT", "Laterality")
_SIDES = {"right": Code("24028007", "SCT", "Right"), "left": Code("7771000", "SCT", "Left")}
_FRAME = own_code("FRAME_INDEX", "Frame index")
_TIME = own_code("FRAME_TIME", "Time from the first frame")
_HEIGHT = own_code("APEX_HEIGHT", "Apex height above the isocentre")
_FIGURES = {
    "amplitude_mm": ("Breathing amplitude", MILLIMETRE),
    "baseline_mm": ("End-exhale height above the isocentre", MILLIMETRE),
    "level_mm": ("Mean height above the isocentre", MILLIMETRE),
    "drift_mm": ("Baseline drift", MILLIMETRE),
    "period_s": ("Breathing period", _SECOND),
    "irregularity": ("Breathing irregularity", NO_UNITS),
    "breaths": ("Number of whole breaths", NO_UNITS),
    "tracked_fraction": ("Share of frames tracked", NO_UNITS),
}
_MOST_POINTS = 60  # as numbers, which cost a millisecond each; the comment holds every frame


def trace_csv(frames: Sequence[dict[str, Any]], columns: Sequence[str] = ()) -> str:
    rows = list(table_rows(frames))
    text = io.StringIO()
    writer = csv.DictWriter(text, columns or rows[0], extrasaction="ignore")
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def diaphragm_report(
    details: Mapping[str, Any],
    headline: str,
    comment: str,
    sources: Sequence[Dataset],
    provenance: Provenance,
    predecessors: Sequence[Dataset],
) -> Dataset:
    frames = details["frames"]
    summary = f"{headline.capitalize()}. {comment}".strip()
    groups = [_figures("Breathing", details["breathing"], summary)]
    groups += [_figures(f"{s.capitalize()} dome", f) for s in SIDES if (f := details["domes"][s])]
    if any(frame[side] for frame in frames for side in SIDES):
        own = [f"{side}_{key}" for side in SIDES for key in ("column", "row", "z_mm", "predicted")]
        table = trace_csv(frames, ["index", "time_s", "trace_mm", "phase", *own])
        groups.append(
            Group("Breathing trace", DIAPHRAGM, quantities=_points(frames), comment=table)
        )
    return write_report(
        groups,
        description=f"diaphragm: {headline}",
        procedure=own_code("DIAPHRAGM", "Diaphragm tracking in kV projections"),
        sources=sources,
        provenance=provenance,
        predecessors=predecessors,
    )


def _figures(name: str, breathing: Mapping[str, Any] | None, comment: str = "") -> Group:
    if breathing is None:
        return Group(name, DIAPHRAGM, comment=comment)
    quantities = [
        Quantity(own_code(key.upper(), meaning), breathing[key], unit)
        for key, (meaning, unit) in _FIGURES.items()
        if breathing[key] is not None
    ]
    return Group(name, DIAPHRAGM, [(_LATERALITY, _SIDES[breathing["side"]])], quantities, comment)


def _points(frames: Sequence[Mapping[str, Any]]) -> list[Quantity]:
    """When, then how high: every frame of a short scan, and the turning points of a long one."""
    points = [frame for frame in frames if frame["trace_mm"] is not None]
    while len(points) > _MOST_POINTS:
        # Each pass keeps the two extremes of every four points.
        fours = [points[at : at + 4] for at in range(0, len(points), 4)]
        kept = {
            pick(four, key=lambda f: f["trace_mm"])["index"]
            for four in fours
            for pick in (min, max)
        }
        points = [frame for frame in points if frame["index"] in kept]
    quantities = []
    for frame in points:
        when = (
            (_FRAME, frame["index"], NO_UNITS)
            if frame["time_s"] is None
            else (_TIME, frame["time_s"], _SECOND)
        )
        quantities += [Quantity(*when), Quantity(_HEIGHT, frame["trace_mm"], MILLIMETRE)]
    return quantities
