"""A day's CBCT of a planned patient, and the match that a careful therapist would make."""

from dataclasses import dataclass

import numpy as np

from isowatch.checks.protocol import Matched
from isowatch.geometry.anatomy import Region
from isowatch.geometry.rigid import Matrix, Points, as_vector, carry, invert, rigid
from isowatch.geometry.volume import AIR_HU, Vector, Volume
from isowatch.matching import grids
from isowatch.region.shrink import Floats
from isowatch.simulate import cbct_artefacts as artefacts
from isowatch.simulate import cbct_scene as scenes
from isowatch.simulate.cbct import FINEST_SCENE_MM, MAX_HU, scan_grid
from isowatch.simulate.cbct_geometry import find_geometry
from isowatch.simulate.cbct_pose import Grid, Pose
from isowatch.simulate.cbct_source import L2_L3, LEFT_DOME, PUBIS, SKULL_BASE
from isowatch.simulate.fraction_plan import (
    Body,
    SimulatedPlan,
    paint,
    paint_marker,
    simulate_plan,
)

__all__ = ["Body", "Day", "SimulatedPlan", "SimulatedScan", "simulate_plan", "simulate_scan"]

ORGAN_MM, ORGAN_FADES_MM = 45.0, 70.0  # tissue this near the target moves with it, then less
_TRUNK = (Region.THORAX_ABDOMEN, Region.PELVIS)


@dataclass(frozen=True)
class Day:
    """How the patient lay and had changed. Vectors are in patient axes."""

    setup_mm: Vector = (0, 0, 0)  # the planned isocentre's bone, from the machine's isocentre
    setup_deg: Vector = (0, 0, 0)
    soft_tissue_mm: Vector = (0, 0, 0)  # the target against the bone; no bone target moves
    weight_loss_mm: float = 0.0  # negative for swelling
    deformation_mm: float = 2.0  # of the organs, along each axis; the skeleton bends half as much
    bowel_mm: float = 0.0  # how far the loops of bowel have wandered, along each axis
    mottle_hu: float = 0.0  # streaks too broad to average away
    gas: bool = True
    artefacts: bool = True
    bright_rim: bool = False  # as where a small field cuts off a large patient
    prone: bool = False


@dataclass(frozen=True, eq=False)
class SimulatedScan:
    volume: Volume
    isocentre_mm: Vector  # the machine's, in the scan's frame
    match: Matrix  # from the scan to the plan, on what the plan matches
    bone_match: Matrix


