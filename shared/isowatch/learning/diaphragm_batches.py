"""Batches for the diaphragm network: a panel, a beam and a grey scale are drawn for each frame."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from isowatch.diaphragm.dome import SIDES
from isowatch.diaphragm.maps import FIELD_RAMP_MM
from isowatch.diaphragm.view import CELL_MM, CELL_PIXELS, PIXEL_MM, directions, features
from isowatch.learning.diaphragm_examples import SHAPE, Example
from isowatch.region.shrink import Floats
from isowatch.simulate.detector import Beam, expose

# Rows, columns, frames in a batch, and how often.
CANVASES = ((80, 112, 20, 0.6), (112, 112, 14, 0.25), (112, 144, 12, 0.15))
# For each side: the crossing, its weight, the weight of the offsets, and the three offsets in mm.
TARGETS_PER_SIDE = 6
VOTING_REACH_MM = 14.0


def draw_batch(
    examples: Sequence[Example], rng: np.random.Generator
) -> tuple[list[Floats], Floats]:
    rows, columns, count, _ = CANVASES[rng.choice(len(CANVASES), p=[c[3] for c in CANVASES])]
    chosen = rng.integers(len(examples), size=count)
    images, angles, targets = zip(
        *(_sample(examples[index], (rows, columns), rng) for index in chosen), strict=True
    )
    return [np.stack(images), np.stack(angles)], np.stack(targets)


def _sample(
    example: Example, canvas: tuple[int, int], rng: np.random.Generator
) -> tuple[Floats, Floats, Floats]:
    size = np.array(canvas[::-1]) - rng.integers(0, 16, 2) * (rng.random(2) < 0.7)
    whole = np.array(SHAPE[::-1])
    zoom = np.maximum(np.exp(rng.normal(0, 0.07) + rng.normal(0, 0.04, 2)), size / (whole - 0.01))
    start = rng.uniform(0, whole - size / zoom)
    box = (*start.tolist(), *(start + size / zoom).tolist())
    kernel = Image.Resampling.LANCZOS if rng.random() < 0.7 else Image.Resampling.BILINEAR
    picture = Image.fromarray(example.integrals.astype(np.float32))
    integrals = np.asarray(picture.resize(size.tolist(), kernel, box)).clip(0)
    corner_mm = np.array(example.geometry.to_panel_mm(start[0] - 0.5, start[1] - 0.5, SHAPE))
    corner_mm /= example.geometry.magnification
    if "left" in example.outlines and rng.random() < 0.2:
        arc = example.outlines["left"][1]
        apex = np.array([arc.u_mm - corner_mm[0], corner_mm[1] - arc.v_mm]) * zoom / PIXEL_MM
        _add_stomach_gas(integrals, apex, arc.curvature_per_mm * PIXEL_MM, rng)
    intensity, beam, is_film = _exposed(integrals, example, rng)
    mirrored = bool(rng.random() < 0.5)
    left_mm, right_mm, top_mm, bottom_mm = (np.array(beam.open_field(size[::-1])) + 0.5) * PIXEL_MM
    # Cells in mm from the corner of the frame as it was before mirroring; y runs down.
    x_mm = (np.arange(canvas[1] // CELL_PIXELS) + 0.5) * CELL_MM
    y_mm = (np.arange(canvas[0] // CELL_PIXELS)[:, None] + 0.5) * CELL_MM
    if mirrored:
        intensity, x_mm = intensity[:, ::-1], size[0] * PIXEL_MM - x_mm
    across_mm = np.minimum(x_mm - left_mm, right_mm - x_mm)
    inside_mm = np.minimum(across_mm, np.minimum(y_mm - top_mm, bottom_mm - y_mm))

    targets = np.zeros((*inside_mm.shape, 2 * TARGETS_PER_SIDE + 1), np.float32)
    targets[..., -1] = (0.5 + inside_mm / FIELD_RAMP_MM).clip(0, 1)
    for number, side in enumerate(SIDES):
        own = targets[..., number * TARGETS_PER_SIDE :]
        own[..., 1] = side not in example.unlabelled
        if side not in example.outlines or intensity.min() == intensity.max():
            continue
        outline, arc = example.outlines[side]
        along_mm = (np.append(outline.u_mm, arc.u_mm) - corner_mm[0]) * zoom[0]
        down_mm = (corner_mm[1] - np.append(outline.v_mm, arc.v_mm)) * zoom[1]
        edge_mm = np.interp(x_mm, along_mm[:-1], down_mm[:-1])
        seen = (np.minimum(x_mm - along_mm[0], along_mm[-2] - x_mm) / CELL_MM + 0.5).clip(0, 1)
        seen *= (across_mm > 0) & (edge_mm > top_mm + 1) & (edge_mm < bottom_mm - 1)
        up_mm = y_mm - edge_mm
        own[..., 0] = seen * (1.5 - np.abs(up_mm) / CELL_MM).clip(0, 1)
        own[..., 2] = (np.abs(up_mm) < VOTING_REACH_MM) * seen * (0.2 + 0.8 * own[..., 0])
        own[..., 3] = up_mm
        own[..., 4] = (along_mm[-1] - x_mm) * (-1 if mirrored else 1)
        own[..., 5] = y_mm - down_mm[-1]
    angle_deg = example.geometry.angle_deg
    if rng.random() < (0.5 if is_film else 0.06):
        angle_deg = None
    return features(intensity, canvas), directions(angle_deg, mirrored=mirrored), targets


def _exposed(
    integrals: Floats, example: Example, rng: np.random.Generator
) -> tuple[Floats, Beam, bool]:
    """From a perfect ray sum to a poor clinical frame, or processed like a film."""
    beam = Beam.draw(rng, example.couch_drop_mm)
    style = rng.random()
    if style < 0.15:
        beam = Beam()
    elif style < 0.45:  # any few of the effects
        parts = (
            "photons_per_mm2",
            "scatter",
            "bow_tie",
            "couch",
            "blades",
            "saturation",
            "stripes",
        )
        dropped = [part for part in parts if rng.random() < 0.6]
        beam = replace(beam, **{part: getattr(Beam(), part) for part in dropped})
    if beam.photons_per_mm2 and rng.random() < 0.2:
        beam = replace(beam, photons_per_mm2=beam.photons_per_mm2 / 10)
    geometry = replace(example.geometry, offset_mm=(rng.choice([0, 0, -160, -115, 115, 160]), 0))
    integrals = integrals * np.float32(rng.uniform(0.8, 1.25))
    if rng.random() < 0.005:
        return np.ones_like(integrals), Beam(), False
    if rng.random() < 0.25:
        _add_objects(integrals, rng)
    intensity = expose(integrals, geometry, beam, rng)
    is_film = bool(rng.random() < 0.2)
    if is_film:
        shade = np.log(intensity + 1)
        if rng.random() < 0.5:
            shade -= rng.uniform(0, 0.7) * ndimage.uniform_filter(shade, rng.integers(5, 40))
            shade = np.tanh(
                (shade - np.quantile(shade, rng.uniform(0.3, 0.7)))
                / (rng.uniform(0.8, 3) * shade.std() + 1e-6)
            )
        intensity = shade - shade.min() + np.ptp(shade) * np.float32(10 ** rng.uniform(-2.5, 0.3))
    elif rng.random() < 0.2:
        intensity = intensity + np.float32(10 ** rng.uniform(0.5, 3))  # a dark level left in
    return intensity.astype(np.float32), beam, is_film


def _add_stomach_gas(
    integrals: Floats, apex: NDArray[np.float64], curvature: float, rng: np.random.Generator
) -> None:
    """A bubble can leave only a thin line of the left dome, and is seldom so large in a CT."""
    rows, columns = np.indices(integrals.shape, np.float32)
    under = rows - apex[1] - curvature * (columns - apex[0]) ** 2 - rng.uniform(1.5, 7)
    width, height = rng.uniform([8, 5], [24, 18])
    across = (columns - apex[0] - rng.normal(0, 6)) / width
    depth = np.sqrt((1 - across**2 - (under / height - rng.uniform(0.2, 1)) ** 2).clip(0))
    depth *= (under / 2).clip(0, 1)
    if rng.random() < 0.5:  # upright, it lies on a level of fluid
        depth *= (apex[1] + 6 + rng.uniform(0.6, 1.6) * height - rows).clip(0, 1)
    integrals -= depth * width * rng.uniform(0.03, 0.09)
    integrals.clip(0, out=integrals)


def _add_objects(integrals: Floats, rng: np.random.Generator) -> None:
    """Arms, breasts, boards, wires and gas: curved edges that are no dome."""
    rows, columns = np.indices(integrals.shape, np.float32)
    for _ in range(rng.integers(1, 4)):
        row, column = rng.uniform(0, integrals.shape)
        turn = rng.uniform(0, np.pi)
        along = (columns - column) * np.cos(turn) + (rows - row) * np.sin(turn)
        across = (rows - row) * np.cos(turn) - (columns - column) * np.sin(turn)
        length, width = 2 ** rng.uniform([2, -0.5], [7, 4.5])
        depth = np.sqrt((1 - (along / length) ** 2 - (across / width) ** 2).clip(0))
        is_gas = length < 20 and rng.random() < 0.5
        integrals += depth * (-0.06 * min(width, length) if is_gas else rng.uniform(0.1, 1.0))
    integrals.clip(0, out=integrals)
