"""A cone beam's faults, drawn straight into the image.

Nothing is projected or reconstructed: a scan then costs milliseconds, so that training can
have thousands.
"""

import numpy as np

from isowatch.region.shrink import Floats
from isowatch.simulate.cbct_geometry import CbctGeometry
from isowatch.simulate.cbct_pose import Grid
from isowatch.simulate.cbct_scene import Scene

# Elekta's values are not calibrated to HU, and it corrects less for scatter.
SHADING = {"Varian": 1.0, "Elekta": 1.7}
GAIN_RANGE = {"Varian": (0.92, 1.08), "Elekta": (0.7, 1.15)}


def blur_by_breathing(scene: Scene, rng: np.random.Generator) -> None:
    """Mix in a copy that has moved along the couch. Bone and the body wall keep still."""
    shift = max(1, round(rng.uniform(3, 14) / scene.grid.spacing_mm[2]))
    still, moved = scene.density[:-shift], scene.density[shift:]
    moves = (scene.depth_mm[:-shift] > 20) & (np.maximum(still, moved) < 1.15)
    still += np.float32(rng.uniform(0.3, 0.5)) * moves * (moved - still)


def shade(scene: Scene, rng: np.random.Generator, geometry: CbctGeometry) -> None:
    """Scatter, cupping, the bow-tie's crescent, truncation, and a wrong gain and offset."""
    grid, severity = scene.grid, SHADING[geometry.vendor] * rng.uniform(0.2, 1)
    # Scatter fills in lungs and flattens bone, most where the patient is thick.
    thick = (scene.depth_mm / np.float32(90)).clip(0, 1)
    veil = (thick + np.float32(0.3) * (scene.depth_mm > 0)) * np.float32(
        severity * rng.uniform(0, 0.2)
    )
    scene.density += veil * (1 - scene.density)
    factor = grid.spread(1 + rng.normal(0, 0.045 * severity, (3, 5, 5)))
    factor -= thick * np.float32(severity * rng.uniform(-0.04, 0.16))
    reach = (grid.radius_mm / np.float32(geometry.diameter_mm / 2)).clip(max=1)
    ring_mm = rng.uniform(30, 110)
    crescent = np.exp(-(((grid.radius_mm - ring_mm) / rng.uniform(8, 25)) ** 2))
    if not geometry.half_fan:
        crescent *= np.sin(np.arctan2(grid.across_mm[:, None], grid.across_mm) + rng.uniform(0, 7))
    factor += crescent * np.float32(rng.normal(0, 0.05 * severity))
    factor += reach ** rng.uniform(6, 25) * np.float32(rng.uniform(-0.15, 0.3))
    if rng.random() < 0.6:
        factor *= _truncation(scene, rng, reach)
    scene.density *= factor * np.float32(rng.uniform(*GAIN_RANGE[geometry.vendor]))
    scene.density += np.float32(severity * rng.uniform(-0.02, 0.05))


def _truncation(scene: Scene, rng: np.random.Generator, reach: Floats) -> Floats:
    """Tissue that the field cuts off is put back on its rim, and darkens the side opposite."""
    cut_off = (scene.depth_mm / np.float32(50)).clip(0, 1).mean(axis=0) * (reach < 1)
    rim = cut_off * (reach > 0.9)
    across = scene.grid.across_mm / scene.grid.across_mm[-1]
    # Points to where the body leaves the field; zero when it all fits.
    towards = np.array([rim.sum(axis=0) @ across, rim.sum(axis=1) @ across]) / (rim.sum() + 1)
    tilt = towards[0] * across + towards[1] * across[:, None]
    glow = cut_off * reach ** rng.uniform(3, 10)
    factor: Floats = 1 + rng.uniform(0, 0.4) * tilt + rng.uniform(0, 0.7) * glow
    return factor


def add_streaks(scene: Scene, rng: np.random.Generator) -> None:
    """Rays from metal and from moving gas, and a dark band between two pieces of metal."""
    grid = scene.grid
    for number, source in enumerate(scene.streaks):
        x_mm = grid.across_mm - np.float32(source.centre_mm[0])
        y_mm = grid.across_mm[:, None] - np.float32(source.centre_mm[1])
        rays = rng.normal(0, 1, rng.integers(12, 48))
        ray = np.arctan2(y_mm, x_mm) / np.pi * len(rays)
        pattern = np.interp(ray, np.arange(len(rays)), rays, period=len(rays))
        pattern /= 1 + np.hypot(x_mm, y_mm) / 20
        for other in scene.streaks[:number]:
            dx, dy, dz = other.centre_mm - source.centre_mm
            apart_mm = np.hypot(dx, dy)
            if abs(dz) < source.half_length_mm and apart_mm > 10:
                along = (x_mm * dx + y_mm * dy) / apart_mm**2
                aside_mm = (x_mm * dy - y_mm * dx) / apart_mm
                width_mm = min(source.half_length_mm, other.half_length_mm, 16)
                pattern -= 0.8 * np.exp(-((aside_mm / width_mm) ** 2)) * (np.abs(along - 0.5) < 0.5)
        reached = np.abs(grid.z_mm - source.centre_mm[2]) < source.half_length_mm + 2
        scene.density[reached] += (source.strength * pattern).astype(np.float32)


def add_noise_and_rings(density: Floats, grid: Grid, rng: np.random.Generator) -> None:
    # From 15 to 90 HU in a voxel of 2 mm³; a larger voxel averages some of it away.
    sigma = np.float32(rng.uniform(0.015, 0.09) * (2 / np.prod(grid.spacing_mm)) ** 0.3)
    ring_index = (grid.radius_mm / grid.spacing_mm[0]).astype(np.intp)
    ring_sigma = rng.choice([0.0, 0.01, 0.04])
    count = int(ring_index.max()) + 1
    rings = rng.normal(0, ring_sigma, count) * (rng.random(count) < 0.15)
    ring_pattern = rings.astype(np.float32)[ring_index]
    for plane in density:
        grain = rng.standard_normal(plane.shape, np.float32) * sigma + ring_pattern
        plane += grain * (np.float32(0.35) + np.float32(0.65) * plane.clip(0, 1))


def crop_to_field(density: Floats, grid: Grid, rng: np.random.Generator) -> slice:
    """Blank what the beam does not cover, and return the slices that are left.

    The field is a cylinder whose ends may taper, and blades may close off its end slices.
    """
    slices = len(density)
    blank = (rng.uniform(0, 0.15, 2) * slices * (rng.random() < 0.35)).astype(int)
    kept = slice(int(blank[0]), slices - int(blank[1]))
    density[: kept.start] = density[kept.stop :] = 0
    z_mm = grid.z_mm[kept]
    from_end_mm = np.minimum(z_mm - z_mm[0], z_mm[-1] - z_mm) + grid.spacing_mm[2]
    taper = rng.choice([0.0, rng.uniform(0.08, 0.14)])  # length lost for each mm of radius
    full_mm = float(grid.across_mm[-1]) + grid.spacing_mm[0] / 2
    radii_mm = np.minimum(full_mm, 0.3 * full_mm + from_end_mm / max(taper, 1e-6))
    density[kept] *= grid.radius_mm <= radii_mm[:, None, None]
    return kept
