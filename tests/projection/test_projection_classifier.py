from dataclasses import replace

import numpy as np
import pytest

from isowatch.errors import InputError
from isowatch.geometry.projection import Frame, PanelGeometry
from isowatch.projection import ProjectionClassifier, ProjectionRegion
from isowatch.projection.classifier import BLANK, SHOWS_NO_PATIENT, label_of, series_label
from isowatch.projection.normalise import GRID, GRID_MM, log_normalise, to_grid
from isowatch.projection.regions import NO_PATIENT, OUTPUTS
from tests.support.projections import scan_of

PANEL = PanelGeometry(0.0, 1000.0, 1500.0, (2.0, 2.0))


@pytest.fixture(scope="module")
def classifier():
    return ProjectionClassifier()


def test_log_normalisation_needs_no_air_scan_and_keeps_to_the_papers_range():
    attenuation = np.repeat(np.float32([0, 1, 3, 12]), 100)

    for air in (1, 60_000):
        found = log_normalise(air * np.exp(-attenuation))
        np.testing.assert_allclose(found[::100], [0.5, 1.5, 3.5, 7.5], atol=1e-4)


@pytest.mark.parametrize("position", ["HFS", "FFS"])
def test_the_grid_is_centred_on_the_central_ray_at_the_isocentres_scale(position):
    geometry = replace(PANEL, offset_mm=(-160, 30), patient_position=position)
    frame = Frame(np.full((150, 200), 1000.0), geometry)
    _, row = frame.project([0, 0, 10.5 * GRID_MM])
    frame.intensity[round(float(row)) - 1 : round(float(row)) + 2] = 10

    image = to_grid(frame)

    assert image.top + image.attenuation.mean(axis=1).argmax() == GRID / 2 - 11


@pytest.mark.parametrize("region", ProjectionRegion)
@pytest.mark.parametrize("machine", ["varian-full-fan", "elekta-half-fan"])
def test_each_region_of_an_unseen_patient(classifier, region, machine):
    label = classifier.classify_series(scan_of(region.value, machine))

    assert (label.region, len(label.frames)) == (region, 6)
    assert label.agreement > 0.8


def test_neither_the_dose_nor_the_lack_of_geometry_changes_the_answer(classifier):
    frame = scan_of("thorax")[0]

    plain = classifier.classify(frame)
    dim = classifier.classify(replace(frame, intensity=frame.intensity / 500))

    assert dim.probability == pytest.approx(plain.probability, abs=1e-3)
    assert classifier.classify(Frame(frame.intensity)).region is plain.region == "thorax"


def uniform_solid(kind):
    v_mm, u_mm = np.ogrid[-100:100:150j, -133:133:200j]
    path_mm = {
        "cylinder": 2 * np.sqrt((100**2 - u_mm**2).clip(0)) * (abs(v_mm) < 90),
        "ball": 2 * np.sqrt((80**2 - u_mm**2 - v_mm**2).clip(0)),
        "block": 150.0 * (abs(u_mm) < 75) * (abs(v_mm) < 75),
        "air": np.zeros((150, 200)),
    }[kind]
    return np.random.default_rng(0).poisson(50_000 * np.exp(-0.02 * path_mm))


@pytest.mark.parametrize("kind", ["cylinder", "ball", "block", "air"])
def test_a_geometric_phantom_is_uncertain(classifier, kind):
    label = classifier.classify(Frame(uniform_solid(kind), PANEL))

    assert label.region is None
    assert label.reason in (SHOWS_NO_PATIENT, BLANK)


@pytest.mark.parametrize(
    ("pixels", "cause"),
    [
        (np.zeros((96, 128)), "blank"),
        (np.full((96, 128), 65_535), "blank"),
        (np.full((96, 128), np.nan), "not finite"),
        (np.ones((3, 500)), "too little"),
    ],
)
def test_a_frame_that_shows_nothing_says_so(classifier, pixels, cause):
    assert cause in classifier.classify(Frame(pixels)).reason


def test_blank_frames_do_not_vote_and_no_frames_is_an_error(classifier):
    frames = [*scan_of("pelvis")[:2], *[Frame(np.zeros((96, 128)))] * 5]

    assert classifier.classify_series(frames).region == "pelvis"
    with pytest.raises(InputError, match="at least one"):
        classifier.classify_series([])


def test_a_series_whose_frames_disagree_or_mostly_abstain_is_uncertain():
    sure = [label_of(20 * np.eye(OUTPUTS, dtype="f4")[at] - 10) for at in (0, 2, 4, NO_PATIENT)]

    assert series_label([sure[0], sure[0], sure[1]]).region == "head"
    assert series_label(sure[:3]).region is None
    assert series_label([sure[0], sure[3], sure[3]]).reason == SHOWS_NO_PATIENT


def test_the_heat_differs_by_region_and_peaks_at_one(classifier):
    frame = scan_of("thorax")[0]

    thorax, pelvis = (classifier.explain(frame, ProjectionRegion(r)) for r in ("thorax", "pelvis"))

    assert (thorax.heat.min() >= 0, thorax.heat.max()) == (True, 1)
    assert thorax.heat.mean() > pelvis.heat.mean()
