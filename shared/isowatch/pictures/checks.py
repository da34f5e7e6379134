"""The pictures that let a person decide an image check: cuts through the target, in true aspect."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from isowatch.checks.measurement import ImageMeasurement, Rows
from isowatch.checks.verdict import Judgement, Verdict
from isowatch.geometry.rigid import Matrix, Points, carry, invert, rigid
from isowatch.geometry.targets import Reference
from isowatch.geometry.volume import AIR_HU, Volume
from isowatch.matching.grids import extent_mm
from isowatch.pictures.drawing import FAINT, MARGIN, TEXT, new_page, page_png

PANEL = 300
GAP = 30
WIDTH = 2 * MARGIN + 3 * PANEL + 2 * GAP
TARGET_COLOUR = "#ffd23f"
WINDOW_HU = (-450, 650)
_VERDICT_COLOURS = {Verdict.PASS: "#2fd0a0", Verdict.FLAG: "#ff7a59"}
# The patient axes that run across and up each view, which way up is, and the letters round it.
_AXIAL, _CORONAL, _SAGITTAL = (0, 1, -1, "RLAP"), (0, 2, 1, "RLSI"), (1, 2, 1, "APSI")
_VIEWS = (_AXIAL, _CORONAL, _SAGITTAL)
_OVERLAY = "planning CT magenta, scan green; grey where they agree"

Grey = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class _Cut:
    view: tuple[int, int, int, str]
    centre_mm: Points
    width_mm: float

    def grey(self, volume: Volume, into_volume: Matrix | None = None) -> Grey:
        """From 0 to 1, with the image's own soft tissue at one level; NaN outside its grid."""
        across, up, sign, _ = self.view
        steps_mm = (np.arange(PANEL) - (PANEL - 1) / 2) * self.width_mm / PANEL
        points_mm = np.tile(self.centre_mm, (PANEL, PANEL, 1))
        points_mm[..., across] += steps_mm
        points_mm[..., up] -= sign * steps_mm[:, None]
        if into_volume is not None:
            points_mm = carry(into_volume, points_mm)
        hu = volume.at(points_mm, outside=np.nan)
        tissue = hu[hu > -500]
        water = float(np.median(tissue).clip(-400, 200)) - AIR_HU if tissue.size else -AIR_HU
        hu = (hu - AIR_HU) * -AIR_HU / water + AIR_HU
        # Lung keeps a little of the scale, so that a tumour and the skin both show.
        return np.asarray(np.interp(hu, (AIR_HU, *WINDOW_HU), (0, 0.12, 1)), np.float32)

    def pixels(self, points_mm: Points) -> Points:
        across, up, sign, _ = self.view
        offsets = (points_mm - self.centre_mm) * PANEL / self.width_mm
        return np.stack([offsets[..., across], -sign * offsets[..., up]], axis=-1) + PANEL / 2


def draw_alignment(
    reference: Reference, scan: Volume, measured: ImageMeasurement, judgement: Judgement
) -> bytes:
    """The scan over the planning CT as it was matched online, and as isowatch matches it."""
    width_mm = float(np.clip(np.max(np.subtract(*reference.box_mm[::-1])) + 150, 220, 400))
    cuts = [_Cut(view, reference.centre_mm, width_mm) for view in _VIEWS]
    own = "At its best fit" if measured.found_on is None else "As isowatch matches it"
    rows = []
    for caption, match in (("As matched online", measured.match), (own, _best(measured))):
        if match is not None:
            to_scan = invert(np.array(match))
            panels = [_fuse(cut.grey(reference.volume), cut.grey(scan, to_scan)) for cut in cuts]
            rows.append((f"{caption}: {_OVERLAY}. Targets are yellow.", cuts, panels))
    if not rows:
        return draw_site(reference, scan, measured, judgement, "Alignment")
    return _page("Alignment", judgement, reference, rows)


def draw_identity(
    reference: Reference, scan: Volume, measured: ImageMeasurement, judgement: Judgement
) -> bytes:
    """The same cuts through both, at the scan's best fit."""
    if measured.bone_found is None:
        return draw_site(reference, scan, measured, judgement, "Identity")
    found = np.array(measured.bone_found)
    centre_mm = reference.centre_mm
    if not measured.target_seen:
        centre_mm = carry(found, np.mean(extent_mm(scan), axis=0))
    cuts = [_Cut(view, centre_mm, 320) for view in _VIEWS]
    rows = [
        ("Planning CT", cuts, [_plain(cut.grey(reference.volume)) for cut in cuts]),
        ("Scan, at its best fit", cuts, [_plain(cut.grey(scan, invert(found))) for cut in cuts]),
    ]
    return _page("Identity", judgement, reference, rows)


def draw_anatomy(
    reference: Reference, scan: Volume, measured: ImageMeasurement, judgement: Judgement
) -> bytes:
    """Both outlines at the bottom, the middle and the top of the targets, with the bone matched."""
    if measured.bone_found is None:
        return draw_site(reference, scan, measured, judgement, "Anatomy")
    to_scan = invert(np.array(measured.bone_found))
    centre_mm, width_mm = _round_body(reference.volume, reference.centre_mm[2])
    heights_mm = np.linspace(reference.box_mm[0][2], reference.box_mm[1][2], 3)
    cuts = [_Cut(_AXIAL, np.r_[centre_mm, z_mm], width_mm) for z_mm in heights_mm]
    panels = [_fuse(cut.grey(reference.volume), cut.grey(scan, to_scan)) for cut in cuts]
    caption = (
        "Below, through and above the target. A magenta rim is tissue lost, or outside the scan's"
        " field; a green rim is tissue gained."
    )
    return _page("Anatomy", judgement, reference, [(caption, cuts, panels)])


