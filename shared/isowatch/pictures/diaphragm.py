"""Key frames with their domes, over the breathing trace."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from isowatch.diaphragm.breathing import Trace
from isowatch.diaphragm.dome import SIDES, Dome, Side
from isowatch.diaphragm.scan import TrackedScan
from isowatch.diaphragm.view import geometry_of
from isowatch.geometry.projection import Frame
from isowatch.pictures.drawing import FAINT, MARGIN, TEXT, WIDTH, new_page, page_png, ticks

SIDE_COLOURS: dict[Side, str] = {"right": "#ffb000", "left": "#35c8ff"}
EVENT_COLOUR, GRID_COLOUR = "#ff5f5f", "#333b44"
TILE_PX = 512
_GAP, _HEADER, _CAPTION, _PLOT, _AXIS = 12, 76, 22, 220, 44


@dataclass(frozen=True)
class Tile:
    """A frame head up, in square pixels, bones white, with its domes in the tile's pixels."""

    caption: str
    image: Image.Image
    domes: dict[Side, Dome]

    @classmethod
    def of(cls, caption: str, frame: Frame, domes: Mapping[Side, Dome | None]) -> "Tile":
        geometry = geometry_of(frame)
        size_mm = np.multiply(frame.intensity.shape[::-1], geometry.pixel_mm)
        size = np.maximum((TILE_PX * size_mm / size_mm.max()).round(), 1).astype(int)
        pixels = np.nan_to_num(np.ascontiguousarray(frame.head_up().intensity, np.float32))
        small = np.asarray(Image.fromarray(pixels).resize(size.tolist(), Image.Resampling.BILINEAR))
        # By rank, or else blades and open air would take up the whole grey scale.
        levels = np.quantile(small[::4, ::4], np.linspace(0, 1, 12))
        grey = np.interp(small, levels, np.linspace(235, 10, 12)).astype(np.uint8)
        zoom = size / frame.intensity.shape[::-1] * (-1 if geometry.feet_first else 1)
        origin = size * geometry.feet_first + (zoom - 1) / 2
        placed = {side: _zoomed(dome, zoom, origin) for side, dome in domes.items() if dome}
        return cls(caption, Image.fromarray(grey), placed)


def _zoomed(dome: Dome, zoom: NDArray[np.float64], origin: NDArray[np.float64]) -> Dome:
    column, *ends = (
        zoom[0] * np.array([dome.column, dome.first_column, dome.last_column]) + origin[0]
    )
    return replace(
        dome,
        column=column,
        row=zoom[1] * dome.row + origin[1],
        curvature=dome.curvature * zoom[1] / zoom[0] ** 2,
        first_column=min(ends),
        last_column=max(ends),
    )


