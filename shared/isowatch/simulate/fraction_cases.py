"""Fractions simulated from a collection's CTs, with the scans that could be taken by mistake."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from isowatch.checks.known_fractions import Error, KnownFraction, Treated
from isowatch.checks.protocol import Matched, Technique
from isowatch.checks.protocol_defaults import default_protocol
from isowatch.errors import InputError
from isowatch.geometry.anatomy import Region
from isowatch.geometry.rigid import Points, as_vector, carry, invert, random_direction, rigid
from isowatch.simulate.cbct_source import TYPICAL_HEIGHTS_MM
from isowatch.simulate.collection import Subject
from isowatch.simulate.fraction_images import Day, simulate_scan
from isowatch.simulate.fraction_plan import Body, SimulatedPlan, simulate_plan

_BONE, _SOFT, _MARKERS = Matched.BONE, Matched.SOFT_TISSUE, Matched.MARKERS
_USUAL, _STEREOTACTIC = Technique.CONVENTIONAL, Technique.STEREOTACTIC
_TRUNK_PLANS = (
    (_USUAL, _SOFT),
    (_STEREOTACTIC, _BONE),
    (_STEREOTACTIC, _MARKERS),
    (_USUAL, _BONE),
    (_STEREOTACTIC, _SOFT),
    (_USUAL, _SOFT),
    (_STEREOTACTIC, _BONE),
    (_USUAL, _MARKERS),
)
_PLANS = {
    Region.HEAD_NECK: ((_USUAL, _BONE), (_STEREOTACTIC, _BONE)),
    Region.THORAX_ABDOMEN: _TRUNK_PLANS,
    Region.PELVIS: _TRUNK_PLANS,
    Region.EXTREMITY: ((_USUAL, _SOFT), (_USUAL, _BONE), (_STEREOTACTIC, _BONE)),
}
_SMALL_FIELDS = ("varian_head", "varian_spotlight", "elekta_small")
_LARGE_FIELDS = ("varian_half_fan", "varian_half_fan", "elekta_medium", "elekta_medium_short")
_LONE_LIMB_MM = 260.0


@dataclass(frozen=True, eq=False)
class _Level:
    """A patient's cross-section at one height."""

    z_mm: float
    centre_mm: Points
    size_mm: Points  # across, and front to back


def simulated_fractions(
    subjects: Sequence[Subject], count: int, seed: int = 0
) -> Iterator[KnownFraction]:
    """The same fractions on every call, spread evenly over the CTs. None is left out as hard.

    Each has a wrong patient. One in four has a wrong site, and one in four a wrong side.
    """
    if len({subject.subject for subject in subjects}) < 2:
        raise InputError("Wrong patients need the CTs of two subjects or more.")
    bodies = {subject: Body(subject.load()) for subject in subjects}
    for number in range(count):
        subject, turn = subjects[number % len(subjects)], number // len(subjects)
        key = [seed, zlib.crc32(subject.id.encode()), turn]
        others = [body for other, body in bodies.items() if other.subject != subject.subject]
        yield _fraction(subject, bodies[subject], others, key)


def _fraction(subject: Subject, body: Body, others: list[Body], key: list[int]) -> KnownFraction:
    rng = np.random.default_rng(key)
    order = key[1] + key[2]
    region = body.region_at(body.source.pick_isocentre(rng, 200, None)[2])
    technique, matched = _PLANS[region][order % len(_PLANS[region])]
    is_whole = _width_mm(body) > _LONE_LIMB_MM
    on_spine = matched is _BONE and is_whole and region is Region.THORAX_ABDOMEN
    plan = simulate_plan(body, rng, region=region, matched=matched, on_spine=on_spine)
    scan = _scan(plan, rng)
    # The therapist's own error, and a couch that cannot turn, leave a little.
    slip_mm = 0.3 if technique is _STEREOTACTIC else 0.6
    left = rigid(rng.normal(0, slip_mm, 3), rng.normal(0, 0.2, 3), plan.target_mm)
    assert scan.match is not None
    match = left @ scan.match
    if technique is _USUAL and rng.random() < 0.5:
        match = rigid(plan.target_mm - carry(invert(match), plan.target_mm))

    swaps = {Error.PATIENT: partial(_wrong_patient, plan, others, [*key, 1])}
    if rng.random() < 0.25:
        swaps[Error.SITE] = partial(_wrong_site, plan, others, [*key, 2])
    aside_mm = plan.target_mm[0] - _level(body, plan.target_mm[2]).centre_mm[0]
    if rng.random() < 0.4 and (abs(aside_mm) > 25 or not is_whole):
        swaps[Error.SIDE] = partial(_wrong_side, plan, aside_mm if is_whole else 0, [*key, 3])
    protocol = default_protocol(region, None, technique=technique, matched=matched)
    return KnownFraction(
        f"{subject.id}_{key[2]:03}",
        subject.subject,
        plan.reference,
        protocol,
        replace(scan, match=match),
        on_spine,
        swaps=swaps,
    )


