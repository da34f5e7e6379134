"""A field's range map with its deviating areas, beside its spots in the order of delivery."""

import textwrap

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from isowatch.pgt.data import Floats
from isowatch.pgt.field import FieldShifts
from isowatch.pgt.maps import PIXEL_MM, RangeMap
from isowatch.pictures.drawing import (
    FAINT_INK,
    INK,
    LINE_HEIGHT,
    PAPER,
    WARNING,
    new_page,
    page_png,
    ticks,
)

WIDTH, TOP, SIDE = 960, 84, 360  # each panel is SIDE square
MAP_LEFT, SCALE_LEFT, SPOTS_LEFT = 56, 432, 572
EMPTY = "#d9dde1"
SHORT_TO_DEEP = np.array(
    [(5, 48, 97), (67, 147, 195), (247, 247, 247), (214, 96, 77), (103, 0, 31)]
)
LIMITS_MM = (10, 20, 40, 80)


def draw_field(field: FieldShifts) -> bytes:
    """A PNG. Pillow draws it, in a tenth of the time that importing Matplotlib takes."""
    notes = [(line, INK) for line in field.summary()]
    notes += [(f"Uncertain: {doubt}", WARNING) for doubt in field.doubts]
    lines = [(line, colour) for note, colour in notes for line in textwrap.wrap(note, 125)]
    notes_top = TOP + SIDE + 56 if field.map else TOP
    page, pen = new_page(WIDTH, notes_top + LINE_HEIGHT * (len(lines) + 1), PAPER)
    title = f"Range shift of {field.name[:35]} from {(field.reference or 'the calibration')[:35]}"
    pen.text((MAP_LEFT, 16), " ".join(title.split()), INK, ImageFont.load_default(20))
    if field.map:
        largest_mm = np.nanmax(np.abs(field.map.shift_mm))
        limit_mm = next((limit for limit in LIMITS_MM if limit >= largest_mm), LIMITS_MM[-1])
        _draw_map(page, pen, field, field.map, limit_mm)
        _draw_scale(page, pen, limit_mm)
        _draw_spots(pen, field)
    for index, (line, colour) in enumerate(lines):
        pen.text((MAP_LEFT, notes_top + index * LINE_HEIGHT), line, colour)
    return page_png(page)


def _colours(share: Floats) -> NDArray[np.uint8]:
    steps = np.linspace(-1, 1, len(SHORT_TO_DEEP))
    channels = [np.interp(np.nan_to_num(share), steps, channel) for channel in SHORT_TO_DEEP.T]
    return np.stack([*channels, 255 * np.isfinite(share)], axis=-1).astype(np.uint8)


