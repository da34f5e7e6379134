from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from isowatch.checks.protocol import Matched
from isowatch.geometry.anatomy import Region
from isowatch.geometry.rigid import carry, invert
from isowatch.simulate.fraction_images import Day
from tests.support.images import plan, scan, spine_plan

CLEAN = Day((4, -3, 6), (2, -2, 1), deformation_mm=0, gas=False, artefacts=False)


def test_the_match_carries_the_scan_onto_the_plan():
    of = spine_plan()
    taken = scan(of, CLEAN, isocentre_mm=(100, -50, 20), off_centre_mm=(20, 0, -10))
    points_mm = of.target_mm + np.random.default_rng(0).uniform(-40, 40, (2000, 3))
    planned = of.reference.volume.at(points_mm, -1000)
    scanned = taken.volume.at(carry(invert(taken.match), points_mm), -1000)

    assert np.corrcoef(planned, scanned)[0, 1] > 0.95
    assert carry(invert(taken.match), of.reference.isocentre_mm) == pytest.approx((104, -53, 26))


def test_markers_move_with_the_soft_tissue_and_the_match_follows_them():
    of = plan(Region.PELVIS, Matched.MARKERS)
    taken = scan(of, replace(CLEAN, soft_tissue_mm=(0, 0, 9)))
    expected_mm = carry(invert(taken.match), of.reference.markers_mm)
    on_bone_mm = carry(invert(taken.bone_match), of.reference.markers_mm)

    assert taken.volume.at(expected_mm, -1000).mean() > 300 > taken.volume.at(on_bone_mm, 0).max()
    assert np.linalg.norm((expected_mm - on_bone_mm).mean(axis=0)) == pytest.approx(9, abs=1.5)


def test_weight_loss_takes_that_much_off_the_skin():
    def depth_mm(loss_mm):
        volume = scan(spine_plan(), replace(CLEAN, weight_loss_mm=loss_mm)).volume
        front = ndimage.binary_opening(volume.hu[22] > -500).argmax(axis=0)
        return front[48:68].mean() * volume.spacing_mm[1]

    assert depth_mm(10) - depth_mm(0) == pytest.approx(10, abs=2.5)
