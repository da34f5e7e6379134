import subprocess
from datetime import UTC, datetime

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk

from isowatch.errors import InputError
from isowatch.geometry.volume import Volume
from isowatch.simulate.dicom_series import AXIS_SIGNS, SCANNERS, ct_series

VOLUME = Volume(
    np.random.default_rng(0).integers(-1000, 3000, (4, 6, 8), dtype=np.int16),
    spacing_mm=(1 / 3, 1.25, 2.0),
    origin_mm=(-10.0, 20.0, -300.0),
)


def series(volume=VOLUME, **options):
    acquired_at = datetime(2027, 1, 4, 9, 30, tzinfo=UTC)
    return ct_series(
        volume, patient_id="S1", patient_name="Šimulated^山田", acquired_at=acquired_at, **options
    )


def save(images, folder):
    paths = [folder / f"{image.InstanceNumber}.dcm" for image in images]
    for image, path in zip(images, paths, strict=True):
        image.save_as(path)
    return paths


@pytest.mark.parametrize("position", AXIS_SIGNS)
@pytest.mark.parametrize("scanner", SCANNERS)
def test_another_reader_finds_every_voxel_where_it_was(scanner, position, tmp_path):
    save(series(scanner=scanner, patient_position=position), tmp_path)

    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(tmp_path)))
    read = Volume.from_image(image)

    np.testing.assert_array_equal(read.hu, VOLUME.hu)
    assert read.origin_mm == pytest.approx(VOLUME.origin_mm)
    assert read.spacing_mm == pytest.approx(VOLUME.spacing_mm)


@pytest.mark.parametrize("scanner", SCANNERS)
def test_dciodvfy_finds_no_error(scanner, program, tmp_path):
    path = save(series(scanner=scanner), tmp_path)[0]

    verdict = subprocess.run([program("dciodvfy"), path], capture_output=True, check=False).stderr

    assert b"CTImage" in verdict
    assert b"Error" not in verdict


def test_a_prone_patient_is_stored_back_up():
    front_is_dense = np.zeros((1, 2, 2), np.int16)
    front_is_dense[:, 0] = 500

    (image,) = series(Volume(front_is_dense, (1, 1, 1), (0, 0, 0)), patient_position="HFP")

    assert image.pixel_array[:, 0].tolist() == [1000, 1500]


def test_metal_saturates_a_twelve_bit_scanner():
    metal_and_padding = Volume(np.array([[[7000, -2000]]], np.int16), (1, 1, 1), (0, 0, 0))

    (image,) = series(metal_and_padding, scanner="planning_ct")

    assert image.pixel_array.tolist() == [[4095, 0]]


def test_a_file_keeps_its_name_and_says_that_it_is_simulated(tmp_path):
    image = pydicom.dcmread(save(series(), tmp_path)[0])

    assert image.PatientName == "Šimulated^山田"
    assert "SIMULATED" in image.ImageComments


def test_an_unknown_scanner_is_refused_with_the_choices():
    with pytest.raises(InputError, match="truebeam, obi, xvi"):
        series(scanner="halcyon")
