"""The protocol that a plan gets where the config names none."""

from isowatch.checks.protocol import Imaging, Matched, Protocol, Technique
from isowatch.checks.site_words import names_bone
from isowatch.geometry.anatomy import Region

STEREOTACTIC_GY = 5.0  # a fraction of more than this
_ALIGNMENT = {  # mm at the worst target, and degrees about any one axis
    (Technique.CONVENTIONAL, Matched.BONE): (5.0, 4.0),
    (Technique.CONVENTIONAL, Matched.SOFT_TISSUE): (7.5, 5.0),
    (Technique.CONVENTIONAL, Matched.MARKERS): (5.0, 5.0),
    (Technique.STEREOTACTIC, Matched.BONE): (2.0, 2.5),
    (Technique.STEREOTACTIC, Matched.SOFT_TISSUE): (5.0, 4.0),
    (Technique.STEREOTACTIC, Matched.MARKERS): (3.0, 5.0),
}


def default_protocol(
    region: Region | None,
    dose_per_fraction_gy: float | None,
    *,
    has_markers: bool = False,
    label: str = "",
    technique: Technique | None = None,
    matched: Matched | None = None,
) -> Protocol:
    """`label` is the plan's site and label, which may name a bone. Give `technique` or `matched`
    where the config sets them, and the tolerances follow."""
    is_head = region is Region.HEAD_NECK
    if technique is None:
        is_high = (dose_per_fraction_gy or 0) > STEREOTACTIC_GY
        technique = Technique.STEREOTACTIC if is_high else Technique.CONVENTIONAL
    if matched is None:
        if is_head or names_bone(label):
            matched = Matched.BONE
        else:
            matched = Matched.MARKERS if has_markers else Matched.SOFT_TISSUE
    is_stereotactic = technique is Technique.STEREOTACTIC
    alignment_mm, alignment_deg = _ALIGNMENT[technique, matched]
    return Protocol(
        name=f"{technique}, {matched.replace('_', ' ')}",
        technique=technique,
        matched=matched,
        imaging=Imaging.DAILY,
        alignment_mm=alignment_mm,
        alignment_deg=alignment_deg,
        outline_mm=8.0,
        couch_mm=1.5 if is_stereotactic else 3.0,
        couch_deg=1.0 if is_stereotactic else 1.5,
        shift_mm=10.0 if is_head else 15.0,
        shift_deg=3.0,
        shift_trend_mm=8.0,
        motion_mm=6.0,
    )
