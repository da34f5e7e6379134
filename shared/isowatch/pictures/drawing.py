"""What the pictures share: colours, a page to draw on, ticks, and encoding."""

from io import BytesIO
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Scans and frames are shown on a dark page, and measurements on a light one.
BACKGROUND, TEXT, FAINT, HEAT_COLOUR = "#11161c", "#e8edf2", "#93a1af", "#ff5a1f"
PAPER, INK, FAINT_INK, WARNING = "white", "#1b232b", "#66727e", "#9a4a00"
WIDTH, MARGIN, LINE_HEIGHT = 900, 24, 20


def new_page(
    width: int, height: int, colour: str = BACKGROUND
) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    page = Image.new("RGB", (width, height), colour)
    pen = ImageDraw.Draw(page)
    pen.font = ImageFont.load_default(14)
    return page, pen


def page_png(page: Image.Image, compress_level: int = 3) -> bytes:
    png = BytesIO()
    page.save(png, "PNG", compress_level=compress_level)
    return png.getvalue()


def figure_bytes(figure: "Figure", dpi: int, form: str = "png", transparent: bool = False) -> bytes:
    picture = BytesIO()
    figure.savefig(picture, format=form, dpi=dpi, transparent=transparent)
    return picture.getvalue()


def ticks(low: float, high: float, most: int = 6, least_step: float = 1.0) -> list[float]:
    """Round values between two ends, about `most` steps apart at the most."""
    rough = max((high - low) / most, least_step)
    steps = 10 ** np.floor(np.log10(rough)) * np.array([1, 2, 5, 10])
    step = float(steps[steps >= rough][0])
    return [tick * step for tick in range(int(np.ceil(low / step)), int(high // step) + 1)]