def simulate_scan(
    plan: SimulatedPlan,
    rng: np.random.Generator,
    day: Day | None = None,
    *,
    geometry: str | None = None,
    voxel_mm: float | None = 2.0,
    isocentre_mm: Vector = (0, 0, 0),
    off_centre_mm: Vector = (0, 0, 0),
) -> SimulatedScan:
    """Scan the plan's patient. For a wrong patient or site, scan another plan.

    `voxel_mm` of 4 takes a tenth of a second; None gives the machine's own matrix. The machine's
    isocentre gets the coordinates `isocentre_mm`, and the grid's middle is `off_centre_mm` from it.
    """
    day = day or Day()
    usual = "varian_head" if plan.region is Region.HEAD_NECK else "varian_half_fan"
    machine = find_geometry(geometry or usual)
    scene_grid = scan_grid(machine, max(voxel_mm or 0, FINEST_SCENE_MM))
    planned_mm = np.array(plan.reference.isocentre_mm)
    # From the plan to the grid's own frame, whose origin is its middle.
    laid = rigid(np.subtract(day.setup_mm, off_centre_mm) - planned_mm, day.setup_deg, planned_mm)
    change = _Change(plan, rng, day)
    scene = _lay_down(plan, scene_grid, invert(laid), change, rng, day)
    if plan.region is Region.HEAD_NECK and scene_grid.spacing_mm[0] < 3:  # or it would be skin
        scenes.add_shell(scene, rng)
    scenes.add_couch(scene, rng, prone=day.prone)
    markers_mm = carry(laid, change.today_mm(np.reshape(plan.reference.markers_mm, (-1, 3))))
    if day.artefacts:
        scene.streaks += [scenes.StreakSource(m, 2, rng.uniform(0.03, 0.2)) for m in markers_mm]
        artefacts.shade(scene, rng, machine)
        artefacts.add_streaks(scene, rng)
    if day.mottle_hu:
        _add_mottle(scene, rng, day.mottle_hu)
    if day.bright_rim:
        _brighten_rim(scene, rng)

    grid = scan_grid(machine, voxel_mm)
    density = scene.density if grid.shape == scene_grid.shape else grid.spread(scene.density)
    if day.artefacts:
        artefacts.add_noise_and_rings(density, grid, rng)
        artefacts.crop_to_field(density, grid, rng)
    else:
        density *= grid.radius_mm <= machine.diameter_mm / 2
    hu = ((density - 1) * -AIR_HU).clip(AIR_HU, MAX_HU).astype(np.int16)
    middle_mm = np.add(isocentre_mm, off_centre_mm)
    corner_mm = middle_mm + np.r_[grid.across_mm[0], grid.across_mm[0], grid.z_mm[0]]
    volume = Volume(hu, grid.spacing_mm, as_vector(corner_mm, 4))
    laid = rigid(middle_mm) @ laid
    if plan.has_nodule:
        nodule_mm = carry(laid, change.today_mm(plan.target_mm[None]))[0]
        paint(volume, nodule_mm, 0.5 * plan.radii_mm.min(), rng.uniform(-250, 0))
    for marker_mm in markers_mm + middle_mm:
        paint_marker(volume, marker_mm, rng.uniform(900, 2500))

    moved_mm = np.zeros(3)
    if plan.matched is not Matched.BONE:
        matched_mm = np.reshape(plan.reference.markers_mm or change.in_target_mm, (-1, 3))
        moved_mm = (change.today_mm(matched_mm) - matched_mm).mean(axis=0)
    return SimulatedScan(volume, isocentre_mm, invert(laid @ rigid(moved_mm)), invert(laid))