def _draw_map(
    page: Image.Image,
    pen: ImageDraw.ImageDraw,
    field: FieldShifts,
    found: RangeMap,
    limit_mm: float,
) -> None:
    size_mm = np.array(found.shift_mm.shape[::-1]) * PIXEL_MM
    middle_mm = np.array(found.corner_mm) + (size_mm - PIXEL_MM) / 2
    span_mm = max(float(size_mm.max()), 40.0)
    per_mm = SIDE / span_mm

    def at(x_mm: float, y_mm: float) -> tuple[float, float]:
        return SIDE / 2 + (x_mm - middle_mm[0]) * per_mm, SIDE / 2 - (y_mm - middle_mm[1]) * per_mm

    panel = Image.new("RGB", (SIDE, SIDE), EMPTY)
    width, height = np.round(size_mm * per_mm).astype(int).tolist()
    heat = Image.fromarray(_colours(found.shift_mm[::-1] / limit_mm))
    heat = heat.resize((width, height), Image.Resampling.BILINEAR)
    panel.paste(heat, ((SIDE - width) // 2, (SIDE - height) // 2), heat)
    marks = ImageDraw.Draw(panel)
    for x_mm, y_mm, shift_mm in zip(
        field.spots.x_mm, field.spots.y_mm, field.shifts.shift_mm, strict=True
    ):
        if np.isnan(shift_mm):
            marks.circle(at(x_mm, y_mm), 2, outline=FAINT_INK)
        else:
            marks.point(at(x_mm, y_mm), INK)
    for number, area in enumerate(field.areas, start=1):
        if area.diameter_mm:
            marks.circle(at(area.x_mm, area.y_mm), area.diameter_mm / 2 * per_mm, None, INK, 2)
            place = at(area.x_mm, area.y_mm)
            marks.text(place, str(number), INK, pen.font, "mm", stroke_width=2, stroke_fill=PAPER)
        else:
            marks.rectangle((0, 0, SIDE - 1, SIDE - 1), None, INK, 3)
    page.paste(panel, (MAP_LEFT, TOP))
    for x_mm in ticks(middle_mm[0] - span_mm / 2, middle_mm[0] + span_mm / 2):
        pen.text((MAP_LEFT + at(x_mm, 0)[0], TOP + SIDE + 6), f"{x_mm:g}", FAINT_INK, anchor="mt")
    for y_mm in ticks(middle_mm[1] - span_mm / 2, middle_mm[1] + span_mm / 2):
        pen.text((MAP_LEFT - 6, TOP + at(0, y_mm)[1]), f"{y_mm:g}", FAINT_INK, anchor="rm")
    pen.text(
        (MAP_LEFT, TOP - 24), f"Beam's eye view, smoothed over {found.sigma_mm:g} mm", FAINT_INK
    )
    pen.text((MAP_LEFT + SIDE / 2, TOP + SIDE + 24), "x and y in mm", FAINT_INK, anchor="mt")


def _draw_scale(page: Image.Image, pen: ImageDraw.ImageDraw, limit_mm: float) -> None:
    shares = np.linspace(1, -1, SIDE)[:, None].repeat(14, axis=1)
    page.paste(Image.fromarray(_colours(shares)), (SCALE_LEFT, TOP))
    labels = (f"+{limit_mm} mm\ndeeper", "0", f"-{limit_mm} mm\nshorter")
    for row, label in zip((16, SIDE / 2, SIDE - 16), labels, strict=True):
        pen.text((SCALE_LEFT + 20, TOP + row), label, FAINT_INK, anchor="lm")


def _draw_spots(pen: ImageDraw.ImageDraw, field: FieldShifts) -> None:
    numbered = np.isfinite(field.shifts.shift_mm)
    shift_mm, error_mm = field.shifts.shift_mm[numbered], field.shifts.uncertainty_mm[numbered]
    limit_mm = 1.05 * max(float(np.max(np.abs(shift_mm) + error_mm)), 5.0)
    first, last = field.spots.spot.min() - 1, field.spots.spot.max() + 1

    def column(spot: float) -> float:
        return float(SPOTS_LEFT + SIDE * (spot - first) / (last - first))

    def row(value_mm: float) -> float:
        return TOP + SIDE / 2 * (1 - value_mm / limit_mm)

    dots = list(zip(map(column, field.spots.spot[numbered]), shift_mm, error_mm, strict=True))
    for x, value_mm, sigma_mm in dots:
        pen.line((x, row(value_mm - sigma_mm), x, row(value_mm + sigma_mm)), EMPTY)
    for x, value_mm, _ in dots:
        pen.circle((x, row(value_mm)), 1.5, INK)
    pen.line((SPOTS_LEFT, row(0), SPOTS_LEFT + SIDE, row(0)), FAINT_INK)
    pen.rectangle((SPOTS_LEFT, TOP, SPOTS_LEFT + SIDE, TOP + SIDE), None, FAINT_INK)
    for tick in ticks(-limit_mm, limit_mm):
        pen.text((SPOTS_LEFT - 6, row(tick)), f"{tick:g}", FAINT_INK, anchor="rm")
    for tick in ticks(first + 1, last):
        pen.text((column(tick), TOP + SIDE + 6), f"{tick:g}", FAINT_INK, anchor="mt")
    pen.text((SPOTS_LEFT, TOP - 24), "Each spot in mm, ± one standard deviation", FAINT_INK)
    pen.text((SPOTS_LEFT + SIDE / 2, TOP + SIDE + 24), "spot", FAINT_INK, anchor="mt")
