"""What lists, trends and the viewer need of a fraction, besides its results."""

from collections.abc import Sequence
from typing import Any

from pydantic_core import to_jsonable_python

from isowatch.chart.objects import Scan
from isowatch.chart.plan_checks import judge_plans
from isowatch.checks.verdict import Check
from isowatch.keys import key_of
from isowatch.pipeline.fraction_checks import FractionChecks
from isowatch.pipeline.fraction_results import FractionResult
from isowatch.pipeline.image_checks import Look


def anchors_of(checks: FractionChecks) -> list[str]:
    """Short keys of its own objects, by which it is known again when it is assembled anew."""
    fraction = checks.fraction
    series = [source.header.series_uid for scan in fraction.scans for source in scan.sources]
    # One series can hold the set-up images of a whole course.
    series += [
        f"{a.origin.file.header.series_uid} {a.at and a.at.date()}" for a in fraction.attachments
    ]
    records = [
        b.origin.file.header.sop_uid
        for s in fraction.sessions
        for b in (*s.beams, *s.imaging_beams)
        if b.origin
    ]
    return sorted({key_of(uid)[:12] for uid in (*series, *records)})


def basis_of(checks: FractionChecks, earlier_basis: str) -> str:
    """It changes with the data, and not with the config: new tolerances do not rewrite the past."""
    fraction = checks.fraction
    origins = [*fraction.origins(), *checks.reference_origins]
    plans = filter(None, (fraction.plan, fraction.adapted_from))
    scans = [*fraction.scans, *filter(None, map(checks.record.reference_of, plans))]
    sources = [source for scan in scans for source in scan.sources]
    sources += [attachment.origin.source for attachment in fraction.attachments]
    matches = [images.setup.match for images in (*checks.images, *checks.abandoned_images)]
    return key_of(
        earlier_basis,
        sorted(origin.file.digest for origin in origins),
        [
            ([f.digest for f in s.files], [r.get("fingerprint") for r in s.results], s.broke_off)
            for s in sources
        ],
        [
            (scan.isocentre_mm, scan.laser_isocentre_mm, purpose)
            for scan, purpose in fraction.scans.items()
        ],
        [sorted(plan.uid for plan in session.visit_plans) for session in fraction.sessions],
        [
            (match.doubt, None if match.matrix is None else match.matrix.tolist())
            for match in matches
        ],
        [judgement.reason for judgement in judge_plans(fraction, checks.record)],
        checks.record.faults,
        [fraction.name, fraction.number, fraction.planned_fractions],
        *(judgement.reason for judgement in fraction.group_doubts),
        [fraction.is_cut_short and checks.has_later, bool(checks.awaits_match_until)],
        [judgement.reason for judgement in checks.strangers],
    )


def details_of(checks: FractionChecks, results: Sequence[FractionResult]) -> dict[str, Any]:
    fraction, plan = checks.fraction, checks.fraction.plan
    numbers = {result.part: result.body.get("numbers", {}) for result in results}
    due = plan.due(fraction.beams) if plan else []
    beams = [
        {
            "number": beam.number,
            "name": beam.name,
            "at": beam.at,
            "mu": beam.mu,
            "planned_mu": planned.mu if (planned := beam.among(due)) else None,
            "termination": beam.termination,
        }
        for beam in fraction.beams
    ]
    details = {
        "protocol": results[-1].body["protocol"],
        "planned_fractions": fraction.planned_fractions,
        "plan_mu": fraction.planned_mu,
        "delivered_mu": fraction.delivered_mu,
        "overrides": [f"{b.words}: {reason}" for b in fraction.beams for reason in b.overrides],
        "beams": beams,
        "scans": [_scan(checks, scan) | {"purpose": p} for scan, p in fraction.scans.items()],
        "trend": {
            "shift_mm": numbers[Check.SHIFT].get("shift_mm"),
            "outline_mm": numbers[Check.ANATOMY].get("outline_mm"),
            "amplitude_mm": numbers[Check.MOTION].get("amplitude_mm"),
        },
    }
    plain: dict[str, Any] = to_jsonable_python(details)
    return plain


def _scan(checks: FractionChecks, scan: Scan) -> dict[str, Any]:
    look = _look_at(checks, scan)
    image = (look and look.image) or checks.plan_image
    return {
        "series_uid": scan.series_uid,
        "at": scan.at,
        "planning_series_uid": image and image.ct.series_uid,
        "structure_set_digest": image and image.structures and image.structures.digest,
        "isocentre_mm": image and image.isocentre_mm,
        "match": look.match.tolist() if look and look.match is not None else None,
        "found": look and look.measured.found,
    }


def _look_at(checks: FractionChecks, scan: Scan) -> Look | None:
    if checks.why_not_applicable(Check.ALIGNMENT):
        return None
    for images in (*checks.images, *checks.abandoned_images):
        if images.setup.scan is scan:
            return images.against_original if images.is_drawn_on else images.matched
        if images.setup.verification is scan:
            return images.verification
    return None
