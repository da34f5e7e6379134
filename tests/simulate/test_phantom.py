from dataclasses import astuple

import numpy as np
import pytest
from scipy import ndimage

from isowatch.errors import InputError
from isowatch.simulate.phantom import make_patient
from isowatch.simulate.qa_phantoms import make_qa_phantom

BONE_HU = 250


@pytest.fixture(scope="module", params=[1, 3, 4], ids=["adult", "child", "heavy"])
def patient(request):
    return make_patient(np.random.default_rng(request.param))


def near_the_midline(volume, half_width_mm):
    return volume.hu[:, :, np.abs(volume.x_mm) < half_width_mm]


def test_a_seed_gives_one_patient():
    first, second = (make_patient(np.random.default_rng(7), 8.0) for _ in range(2))

    np.testing.assert_array_equal(first.volume.hu, second.volume.hu)


def test_patients_range_from_child_to_heavy_adult_with_arms_up_or_down():
    patients = [make_patient(np.random.default_rng(seed), 8.0) for seed in range(30)]

    heights_mm = [p.landmarks.skull_vertex_mm - p.volume.z_mm[0] for p in patients]
    weights_kg = [np.sum(p.volume.hu + 1000.0) * 8.0**3 / 1e9 for p in patients]
    bmis = np.array(weights_kg) / (np.array(heights_mm) / 1000) ** 2
    arms_up = [p.volume.z_mm[-1] > p.landmarks.skull_vertex_mm + 100 for p in patients]
    assert min(heights_mm) < 1400 < 1800 < max(heights_mm) < 2050
    assert 12 < min(bmis) < 18 < 27 < max(bmis) < 50
    assert 5 < sum(arms_up) < 25


def test_the_patient_is_whole_with_air_all_round(patient):
    hu = patient.volume.hu

    assert all(hu.take([0, -1], axis).max() == -1000 for axis in range(3))


def test_landmarks_fall_from_head_to_pelvis(patient):
    heights_mm = astuple(patient.landmarks)

    assert sorted(heights_mm, reverse=True) == list(heights_mm)


def test_the_vertex_is_the_top_of_the_skull(patient):
    volume, vertex_mm = patient.volume, patient.landmarks.skull_vertex_mm
    bone_mm = volume.z_mm[near_the_midline(volume, 12).max(axis=(1, 2)) > BONE_HU]

    assert bone_mm[bone_mm < vertex_mm + 40].max() == pytest.approx(vertex_mm, abs=3)


def test_the_symphysis_is_the_lowest_bone_on_the_midline(patient):
    volume = patient.volume
    is_bone = near_the_midline(volume, 12).max(axis=1) > BONE_HU

    lowest_mm = np.median(volume.z_mm[is_bone.argmax(axis=0)])

    assert lowest_mm == pytest.approx(patient.landmarks.pubic_symphysis_bottom_mm, abs=4)


@pytest.mark.parametrize(("side", "name"), [(-1, "right_dome_mm"), (1, "left_dome_mm")])
def test_a_dome_is_where_the_lung_meets_the_abdomen(patient, side, name):
    volume, dome_mm = patient.volume, getattr(patient.landmarks, name)
    size = patient.landmarks.c7_t1_mm / 614
    column = volume.hu[:, np.abs(volume.y_mm) < 12][
        :, :, np.abs(volume.x_mm - side * 72 * size) < 6
    ]
    is_lung = np.quantile(column, 0.25, axis=(1, 2)) < -500

    lowest_lung_mm = volume.z_mm[is_lung & (volume.z_mm > dome_mm - 20)].min()

    assert lowest_lung_mm == pytest.approx(dome_mm, abs=5)


def test_fourteen_vertebrae_lie_between_c7_t1_and_l2_l3():
    patient = make_patient(np.random.default_rng(1))
    volume, landmarks = patient.volume, patient.landmarks
    between = (volume.z_mm > landmarks.l2_l3_mm) & (volume.z_mm < landmarks.c7_t1_mm)
    bone = volume.hu[between][:, :, np.abs(volume.x_mm).argmin()] > 200
    behind_the_sternum = ndimage.binary_fill_holes(bone) & (volume.y_mm > -25)

    # A body is the first bone behind the sternum; at a disc, the first is the arch, farther back.
    front_mm = volume.y_mm[behind_the_sternum.argmax(axis=1)]
    front_mm[~behind_the_sternum.any(axis=1)] = np.inf
    is_body = front_mm < ndimage.minimum_filter1d(front_mm, 7) + 10

    assert ndimage.label(is_body)[1] == 14


@pytest.mark.parametrize("spacing_mm", [0.1, float("nan")])
def test_a_spacing_that_would_fill_the_memory_is_refused(spacing_mm):
    with pytest.raises(InputError, match="from 1 to 10 mm"):
        make_patient(np.random.default_rng(0), spacing_mm)


def test_qa_objects_vary_in_size_and_lie_round_the_origin():
    objects = [make_qa_phantom(np.random.default_rng(seed), 4.0) for seed in range(40)]

    litres = [np.sum(qa.hu > -500) * 4.0**3 / 1e6 for qa in objects]
    assert 0 < min(litres) < 0.5 < 10 < max(litres)
    assert all(axis[0] < 0 < axis[-1] for qa in objects for axis in (qa.x_mm, qa.y_mm, qa.z_mm))
