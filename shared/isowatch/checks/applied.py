"""`applied`: whether the couch stood, at each beam, where the match said to put it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from isowatch.checks.protocol import Protocol, Technique
from isowatch.checks.verdict import Judgement, Verdict
from isowatch.geometry.couch import ANGLE_NAMES, AXIS_NAMES, Couch, signed_deg
from isowatch.geometry.volume import Vector

_STILL_DEG = 0.15


@dataclass(frozen=True)
class BeamCouch:
    words: str  # such as "beam 2"
    actual: Couch
    expected: Couch
    turn_deg: Vector = (0, 0, 0)  # the part of the expected angles that the match asked for

    @property
    def off_mm(self) -> np.ndarray:
        return np.subtract(self.actual.position_mm, self.expected.position_mm)

    @property
    def off_deg(self) -> dict[str, float]:
        """For the angles that both have."""
        pairs = zip(ANGLE_NAMES, self.actual.angles_deg, self.expected.angles_deg, strict=True)
        return {name: signed_deg(a - e) for name, a, e in pairs if a is not None and e is not None}

    @property
    def distance_mm(self) -> float:
        return float(np.linalg.norm(self.off_mm))

    def unturned(self, protocol: Protocol) -> dict[str, float]:
        """Small turns of the match that the couch did not make at all, as many cannot."""
        if protocol.technique is Technique.STEREOTACTIC:
            return {}
        turns_deg = dict(zip(ANGLE_NAMES, self.turn_deg, strict=True))
        return {
            name: off_deg
            for name, off_deg in self.off_deg.items()
            if abs(off_deg + turns_deg[name]) < _STILL_DEG
            and protocol.couch_deg < abs(off_deg) <= protocol.shift_deg
        }


def judge_couch(
    beams: Sequence[BeamCouch], protocol: Protocol, expected_by: str = "the match"
) -> Judgement:
    farthest = max(beams, key=lambda beam: beam.distance_mm)
    turns = [
        (abs(off_deg), name, beam.words)
        for beam in beams
        for name, off_deg in beam.off_deg.items()
        if name not in beam.unturned(protocol)
    ]
    angle_deg, angle, turned_at = max(turns, key=lambda turn: turn[0], default=(0.0, "", ""))
    findings = {}
    if farthest.distance_mm > protocol.couch_mm:
        axis = AXIS_NAMES[int(np.abs(farthest.off_mm).argmax())]
        findings["couch_position"] = (
            f"At {farthest.words} the couch was {farthest.distance_mm:.1f} mm from where"
            f" {expected_by} put it, mostly {axis} (tolerance {protocol.couch_mm:g} mm)."
        )
    if angle_deg > protocol.couch_deg:
        findings["couch_angle"] = (
            f"At {turned_at} the couch's {angle} was {angle_deg:.1f}° from"
            f" where {expected_by} put it (tolerance {protocol.couch_deg:g}°)."
        )
    unseen = [name for name in ANGLE_NAMES if any(name not in beam.off_deg for beam in beams)]
    notes = [f"The couch's {' and '.join(unseen)} is not recorded."] * bool(unseen)
    for name, off_deg in beams[0].unturned(protocol).items():
        notes.append(f"The match's {name} of {abs(off_deg):.1f}° was not applied.")
    return Judgement(
        Verdict.FLAG if findings else Verdict.PASS,
        " ".join(findings.values())
        or (
            f"At each beam the couch was within {farthest.distance_mm:.1f} mm of where"
            f" {expected_by} put it."
        ),
        round(farthest.distance_mm, 1),
        protocol.couch_mm,
        "mm",
        tuple(findings),
        {"couch_deg": round(angle_deg, 1), "beams": [_numbers(beam) for beam in beams]},
        tuple(notes),
    )


def _numbers(beam: BeamCouch) -> dict[str, Any]:
    offsets_mm = zip(AXIS_NAMES, beam.off_mm.round(1).tolist(), strict=True)
    return (
        {"beam": beam.words}
        | {f"{name}_mm": mm + 0.0 for name, mm in offsets_mm}
        | {f"{name}_deg": round(deg, 1) + 0.0 for name, deg in beam.off_deg.items()}
    )
