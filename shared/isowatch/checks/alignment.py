"""`alignment` and the anatomy's part of `identity`: was this anatomy where the plan wanted it?"""

from dataclasses import asdict
from typing import Any

import numpy as np

from isowatch.checks.measurement import DIRECTIONS, SAME_PATIENT, ImageMeasurement, Residual
from isowatch.checks.protocol import Matched, Protocol
from isowatch.checks.verdict import Judgement, Verdict

# A long bone's shaft fits only a little better at its own level. Our search never saw the online
# match, so their agreeing there still proves it. Below this, the images hold no answer at all.
MIN_SHARPNESS = 0.005
# Soft tissue and markers seldom stray further from the bone. Beyond it, a match is wrong unless
# they themselves show that it is right.
BONE_ALLOWANCE_MM = 8.5
SHORTEST_VERTEBRA_MM = 14.0
_MATCHED_WORDS = {
    Matched.BONE: "bone",
    Matched.SOFT_TISSUE: "soft tissue",
    Matched.MARKERS: "the markers",
}


def judge_identity(measured: ImageMeasurement) -> Judgement:
    """Whether the scan shows the anatomy of the planning CT, wherever the patient lay."""
    if measured.obstacle:
        return Judgement(Verdict.NOT_CHECKED, measured.obstacle)
    likeness = f"likeness {measured.likeness:.2f}, so {1 - measured.likeness:.2f} unlike"
    findings: tuple[str, ...] = ()
    if measured.fits:
        verdict, reason = Verdict.PASS, f"The anatomy is that of the planning CT ({likeness})."
    elif measured.mirrored:
        verdict, findings = Verdict.FLAG, ("mirrored",)
        reason = (
            f"The scan is the mirror image of the planning CT ({likeness}; mirrored, likeness"
            f" {measured.mirrored_likeness:.2f}): the other side, or a wrong orientation."
        )
    elif measured.likeness < SAME_PATIENT:
        verdict, findings = Verdict.FLAG, ("other_anatomy",)
        reason = (
            f"The anatomy is not that of the planning CT: at its best fit it has {likeness}, where"
            f" the same patient is at most {1 - SAME_PATIENT:.2f} unlike."
        )
    else:
        verdict = Verdict.NOT_CHECKED
        reason = "The scan and the planning CT have too little bone in common to tell."
    numbers = {
        "likeness": measured.likeness,
        "least_likeness": SAME_PATIENT,
        "soft_tissue_likeness": measured.tissue_likeness,
        "shared_bone_ml": measured.shared_bone_ml,
    }
    unlikeness, tolerance = round(1 - measured.likeness, 3), round(1 - SAME_PATIENT, 3)
    return Judgement(verdict, reason, unlikeness, tolerance, "", findings, numbers)


def judge_alignment(measured: ImageMeasurement, protocol: Protocol) -> Judgement:
    """What is left between the online match and our own."""
    identity = judge_identity(measured)
    if identity.verdict is Verdict.NOT_CHECKED:
        return Judgement(Verdict.NOT_CHECKED, identity.reason)
    if measured.match is None:
        return Judgement(Verdict.NOT_CHECKED, "There is no online match to compare with.")
    left, bone, found_on = measured.residual, measured.bone_residual, measured.found_on
    if left is None or bone is None or found_on is None:
        reason = "The scan fits the planning CT nowhere, so the online match cannot be right."
        return Judgement(Verdict.FLAG, reason, findings=("no_fit",), numbers=identity.numbers)

    on_bone_instead = found_on is Matched.BONE and protocol.matched is not Matched.BONE
    tolerance_mm = protocol.alignment_mm
    if on_bone_instead:
        tolerance_mm = max(tolerance_mm, BONE_ALLOWANCE_MM)
    turn_deg = max(map(abs, left.rotation_deg))
    levels = _vertebrae_off(bone, measured.vertebra_mm)
    findings = []
    # Markers can show that a match is right though the spine is a level off. Nothing else can.
    is_excused = found_on is Matched.MARKERS or bone.worst_mm < SHORTEST_VERTEBRA_MM
    if levels and (left.worst_mm > tolerance_mm or not is_excused):
        findings.append("vertebra_off")
    if left.worst_mm > tolerance_mm:
        findings.append("offset")
    if turn_deg > protocol.alignment_deg:
        findings.append("rotation")

    where = (
        f"On {_MATCHED_WORDS[found_on]}, {left.worst_target} is {left.worst_mm:.1f} mm from where"
        f" it was planned{_mostly(left)} and turned by {turn_deg:.1f}°; the tolerance is"
        f" {tolerance_mm:g} mm and {protocol.alignment_deg:g}°."
    )
    verdict, reason = Verdict.FLAG if findings else Verdict.PASS, where
    if "vertebra_off" in findings:
        count = "one vertebra" if levels == 1 else f"{levels} vertebrae"
        reason = f"The match is {count} off: the spine lies {bone.worst_mm:.0f} mm{_mostly(bone)}"
        reason += f" from its place. {where}"
    if doubt := _doubt(measured, protocol, bool(findings)):
        verdict, reason, findings = Verdict.NOT_CHECKED, f"{doubt} {where}", []
    return Judgement(
        verdict,
        reason,
        left.worst_mm,
        tolerance_mm,
        "mm",
        tuple(findings),
        _numbers(measured, left, bone) | {"tolerance_deg": protocol.alignment_deg},
        _notes(measured, protocol, bone),
    )


