"""Adding errors to correct fractions, and noting what the image checks say of each."""

import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from isowatch.checks import images
from isowatch.checks.comparison import Comparison
from isowatch.checks.known_fractions import Error, KnownFraction, Treated
from isowatch.checks.protocol import Matched, Protocol, Technique
from isowatch.checks.site import SiteFacts
from isowatch.checks.verdict import Check, Judgement, Verdict
from isowatch.geometry.anatomy import NO_PATIENT_REASON, Region
from isowatch.geometry.rigid import Matrix, carry, invert, random_direction, rigid
from isowatch.matching import bone
from isowatch.region.labeller import RegionLabeller
from isowatch.region.spans import region_at

OFFSETS_MM = (10.0, 10.0, 14.0, 20.0)
SMALL_OFFSETS_MM = (3.0, 3.0, 3.0)
CERTAIN = 10.0  # the score of a flag that no tolerance scales
_VERTEBRA_MM = {Region.HEAD_NECK: 17.0, Region.THORAX_ABDOMEN: 26.0, Region.PELVIS: 35.0}
_PLACE = (Check.ALIGNMENT, Check.IDENTITY, Check.SITE)
# A flag counts only from a check that is meant to raise it.
_COUNTED = {
    Error.NONE: (*_PLACE, Check.ANATOMY),
    Error.PATIENT: (Check.IDENTITY,),
    Error.SITE: _PLACE,
    Error.SIDE: _PLACE,
}
_NAMES = {Error.VERTEBRA: "vertebra_off", Error.SITE: "wrong_site", Error.SIDE: "wrong_side"}


@dataclass(frozen=True)
class Trial:
    fraction: str
    patient: str
    protocol: str
    error: Error
    flagged_by: tuple[Check, ...]
    score: float  # the worst measure over its tolerance; above 1 is a flag
    named: bool | None  # whether the finding says which error it was, where it should
    unchecked: tuple[Check, ...]
    reason: str


def run_trials(fraction: KnownFraction, labeller: RegionLabeller, seed: int = 0) -> Iterator[Trial]:
    """The fraction as it was, then with each error that it can have."""
    rng = np.random.default_rng([seed, zlib.crc32(fraction.name.encode())])
    reference, protocol, match = fraction.reference, fraction.protocol, fraction.treated.match
    assert match is not None
    planned = bone.Planned(reference)
    region = fraction.facts.planned_region or region_at(
        labeller.label(reference.volume).spans, reference.isocentre_mm[2]
    )

    def look_at(treated: Treated) -> tuple[Comparison, SiteFacts]:
        label = labeller.label(treated.scan)
        return Comparison(planned, treated.scan), replace(
            fraction.facts,
            scan_regions=(label.region, *label.also_shows) if label.region else (),
            scan_is_phantom=label.reason == NO_PATIENT_REASON,
            planned_region=region,
        )

    own = look_at(fraction.treated)
    matches = [(Error.NONE, match)]
    sizes_mm = {Error.OFFSET: OFFSETS_MM, Error.SMALL_OFFSET: SMALL_OFFSETS_MM}
    if (protocol.technique, protocol.matched) != (Technique.STEREOTACTIC, Matched.BONE):
        del sizes_mm[Error.SMALL_OFFSET]
    for error, sizes in sizes_mm.items():
        matches += [(error, rigid(size_mm * random_direction(rng)) @ match) for size_mm in sizes]
    if region in _VERTEBRA_MM:
        step_mm = rng.choice([-1, 1]) * _VERTEBRA_MM[region]
        matches.append((Error.VERTEBRA, _next_vertebra(own[0], match, step_mm)))
    for error, wrong in matches:
        yield _trial(fraction, error, _judge(*own, wrong, protocol))
    for error, make in fraction.swaps.items():
        treated = make()
        yield _trial(fraction, error, _judge(*look_at(treated), treated.match, protocol))


def _next_vertebra(comparison: Comparison, match: Matrix, step_mm: float) -> Matrix:
    """A level's usual length along, then onto the neighbouring level's best fit if it has one."""
    rough, centre_mm = rigid((0, 0, step_mm)) @ match, comparison.planned.reference.centre_mm
    if not comparison.scan.litres:
        return rough
    settled = bone.settle(comparison.planned, comparison.scan, invert(rough)).to_scan
    slid_mm = carry(rough @ settled, centre_mm) - centre_mm
    return rigid(-slid_mm) @ rough if np.linalg.norm(slid_mm) < 0.35 * abs(step_mm) else rough


def _judge(
    comparison: Comparison, facts: SiteFacts, match: Matrix | None, protocol: Protocol
) -> dict[Check, Judgement]:
    if match is None and (best := comparison.measure(None, protocol).bone_found):
        match = np.array(best)
    measured = comparison.measure(match, protocol)
    return {
        Check.ALIGNMENT: images.judge_alignment(measured, protocol),
        Check.IDENTITY: images.judge_identity(measured),
        Check.SITE: images.judge_site(measured, facts),
        Check.ANATOMY: images.judge_anatomy(measured, (), protocol),
    }


def _trial(fraction: KnownFraction, error: Error, judgements: Mapping[Check, Judgement]) -> Trial:
    counted = {check: judgements[check] for check in _COUNTED.get(error, (Check.ALIGNMENT,))}
    unchecked = tuple(c for c, j in counted.items() if j.verdict is Verdict.NOT_CHECKED)
    flagged = [check for check, judgement in counted.items() if judgement.verdict is Verdict.FLAG]
    scores = [_score(judgement) for judgement in counted.values()]
    if error is Error.NONE and Check.ALIGNMENT in unchecked:
        flagged, scores = [Check.ALIGNMENT, *flagged], [CERTAIN]
    named = None
    if error in _NAMES and (error is not Error.VERTEBRA or fraction.on_spine):
        named = any(_NAMES[error] in judgement.findings for judgement in counted.values())
    reason = counted[next(iter([*flagged, *counted]))].reason
    return Trial(
        fraction.name,
        fraction.patient,
        fraction.protocol.name,
        error,
        tuple(flagged),
        round(max(scores), 3),
        named,
        unchecked,
        reason,
    )


def _score(judgement: Judgement) -> float:
    if judgement.verdict is Verdict.NOT_CHECKED:
        return 0.0
    ratio = (judgement.value or 0) / (judgement.tolerance or np.inf)
    if "tolerance_deg" in judgement.numbers:
        turn_deg = max(map(abs, judgement.numbers["rotation_deg"]))
        ratio = max(ratio, turn_deg / judgement.numbers["tolerance_deg"])
    is_unscaled = judgement.verdict is Verdict.FLAG and ratio <= 1
    return CERTAIN if is_unscaled else min(float(ratio), CERTAIN)
