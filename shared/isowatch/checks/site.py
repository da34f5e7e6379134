"""`site`: is this the part and the side of the body that the plan is for?"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from isowatch.checks.measurement import ImageMeasurement
from isowatch.checks.site_words import declared_regions, declared_side, preset_regions
from isowatch.checks.verdict import Judgement, Verdict
from isowatch.geometry.anatomy import Region

ELSEWHERE_MM = 60.0  # a match this far off has treated another site
OFF_MIDLINE_MM = 20.0
LONE_LIMB_MM = 240.0  # a narrower extremity scan holds one limb, and so no midline
_PROJECTION_REGIONS = {
    "head": {Region.HEAD_NECK},
    "neck": {Region.HEAD_NECK, Region.THORAX_ABDOMEN},
    "thorax": {Region.THORAX_ABDOMEN},
    "abdomen": {Region.THORAX_ABDOMEN, Region.PELVIS},
    "pelvis": {Region.PELVIS},
}


@dataclass(frozen=True)
class SiteFacts:
    """What is known of a fraction's site besides its registration. Any of it may be absent."""

    scan_regions: tuple[Region, ...] = ()  # its label, then what it also shows
    scan_is_phantom: bool = False
    planned_region: Region | None = None  # the planning CT's, at the isocentre
    declared: str = ""  # the plan's treatment sites, label and name
    projection_class: str | None = None
    imaging_protocol: str = ""  # the name of the scan's preset


def judge_site(measured: ImageMeasurement | None, facts: SiteFacts) -> Judgement:
    placed = list(_by_registration(measured)) if measured else []
    # Anatomy that registers at the target is stronger evidence than a classifier's label.
    proved = bool(measured and measured.fits and measured.target_seen and not placed)
    problems = [*placed, *_by_declaration(measured, facts), *_by_acquisition(facts)]
    notes = []
    if facts.scan_is_phantom:
        if proved and facts.planned_region:
            notes.append("The region model took the scan for a phantom.")
        else:
            problems.insert(0, ("phantom", "The scan shows a phantom, under a clinical plan."))
    planned, shown = facts.planned_region, facts.scan_regions
    if planned and shown and planned not in shown:
        differs = (
            f"The scan shows the {_words(shown)}, but the isocentre is in the {planned.words}."
        )
        if proved:
            notes.append(f"By the region model: {differs}")
        else:
            problems.insert(0, ("wrong_site", differs))

    numbers = {
        "scan_regions": [region.value for region in shown],
        "planned_region": planned and planned.value,
        "declared_regions": sorted(region.value for region in declared_regions(facts.declared)),
        "declared_side": declared_side(facts.declared),
        "target_side": _target_side(measured, facts),
        "projection_class": facts.projection_class,
    }
    if numbers["declared_side"] and not numbers["target_side"]:
        notes.append(f"The plan's side, {numbers['declared_side']}, could not be verified.")
    if problems:
        verdict, reason = Verdict.FLAG, " ".join(sentence for _, sentence in problems)
    elif proved:
        site = f", in the {planned.words}" if planned else ""
        verdict, reason = Verdict.PASS, f"The scan shows the planned site{site}."
    elif planned in shown:
        verdict, reason = Verdict.PASS, f"The scan shows the {_words(shown)}, as planned."
    else:
        unknown = "The planning CT's region at the isocentre" if shown else "The scan's region"
        verdict, reason = Verdict.NOT_CHECKED, f"{unknown} is not known."
    findings = tuple(dict.fromkeys(finding for finding, _ in problems))
    return Judgement(verdict, reason, findings=findings, numbers=numbers, notes=tuple(notes))


def _by_registration(measured: ImageMeasurement) -> Iterator[tuple[str, str]]:
    if measured.mirrored:
        yield "wrong_side", "The scan shows the mirror image of the planned anatomy."
    if not measured.fits:
        return
    off_mm = float(np.linalg.norm(measured.bone_residual.shift_mm)) if measured.bone_residual else 0
    if off_mm < ELSEWHERE_MM and measured.target_seen:
        return
    place = measured.place
    target = place and _side(place.target_from_midline_mm)
    treated = place and _side(place.treated_from_midline_mm)
    if target and treated and target != treated:
        yield (
            "wrong_side",
            f"The patient was set up on the {treated}; the target is on the {target}.",
        )
    elif off_mm >= ELSEWHERE_MM:
        yield "wrong_site", f"The match treats anatomy that is {off_mm:.0f} mm from the target."
    else:
        yield "wrong_site", "The scan shows a part of the planning CT that the target is not in."


def _by_declaration(
    measured: ImageMeasurement | None, facts: SiteFacts
) -> Iterator[tuple[str, str]]:
    declared, seen = declared_regions(facts.declared), _seen(facts)
    if declared and seen and declared.isdisjoint(seen):
        sentence = f"The plan's name or site means the {_words(declared, 'or')}"
        yield "declared_site", f"{sentence}, but the images show the {_words(seen)}."
    said, found = declared_side(facts.declared), _target_side(measured, facts)
    if said and found and said != found:
        yield "wrong_side", f"The plan says {said}, but its target is on the patient's {found}."


def _by_acquisition(facts: SiteFacts) -> Iterator[tuple[str, str]]:
    seen = _seen(facts)
    projected = _PROJECTION_REGIONS.get(facts.projection_class or "")
    # The projections' classes have no limb.
    if projected and seen and Region.EXTREMITY not in seen and projected.isdisjoint(seen):
        sentence = f"The projections show the {facts.projection_class}"
        yield "projections", f"{sentence}, where the {_words(seen)} is expected."
    suited = preset_regions(facts.imaging_protocol)
    if suited and seen and suited.isdisjoint(seen):
        sentence = f'The imaging protocol "{facts.imaging_protocol}"'
        yield "imaging_protocol", f"{sentence} is not meant for the {_words(seen)}."


def _seen(facts: SiteFacts) -> set[Region]:
    return {*facts.scan_regions, *filter(None, [facts.planned_region])}


def _target_side(measured: ImageMeasurement | None, facts: SiteFacts) -> str | None:
    if measured is None or measured.place is None:
        return None
    may_be_limb = facts.planned_region in (None, Region.EXTREMITY, Region.PELVIS)
    if may_be_limb and measured.place.body_width_mm < LONE_LIMB_MM:
        return None
    return _side(measured.place.target_from_midline_mm)


def _side(from_midline_mm: float) -> str | None:
    if abs(from_midline_mm) < OFF_MIDLINE_MM:
        return None
    return "left" if from_midline_mm > 0 else "right"


def _words(regions: Collection[Region], joiner: str = "and") -> str:
    return f" {joiner} the ".join(region.words for region in Region if region in regions)