def _scan(plan: SimulatedPlan, rng: np.random.Generator) -> Treated:
    is_trunk = plan.region in (Region.THORAX_ABDOMEN, Region.PELVIS)
    is_small = rng.random() < (0.4 if is_trunk else 0.75)
    # Markers follow organs that a breath-hold moves much further than a soft-tissue match does.
    moved_mm = rng.uniform(3, 17 if plan.matched is _MARKERS else 7)
    day = Day(
        setup_mm=as_vector(rng.normal(0, 5, 3)),
        setup_deg=as_vector(rng.normal(0, 1.3, 3).clip(-3, 3)),
        soft_tissue_mm=as_vector(moved_mm * random_direction(rng)),
        weight_loss_mm=rng.normal(0, 1),
        deformation_mm=rng.uniform(1.5, 3.5) if is_trunk else rng.uniform(1, 2.5),
        bowel_mm=rng.uniform(3, 8) * is_trunk,
        mottle_hu=rng.uniform(15, 45) if is_trunk else rng.uniform(5, 20),
        bright_rim=is_small and is_trunk,
        prone=rng.random() < 0.1,
    )
    scan = simulate_scan(
        plan,
        rng,
        day,
        geometry=str(rng.choice(_SMALL_FIELDS if is_small else _LARGE_FIELDS)),
        isocentre_mm=as_vector(rng.uniform(-200, 200, 3)),
        off_centre_mm=as_vector(rng.uniform(-25, 25, 3) * (rng.random() < 0.5)),
    )
    return Treated(scan.volume, scan.match)


def _scan_at(
    plan: SimulatedPlan, body: Body, target_mm: Points, rng: np.random.Generator
) -> Treated:
    """Another place, treated as though it were the plan's target."""
    isocentre_mm = target_mm + plan.reference.isocentre_mm - plan.target_mm
    other = simulate_plan(
        body,
        rng,
        matched=plan.matched,
        target_mm=as_vector(target_mm),
        isocentre_mm=as_vector(isocentre_mm),
    )
    scan = _scan(other, rng)
    assert scan.match is not None
    return replace(scan, match=rigid(plan.target_mm - target_mm) @ scan.match)


def _wrong_patient(plan: SimulatedPlan, others: list[Body], key: list[int]) -> Treated:
    """The same level of whoever is nearest in size there."""
    own = _level(plan.body, plan.target_mm[2])
    options = []
    for body in others:
        z_mm, astray_mm = _same_level_mm(plan, body)
        level = _level(body, z_mm)
        other_region = body.region_at(z_mm) is not plan.region
        unlike_mm = np.abs(level.size_mm - own.size_mm).sum() + astray_mm + 1e4 * other_region
        options.append((unlike_mm, body, level))
    _, body, level = min(options, key=lambda option: option[0])
    target_mm = np.r_[plan.target_mm[:2] - own.centre_mm + level.centre_mm, level.z_mm]
    return replace(_scan_at(plan, body, target_mm, np.random.default_rng(key)), match=None)


def _wrong_site(plan: SimulatedPlan, others: list[Body], key: list[int]) -> Treated:
    """The same patient 100 mm or more along; from a short CT, another region of another."""
    rng = np.random.default_rng(key)
    body, heights_mm = plan.body, np.linspace(*_usable_mm(plan.body), 30)
    heights_mm = heights_mm[np.abs(heights_mm - plan.target_mm[2]) >= 100]
    if not len(heights_mm):
        unlike = [b for b in others if b.region_at(sum(_usable_mm(b)) / 2) is not plan.region]
        body = (unlike or others)[rng.integers(len(unlike or others))]
        heights_mm = np.array([sum(_usable_mm(body)) / 2])
    level = _level(body, rng.choice(heights_mm))
    return _scan_at(plan, body, np.r_[level.centre_mm, level.z_mm], rng)


def _wrong_side(plan: SimulatedPlan, aside_mm: float, key: list[int]) -> Treated:
    """The opposite side of the body; for a lone limb, its exact mirror image."""
    rng = np.random.default_rng(key)
    if aside_mm:
        return _scan_at(plan, plan.body, plan.target_mm - np.r_[2 * aside_mm, 0, 0], rng)
    return _scan(plan, rng).mirrored(plan.target_mm[0])


def _usable_mm(body: Body) -> tuple[float, float]:
    low_mm, high_mm = body.source.spans[0].from_z_mm, body.source.spans[-1].to_z_mm
    margin_mm = min(40.0, (high_mm - low_mm) / 2)
    return low_mm + margin_mm, high_mm - margin_mm


def _same_level_mm(plan: SimulatedPlan, body: Body) -> tuple[float, float]:
    """The nearest that a CT comes to the target's level, and how far short it falls."""
    levels_mm = []
    for source in (plan.body.source, body.source):
        known = np.isfinite(source.heights_mm)
        offsets_mm = (source.heights_mm - TYPICAL_HEIGHTS_MM)[known]
        levels_mm.append(offsets_mm.mean() if known.any() else None)
    if levels_mm[0] is None or levels_mm[1] is None:  # limbs have no landmarks
        return sum(_usable_mm(body)) / 2, 0.0
    wanted_mm = plan.target_mm[2] - levels_mm[0] + levels_mm[1]
    z_mm = float(np.clip(wanted_mm, *_usable_mm(body)))
    return z_mm, abs(z_mm - wanted_mm)


def _level(body: Body, z_mm: float) -> _Level:
    depth = body.source.depth
    occupied = np.flatnonzero((depth.hu > 0).any(axis=(1, 2)))
    rows, columns = np.nonzero(depth.hu[occupied[np.abs(depth.z_mm[occupied] - z_mm).argmin()]] > 0)
    points_mm = np.column_stack([depth.x_mm[columns], depth.y_mm[rows]])
    return _Level(z_mm, points_mm.mean(axis=0), 4 * points_mm.std(axis=0))


def _width_mm(body: Body) -> float:
    volume = body.source.volume
    return float(volume.hu.shape[2] * volume.spacing_mm[0])
