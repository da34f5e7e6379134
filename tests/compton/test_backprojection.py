import os
import pickle
import sys

import numpy as np
import pandas as pd
import pytest

from isowatch.compton.backprojection import back_project, background, without_background
from isowatch.compton.camera import Camera, Grid, Reconstruction
from isowatch.compton.cones import make_cones
from isowatch.compton.quality import beam_slice, contrast_to_noise, depth_profile
from isowatch.compton.reconstruction import ImageBuilder
from isowatch.formats.compton_events import HIT_COLUMNS
from tests.support.compton_events import ideal_doubles
from tests.support.programs import run


def some_cones(count):
    hits = ideal_doubles(count, -20, 20)
    return make_cones(hits, np.linspace(0.2, 1, len(hits), dtype=np.float32), Reconstruction())


def by_the_formula(cones, grid, kernel_mm):
    points = np.stack(np.meshgrid(*map(grid.centres_mm, range(3)), indexing="ij"), axis=-1)
    image = np.zeros(grid.voxels)
    for apex, axis, cosine, weight in zip(
        cones.apex_mm, cones.axis, cones.cosine, cones.weight, strict=True
    ):
        reach = np.linalg.norm(points - apex, axis=-1)
        off_mm = reach * np.sin(np.arccos((points - apex) @ axis / reach) - np.arccos(cosine))
        image += weight * np.maximum(0, 1 - (off_mm / kernel_mm) ** 2)
    return image


@pytest.mark.parametrize(
    ("grid", "kernel_mm"),
    [
        (Grid(voxels=(13, 37, 70)), 6),
        (Grid(voxels=(1, 50, 41), spacing_mm=(1, 2.5, 7), centre_mm=(5, -10, 30)), 2),
        (Grid(voxels=(9, 9, 9), spacing_mm=(20, 20, 20)), 15),
    ],
)
def test_the_compiled_kernel_follows_the_formula_on_any_grid(grid, kernel_mm):
    cones = some_cones(40)
    expected = by_the_formula(cones, grid, kernel_mm)

    assert expected.max() > 1
    np.testing.assert_allclose(back_project(cones, grid, kernel_mm), expected, atol=5e-3)


def test_the_cuda_kernel_follows_the_formula_in_numbas_simulator(tmp_path):
    cones, grid = some_cones(4), Grid(voxels=(4, 6, 12), spacing_mm=(3, 2, 4))
    (tmp_path / "given").write_bytes(pickle.dumps((cones, grid)))
    script = (
        "import pickle, numpy; from isowatch.compton.backprojection import back_project; "
        "numpy.save('image', back_project(*pickle.load(open('given', 'rb')), 6, 'cuda'))"
    )

    run(sys.executable, "-c", script, cwd=tmp_path, env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1"})

    expected = by_the_formula(cones, grid, 6)
    assert expected.max() > 0.5
    np.testing.assert_allclose(np.load(tmp_path / "image.npy"), expected, atol=5e-3)


@pytest.fixture(scope="module")
def core(public_data):
    rows = pd.read_csv(public_data / "prompt-gamma/core_events.csv.gz")
    hits = rows[HIT_COLUMNS].to_numpy(np.float32).reshape(-1, 3, 4)
    cones = make_cones(hits, np.ones(len(hits)), Reconstruction(), merge_within_mm=0)
    return rows, cones, np.load(public_data / "prompt-gamma/core_reference.npz")


def built(cones, **settings):
    builder = ImageBuilder(Camera(reconstruction=Reconstruction(**settings)))
    builder.add(cones)
    return builder.finish()


def test_cones_and_image_are_those_of_the_authors_program(core):
    rows, cones, reference = core
    image = built(cones)

    np.testing.assert_allclose(np.degrees(np.arccos(cones.cosine)), rows.theta_deg, atol=0.05)
    np.testing.assert_allclose(beam_slice(image, Camera()), reference["sbp_slice"], atol=0.006)
    np.testing.assert_allclose(depth_profile(image, Camera()), reference["sbp_profile"], atol=0.006)


def test_background_subtraction_is_the_authors_up_to_its_random_shuffle(core):
    _, cones, reference = core
    # With so few cones, two shuffles differ as much from each other as from the authors'.
    image, rng = back_project(cones, Grid(), 6), np.random.default_rng(0)
    shuffles = [without_background(image, background(cones, Grid(), 6, rng)) for _ in range(4)]
    planes = [beam_slice(shuffle, Camera()).ravel() for shuffle in shuffles]
    theirs = reference["kem_slice"].ravel()

    np.testing.assert_array_equal(built(cones, subtract_background=True), shuffles[0])
    assert np.corrcoef(np.mean(planes, axis=0), theirs)[0, 1] > 0.6
    assert np.mean(np.equal(planes, 0)) == pytest.approx(np.mean(theirs == 0), abs=0.1)


def test_contrast_to_noise_uses_the_papers_rectangles():
    camera = Camera(grid=Grid(voxels=(1, 120, 512)))
    image = np.random.default_rng(0).normal(1, 0.1, (1, 120, 512))
    image[0, 55:65, 258:328] = 3

    assert contrast_to_noise(image, camera) == pytest.approx(20, rel=0.03)
    assert contrast_to_noise(image[:, :, :100], Camera(grid=Grid(voxels=(1, 120, 100)))) is None