class _Change:
    """The day's anatomy against the planned one, before the patient is put on the couch."""

    def __init__(self, plan: SimulatedPlan, rng: np.random.Generator, day: Day) -> None:
        self.plan, self.day = plan, day
        # Plane waves of 60 to 200 mm make a smooth field with no grid of its own.
        directions = rng.normal(size=(12, 3))
        lengths_mm = rng.uniform(60, 200, (12, 1)) * np.linalg.norm(directions, axis=1)[:, None]
        self._waves = (2 * np.pi * directions / lengths_mm).astype(np.float32)
        self._phases = rng.uniform(0, 2 * np.pi, 12).astype(np.float32)
        self._sizes_mm = rng.normal(0, day.deformation_mm / np.sqrt(6), (12, 3)).astype(np.float32)
        # The skeleton bends and twists away from the target: this much at 100 mm.
        self._bend_mm = rng.normal(0, day.deformation_mm / 2, (3, 3)) * [[0.3], [0.3], [1]]
        lattice = (np.argwhere(np.ones((5, 5, 5))) - 2) / 2.2
        self.in_target_mm = plan.target_mm + plan.radii_mm * lattice[(lattice**2).sum(axis=1) <= 1]
        self._offset_mm = np.array(day.soft_tissue_mm) * (plan.matched is not Matched.BONE)
        self._offset_mm = self._offset_mm / max(0.7, float(self.freedom(self.in_target_mm).mean()))

    def freedom(self, points_mm: Points) -> Floats:
        """0 on bone, and 1 where tissue slides freely."""
        ramp_mm = max(12.0, 1.2 * float(np.linalg.norm(self._offset_mm)))
        from_bone_mm = self.plan.body.from_bone_mm.at(points_mm, outside=30)
        return ((from_bone_mm - 4) / np.float32(ramp_mm)).clip(0, 1)

    def planned_mm(self, points_mm: Points) -> Points:
        """Where today's tissue was at planning."""
        body, day = self.plan.body, self.day
        offsets_mm = points_mm - self.plan.target_mm
        skull_mm = np.fmin(body.source.heights_mm[SKULL_BASE], np.inf) - self.plan.target_mm[2]
        levers_mm = offsets_mm * (skull_mm > 60)  # a skull does not bend
        levers_mm[..., 2] = np.minimum(offsets_mm[..., 2], skull_mm) - min(skull_mm, 0)
        bent_mm = points_mm + ((levers_mm / 100) ** 2).clip(max=3) @ self._bend_mm
        depth_mm = body.depth_mm.at(bent_mm, outside=-60)
        near = depth_mm > -30
        at_mm, depth_mm = bent_mm[near], depth_mm[near]
        waves = np.sin(at_mm.astype(np.float32) @ self._waves.T + self._phases) @ self._sizes_mm
        organ = (ORGAN_MM - np.linalg.norm(offsets_mm[near], axis=-1)) / ORGAN_FADES_MM + 1
        organ = organ.clip(0, 1) * (depth_mm / 20).clip(0, 1)
        moved_mm = self.freedom(at_mm)[:, None] * (waves - organ[:, None] * self._offset_mm)
        if day.bowel_mm:
            low_mm, high_mm = _belly_mm(body.source.heights_mm)
            loose = ((np.minimum(at_mm[:, 2] - low_mm, high_mm + 30 - at_mm[:, 2])) / 20).clip(0, 1)
            loose *= ((depth_mm - 25) / 15).clip(0, 1) * self.freedom(at_mm) ** 2
            loose *= (self.plan.reference.beyond_mm(at_mm) / 30 - 0.3).clip(0, 1)
            loops = np.cos(at_mm.astype(np.float32) @ (3 * self._waves.T) + self._phases)
            loops = loops @ self._sizes_mm * (day.bowel_mm / day.deformation_mm)
            moved_mm += np.nan_to_num(loose)[:, None] * loops
        if day.weight_loss_mm:
            inwards = np.column_stack(
                [
                    body.depth_mm.at(at_mm + step, -60) - body.depth_mm.at(at_mm - step, -60)
                    for step in 4 * np.eye(3)[:2]
                ]
            )
            inwards /= np.linalg.norm(inwards, axis=1, keepdims=True).clip(4)
            loss_mm = abs(day.weight_loss_mm)
            share = (1 - (depth_mm - loss_mm) / (15 + loss_mm)).clip(0, 1)
            share *= ((body.from_bone_mm.at(at_mm, outside=30) - 2) / loss_mm).clip(0, 1)
            moved_mm[:, :2] -= day.weight_loss_mm * share[:, None] * inwards
        bent_mm[near] += moved_mm
        return np.asarray(bent_mm)

    def today_mm(self, planned_mm: Points) -> Points:
        points_mm = planned_mm.copy()
        for _ in range(12):
            points_mm -= 0.6 * (self.planned_mm(points_mm) - planned_mm)
        return points_mm


def _lay_down(
    plan: SimulatedPlan,
    grid: Grid,
    to_plan: Matrix,
    change: _Change,
    rng: np.random.Generator,
    day: Day,
) -> scenes.Scene:
    step_mm = max(6.0, 2.5 * grid.spacing_mm[0])
    z, y, x = np.meshgrid(
        *(
            np.linspace(axis[0], axis[-1], round(float(np.ptp(axis)) / step_mm) + 1)
            for axis in (grid.z_mm, grid.across_mm, grid.across_mm)
        ),
        indexing="ij",
    )
    knots_mm = change.planned_mm(carry(to_plan, np.stack([x, y, z], axis=-1)))
    source = plan.body.source
    density = (1 - Pose(grid, knots_mm, 1).sample(source.volume, AIR_HU) / np.float32(AIR_HU)).clip(
        0
    )
    depth_mm = grid.spread(plan.body.depth_mm.at(knots_mm, outside=-60))
    scene = scenes.Scene(grid, density, depth_mm, source.heights_mm - to_plan[2, 3])
    if day.artefacts:
        # A planning CT's contrast agent is gone by the day of treatment.
        enhanced = (density - np.float32(1.06)).clip(0, 0.25) * grid.spread(
            change.freedom(knots_mm)
        )
        density -= np.float32(rng.uniform(0.5, 1)) * enhanced
    if day.gas and plan.region in _TRUNK:
        _move_gas(scene, rng, carry(invert(to_plan), plan.target_mm))
    if day.artefacts:
        if plan.region is Region.THORAX_ABDOMEN:
            _blur_by_breathing(scene, rng, grid.spread(change.freedom(knots_mm)))
        if grid.spacing_mm[0] < 3:
            scene.density = grids.smooth(scene.density, rng.uniform(0.3, 0.8))
    return scene


