import numpy as np
import pandas as pd
import pytest
from scipy.stats import ks_2samp

from isowatch.compton.camera import Camera, Readout
from isowatch.compton.events import CLASS_RELATED_HITS, CLASSES, is_double
from isowatch.errors import InputError
from isowatch.simulate.compton.crystals import PixelHits, detect
from isowatch.simulate.compton.physics import compton_scatter
from isowatch.simulate.compton.readout import delivery_time_us, read_out
from isowatch.simulate.compton.source import Target, emit, photons_at_camera

PROMPT_ONLY = {"annihilation_gammas": 0, "capture_gammas": 0}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_scattering_follows_klein_and_nishina(rng):
    mev, cosines = np.transpose([compton_scatter(2.0, rng) for _ in range(5000)])
    grid = np.linspace(-1, 1, 2001)
    kept = 1 / (1 + 2 / 0.511 * (1 - grid))
    density = kept**2 * (kept + 1 / kept - 1 + grid**2)

    assert mev == pytest.approx(2 / (1 + 2 / 0.511 * (1 - cosines)), rel=1e-3)
    assert cosines.mean() == pytest.approx(np.average(grid, weights=density), abs=0.02)


@pytest.mark.parametrize("run", ["water_70", "water_200", "hdpe_150_incl"])
def test_gammas_are_born_as_in_geant4(public_data, rng, run):
    about = pd.read_csv(public_data / "prompt-gamma/geant4_runs.csv", index_col="run").loc[run]
    known = pd.read_parquet(public_data / f"prompt-gamma/geant4_{run}.parquet")

    ours = emit(Target(about.energy_mev, about.material, **PROMPT_ONLY), about.protons, rng)

    assert len(ours) == pytest.approx(len(known), rel=0.05)
    assert ks_2samp(ours[:, 3], known.depth_mm).statistic < 0.03


def test_the_crystals_respond_as_in_geant4(public_data, rng):
    known, camera = pd.read_parquet(public_data / "prompt-gamma/geant4_camera.parquet"), Camera()

    ours = detect(camera, photons_at_camera(camera, Target(**PROMPT_ONLY), 5e7, rng), rng)

    assert 6 * len(ours.hits) == pytest.approx(len(known), rel=0.15)
    assert ks_2samp(ours.hits[:, 0], known.energy_mev).statistic < 0.07


@pytest.mark.parametrize(("kmu_per_min", "paper"), [(20, 0.474), (100, 0.108), (180, 0.056)])
def test_true_triples_are_as_rare_as_in_the_paper(rng, kmu_per_min, paper):
    camera = Camera()
    photons = photons_at_camera(camera, Target(), 1e8, rng)
    pixels = detect(camera, photons, rng, electron_tracks=False)

    events = read_out(camera, pixels, delivery_time_us(1e8, kmu_per_min), rng)

    related = CLASS_RELATED_HITS[events.labels[~is_double(events.hits)]]
    assert np.mean(related == 3) == pytest.approx(paper, rel=0.3)


def test_a_labels_digits_name_the_slots_in_the_order_of_interaction(rng):
    hits = np.tile(np.float32([[1, 10, -220, 10], [2, 15, -222, 10], [3, 9, -225, 15]]), (200, 1))
    pixels = PixelHits(np.arange(600) // 3, hits, hits[:, 0], hits[:, 0])

    events = read_out(Camera(), pixels, 1e9, rng)

    assert len(set(events.labels)) == 6
    for event, label in zip(events.hits, events.labels, strict=True):
        assert [round(event[int(digit) - 1, 0]) for digit in CLASSES[label]] == [1, 2, 3]


def test_dead_time_loses_what_the_textbook_formula_says(rng):
    hits = np.tile(np.float32([[1, 10, -220, 10], [2, 15, -222, 10]]), (20_000, 1))
    pixels = PixelHits(np.arange(40_000) // 2, hits, hits[:, 0], hits[:, 0])
    camera = Camera(readout=Readout(window_us=0, dead_per_pixel_us=4, reset_us=2))

    events = read_out(camera, pixels, 200_000, rng)

    assert len(events.hits) == pytest.approx(20_000 / (1 + 0.1 * 10), rel=0.03)


def test_a_beam_outside_the_tables_is_refused():
    with pytest.raises(InputError, match="70 to 250 MeV"):
        Target(beam_mev=300)
