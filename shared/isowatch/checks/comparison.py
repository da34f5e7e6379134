"""Measuring a day's scan against its planning CT."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from isowatch.checks.measurement import DIRECTIONS, ImageMeasurement, Outline, Place, Residual, Rows
from isowatch.checks.protocol import Matched, Protocol
from isowatch.geometry.rigid import Matrix, Points, as_vector, carry, invert, rigid, rotation_deg
from isowatch.geometry.targets import Reference
from isowatch.geometry.volume import Vector, Volume
from isowatch.matching import bone, grids
from isowatch.matching.bone import BoneMatch, Planned
from isowatch.matching.markers import MarkerMatch, match_markers
from isowatch.matching.outline import skin_changes
from isowatch.matching.refine import Fit
from isowatch.matching.soft_tissue import TissueMatch, match_soft_tissue
from isowatch.matching.spine import vertebra_mm
from isowatch.matching.texture import Tissue

MIN_LITRES = 0.05
MIN_LENGTH_MM = 24.0
SEARCHED_DEG = 5.0  # the search finds frames that are turned this far without being told
TARGET_SEEN_MM = 25.0
MIN_SKIN_POINTS = 40


def measure_images(
    reference: Reference,
    scan: Volume,
    match: ArrayLike | None,
    protocol: Protocol,
    scan_isocentre_mm: Vector | None = None,
) -> ImageMeasurement:
    """Register the scan, and measure what is left against `match` (4×4, scan to plan).

    Without a match there are no residuals, but all else is measured.
    """
    return Comparison(Planned(reference), scan).measure(match, protocol, scan_isocentre_mm)


class Comparison:
    """One scan against one plan. What does not depend on the online match is computed once."""

    def __init__(self, planned: Planned, scan: Volume) -> None:
        self.planned = planned
        self.scan = Tissue(scan)

    def measure(
        self, match: ArrayLike | None, protocol: Protocol, scan_isocentre_mm: Vector | None = None
    ) -> ImageMeasurement:
        online = None if match is None else np.asarray(match, float)
        rows = None if online is None else _rows(online)
        if obstacle := self._obstacle():
            return ImageMeasurement(obstacle, match=rows)
        placed = self._independent
        if online is not None:
            placed = self._with_rival(invert(online))
        skeleton = placed.bone
        measured = ImageMeasurement(
            likeness=round(skeleton.likeness, 3),
            mirrored_likeness=round(self._mirrored_likeness, 3),
            tissue_likeness=round(skeleton.tissue_likeness, 3),
            shared_bone_ml=round(skeleton.bone_ml, 1),
            sharpness=round(placed.sharpness, 3),
            target_seen=placed.target_seen,
            match=rows,
            bone_found=_rows(invert(skeleton.to_scan)),
            place=self._place(skeleton.to_scan, online, scan_isocentre_mm),
        )
        if not measured.fits:
            return measured
        measured, to_scan = placed.on_target(measured, protocol.matched)
        measured = replace(measured, found=_rows(invert(to_scan)), outline=placed.outline)
        if online is None:
            return measured
        return replace(
            measured,
            residual=residual(self.planned.reference, online @ to_scan),
            bone_residual=residual(self.planned.reference, online @ skeleton.to_scan),
            vertebra_mm=placed.vertebra_mm,
        )

    def _obstacle(self) -> str | None:
        for name, tissue in (("scan", self.scan), ("planning CT", self.planned.tissue)):
            if tissue.litres < MIN_LITRES:
                return f"The {name} holds no body, only air or thin objects."
            if tissue.length_mm < MIN_LENGTH_MM:
                return f"The {name} is {tissue.length_mm:.0f} mm long, too short to register."
        return None if self._fits else "The scan and the planning CT have no edges to register."

    @cached_property
    def _fits(self) -> list[Fit]:
        return bone.search(self.planned, self.scan)

    @cached_property
    def _independent(self) -> "_Placement":
        return _Placement(self.planned, self.scan, self._fits)

    def _with_rival(self, online_to_scan: Matrix) -> "_Placement":
        """The online match is tried last, and is kept only if it leads to a better fit."""
        rivals = [bone.settle(self.planned, self.scan, online_to_scan)]
        if np.linalg.norm(turn_deg := rotation_deg(online_to_scan)) > SEARCHED_DEG:
            rivals += bone.search(self.planned, self.scan, rigid(rotation_deg=turn_deg))
        rival, own = max(rivals, key=bone.strength), self._independent.best
        if bone.strength(rival) <= 1.05 * bone.strength(own):
            return self._independent
        return _Placement(self.planned, self.scan, [*self._fits, *rivals])

    @cached_property
    def _mirrored_likeness(self) -> float:
        """The other leg, or a scan stored the wrong way round, fits better in a mirror."""
        mirrored = self.scan.mirrored()
        fits = bone.search(self.planned, mirrored, count=2)
        if max(map(bone.strength, fits), default=0) <= bone.strength(self._independent.best):
            return 0.0
        return _Placement(self.planned, mirrored, fits).bone.likeness

    def _place(
        self, to_scan: Matrix, online: Matrix | None, scan_isocentre_mm: Vector | None
    ) -> Place | None:
        target_mm = self.planned.reference.centre_mm
        if (section := self.planned.tissue.section(target_mm[2])) is None:
            return None
        midline_mm, width_mm = section.midline_mm, section.width_mm
        if online is not None:
            aimed_mm = carry(invert(online), target_mm)
        else:
            aimed_mm = np.array(scan_isocentre_mm or np.mean(grids.extent_mm(self.scan.volume), 0))
        treated_mm = carry(invert(to_scan), aimed_mm)
        return Place(
            *as_vector([target_mm[0] - midline_mm, width_mm, treated_mm[0] - midline_mm], 1)
        )


class _Placement:
    """The best of some fits, refined, and all that is measured from it."""

    def __init__(self, planned: Planned, scan: Tissue, fits: list[Fit]) -> None:
        self.planned, self.scan = planned, scan
        self.best = max(fits, key=bone.strength)
        reference = planned.reference
        shown_mm = carry(invert(self.best.to_scan), scan.sample_mm())
        self.target_seen = bool((reference.beyond_mm(shown_mm) < TARGET_SEEN_MM).any())
        centre_mm = reference.centre_mm
        if not self.target_seen and len(shown_mm):
            centre_mm = shown_mm.mean(axis=0)
        self.bone: BoneMatch = bone.match_bone(planned, scan, self.best.to_scan, centre_mm)
        others = [f for f in fits if not bone.same_place(f, self.best, centre_mm)]
        second = max(map(bone.strength, others), default=0) / max(bone.strength(self.best), 1e-6)
        self.sharpness = min(self.bone.sharpness, self.best.correlation * (1 - second))

    def on_target(
        self, measured: ImageMeasurement, matched: Matched
    ) -> tuple[ImageMeasurement, Matrix]:
        """Go on from the bone to what the protocol matches, as far as the images allow."""
        found_on, shift_mm = Matched.BONE, np.zeros(3)
        if matched is not Matched.BONE and self.target_seen:
            markers = self._markers
            tissue = None if markers and matched is Matched.MARKERS else self._tissue
            measured = replace(
                measured,
                markers_planned=len(self.planned.markers_mm),
                markers_found=markers.found if markers else 0,
                tissue_correlation=round(tissue.correlation, 3) if tissue else None,
            )
            # Clips by a soft-tissue target show where it is, unless the tissue does so plainly.
            if markers and not (tissue and tissue.is_plain):
                found_on, shift_mm = Matched.MARKERS, markers.shift_mm
            elif tissue and tissue.is_clear:
                found_on, shift_mm = Matched.SOFT_TISSUE, tissue.shift_mm
        return replace(measured, found_on=found_on), self.bone.to_scan @ rigid(shift_mm)

    @cached_property
    def _markers(self) -> MarkerMatch | None:
        return match_markers(self.planned.markers_mm, self.scan.volume, self.bone.to_scan)

    @cached_property
    def _tissue(self) -> TissueMatch | None:
        return match_soft_tissue(self.planned, self.scan, self.bone.to_scan)

    @cached_property
    def vertebra_mm(self) -> float | None:
        z_mm = self.planned.reference.centre_mm[2]
        section = self.planned.tissue.section(z_mm)
        length_mm = vertebra_mm(self.bone.plan, section.midline_mm, z_mm) if section else None
        return length_mm and round(length_mm, 1)

    @cached_property
    def outline(self) -> Outline | None:
        skin = skin_changes(self.planned, self.scan, self.bone.to_scan)
        if len(skin.outwards_mm) < MIN_SKIN_POINTS:
            return None
        low_mm, median_mm, high_mm = as_vector(np.quantile(skin.outwards_mm, [0.25, 0.5, 0.75]), 1)
        quarter_mm = low_mm if -low_mm > high_mm else high_mm
        changed = np.sign(quarter_mm) * (skin.outwards_mm - quarter_mm) >= -0.1
        facing = skin.normals[changed, :2].mean(axis=0)
        axis = int(np.abs(facing).argmax())
        side = DIRECTIONS[axis][int(facing[axis] > 0)] if abs(facing[axis]) > 0.4 else ""
        return Outline(quarter_mm, median_mm, side, round(skin.seen_share, 2))


def residual(reference: Reference, left: Matrix) -> Residual:
    """`left` carries each planned point to where its anatomy was treated."""

    def moved_mm(points_mm: Points) -> float:
        return float(np.linalg.norm(carry(left, points_mm) - points_mm, axis=-1).max())

    worst = max(reference.lesions, key=lambda lesion: moved_mm(lesion.centre_mm))
    return Residual(
        as_vector(carry(left, reference.centre_mm) - reference.centre_mm, 2),
        as_vector(rotation_deg(left), 2),
        round(moved_mm(worst.centre_mm), 2),
        worst.name,
        round(max(moved_mm(lesion.surface_mm) for lesion in reference.lesions), 2),
    )


def _rows(matrix: Matrix) -> Rows:
    return tuple(map(tuple, (matrix.round(7) + 0.0).tolist()))