def _belly_mm(heights_mm: Points) -> tuple[float, float]:
    """Between the pelvic floor and the lungs. The top is NaN where no landmark tells."""
    tops_mm = heights_mm[[LEFT_DOME, L2_L3, PUBIS]] + np.r_[-90, 70, 320]
    return float(np.fmax(heights_mm[PUBIS] + 30, -9999)), float(np.fmin.reduce(tops_mm))


def _move_gas(scene: scenes.Scene, rng: np.random.Generator, target_mm: Points) -> None:
    """Yesterday's gas fills with stool, and today's streaks as it moves."""
    belly = scene.slices_between(*_belly_mm(scene.heights_mm)) & (scene.depth_mm > 25)
    scene.density[belly & (scene.density < 0.8)] = rng.uniform(0.88, 1)
    bowel_mm = scene.points_mm(belly & (scene.depth_mm > 35))
    if not len(bowel_mm):
        return
    bowel_mm = bowel_mm[bowel_mm[:, 1] <= np.quantile(bowel_mm[:, 1], 0.6)]
    for centre_mm in rng.choice(bowel_mm, rng.integers(3, 20)):
        radii_mm = rng.uniform(5, 20, 3) * rng.permutation([1, 1, 1.6])
        if np.linalg.norm(centre_mm - target_mm) > radii_mm.max() + 12:
            scene.fill_ellipsoid(centre_mm, radii_mm, 0.0, spare_bone=True)
            if rng.random() < 0.4:
                scene.streaks.append(
                    scenes.StreakSource(centre_mm, radii_mm[2], rng.uniform(0, 0.2))
                )


def _blur_by_breathing(scene: scenes.Scene, rng: np.random.Generator, freedom: Floats) -> None:
    """Evenly about the mean position, which is the one that is matched."""
    step = max(1, round(rng.uniform(2, 7) / scene.grid.spacing_mm[2]))
    middle = slice(step, -step)
    around = (scene.density[2 * step :] + scene.density[: -2 * step]) / 2
    moves = freedom[middle] * (scene.depth_mm[middle] > 20) * np.float32(rng.uniform(0.3, 0.66))
    scene.density[middle] += moves * (around - scene.density[middle])


def _add_mottle(scene: scenes.Scene, rng: np.random.Generator, hu: float) -> None:
    """Bands along x and along y, which change from slice to slice."""
    length_mm, width_mm = np.ptp(scene.grid.z_mm), np.ptp(scene.grid.across_mm)
    for pitch_mm in ((7, 6, 30), (7, 30, 6)):
        counts = (np.r_[length_mm, width_mm, width_mm] / pitch_mm).astype(int) + 2
        bands = scene.grid.spread(rng.normal(0, 1.3 * hu / 1000, counts))
        scene.density += bands * scene.density.clip(0, 1)


def _brighten_rim(scene: scenes.Scene, rng: np.random.Generator) -> None:
    """The real patient's rim passes 2,000 HU behind the spine, and the far side falls to −400."""
    grid = scene.grid
    reach = (grid.radius_mm / grid.across_mm[-1]).clip(max=1)
    cut_off = grids.smooth((scene.depth_mm > 20).mean(axis=0, keepdims=True) * (reach > 0.9), 3)[0]
    across = grid.across_mm / grid.across_mm[-1]
    angle = rng.normal(np.pi / 2, 0.6)
    towards = np.cos(angle) * across + np.sin(angle) * across[:, None]
    glow = cut_off * towards.clip(0) ** 2 * (2 * reach**30 + 0.4 * reach**6)
    scene.density *= (1 + rng.uniform(0.6, 1.2) * glow + 0.15 * towards).astype(np.float32)
