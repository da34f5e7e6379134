from dataclasses import replace

import numpy as np
import pytest

from isowatch.diaphragm.dome import SIDES
from isowatch.diaphragm.scan import track_scan
from isowatch.diaphragm.segmenter import Segmenter
from isowatch.diaphragm.shroud import shroud_column, shroud_signal_mm
from isowatch.diaphragm.tracker import Tracker
from isowatch.diaphragm.view import View
from isowatch.errors import InputError
from isowatch.geometry.projection import Frame
from isowatch.simulate.detector import Beam
from tests.support import domes


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter()


def assert_near(dome, true, pixel_mm=2.56):
    assert abs(dome.row - true.row) * pixel_mm < 4
    assert abs(dome.column - true.column) * pixel_mm < 20


def test_a_breathing_scan_gives_both_domes_their_masks_and_the_breath(segmenter):
    simulated = domes.breathing_frames()

    scan = track_scan((each.frame for each in simulated), Tracker(segmenter))

    for tracked, truth in zip(scan.frames, simulated, strict=True):
        for side in SIDES:
            assert_near(tracked.dome(side), truth.domes[side].dome)
    ours, true = (
        scan.frames[25].right.mask((160, 160)),
        simulated[25].domes["right"].mask((160, 160)),
    )
    assert (ours & true).sum() / (ours | true).sum() > 0.75
    breathing = scan.trace.breathing()
    assert breathing.amplitude_mm == pytest.approx(16, abs=2)
    assert breathing.period_s == pytest.approx(3, abs=0.2)
    assert not scan.events


@pytest.mark.parametrize("position", ["HFS", "FFS", "HFP", "FFP"])
def test_sides_and_heights_are_the_patients_however_they_lie(segmenter, position):
    (simulated,) = domes.scan(1, position=position, start_deg=10, beam=Beam())

    tracked = Tracker(segmenter).update(simulated.frame)

    for side in SIDES:
        assert_near(tracked.dome(side), simulated.domes[side].dome)
        assert tracked.dome(side).z_mm == pytest.approx(simulated.domes[side].dome.z_mm, abs=3)


def test_a_film_without_geometry_has_apexes_but_no_heights(segmenter):
    (simulated,) = domes.scan(1, start_deg=0, beam=Beam())
    film = np.log(simulated.frame.intensity + 1.0)

    tracked = Tracker(segmenter).update(Frame(film - film.min()))

    assert_near(tracked.right, simulated.domes["right"].dome)
    assert tracked.right.z_mm is None
    assert tracked.right.patient_z_mm is None


@pytest.mark.parametrize("landmark", ["pubic_symphysis_bottom_mm", "skull_vertex_mm"])
def test_a_pelvis_or_a_head_has_no_domes(segmenter, landmark):
    z_mm = getattr(domes.anatomy().landmarks, landmark)
    frames = (each.frame for each in domes.scan(12, z_mm=z_mm, arc_deg=360))

    scan = track_scan(frames, Tracker(segmenter))

    assert not any(frame.right or frame.left or frame.events for frame in scan.frames)


@pytest.mark.parametrize("noise", [0, 5, np.nan])
def test_frames_without_beam_are_predicted_and_then_lost(segmenter, noise):
    frames = [each.frame for each in domes.breathing_frames()[:16]]
    dark = 100 + noise * np.random.default_rng(0).normal(size=(160, 160))
    frames[10:] = [replace(frame, intensity=dark) for frame in frames[10:]]

    scan = track_scan(frames, Tracker(segmenter))

    assert [frame.right.predicted for frame in scan.frames] == [False] * 10 + [True] * 6
    assert [(event.kind, event.index) for event in scan.events] == [("lost", 14)] * 2


def test_an_impossible_pixel_size_is_refused(segmenter):
    frame = domes.breathing_frames()[0].frame
    huge = replace(frame, geometry=replace(frame.geometry, pixel_mm=(400, 400)))

    with pytest.raises(InputError, match="Check its pixel size"):
        segmenter.segment(huge)


def test_the_shroud_baseline_follows_the_breath():
    simulated = domes.breathing_frames()

    signal_mm = shroud_signal_mm(
        [shroud_column(View.of(each.frame)) for each in simulated], remove_still=False
    )

    true_mm = [each.domes["right"].dome.patient_z_mm for each in simulated]
    assert np.corrcoef(signal_mm, true_mm)[0, 1] > 0.9
