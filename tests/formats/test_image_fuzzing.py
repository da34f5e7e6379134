"""CT, NIfTI, structure sets and zips: what is written reads back, and damage gets a sentence."""

import struct
import zipfile
from contextlib import suppress
from copy import deepcopy
from functools import cache
from io import BytesIO

import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import example, given
from hypothesis import strategies as st

from isowatch.errors import InputError
from isowatch.formats.ct_scan import read_ct_series
from isowatch.formats.dicom import read_dicom
from isowatch.formats.files import FoundFile, find_files
from isowatch.formats.outputs import encode
from isowatch.formats.structures import (
    read_body_contours,
    read_isocentres,
    read_markers,
    read_targets,
)
from isowatch.formats.volumes import read_volumes
from isowatch.geometry.contours import fill_contours
from isowatch.geometry.volume import Volume
from tests.support import scans
from tests.support.seeded import damaged, give_odd_values, seeded

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning"),
    pytest.mark.usefixtures("as_tolerant_as_the_node"),
]

VOLUME = Volume(np.arange(60, dtype=np.int16).reshape(3, 4, 5), (2.0, 3.0, 4.0), (5.0, -6.0, 7.0))
SQUARE = np.array([[0.0, 0, 0], [20, 0, 0], [20, 20, 0], [0, 20, 0]])
randoms = st.randoms(use_true_random=True)


def with_fixed_uids(dataset):
    """Damage falls by position, so each run must have the same bytes."""
    for element in dataset.iterall():
        if element.VR == "UI" and "Class" not in element.keyword:
            element.value = "1.2"
    return dataset


@cache
def slices():
    images = scans.images_of(VOLUME)
    images[-1].add_new("PixelPaddingValue", "US", 0)
    return [with_fixed_uids(image) for image in images]


@cache
def ct_objects():
    return slices()[-1], with_fixed_uids(scans.enhanced(slices()))


def structure_set(outlines, kinds=("EXTERNAL", "PTV", "MARKER", "ISOCENTER")):
    dataset = scans.structure_set(outlines, "1.2")
    for name in ("StructureSetROI", "ROIContour", "RTROIObservations"):
        (template,) = [
            item
            for item in dataset[f"{name}Sequence"]
            if 7 in (item.get("ROINumber"), item.get("ReferencedROINumber"))
        ]
        dataset[f"{name}Sequence"].value = [deepcopy(template) for _ in kinds]
    for number, kind in enumerate(kinds):
        dataset.StructureSetROISequence[number].ROINumber = number
        dataset.ROIContourSequence[number].ReferencedROINumber = number
        dataset.RTROIObservationsSequence[number].update(
            {"ReferencedROINumber": number, "RTROIInterpretedType": kind}
        )
    return with_fixed_uids(dataset)


def spoilt(datasets):
    """The bytes of one of these, with damaged bytes or with odd values."""

    def with_odd_values(dataset, rng):
        give_odd_values(dataset := deepcopy(dataset), rng, 3)
        return encode(dataset)

    chosen = st.deferred(lambda: st.sampled_from(datasets()))
    return chosen.map(encode).flatmap(damaged) | st.builds(with_odd_values, chosen, randoms)


@seeded(30)
@given(st.permutations([0, 1, 2]), st.tuples(*[st.sampled_from([1, -1])] * 3), randoms)
def test_slices_cut_along_any_axis_give_the_same_volume(saved, order, signs, rng):
    grid = np.meshgrid(VOLUME.z_mm, VOLUME.y_mm, VOLUME.x_mm, indexing="ij")
    flips = tuple(slice(None, None, sign) for sign in signs)
    places_mm = np.stack(grid[::-1], axis=-1).transpose(*order, 3)[flips]
    paths = []
    for at, (hu, plane_mm) in enumerate(
        zip(VOLUME.hu.transpose(order)[flips], places_mm, strict=True)
    ):
        steps_mm = np.array([plane_mm[0, 1], plane_mm[1, 0]]) - plane_mm[0, 0]
        lengths_mm = np.linalg.norm(steps_mm, axis=1)
        image = deepcopy(slices()[0])
        image.Rows, image.Columns = hu.shape
        image.PixelData = (hu - int(image.RescaleIntercept)).astype("<i2").tobytes()
        image.ImagePositionPatient = plane_mm[0, 0].tolist()
        image.ImageOrientationPatient = (steps_mm / lengths_mm[:, None]).ravel().tolist()
        image.PixelSpacing, image.SliceThickness = lengths_mm[::-1].tolist(), None
        paths.append(saved(encode(image), str(at)))

    (scan,) = read_ct_series(rng.sample(paths, len(paths)))

    np.testing.assert_array_equal(scan.volume.hu, VOLUME.hu)
    assert (scan.volume.spacing_mm, scan.volume.origin_mm) == (VOLUME.spacing_mm, VOLUME.origin_mm)
    assert not scan.faults


