"""The region model on scans whose faults come from physics, not from its training simulator.

    python -m ops.benchmarks.region_reconstructed CT_FOLDER

Each slice of a test CT is projected in a parallel beam, given scatter and photon noise, cut to
the detector's width, and reconstructed by filtered back-projection.
"""

from pathlib import Path

import click
import numpy as np
import pandas as pd
from scipy import ndimage, sparse
from tqdm import tqdm

from isowatch.geometry.volume import AIR_HU, Volume
from isowatch.region import label_region
from isowatch.simulate.cbct_pose import Grid, Pose
from isowatch.simulate.cbct_source import ScanSource, true_spans
from isowatch.simulate.collection import read_collection
from ops.benchmarks.region_accuracy import judge, print_accuracy

PIXELS, PIXEL_MM, SLICES, LENGTH_MM, ANGLES = 160, 3.3, 44, 176, 150
FIELDS_MM = (260, 260, 460)
WATER_PER_PIXEL = 0.02 * PIXEL_MM
PHOTONS = 3e5
SCANS_PER_CT = 6
GRID = Grid.covering(PIXELS * PIXEL_MM, PIXELS, LENGTH_MM, SLICES)


def projector() -> sparse.csr_array:
    """From a slice's pixels to its rays [angle × detector cell], by linear interpolation."""
    x, y = (axis.ravel() / PIXEL_MM for axis in np.meshgrid(GRID.across_mm, GRID.across_mm))
    views = []
    for angle in np.arange(ANGLES) * np.pi / ANGLES:
        position = x * np.cos(angle) + y * np.sin(angle) + (PIXELS - 1) / 2
        cells = np.floor(position).astype(int) + np.array([[0], [1]])
        hit = (cells >= 0) & (cells < PIXELS)
        weights = (1 - np.abs(cells - position))[hit], (cells[hit], np.nonzero(hit)[1])
        views.append(sparse.csr_array(weights, (PIXELS, PIXELS**2), np.float32))
    return sparse.vstack(views)


def reconstruct(hu: np.ndarray, rays: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    attenuation = (1 - hu.reshape(SLICES, -1).T / AIR_HU).clip(0) * WATER_PER_PIXEL
    depth = (rays @ attenuation).reshape(ANGLES, PIXELS, SLICES)
    primary = np.exp(-depth)
    scatter = rng.uniform(0, 0.12) * ndimage.gaussian_filter1d(primary * depth, 20, axis=1)
    depth = -np.log(rng.poisson((primary + scatter) * PHOTONS).clip(1) / PHOTONS)

    half, fade = int(rng.choice(FIELDS_MM) / 2 / PIXEL_MM), rng.choice([3, 10, 25])
    seen = depth[:, PIXELS // 2 - half : PIXELS // 2 + half]
    faded = np.pad(seen, [(0, 0), (fade, fade), (0, 0)], "linear_ramp")
    frequency = np.fft.rfftfreq(4 * PIXELS)[:, None]
    spectrum = np.fft.rfft(faded, 4 * PIXELS, axis=1) * frequency * np.sinc(frequency)
    filtered = np.roll(np.fft.irfft(spectrum, axis=1), PIXELS // 2 - half - fade, axis=1)
    image = rays.T @ filtered[:, :PIXELS].reshape(-1, SLICES).astype(np.float32)
    density = image.T.reshape(GRID.shape) * np.pi / ANGLES / WATER_PER_PIXEL
    density *= GRID.radius_mm < (half - 1) * PIXEL_MM
    return (AIR_HU * (1 - density)).clip(AIR_HU, 5000).astype(np.int16)


@click.command(help=__doc__)
@click.argument("ct_folder", type=click.Path(exists=True, path_type=Path))
def main(ct_folder: Path) -> None:
    rays, rng, scans = projector(), np.random.default_rng(0), []
    subjects = [subject for subject in read_collection(ct_folder) if subject.split == "test"]
    for subject in tqdm(subjects, "Reconstructing", unit="CT"):
        source = ScanSource.prepare(subject.load())
        for _ in range(SCANS_PER_CT):
            isocentre_mm = source.pick_isocentre(rng, LENGTH_MM, None)
            hu = Pose.draw(rng, GRID, isocentre_mm, reshape=False).sample(source.volume, AIR_HU)
            z_mm = isocentre_mm[2]
            volume = Volume(
                reconstruct(hu, rays, rng), GRID.spacing_mm, (0, 0, z_mm + GRID.z_mm[0])
            )
            from_z_mm = max(z_mm - LENGTH_MM / 2, source.spans[0].from_z_mm)
            to_z_mm = min(z_mm + LENGTH_MM / 2, source.spans[-1].to_z_mm)
            truth = true_spans(source.heights_mm, from_z_mm, to_z_mm)
            scans.append(judge(label_region(volume), truth, subject.subject))
    print_accuracy("Reconstructed from projections of real CT", pd.DataFrame(scans))


if __name__ == "__main__":
    main()
