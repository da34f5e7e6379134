"""Awkward series, each made from a volume that is known."""

import copy
import random

import numpy as np
import pytest
from pydicom import uid

from isowatch.errors import InputError
from isowatch.formats.ct_scan import read_ct_series
from isowatch.geometry.volume import Volume
from tests.support import scans

Z, Y, X = np.indices((20, 12, 16))
RAMP = Volume((40 * Z + 7 * Y + X - 500).astype(np.int16), (1.5, 2.0, 3.0), (-10.0, 5.0, 100.0))


@pytest.fixture
def read(tmp_path):
    return lambda images: read_ct_series(scans.save(images, tmp_path))


def assert_same(volume, expected=RAMP):
    np.testing.assert_array_equal(volume.hu, expected.hu)
    assert volume.spacing_mm == pytest.approx(expected.spacing_mm)
    assert volume.origin_mm == pytest.approx(expected.origin_mm)


@pytest.mark.parametrize("position", ["HFS", "FFS", "HFP", "FFP"])
@pytest.mark.parametrize("scanner", ["truebeam", "obi", "xvi"])
def test_shuffled_slices_of_any_position_and_vendor_give_the_same_volume(read, position, scanner):
    images = scans.images_of(RAMP, patient_position=position, scanner=scanner)
    random.Random(0).shuffle(images)

    (scan,) = read(images)

    assert_same(scan.volume)
    assert scan.faults == ()


def test_a_patient_on_their_side_is_turned_into_patient_axes(read):
    images = scans.images_of(RAMP)
    for image in images:
        image.PixelData = image.pixel_array.T.tobytes()
        image.Rows, image.Columns = image.Columns, image.Rows
        image.PixelSpacing = list(image.PixelSpacing)[::-1]
        image.ImageOrientationPatient = [0, 1, 0, 1, 0, 0]

    assert_same(read(images)[0].volume)


def test_missing_slices_are_counted_and_bridged(read):
    images = scans.images_of(RAMP)

    (scan,) = read(images[:5] + images[8:])

    assert_same(scan.volume)
    assert scan.faults == ("3 of 20 slices are missing or blank.",)


def test_thicker_slices_are_no_gap(read):
    images = scans.images_of(RAMP)
    for image in images[11::2]:
        image.SliceThickness = 6

    (scan,) = read(images[:10] + images[11::2])

    assert_same(scan.volume)
    assert scan.faults == ()


def test_blank_end_slices_are_left_out_of_the_coverage(read):
    hu = np.pad(RAMP.hu, ((2, 1), (0, 0), (0, 0)), constant_values=-1000)

    (scan,) = read(scans.images_of(Volume(hu, RAMP.spacing_mm, (-10.0, 5.0, 94.0))))

    assert_same(scan.volume)
    assert (scan.blank_slices, scan.faults) == (3, ())


def test_duplicates_under_new_uids_count_once(read):
    (scan,) = read(scans.images_of(RAMP) + scans.images_of(RAMP))

    assert_same(scan.volume)
    assert (len(scan.slices), scan.faults) == (20, ())


@pytest.mark.parametrize(
    "mark", ["TemporalPositionIdentifier", "AcquisitionNumber", None, "frames"]
)
def test_the_phases_of_a_4d_scan_stay_apart(read, mark):
    phases = [Volume(RAMP.hu + np.int16(n), RAMP.spacing_mm, RAMP.origin_mm) for n in range(3)]
    images = [image for phase in phases for image in scans.images_of(phase)]
    numbers = [index // 20 + 1 for index in range(60)]
    for index, image in enumerate(images):
        image.InstanceNumber = index + 1
        if mark not in (None, "frames"):
            setattr(image, mark, numbers[index])

    found = read([scans.enhanced(images, numbers)] if mark == "frames" else images[::-1])

    assert [scan.phase for scan in found] == ["1", "2", "3"]
    for scan, phase in zip(found, phases, strict=True):
        assert_same(scan.volume, phase)


def test_slope_and_declared_padding_are_applied(read):
    images = scans.images_of(RAMP)
    for image in images:
        pixels = image.pixel_array * 2
        pixels[0, 0] = 65535
        image.PixelData, image.RescaleSlope = pixels.tobytes(), 0.5
        image.add_new("PixelPaddingValue", "US", 65535)
    expected = RAMP.hu.copy()
    expected[:, 0, 0] = -1000

    np.testing.assert_array_equal(read(images)[0].volume.hu, expected)


def test_files_without_preamble_or_transfer_syntax_are_read(tmp_path):
    for number, image in enumerate(scans.images_of(RAMP)):
        del image.file_meta
        image.preamble = None
        image.save_as(tmp_path / str(number), implicit_vr=True, little_endian=True)

    assert_same(read_ct_series(tmp_path.iterdir())[0].volume)


def test_one_bad_slice_and_a_stray_image_cost_only_themselves(read):
    images = scans.images_of(RAMP)
    stray = copy.deepcopy(images[0])
    stray.SOPInstanceUID, stray.ImageOrientationPatient = uid.generate_uid(), [1, 0, 0, 0, 0, -1]
    images[7].PixelData = b"\0\0"

    (scan,) = read([*images, stray])

    assert_same(scan.volume)
    assert len(scan.faults) == 3


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("keyword", "value", "cause"),
    [
        ("PixelData", None, "no pixel data"),
        ("ImagePositionPatient", None, r"no Image Position \(Patient\)"),
        ("RescaleIntercept", None, "no Rescale Intercept"),
        ("PixelSpacing", [0, 0], "not plausible"),
        ("ImageOrientationPatient", [0] * 6, "perpendicular"),
        ("NumberOfFrames", 10**9, "larger than the limit"),
    ],
)
def test_a_series_that_cannot_be_placed_names_the_cause(read, keyword, value, cause):
    images = scans.images_of(RAMP)
    for image in images:
        delattr(image, keyword) if value is None else setattr(image, keyword, value)

    with pytest.raises(InputError, match=cause):
        read(images)
