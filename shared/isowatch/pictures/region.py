"""A scan from the front and the side, with its regions and what the network looked at."""

import textwrap
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from isowatch.geometry.anatomy import Region
from isowatch.geometry.volume import AIR_HU, Volume
from isowatch.pictures.drawing import FAINT, HEAT_COLOUR, MARGIN, TEXT, WIDTH, new_page, page_png
from isowatch.region.body import PIXEL_MM
from isowatch.region.labeller import Activation, RegionLabel
from isowatch.region.slabs import SLAB_PIXELS

HEADER = 64
LEGEND_WIDTH = 150
MAX_VIEW_HEIGHT = 420
WINDOW_HU = (-700, 700)
VIEW_THICKNESS_MM = 3.0
REGION_COLOURS = {
    Region.HEAD_NECK: "#56b4e9",
    Region.THORAX_ABDOMEN: "#2fd0a0",
    Region.PELVIS: "#f0e442",
    Region.EXTREMITY: "#e08fc0",
}


@dataclass(frozen=True)
class _View:
    """A plane through the body, head up."""

    axis: int  # the patient axis that runs across it: 0 is x, 1 is y
    sides: str
    image: Image.Image
    from_mm: float
    top_z_mm: float
    pixels_per_mm: float

    def row_at(self, z_mm: float) -> int:
        return round((self.top_z_mm - z_mm) * self.pixels_per_mm)


def draw_region(volume: Volume, label: RegionLabel) -> bytes:
    """A PNG: coronal and sagittal views in true aspect, and under them the same with Grad-CAM."""
    views = _views(volume)
    rows = [("", [view.image for view in views])]
    if label.activation is not None:
        heated = [_with_heat(view, label.activation) for view in views]
        rows.append(("Grad-CAM: the orange parts decided", heated))
    row_height = views[0].image.height + 2 * MARGIN
    page, pen = new_page(WIDTH, HEADER + row_height * len(rows))
    _write_heading(pen, label)
    for number, (caption, images) in enumerate(rows):
        left, top = MARGIN, HEADER + MARGIN + number * row_height
        for view, image in zip(views, images, strict=True):
            page.paste(image, (left, top))
            _mark_sides(pen, view, left, top)
            left += image.width + 2 * MARGIN
        if caption:
            pen.text((left - MARGIN, top), textwrap.fill(caption, 20), FAINT)
        else:
            _mark_spans(pen, label, views[0], left - MARGIN, top)
    return page_png(page, compress_level=1)


def _views(volume: Volume) -> list[_View]:
    step = max(1, int(PIXEL_MM / max(volume.spacing_mm[:2])))
    solid = (volume.hu[:: 1 + len(volume.hu) // 40, ::step, ::step] > -500).sum(axis=0)
    # For each of x and y: the stretch to show, and where the other view cuts through.
    (columns, column), (rows, row) = (
        _extent_and_middle(solid.sum(axis=axis), step, volume.hu.shape[2 - axis]) for axis in (0, 1)
    )
    half = round(VIEW_THICKNESS_MM / 2 / max(volume.spacing_mm[:2]))
    planes = [
        volume.hu[::-1, max(0, row - half) : row + half + 1, columns].clip(AIR_HU).mean(axis=1),
        volume.hu[::-1, rows, max(0, column - half) : column + half + 1].clip(AIR_HU).mean(axis=2),
    ]
    widths_mm = [plane.shape[1] * volume.spacing_mm[axis] for axis, plane in enumerate(planes)]
    length_mm = len(volume.hu) * volume.spacing_mm[2]
    scale = min((WIDTH - LEGEND_WIDTH - 4 * MARGIN) / sum(widths_mm), MAX_VIEW_HEIGHT / length_mm)
    top_z_mm = volume.z_mm[-1] + volume.spacing_mm[2] / 2
    views = []
    for axis, (sides, shown) in enumerate((("RL", columns), ("AP", rows))):
        grey = Image.fromarray(np.interp(planes[axis], WINDOW_HU, (0, 255)).astype(np.uint8))
        size = (max(1, round(widths_mm[axis] * scale)), max(1, round(length_mm * scale)))
        from_mm = volume.origin_mm[axis] + (shown.start - 0.5) * volume.spacing_mm[axis]
        image = grey.resize(size, Image.Resampling.BILINEAR).convert("RGB")
        views.append(_View(axis, sides, image, from_mm, top_z_mm, scale))
    return views


def _extent_and_middle(profile: NDArray[np.intp], step: int, size: int) -> tuple[slice, int]:
    if not profile.any():
        return slice(0, size), size // 2
    occupied = np.flatnonzero(profile)
    middle = round(np.average(np.arange(len(profile)), weights=profile))
    if profile[middle] < profile.max() / 2:  # the gap between two legs
        middle = int(profile.argmax())
    return slice(max(0, (occupied[0] - 3) * step), (occupied[-1] + 4) * step), middle * step


def _with_heat(view: _View, activation: Activation) -> Image.Image:
    """Each ray's strongest activation, laid over the view."""
    slabs = activation.slabs
    heat = activation.heat.max(axis=1 + view.axis)[::-1]
    top, bottom = view.row_at(slabs.to_z_mm), view.row_at(slabs.from_z_mm)
    size = (max(1, round(SLAB_PIXELS * PIXEL_MM * view.pixels_per_mm)), max(1, bottom - top))
    opacity = Image.fromarray((heat**2 * 150).astype(np.uint8))
    left = round((slabs.corner_mm[view.axis] - view.from_mm) * view.pixels_per_mm)
    image = view.image.copy()
    image.paste(HEAT_COLOUR, (left, top), opacity.resize(size, Image.Resampling.BICUBIC))
    return image


def _write_heading(pen: ImageDraw.ImageDraw, label: RegionLabel) -> None:
    if label.region is None:
        title, colour, detail = "Uncertain", TEXT, label.reason or ""
    else:
        title, colour = label.region.words.capitalize(), REGION_COLOURS[label.region]
        percent = 100 * label.probabilities[label.region]
        detail = "Probability over 99%." if percent > 99 else f"Probability {percent:.0f}%."
        if label.also_shows:
            detail += f" Also shows: {', '.join(region.words for region in label.also_shows)}."
    pen.text((MARGIN, 12), title, colour, ImageFont.load_default(22))
    pen.text((MARGIN, 42), detail, TEXT)


def _mark_sides(pen: ImageDraw.ImageDraw, view: _View, left: int, top: int) -> None:
    width, height = view.image.size
    for letter, position in (
        (view.sides[0], (left - 10, top + height // 2)),
        (view.sides[1], (left + width + 10, top + height // 2)),
        ("S", (left + width // 2, top - 10)),
        ("I", (left + width // 2, top + height + 10)),
    ):
        pen.text(position, letter, FAINT, anchor="mm")


def _mark_spans(
    pen: ImageDraw.ImageDraw, label: RegionLabel, view: _View, left: int, top: int
) -> None:
    for span in label.spans:
        upper, lower = top + view.row_at(span.to_z_mm), top + view.row_at(span.from_z_mm)
        colour = REGION_COLOURS[span.region]
        pen.rectangle((left, upper, left + 5, lower), colour)
        pen.text((left + 11, (upper + lower) // 2), span.region.words, colour, anchor="lm")
        if span is not label.spans[0]:
            for x in range(MARGIN, left, 12):
                pen.line((x, lower, x + 6, lower), colour)