def _doubt(measured: ImageMeasurement, protocol: Protocol, is_off: bool) -> str | None:
    """Why a result that would otherwise stand proves nothing."""
    if is_off:
        return None
    if not measured.target_seen:
        return "The scan does not show the target."
    if measured.sharpness < MIN_SHARPNESS:
        return "The scan fits nearly as well in another place, so the match cannot be confirmed."
    if protocol.matched is Matched.MARKERS and measured.found_on is Matched.BONE:
        return "Neither the markers nor the soft tissue could be matched."
    return None


def _vertebrae_off(bone: Residual, vertebra_mm: float | None) -> int:
    """Zero unless the bone is off along the couch by about a whole number of levels."""
    if vertebra_mm is None:
        return 0
    x_mm, y_mm, z_mm = np.abs(bone.shift_mm)
    levels = round(z_mm / vertebra_mm)
    whole = abs(z_mm / vertebra_mm - levels) <= 0.33 and np.hypot(x_mm, y_mm) <= 0.7 * z_mm
    return int(levels) if whole and levels <= 3 else 0


def _mostly(left: Residual) -> str:
    axis = int(np.abs(left.shift_mm).argmax())
    if abs(left.shift_mm[axis]) < 1:
        return ""
    return f" (mostly {DIRECTIONS[axis][left.shift_mm[axis] > 0]})"


def _numbers(measured: ImageMeasurement, left: Residual, bone: Residual) -> dict[str, Any]:
    numbers = {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in asdict(left).items()
    }
    numbers |= {"matched_on": str(measured.found_on), "likeness": measured.likeness}
    if measured.found_on is not Matched.BONE:
        numbers |= {"bone_mm": bone.worst_mm, "bone_shift_mm": list(bone.shift_mm)}
    if measured.markers_planned:
        numbers |= {
            "markers_planned": measured.markers_planned,
            "markers_found": measured.markers_found,
        }
    if measured.vertebra_mm:
        numbers["vertebra_mm"] = measured.vertebra_mm
    return numbers


def _notes(measured: ImageMeasurement, protocol: Protocol, bone: Residual) -> tuple[str, ...]:
    notes = []
    if protocol.matched is Matched.MARKERS and measured.found_on is not Matched.MARKERS:
        image = "scan" if measured.markers_planned else "planning CT"
        notes.append(f"No markers could be picked out in the {image}.")
    if protocol.matched is Matched.SOFT_TISSUE and measured.found_on is Matched.BONE:
        notes.append("The soft tissue is too faint or has changed too much to match.")
    if measured.found_on is not Matched.BONE and bone.worst_mm > protocol.alignment_mm:
        notes.append(f"The bone is {bone.worst_mm:.0f} mm{_mostly(bone)} from its planned place.")
    return tuple(notes)
