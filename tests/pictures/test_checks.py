import io

import numpy as np
import pytest
from PIL import Image

from isowatch.checks.images import ImageMeasurement, judge_alignment
from isowatch.geometry.rigid import rigid
from isowatch.pictures import checks as pictures
from isowatch.simulate.fraction_images import Day
from tests.support.images import comparison, protocol, scan, spine_plan

DRAWINGS = [
    pictures.draw_alignment,
    pictures.draw_identity,
    pictures.draw_anatomy,
    pictures.draw_site,
]


def drawn(draw, taken, measured):
    judgement = judge_alignment(measured, protocol())
    png = draw(spine_plan().reference, taken.volume, measured, judgement)
    return np.asarray(Image.open(io.BytesIO(png)), float)


def test_a_wrong_match_shows_in_colour_above_our_own_in_grey():
    taken = scan(spine_plan(), Day(gas=False, artefacts=False))
    measured = comparison(spine_plan(), taken).measure(rigid((14, 0, 0)) @ taken.match, protocol())
    page = drawn(pictures.draw_alignment, taken, measured)
    coloured, row = np.abs(page[..., 0] - page[..., 1]) > 60, pictures.PANEL + 62

    assert coloured[-2 * row : -row].sum() > 3 * coloured[-row:].sum()


@pytest.mark.parametrize("draw", DRAWINGS)
def test_each_shows_the_images_whether_or_not_they_could_be_compared(draw):
    taken = scan(spine_plan())
    measured = comparison(spine_plan(), taken).measure(taken.match, protocol())

    for case in (measured, ImageMeasurement(obstacle="Too short \N{SNOWMAN}.")):
        assert (drawn(draw, taken, case)[-pictures.PANEL :] > 70).mean() > 0.05
