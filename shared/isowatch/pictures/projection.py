"""Frames of a scan with their mid-planes and Grad-CAM, over a strip of every frame's answer."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from isowatch.geometry.projection import Frame
from isowatch.pictures.drawing import FAINT, HEAT_COLOUR, MARGIN, TEXT, WIDTH, new_page, page_png
from isowatch.projection.classifier import Explanation, FrameLabel, SeriesLabel
from isowatch.projection.normalise import GRID, log_normalise
from isowatch.projection.regions import REGIONS

COLOURS = dict(zip(REGIONS, ("#56b4e9", "#b39dff", "#2fd0a0", "#f0a35e", "#f0e442"), strict=True))
MID_PLANE_COLOUR = "#35e0ff"
_TILE = 204
_GAP = 12
_HEADER = 76
_CAPTION = 22
_STRIP = 36


@dataclass(frozen=True)
class KeyFrame:
    index: int
    angle_deg: float | None
    frame: Frame
    label: FrameLabel
    explanation: Explanation | None  # None for a frame that the network never saw


def draw_projections(keys: Sequence[KeyFrame], label: SeriesLabel) -> bytes:
    """A PNG. Each frame stands head up: plain, and with Grad-CAM under or beside it."""
    side = _TILE if len(keys) > 1 else 2 * _TILE + _GAP
    rows = 2 if len(keys) > 1 else 1
    strip_top = _HEADER + _CAPTION + rows * (side + _GAP) + _CAPTION
    height = strip_top + (_STRIP + 2 * _CAPTION + _GAP if len(label.frames) > 1 else _GAP)
    page, pen = new_page(WIDTH, height)
    _write_heading(pen, label)
    for at, key in enumerate(keys):
        left, top = MARGIN + at * (side + _GAP), _HEADER + _CAPTION
        angle = "" if key.angle_deg is None else f", {round(key.angle_deg) % 360}°"
        chance = f" {key.label.probability:.0%}" if key.label.region else ""
        caption = f"Frame {key.index}{angle}: {key.label.region or 'uncertain'}{chance}"
        pen.text((left, _HEADER), caption, _colour(key.label))
        plain, heated = _tiles(key, side)
        page.paste(plain, (left, top))
        page.paste(heated, (left, top + side + _GAP) if rows == 2 else (left + side + _GAP, top))
    legend = "The blue marks are the mid-plane. Grad-CAM: the orange parts decided."
    pen.text((MARGIN, strip_top - _CAPTION - 4), legend, FAINT)
    if len(label.frames) > 1:
        _draw_strip(pen, label.frames, strip_top)
    return page_png(page)


def _colour(label: FrameLabel) -> str:
    return COLOURS[label.region] if label.region else FAINT


def _write_heading(pen: ImageDraw.ImageDraw, label: SeriesLabel) -> None:
    title = (label.region or "uncertain").capitalize()
    pen.text((MARGIN, 14), title, _colour(label), ImageFont.load_default(24))
    shares = ", ".join(f"{region} {p:.0%}" for region, p in label.probabilities.items())
    pen.text((MARGIN, 46), textwrap.shorten(label.reason or shares, 120), TEXT)


def _tiles(key: KeyFrame, side: int) -> tuple[Image.Image, Image.Image]:
    plain = Image.new("RGB", (side, side))
    if key.explanation is None:
        return plain, plain
    image, scale = key.explanation.image, side / GRID
    corner = round(image.left * scale), round(image.top * scale)
    rows, columns = (round(count * scale) for count in image.attenuation.shape)
    pixels = Image.fromarray(np.ascontiguousarray(key.frame.head_up().intensity, np.float32))
    small = pixels.resize((columns, rows), Image.Resampling.BILINEAR, image.box)
    attenuation = log_normalise(np.asarray(small))
    # Half by rank, or else blades and open air would take up the whole grey scale.
    levels = np.quantile(attenuation, np.linspace(0.01, 0.99, 17))
    grey = np.interp(attenuation, levels, np.linspace(0, 170, 17))
    grey += np.interp(attenuation, levels[[0, -1]], (0, 85))
    plain.paste(Image.fromarray(grey.astype(np.uint8)), corner)

    # A cell's middle is its block's first pixel, not the block's middle.
    heat = np.pad(key.explanation.heat, 1, mode="edge")
    cells = len(heat) - 2
    box = (1.4, 1.4, 1.4 + cells, 1.4 + cells)
    spread = Image.fromarray(heat).resize((side, side), Image.Resampling.BICUBIC, box)
    mask = Image.new("L", (side, side))
    opacity = Image.fromarray((170 * np.asarray(spread).clip(0, 1)).astype(np.uint8))
    mask.paste(opacity.crop((*corner, corner[0] + columns, corner[1] + rows)), corner)
    heated = Image.composite(
        Image.new("RGB", plain.size, ImageColor.getrgb(HEAT_COLOUR)), plain, mask
    )
    for tile in (plain, heated):
        for start in (0, side - side // 10):
            line = (start, side // 2, start + side // 10, side // 2)
            ImageDraw.Draw(tile).line(line, MID_PLANE_COLOUR, 2)
    return plain, heated


def _draw_strip(pen: ImageDraw.ImageDraw, frames: Sequence[FrameLabel], top: int) -> None:
    pen.text((MARGIN, top), "Each frame's answer, as high as its probability", FAINT)
    bottom, step = top + _CAPTION + _STRIP, (WIDTH - 2 * MARGIN) / len(frames)
    for at, frame in enumerate(frames):
        left, height = MARGIN + at * step, _STRIP * (frame.probability or 0.15)
        pen.rectangle((left, bottom - height, left + max(step - 1, 0), bottom), _colour(frame))
    left = MARGIN
    for frame in {frame.region: frame for frame in frames}.values():
        count = sum(other.region is frame.region for other in frames)
        words = f"{frame.region or 'uncertain'}: {count}"
        pen.text((left, bottom + 6), words, _colour(frame))
        left += pen.textlength(words) + MARGIN
