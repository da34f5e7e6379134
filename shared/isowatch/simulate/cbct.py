"""Cone-beam CTs, with known regions, from a CT or a phantom."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from isowatch.errors import InputError
from isowatch.geometry.anatomy import Anatomy, Region, RegionSpan
from isowatch.geometry.volume import AIR_HU, Vector, Volume
from isowatch.region.spans import dominant_region
from isowatch.simulate import cbct_artefacts as artefacts
from isowatch.simulate import cbct_scene as scenes
from isowatch.simulate.cbct_geometry import GEOMETRIES, CbctGeometry, find_geometry
from isowatch.simulate.cbct_pose import Grid, Pose
from isowatch.simulate.cbct_source import ScanSource, true_spans

__all__ = ["GEOMETRIES", "CbctGeometry", "ScanSource", "SimulatedCbct", "simulate_cbct"]

PATIENT_POSITIONS = {"HFS": 0.7, "FFS": 0.15, "HFP": 0.1, "FFP": 0.05}
FINEST_SCENE_MM = 2.0  # no source is finer; only noise and rings need the clinical matrix
MAX_HU = 7000


@dataclass(frozen=True)
class SimulatedCbct:
    """The volume is centred on the isocentre, in the source's frame."""

    volume: Volume
    spans: tuple[RegionSpan, ...]
    geometry: CbctGeometry
    isocentre_mm: Vector
    patient_position: str
    landmark_z_mm: NDArray[np.float64]  # in the order of Landmarks' fields; NaN where unknown

    @property
    def region(self) -> Region:
        return dominant_region(self.spans)


def simulate_cbct(
    anatomy: Anatomy | ScanSource,
    rng: np.random.Generator,
    *,
    geometry: str | None = None,
    isocentre_mm: Vector | None = None,
    region: Region | None = None,
    patient_position: str | None = None,
    voxel_mm: float | None = None,
    vary_body: bool = True,
    clean: bool = False,
) -> SimulatedCbct:
    """Scan an anatomy. Whatever is not given is drawn at random.

    `region` is where to put the isocentre. `voxel_mm` asks for a coarser grid than the machine's
    own matrix. `vary_body` changes the build and pose and adds gas, implants and arms; turn it
    off for a phantom, or for a scan that must match its source. `clean` leaves out the beam's
    artefacts. To scan one anatomy many times, pass `ScanSource.prepare(anatomy)`.
    """
    source = anatomy if isinstance(anatomy, ScanSource) else ScanSource.prepare(anatomy)
    machine = find_geometry(geometry or str(rng.choice(list(GEOMETRIES))))
    position = patient_position or str(
        rng.choice(list(PATIENT_POSITIONS), p=list(PATIENT_POSITIONS.values()))
    )
    if position not in PATIENT_POSITIONS:
        raise InputError(f"The patient position must be one of {', '.join(PATIENT_POSITIONS)}.")
    aimed = isocentre_mm is not None
    isocentre_mm = isocentre_mm or source.pick_isocentre(rng, machine.length_mm, region)

    scene_grid = scan_grid(machine, max(voxel_mm or 0, FINEST_SCENE_MM))
    pose = Pose.draw(rng, scene_grid, isocentre_mm, reshape=vary_body)
    scene = _lay_down(source, pose)
    misses = InputError(
        "A scan round ({:.0f}, {:.0f}, {:.0f}) mm misses the body.".format(*isocentre_mm)
    )
    # A random isocentre may fall in the hollow of a QA phantom, which is a fair scan of it.
    if aimed and not (scene.depth_mm > 0).any():
        raise misses
    if vary_body:
        _vary_body(scene, rng)
    if rng.random() < 0.3:
        scenes.add_shell(scene, rng)
    scenes.add_couch(scene, rng, prone=position.endswith("P"))
    if not clean:
        artefacts.shade(scene, rng, machine)
        artefacts.add_streaks(scene, rng)

    grid = scan_grid(machine, voxel_mm)
    density = scene.density if grid.shape == scene_grid.shape else grid.spread(scene.density)
    if not clean:
        artefacts.add_noise_and_rings(density, grid, rng)
    kept = artefacts.crop_to_field(density, grid, rng)
    density -= 1
    density *= -AIR_HU
    hu = density.clip(AIR_HU, MAX_HU, out=density).astype(np.int16)
    x_mm, y_mm, z_mm = isocentre_mm
    corner_mm = float(grid.across_mm[0])
    volume = Volume(
        hu, grid.spacing_mm, (x_mm + corner_mm, y_mm + corner_mm, z_mm + float(grid.z_mm[0]))
    )

    half_slice_mm = grid.spacing_mm[2] / 2
    body_mm = z_mm + pose.scan_heights(
        np.array([source.spans[0].from_z_mm, source.spans[-1].to_z_mm])
    )
    from_z_mm = max(body_mm[0], volume.z_mm[kept][0] - half_slice_mm)
    to_z_mm = min(body_mm[1], volume.z_mm[kept][-1] + half_slice_mm)
    if to_z_mm <= from_z_mm:
        raise misses
    landmark_z_mm = z_mm + scene.heights_mm
    spans = true_spans(landmark_z_mm, from_z_mm, to_z_mm)
    return SimulatedCbct(volume, spans, machine, isocentre_mm, position, landmark_z_mm)


def scan_grid(machine: CbctGeometry, voxel_mm: float | None) -> Grid:
    matrix, slices = machine.matrix, machine.slices
    if voxel_mm is not None:
        matrix = min(matrix, round(machine.diameter_mm / voxel_mm))
        slices = min(slices, round(machine.length_mm / voxel_mm))
    return Grid.covering(machine.diameter_mm, matrix, machine.length_mm, slices)


def _lay_down(source: ScanSource, pose: Pose) -> scenes.Scene:
    density = (1 - pose.sample(source.volume, AIR_HU) / np.float32(AIR_HU)).clip(0)
    depth_mm = pose.sample(source.depth, -999) * np.float32(pose.size)
    return scenes.Scene(pose.grid, density, depth_mm, pose.scan_heights(source.heights_mm))


def _vary_body(scene: scenes.Scene, rng: np.random.Generator) -> None:
    scenes.vary_organs(scene, rng)
    if rng.random() < 0.2:
        scenes.add_metal(scene, rng)
    shown = true_spans(scene.heights_mm, float(scene.grid.z_mm[0]), float(scene.grid.z_mm[-1]))
    is_trunk = dominant_region(shown) in (Region.THORAX_ABDOMEN, Region.PELVIS)
    if is_trunk and rng.random() < 0.6:
        artefacts.blur_by_breathing(scene, rng)
    if rng.random() < 0.3:
        scenes.add_fat(scene, rng)
    if is_trunk and rng.random() < 0.2:
        scenes.add_arms(scene, rng)
