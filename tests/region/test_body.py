import numpy as np
import pytest

from isowatch.errors import InputError
from isowatch.geometry.volume import Volume
from isowatch.region.body import threshold_body
from isowatch.region.slabs import cut_slabs

Y_MM, X_MM = np.mgrid[-200:200:2, -200:200:2]
TRUNK = np.hypot(X_MM / 150, Y_MM / 100) < 1


def stack(plane, slices=20):
    return Volume(np.tile(plane.astype(np.int16), (slices, 1, 1)), (2, 2, 4), (-200, -200, 0))


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@pytest.mark.parametrize("tissue_hu", [40, -350, 300])
def test_the_body_holds_the_lungs_and_not_the_couch_whatever_its_hu(tissue_hu):
    plane = np.where(TRUNK, tissue_hu, -1000)
    plane[np.hypot(np.abs(X_MM) - 60, Y_MM) < 45] = -850
    plane[(Y_MM > 100) & (Y_MM < 106)] = 200

    assert dice(threshold_body(stack(plane))[10], TRUNK) > 0.98


def test_both_legs_are_body():
    legs = np.hypot(np.abs(X_MM) - 90, Y_MM) < np.where(X_MM > 0, 60, 30)

    assert dice(threshold_body(stack(np.where(legs, 30, -1000)))[10], legs) > 0.96


def test_slabs_leave_out_blank_ends_and_ignore_the_padding_value():
    volume, padded = stack(np.where(TRUNK, 0, -1000), 40), stack(np.where(TRUNK, 0, -3024), 40)
    volume.hu[:10] = padded.hu[:10] = -1000

    slabs = cut_slabs(volume)

    assert (slabs.from_z_mm, slabs.to_z_mm) == (38, 158)
    assert np.array_equal(slabs.levels, cut_slabs(padded).levels)


def test_a_contour_is_used_only_where_it_fits():
    volume = stack(np.where(TRUNK | (np.hypot(X_MM - 175, Y_MM) < 22), 0, -1000))
    contour = np.tile(TRUNK, (20, 1, 1))
    contour[10:] = False

    areas = np.count_nonzero(cut_slabs(volume, contour).levels > 50, axis=(1, 2)) * 16

    assert areas[0] == pytest.approx(np.pi * 150 * 100, rel=0.015)
    assert areas[-1] - areas[0] == pytest.approx(np.pi * 22**2, rel=0.25)


def test_a_spacing_in_the_wrong_unit_is_refused():
    with pytest.raises(InputError, match="Check its spacing"):
        threshold_body(Volume(np.zeros((9, 512, 512), np.int16), (900, 900, 2000), (0, 0, 0)))
