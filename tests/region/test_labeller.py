import io
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageColor

from isowatch.formats.volumes import read_volumes
from isowatch.geometry.anatomy import Region
from isowatch.geometry.volume import Volume
from isowatch.pictures.region import REGION_COLOURS, draw_region
from isowatch.region import label_region
from isowatch.simulate.cbct import ScanSource, simulate_cbct
from isowatch.simulate.phantom import make_patient
from isowatch.simulate.qa_phantoms import make_qa_phantom


@pytest.fixture(scope="module")
def patient():
    return make_patient(np.random.default_rng(31), 3.0)


def crop(volume, from_z_mm, to_z_mm):
    kept = (volume.z_mm >= from_z_mm) & (volume.z_mm <= to_z_mm)
    return Volume(volume.hu[kept], volume.spacing_mm, (*volume.origin_mm[:2], volume.z_mm[kept][0]))


@pytest.mark.parametrize("geometry", ["varian_spotlight", "elekta_medium"])
def test_each_region_is_found_in_a_cbct(patient, geometry):
    marks, source = patient.landmarks, ScanSource.prepare(patient)
    heights_mm = {
        Region.HEAD_NECK: marks.skull_base_mm,
        Region.THORAX_ABDOMEN: marks.right_dome_mm + 30,
        Region.PELVIS: 110,
        Region.EXTREMITY: -350,
    }
    rng = np.random.default_rng(0)
    for region, z_mm in heights_mm.items():
        scan = simulate_cbct(source, rng, geometry=geometry, isocentre_mm=(0, 0, z_mm), voxel_mm=3)

        label = label_region(scan.volume)

        assert label.region == region
        assert label.probabilities[region] > 0.9
        assert sum(label.probabilities.values()) == pytest.approx(1)


def test_a_long_ct_gets_every_region_with_its_limits(patient):
    marks = patient.landmarks

    label = label_region(crop(patient.volume, -100, marks.skull_base_mm + 40))

    assert label.region == Region.THORAX_ABDOMEN
    assert label.also_shows == (Region.PELVIS, Region.HEAD_NECK, Region.EXTREMITY)
    limits_mm = [span.to_z_mm for span in label.spans[:-1]]
    assert limits_mm == pytest.approx([0, marks.l2_l3_mm, marks.c7_t1_mm], abs=20)


def test_a_scan_split_evenly_is_less_sure_than_one_of_a_single_region(patient):
    limit_mm = patient.landmarks.l2_l3_mm

    split, single = (
        label_region(crop(patient.volume, limit_mm + low_mm, limit_mm + low_mm + 160))
        for low_mm in (-80, 60)
    )

    assert {split.region, *split.also_shows} == {Region.PELVIS, Region.THORAX_ABDOMEN}
    assert max(split.probabilities.values()) < 0.95 < single.probabilities[Region.THORAX_ABDOMEN]
    assert single.also_shows == ()


@pytest.mark.parametrize("seed", range(100, 108))
def test_a_qa_phantom_is_uncertain(seed):
    label = label_region(make_qa_phantom(np.random.default_rng(seed), 3.0))

    assert (label.region, label.spans) == (None, ())


@pytest.mark.parametrize(
    ("mean_hu", "sigma_hu", "reason"),
    [
        (-1000, 0, "no body"),
        (-980, 30, "no body"),
        (0, 0, "not look like a patient"),
        (0, 500, "not look like a patient"),
        (3000, 0, "not look like a patient"),
    ],
)
def test_air_and_noise_are_uncertain(mean_hu, sigma_hu, reason):
    hu = np.random.default_rng(0).normal(mean_hu, sigma_hu, (60, 128, 128)).astype(np.int16)

    label = label_region(Volume(hu, (2, 2, 2), (0, 0, 0)))

    assert label.region is None
    assert reason in label.reason


def test_a_few_slices_are_too_little_to_label(patient):
    assert "a label needs 20 mm" in label_region(crop(patient.volume, 400, 410)).reason


@pytest.mark.parametrize(
    ("path", "region"),
    [
        ("pancreas_patient/cbct1.zip", Region.THORAX_ABDOMEN),
        ("truebeam_catphan", None),
        ("obi_isocube", None),
        ("xvi_catphan", None),
    ],
)
def test_real_cbcts(public_data, path, region):
    (volume,) = read_volumes(public_data / "vendor" / path)

    assert label_region(volume).region == region


def test_the_picture_marks_the_upper_region_above_the_lower(patient):
    volume = crop(patient.volume, 100, 420)

    picture = np.array(Image.open(io.BytesIO(draw_region(volume, label_region(volume)))))

    chest, pelvis = (
        np.nonzero((picture[80:] == ImageColor.getrgb(REGION_COLOURS[region])).all(axis=-1))[0]
        for region in (Region.THORAX_ABDOMEN, Region.PELVIS)
    )
    assert np.median(chest) < np.median(pelvis)


def test_an_empty_scan_still_gets_a_picture():
    air = Volume(np.full((1, 8, 8), -1000, np.int16), (1, 1, 1), (0, 0, 0))

    assert Image.open(io.BytesIO(draw_region(air, label_region(air)))).format == "PNG"


def test_labelling_needs_no_tensorflow():
    code = (
        "import sys, numpy; sys.modules['keras'] = sys.modules['tensorflow'] = None\n"
        "from isowatch.region import Volume, label_region\n"
        "print(label_region(Volume(numpy.zeros((9, 40, 40), 'i2'), (4, 4, 4), (0, 0, 0))).reason)"
    )

    assert b"patient" in subprocess.check_output([sys.executable, "-c", code])