def contact_sheet(tiles: Sequence[Tile]) -> tuple[Image.Image, NDArray[np.bool_]]:
    """The tiles two abreast, captioned, and the masks [row, column, side] of found domes."""
    height = max(tile.image.height for tile in tiles) + _CAPTION
    sheet = Image.new("L", (TILE_PX * min(len(tiles), 2), height * -(-len(tiles) // 2)))
    masks = np.zeros((sheet.height, sheet.width, len(SIDES)), bool)
    for at, tile in enumerate(tiles):
        left, top, (columns, rows) = at % 2 * TILE_PX, at // 2 * height + _CAPTION, tile.image.size
        sheet.paste(tile.image, (left, top))
        ImageDraw.Draw(sheet).text(
            (left + 4, top - 19), tile.caption, 255, ImageFont.load_default(14)
        )
        for side, dome in tile.domes.items():
            own = masks[top : top + rows, left : left + columns, SIDES.index(side)]
            own[:] = dome.mask((rows, columns)) & (not dome.predicted)
    return sheet, masks


def draw_tracking(tiles: Sequence[Tile], scan: TrackedScan | None, title: str, line: str) -> bytes:
    """A PNG."""
    side = min((WIDTH - 2 * MARGIN + _GAP) // len(tiles) - _GAP, 420)
    height = max(tile.image.height for tile in tiles) * side // TILE_PX
    plot_top = _HEADER + 2 * _CAPTION + height + _GAP
    traces = [Trace.of_side(scan.frames, each) for each in SIDES] if scan else []
    has_plot = sum(np.isfinite(trace.z_mm).sum() for trace in traces) > 2
    page, pen = new_page(WIDTH, plot_top + has_plot * (_PLOT + _AXIS))
    pen.text((MARGIN, 14), title[:1].upper() + title[1:], TEXT, ImageFont.load_default(24))
    pen.text((MARGIN, 46), textwrap.shorten(line, 125), TEXT)
    for at, each in enumerate(SIDES):
        pen.text((WIDTH - MARGIN - 180 + 100 * at, 22), f"{each} dome", SIDE_COLOURS[each])
    for at, tile in enumerate(tiles):
        left = MARGIN + at * (side + _GAP)
        pen.text((left, _HEADER), tile.caption, FAINT)
        marked = _with_domes(tile)
        marked.thumbnail((side, side), Image.Resampling.LANCZOS)
        page.paste(marked, (left, _HEADER + _CAPTION))
    if scan and has_plot:
        _draw_traces(pen, scan, traces, plot_top)
    return page_png(page)


def _with_domes(tile: Tile) -> Image.Image:
    image = tile.image.convert("RGB")
    pen = ImageDraw.Draw(image)
    for side, dome in tile.domes.items():
        points = list(zip(*dome.outline(24), strict=True))
        for at in range(0, len(points) - 1, 2 if dome.predicted else 1):
            pen.line(points[at : at + 2], SIDE_COLOURS[side], 3)
        pen.line((dome.column, dome.row - 16, dome.column, dome.row + 8), SIDE_COLOURS[side], 3)
    return image


def _draw_traces(
    pen: ImageDraw.ImageDraw, scan: TrackedScan, traces: Sequence[Trace], top: int
) -> None:
    left, right, bottom = MARGIN + 36, WIDTH - MARGIN, top + _PLOT
    is_timed = traces[0].is_timed
    along = traces[0].times_s if is_timed else np.array([frame.index for frame in scan.frames])
    heights_mm = np.array([trace.z_mm for trace in traces])
    span_mm = np.nanmin(heights_mm) - 4, np.nanmax(heights_mm) + 4
    x = np.interp(along, along[[0, -1]], (left, right))
    note = "Apex above the isocentre (mm). Dots are predicted."
    pen.text((MARGIN, top - _CAPTION), note, FAINT)
    for tick in ticks(*span_mm, most=7):
        level = np.interp(tick, span_mm, (bottom, top))
        pen.line((left, level, right, level), GRID_COLOUR)
        pen.text((left - 6, level), f"{tick:g}", FAINT, anchor="rm")
    for tick in ticks(along[0], along[-1], most=7, least_step=0.1 if is_timed else 1):
        label = f"{tick:g} s" if is_timed else f"frame {tick:g}"
        pen.text((np.interp(tick, along, x), bottom + 8), label, FAINT, anchor="mt")
    for at, frame in enumerate(scan.frames):
        for event in frame.events:
            pen.line((x[at], top, x[at], bottom), EVENT_COLOUR)
            pen.text(
                (min(x[at] + 3, right - 30), top + 15 * (event.kind == "jump")),
                event.kind,
                EVENT_COLOUR,
            )
    for trace in traces:
        y, colour = np.interp(trace.z_mm, span_mm, (bottom, top)), SIDE_COLOURS[trace.side]
        for at in np.flatnonzero(np.isfinite(trace.z_mm)).tolist():
            if at and trace.found[at] and trace.found[at - 1]:
                pen.line((x[at - 1], y[at - 1], x[at], y[at]), colour, 2)
            else:
                pen.circle((x[at], y[at]), 1.5, colour)
