"""`applied`: whether the couch stood, at each beam, where the match said to put it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from isowatch.checks.protocol import Protocol
from isowatch.checks.verdict import Judgement, Verdict
from isowatch.geometry.couch import ANGLE_NAMES, AXIS_NAMES, Couch, signed_deg


@dataclass(frozen=True)
class BeamCouch:
    words: str  # such as "beam 2"
    actual: Couch
    expected: Couch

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

    @property
    def angle_deg(self) -> float:
        return max(map(abs, self.off_deg.values()), default=0.0)


def judge_couch(
    beams: Sequence[BeamCouch], protocol: Protocol, expected_by: str = "the match"
) -> Judgement:
    farthest = max(beams, key=lambda beam: beam.distance_mm)
    most_turned = max(beams, key=lambda beam: beam.angle_deg)
    findings = {}
    if farthest.distance_mm > protocol.couch_mm:
        axis = AXIS_NAMES[int(np.abs(farthest.off_mm).argmax())]
        findings["couch_position"] = (
            f"At {farthest.words} the couch was {farthest.distance_mm:.1f} mm from where"
            f" {expected_by} put it, mostly {axis} (tolerance {protocol.couch_mm:g} mm)."
        )
    if most_turned.angle_deg > protocol.couch_deg:
        angle = max(most_turned.off_deg, key=lambda name: abs(most_turned.off_deg[name]))
        findings["couch_angle"] = (
            f"At {most_turned.words} the couch's {angle} was {most_turned.angle_deg:.1f}° from"
            f" where {expected_by} put it (tolerance {protocol.couch_deg:g}°)."
        )
    unseen = [name for name in ANGLE_NAMES if any(name not in beam.off_deg for beam in beams)]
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
        {"couch_deg": round(most_turned.angle_deg, 1), "beams": [_numbers(beam) for beam in beams]},
        (f"The couch's {' and '.join(unseen)} is not recorded.",) if unseen else (),
    )


def _numbers(beam: BeamCouch) -> dict[str, Any]:
    offsets_mm = zip(AXIS_NAMES, beam.off_mm.round(1).tolist(), strict=True)
    return (
        {"beam": beam.words}
        | {f"{name}_mm": mm + 0.0 for name, mm in offsets_mm}
        | {f"{name}_deg": round(deg, 1) + 0.0 for name, deg in beam.off_deg.items()}
    )
