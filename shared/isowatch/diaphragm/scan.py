"""A whole scan, tracked."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np

from isowatch.diaphragm.breathing import Trace
from isowatch.diaphragm.dome import SIDES
from isowatch.diaphragm.surrogate import Surrogate
from isowatch.diaphragm.tracker import Event, TrackedFrame, Tracker
from isowatch.errors import InputError
from isowatch.geometry.projection import Frame

SLIP_MM = 30.0


@dataclass(frozen=True)
class TrackedScan:
    frames: list[TrackedFrame]

    @classmethod
    def of(cls, tracker: Tracker, tracked: Iterable[TrackedFrame]) -> "TrackedScan":
        frames = list(tracked)  # first: hindsight needs the tracker's last state
        if not frames:
            raise InputError("There is no frame to track.")
        return cls([tracker.in_hindsight(frame) for frame in frames])

    @cached_property
    def trace(self) -> Trace:
        return Trace.of_scan(self.frames)

    @property
    def events(self) -> list[Event]:
        return [event for frame in self.frames for event in frame.events]

    @property
    def may_have_slipped(self) -> bool:
        """One dome leapt or strayed without the other, as when the tracker takes another edge."""
        apart_mm = np.subtract(*(Trace.of_side(self.frames, side).z_mm for side in SIDES))
        apart_mm = apart_mm[np.isfinite(apart_mm)]
        if apart_mm.size and np.ptp(np.quantile(apart_mm, [0.02, 0.98])) > SLIP_MM:
            return True
        jumps = [event for event in self.events if event.size_mm is not None]
        return any(
            not any(o.side != jump.side and abs(o.index - jump.index) <= 3 for o in jumps)
            for jump in jumps
            if jump.side == self.trace.side and abs(jump.size_mm or 0) > SLIP_MM
        )

    def details(self, surrogate: Surrogate | None = None) -> dict[str, Any]:
        """The keys of a `diaphragm` result."""
        frames = [
            frame_details(frame) | plain({"trace_mm": z_mm, "phase": phase})
            for frame, z_mm, phase in zip(
                self.frames, self.trace.z_mm, self.trace.phases(), strict=True
            )
        ]
        if surrogate:
            # The coefficients belong to one dome, so the other never stands in for it.
            positions_mm = surrogate.tumour_mm(Trace.of_side(self.frames, surrogate.side).z_mm)
            for frame, position_mm in zip(frames, positions_mm.round(3), strict=True):
                frame["tumour_mm"] = None if np.isnan(position_mm[0]) else position_mm.tolist()
        return {
            "breathing": _summary(self.trace),
            "domes": {side: _summary(Trace.of_side(self.frames, side)) for side in SIDES},
            "events": [plain(asdict(event)) for event in self.events],
            "frames": frames,
        }


def track_scan(frames: Iterable[Frame], tracker: Tracker | None = None) -> TrackedScan:
    """Frames in acquisition order. No frame's pixels are kept, so a generator suits."""
    tracker = tracker or Tracker()
    return TrackedScan.of(tracker, map(tracker.update, frames))


def frame_details(frame: TrackedFrame) -> dict[str, Any]:
    domes = {side: (dome := frame.dome(side)) and plain(asdict(dome)) for side in SIDES}
    angle_deg = None if frame.angle_deg is None else frame.angle_deg % 360
    return plain({"index": frame.index, "time_s": frame.time_s, "angle_deg": angle_deg}) | domes


def table_rows(frames: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """A result's `frames` with one value to a column."""
    for frame in frames:
        row = {key: frame[key] for key in ("index", "time_s", "angle_deg", "trace_mm", "phase")}
        for side in SIDES:
            keys = ("column", "row", "z_mm", "patient_z_mm", "predicted", "confidence")
            row |= {f"{side}_{key}": (frame[side] or {}).get(key) for key in keys}
        if "tumour_mm" in frame:
            names = ("tumour_x_mm", "tumour_y_mm", "tumour_z_mm")
            row |= dict(zip(names, frame["tumour_mm"] or [None] * 3, strict=True))
        yield row


def plain(values: dict[str, Any]) -> dict[str, Any]:
    """Rounded for JSON, with null for NaN."""
    return {
        key: (
            None if np.isnan(value) else round(float(value), 7 if key.endswith("curvature") else 3)
        )
        if isinstance(value, float)
        else value
        for key, value in values.items()
    }


def _summary(trace: Trace) -> dict[str, Any] | None:
    breathing = trace.breathing()
    return plain(asdict(breathing)) if breathing else None
