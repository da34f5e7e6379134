"""The projection classifier on frames that share no code with the simulator that it learnt from.

python -m ops.benchmarks.projection_ray_sums CT_FOLDER [SPLIT]

They are parallel ray sums on a larger panel, with air beyond each CT's ends.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import sparse

from isowatch.geometry.projection import Frame, PanelGeometry
from isowatch.learning.projection_cases import NEAR_LIMIT_MM, Case, KnownFrame
from isowatch.learning.projection_evaluation import evaluate
from isowatch.learning.projection_sources import Truth
from isowatch.projection import ProjectionClassifier
from isowatch.simulate.collection import read_collection

PIXEL_MM = 2.0
COLUMNS, ROWS = 180, 170
STEP_MM = 30.0


def ray_sums(volume, angle_deg):
    """[slice, column], by sharing each voxel among the columns that it falls between."""
    water = (1 + volume.hu.reshape(len(volume.hu), -1).astype(np.float32) / 1000).clip(0)
    x_mm, y_mm = (mm.ravel() for mm in np.meshgrid(volume.x_mm, volume.y_mm))
    mass = water.sum(axis=0)
    u_mm = x_mm * np.cos(np.radians(angle_deg)) + y_mm * np.sin(np.radians(angle_deg))
    at = (u_mm - np.average(u_mm, weights=mass)) / PIXEL_MM + COLUMNS / 2
    columns = np.round(at)[:, None] + np.arange(-4, 5)
    weights = np.exp(-(((columns - at[:, None]) * PIXEL_MM / volume.spacing_mm[0]) ** 2))
    weights /= weights.sum(axis=1, keepdims=True)
    voxels, taps = np.nonzero((columns >= 0) & (columns < COLUMNS))
    places = columns[voxels, taps].astype(int), voxels
    shares = sparse.csr_array((weights[voxels, taps].astype("f4"), places), (COLUMNS, len(at)))
    return 0.02 * np.prod(volume.spacing_mm[:2]) / PIXEL_MM * (shares @ water.T).T


def cases(subjects):
    for subject in subjects:
        anatomy = subject.load()
        truth, z_mm = Truth.of(anatomy), anatomy.volume.z_mm
        if truth.is_fragment:
            continue
        sums = {deg: ray_sums(anatomy.volume, deg) for deg in (0, 50, 90, 160, 215, 300)}
        spans_mm = [span for label, span in truth.spans_mm.items() if label < 5]
        for middle_mm in np.arange(np.min(spans_mm), np.max(spans_mm), STEP_MM):
            if np.abs(truth.limits_mm - middle_mm).min() < NEAR_LIMIT_MM:
                continue
            heights_mm = middle_mm + PIXEL_MM * ((ROWS - 1) / 2 - np.arange(ROWS))
            rows = (1 - np.abs(heights_mm[:, None] - z_mm) / (z_mm[1] - z_mm[0])).clip(0)
            yield subject, truth.region_at(middle_mm), {deg: rows @ s for deg, s in sums.items()}


def main(folder, split="test"):
    rng = np.random.default_rng(0)
    scans = list(cases(s for s in read_collection(Path(folder)) if s.split == split))

    def panel(angle_deg):
        return PanelGeometry(angle_deg, 1000, 1000, (PIXEL_MM, PIXEL_MM))

    kinds = {
        "clean": lambda sums, deg: Frame(np.exp(-sums), panel(deg)),
        "noisy": lambda sums, deg: Frame(rng.poisson(20_000 * np.exp(-sums)), panel(deg)),
        "sums taken for intensities": lambda sums, deg: Frame(13 - sums, panel(deg)),
        "no geometry": lambda sums, _: Frame(np.exp(-4 * sums / sums.max())),
    }
    classifier = ProjectionClassifier()
    for kind, make in kinds.items():
        known = (
            Case(
                s.id,
                s.subject,
                kind,
                [KnownFrame(make(x, deg), region) for deg, x in views.items()],
            )
            for s, region, views in scans
        )
        figures = evaluate(classifier.classify, known).figures
        recalls = ", ".join(f"{name} {m.recall.value:.3f}" for name, m in figures.regions.items())
        print(
            f"{kind}: {figures.frames.value:.3f} of {figures.frames.cases} frames ({recalls}),"
            f" {figures.series.value:.3f} of {figures.series.cases} series"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
