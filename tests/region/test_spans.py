import numpy as np
import pytest

from isowatch.geometry.anatomy import Region, RegionSpan
from isowatch.region.spans import REGIONS, dominant_region, order_regions

HEAD, CHEST, PELVIS, LIMB = Region


def spans_of(*opinions):
    """From 8 mm slabs that each give one region 97%."""
    scores = np.log([[0.97 if r == opinion else 0.01 for r in REGIONS] for opinion in opinions])
    return order_regions(scores, 100, 100 + 8 * len(opinions))


def test_a_limit_falls_between_the_slabs_that_disagree():
    lower, upper = spans_of(*[PELVIS] * 5, *[CHEST] * 15)

    assert (lower.region, lower.from_z_mm) == (PELVIS, 100)
    assert (upper.region, upper.to_z_mm) == (CHEST, 260)
    assert lower.to_z_mm == upper.from_z_mm == pytest.approx(140, abs=1)


def test_odd_slabs_cannot_put_a_head_inside_a_pelvis():
    assert spans_of(*[PELVIS] * 8, HEAD, HEAD, *[PELVIS] * 8) == (RegionSpan(PELVIS, 100, 244),)


def test_a_pelvis_cannot_lie_above_a_chest():
    assert [span.region for span in spans_of(*[CHEST] * 15, *[PELVIS] * 5)] == [CHEST]


@pytest.mark.parametrize("seed", range(20))
def test_no_region_between_two_others_is_shorter_than_a_newborn_s(seed):
    rng = np.random.default_rng(seed)
    opinions = np.repeat([LIMB, PELVIS, CHEST, HEAD], rng.integers(1, 16, 4))

    spans = spans_of(*opinions)

    assert all(span.to_z_mm - span.from_z_mm >= 70 for span in spans[1:-1])
    assert (spans[0].from_z_mm, spans[-1].to_z_mm) == (100, 100 + 8 * len(opinions))


def test_legs_and_raised_arms_add_up_to_the_dominant_region():
    spans = spans_of(*[LIMB] * 12, *[PELVIS] * 15, *[CHEST] * 20, *[HEAD] * 15, *[LIMB] * 12)

    assert [span.region for span in spans] == [LIMB, PELVIS, CHEST, HEAD, LIMB]
    assert dominant_region(spans) == LIMB