def draw_site(
    reference: Reference,
    scan: Volume,
    measured: ImageMeasurement | None,
    judgement: Judgement,
    title: str = "Site",
) -> bytes:
    """What was planned, over what the machine saw at the place that it treated."""
    if measured and measured.match:
        to_scan, caption = invert(np.array(measured.match)), "Scan, as matched online"
    else:
        to_scan = rigid(np.mean(extent_mm(scan), axis=0) - reference.centre_mm)
        caption = "Scan, through its middle"
    cuts = [_Cut(view, reference.centre_mm, 480) for view in _VIEWS]
    rows = [
        ("Planning CT, through the target", cuts, [_plain(c.grey(reference.volume)) for c in cuts]),
        (caption, cuts, [_plain(cut.grey(scan, to_scan)) for cut in cuts]),
    ]
    return _page(title, judgement, reference, rows)


def _best(measured: ImageMeasurement) -> Rows | None:
    return measured.found or measured.bone_found


def _round_body(volume: Volume, z_mm: float) -> tuple[Points, float]:
    rows, columns = np.nonzero(volume.hu[np.abs(volume.z_mm - z_mm).argmin()] > -400)
    if not len(rows):
        return np.mean(extent_mm(volume), axis=0)[:2], 500.0
    points_mm = np.column_stack([volume.x_mm[columns], volume.y_mm[rows]])
    low_mm, high_mm = np.quantile(points_mm, [0.02, 0.98], axis=0)
    return (low_mm + high_mm) / 2, float(np.max(high_mm - low_mm)) + 90


def _plain(grey: Grey) -> Image.Image:
    return _fuse(grey, grey)


def _fuse(plan: Grey, scan: Grey) -> Image.Image:
    """Where only one was scanned, it is shown dimmed and grey: that is no disagreement."""
    alone = np.nan_to_num(np.fmax(plan, scan)) * 0.6
    both = np.isfinite(plan + scan)
    channels = np.stack([np.where(both, grey, alone) for grey in (plan, scan, plan)], axis=-1)
    return Image.fromarray((channels * 255).astype(np.uint8))


def _page(
    title: str,
    judgement: Judgement,
    reference: Reference,
    rows: Sequence[tuple[str, Sequence[_Cut], Sequence[Image.Image]]],
) -> bytes:
    # Pillow's own font has no glyphs beyond Latin-1.
    lines = textwrap.wrap(judgement.reason.encode("latin-1", "replace").decode("latin-1"), 135)[:5]
    header, row_height = 52 + 19 * len(lines), PANEL + 62
    page, pen = new_page(WIDTH, header + row_height * len(rows))
    heading = f"{title}: {judgement.verdict.replace('_', ' ')}"
    colour = _VERDICT_COLOURS.get(judgement.verdict, TEXT)
    pen.text((MARGIN, 12), heading, colour, ImageFont.load_default(22))
    pen.text((MARGIN, 44), "\n".join(lines), TEXT)
    for number, (caption, cuts, panels) in enumerate(rows):
        top = header + number * row_height
        pen.text((MARGIN, top), caption, FAINT)
        for column, (cut, panel) in enumerate(zip(cuts, panels, strict=True)):
            left = MARGIN + column * (PANEL + GAP)
            _mark_plan(panel, cut, reference)
            page.paste(panel, (left, top + 38))
            half = PANEL // 2
            places = ((-8, half), (PANEL + 8, half), (half, -9), (half, PANEL + 9))
            for letter, (x, y) in zip(cut.view[3], places, strict=True):
                pen.text((left + x, top + 38 + y), letter, FAINT, anchor="mm")
    return page_png(page, compress_level=1)


def _mark_plan(panel: Image.Image, cut: _Cut, reference: Reference) -> None:
    """The targets where the cut meets them, the isocentre's cross, and a scale."""
    pen = ImageDraw.Draw(panel)
    through = 3 - cut.view[0] - cut.view[1]
    slack_mm = reference.volume.spacing_mm[2] / 2 + 0.01
    for contour_mm in (c for target in reference.targets for c in target.contours_mm):
        heights_mm = contour_mm[:, through] - cut.centre_mm[through]
        if through == 2:
            if len(contour_mm) > 1 and abs(heights_mm[0]) <= slack_mm:
                pen.polygon(cut.pixels(contour_mm).ravel().tolist(), outline=TARGET_COLOUR)
            continue
        crosses = np.sign(heights_mm) != np.sign(np.roll(heights_mm, 1))
        for x, y in cut.pixels(contour_mm[crosses]).tolist():
            pen.rectangle((x - 0.5, y - 0.5, x + 0.5, y + 0.5), TARGET_COLOUR)
    x, y = cut.pixels(np.array(reference.isocentre_mm)).tolist()
    for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        pen.line((x + 5 * dx, y + 5 * dy, x + 11 * dx, y + 11 * dy), TARGET_COLOUR)
    pen.line((8, PANEL - 8, 8 + 50 * PANEL / cut.width_mm, PANEL - 8), TEXT, 2)
    pen.text((8, PANEL - 23), "50 mm", TEXT)