@seeded(120)
@given(spoilt(ct_objects), st.integers(0, 2))
def test_a_damaged_ct_gives_a_volume_or_a_sentence(saved, content, others):
    sound = [saved(encode(image), str(at)) for at, image in enumerate(slices()[:others])]

    with suppress(InputError):
        for scan in read_ct_series([*sound, saved(content)]):
            assert np.isfinite([*scan.volume.spacing_mm, *scan.volume.origin_mm]).all()
            assert scan.volume.hu.size < 10**6


def test_a_slice_far_from_the_others_is_refused_before_the_gap_is_filled(saved):
    def beside_the_first(position_mm):
        first, stray = deepcopy(slices()[:2])
        stray.ImagePositionPatient = position_mm
        return read_ct_series([saved(encode(first), "a"), saved(encode(stray), "b")])

    assert "not plausible" in beside_the_first([1e308, -1e308, 11])[0].faults[0]
    with pytest.raises(InputError, match="too far apart"):
        beside_the_first([5, -6, 4000])
    with pytest.raises(InputError, match="larger than the limit"):
        beside_the_first([9e4, 9e4, 11])


@pytest.fixture
def nifti(tmp_path):
    sitk.WriteImage(VOLUME.to_image(), tmp_path / "a.nii")
    return (tmp_path / "a.nii").read_bytes()


def test_a_nifti_is_refused_by_the_size_that_it_claims_and_when_it_is_cut_short(saved, nifti):
    huge = nifti[:42] + struct.pack("<3h", 3000, 3000, 3000) + nifti[48:]

    for content, cause in ((huge, "larger than the limit"), (nifti[:-20], "truncated")):
        with pytest.raises(InputError, match=cause):
            read_volumes(saved(content, "b.nii"))


@seeded(60)
@given(st.data())
def test_a_damaged_nifti_gives_a_volume_or_a_sentence(saved, nifti, data):
    with suppress(InputError):
        (volume,) = read_volumes(saved(data.draw(damaged(nifti)), "b.nii"))
        assert np.isfinite([*volume.spacing_mm, *volume.origin_mm]).all()


@seeded(15)
@given(st.lists(st.tuples(*[st.integers(-99999, 99999)] * 3), min_size=3, max_size=9))
def test_any_contour_comes_back(saved, hundredths):
    outline = np.array(hundredths) / 100
    dataset = read_dicom(saved(encode(structure_set([outline]))))

    np.testing.assert_array_equal(read_body_contours(dataset), [outline])
    np.testing.assert_array_equal(read_targets(dataset)[0].contours_mm, [outline])
    assert read_isocentres(dataset)[0].position_mm == pytest.approx(outline.mean(axis=0))


@seeded(80)
@given(spoilt(cache(lambda: [structure_set([SQUARE, np.add(SQUARE, (0, 0, 3))])])))
def test_a_damaged_structure_set_gives_contours_or_a_sentence(saved, content):
    def read_body(dataset):
        return fill_contours(read_body_contours(dataset), VOLUME, np.eye(4))

    for read in (read_targets, read_markers, read_isocentres, read_body):
        with suppress(InputError):
            read(read_dicom(saved(content)))


def test_a_body_contour_of_impossible_bulk_is_refused():
    outlines = [SQUARE * 100 + (0, 0, z_mm) for z_mm in (0, 0.5, 1, 2000)]

    with pytest.raises(InputError, match="larger than any patient"):
        fill_contours(outlines, VOLUME, np.eye(4))


def zipped(method):
    with zipfile.ZipFile(content := BytesIO(), "w") as archive:
        for name in ("a/one", "two"):
            archive.writestr(zipfile.ZipInfo(name), name[-3:] * 50, method)
    return content.getvalue()


@seeded(100)
@given(st.sampled_from([0, 8, 12, 14]).map(zipped).flatmap(damaged))
@example(zipped(0).replace(b"a/one", b"\0/one"))
def test_a_damaged_zip_gives_true_files_or_a_sentence(saved, tmp_path, content):
    for found in find_files([saved(content, "a.zip")], tmp_path):
        if isinstance(found, FoundFile):
            assert found.path.read_bytes() in (b"one" * 50, b"two" * 50)
        else:
            assert found.reason
