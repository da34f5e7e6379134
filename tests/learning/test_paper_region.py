import numpy as np
import pytest

from isowatch.geometry.volume import Volume
from isowatch.learning.paper_region import coronal_slices


def block_with_a_rod():
    """A block 120 mm wide and 90 mm long, off centre, with a bone in its upper half."""
    hu = np.full((60, 100, 150), -1000, np.int16)
    hu[5:50, 20:70, 10:70] = 0
    hu[28:50, 38:42, 35:45] = 1000
    return hu


def slices_of(hu, offsets=(0,)):
    return coronal_slices(Volume(hu, (2, 2, 2), (0, 0, 0)), offsets)


def test_the_slice_is_resampled_centred_and_head_up():
    (image,) = slices_of(block_with_a_rod())

    rows, columns = np.nonzero(image > image.min() + 0.5)
    assert image.shape == (150, 400)
    assert (np.ptp(rows), np.ptp(columns)) == pytest.approx((90 / 1.5, 120), abs=2)
    assert (rows.mean(), columns.mean()) == pytest.approx((75, 200), abs=1)
    assert np.nonzero(image == image.max())[0].max() < 76


def test_only_the_brightest_slice_shows_the_bone():
    brightest, *neighbours = slices_of(block_with_a_rod(), (0, -10, 10))

    assert all(brightest.max() > 2 * neighbour.max() for neighbour in neighbours)


def test_a_dense_couch_is_not_taken_for_the_brightest_slice():
    with_couch = block_with_a_rod()
    with_couch[:, 90:92] = 400

    np.testing.assert_array_equal(slices_of(with_couch), slices_of(block_with_a_rod()))


def test_the_densenet_and_the_svm_classify_slices():
    pytest.importorskip("keras")
    from isowatch.learning.paper_region_models import NARROW, build_densenet, fit_svm

    classes = np.arange(24) % 4
    slices = np.random.default_rng(0).normal(size=(24, 150, 400))
    for image, number in zip(slices, classes, strict=True):
        image[:, 100 * number : 100 * number + 100] += 1

    svm = fit_svm(slices[:16], classes[:16], slices[16:20], classes[16:20])

    assert svm.predict(slices[20:]).tolist() == [0, 1, 2, 3]
    assert build_densenet(NARROW).output_shape == (None, 4)
