"""A delivery's emission image in the beam's plane, above its depth profile and fall-off."""

import textwrap
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageFont

from isowatch.compton.camera import Camera
from isowatch.compton.events import Floats
from isowatch.compton.falloff import FallOff, emission
from isowatch.compton.quality import beam_slice, depth_profile
from isowatch.pictures.drawing import (
    FAINT_INK,
    INK,
    LINE_HEIGHT,
    PAPER,
    WARNING,
    new_page,
    page_png,
)

LEFT, TOP, PANEL_WIDTH, PROFILE_HEIGHT, MOST_IMAGE_HEIGHT = 56, 52, 880, 200, 320
DARK_TO_BRIGHT = np.array([(0, 0, 4), (87, 16, 110), (188, 55, 84), (249, 142, 9), (252, 255, 164)])
IMAGE, FITTED, REFERENCE, BAND = "#bc3754", "#0072b2", "#009e73", "#dcebf5"


def draw_delivery(
    image: Floats,
    camera: Camera,
    fall_off: FallOff | None,
    reference: FallOff | None,
    sentences: Sequence[str],
) -> bytes:
    """A PNG, with the beam running from left to right."""
    grid, entrance_mm = camera.grid, camera.beam.entrance_z_mm
    z_mm = grid.centres_mm(2)
    _, height_mm, length_mm = np.multiply(grid.voxels, grid.spacing_mm)
    height = int(np.clip(PANEL_WIDTH * height_mm / length_mm, 20, MOST_IMAGE_HEIGHT))
    top = TOP + height + 30
    bottom = top + PROFILE_HEIGHT
    lines = [(line, said) for said in sentences for line in textwrap.wrap(said, 125)]
    page, pen = new_page(PANEL_WIDTH + LEFT + 24, bottom + 64 + LINE_HEIGHT * len(lines), PAPER)
    pen.text((LEFT, 16), "Prompt gammas along the beam", INK, ImageFont.load_default(20))
    page.paste(_coloured(beam_slice(image, camera)[::-1, ::-1], height), (LEFT, TOP))
    for y_mm, row in ((grid.centres_mm(1)[-1], TOP + 6), (grid.centres_mm(1)[0], TOP + height - 6)):
        pen.text((LEFT - 6, row), f"{y_mm:.0f}", FAINT_INK, anchor="rm")

    pen.text((LEFT - 6, TOP + height / 2), "y (mm)", FAINT_INK, anchor="rm")

    def column(at_mm: float) -> float:
        share = 0.5 - (at_mm - grid.centre_mm[2]) / length_mm
        return LEFT + PANEL_WIDTH * min(max(float(share), 0), 1)

    def curve(values: np.ndarray, colour: str) -> None:
        rows = bottom - 0.92 * PROFILE_HEIGHT * values / (values.max() or 1)
        pen.line(list(zip(map(column, z_mm), rows.tolist(), strict=True)), colour, 2)

    legend = [("back-projection", IMAGE)]
    if fall_off:
        near_mm, far_mm = (fall_off.z_mm + side * fall_off.uncertainty_mm for side in (1, -1))
        pen.rectangle((column(near_mm), top, column(far_mm), bottom), BAND)
        pen.line((column(fall_off.z_mm), TOP, column(fall_off.z_mm), TOP + height), "white")
        key = "The white line is the range, and the blue band one standard deviation either way."
        pen.text((LEFT, top - 22), key, FAINT_INK)
    for name, colour, fitted in (
        ("reference", REFERENCE, reference),
        ("fitted emission", FITTED, fall_off),
    ):
        if fitted:
            curve(emission(z_mm, fitted.z_mm, fitted.entrance_z_mm), colour)
            legend.append((name, colour))
    curve(depth_profile(image, camera), IMAGE)
    pen.rectangle((LEFT, top, LEFT + PANEL_WIDTH, bottom), outline=FAINT_INK)
    for index, (name, colour) in enumerate(legend):
        pen.text(
            (LEFT + PANEL_WIDTH - 10, top + 8 + index * LINE_HEIGHT), name, colour, anchor="ra"
        )
    step_mm = next((step for step in (5, 10, 20, 50, 100) if length_mm / step < 13), 500)
    first_mm = np.ceil((entrance_mm - z_mm[-1]) / step_mm) * step_mm
    for depth_mm in np.arange(first_mm, entrance_mm - z_mm[0], step_mm):
        across = column(entrance_mm - depth_mm)
        pen.line((across, bottom, across, bottom + 4), FAINT_INK)
        pen.text((across, bottom + 7), f"{round(depth_mm)}", FAINT_INK, anchor="ma")
    pen.text((LEFT + PANEL_WIDTH / 2, bottom + 26), "depth (mm)", FAINT_INK, anchor="ma")
    for index, (line, said) in enumerate(lines):
        colour = WARNING if said.startswith("Uncertain") else INK
        pen.text((LEFT, bottom + 52 + index * LINE_HEIGHT), line, colour)
    return page_png(page)


def _coloured(plane: Floats, height: int) -> Image.Image:
    share, steps = plane / (plane.max() or 1), np.linspace(0, 1, len(DARK_TO_BRIGHT))
    colours = np.dstack([np.interp(share, steps, channel) for channel in DARK_TO_BRIGHT.T])
    picture = Image.fromarray(colours.astype(np.uint8))
    return picture.resize((PANEL_WIDTH, height), Image.Resampling.BILINEAR)
