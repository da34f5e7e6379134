"""Put one patient together from the outside in."""

import numpy as np
from scipy.interpolate import PchipInterpolator

from isowatch.errors import InputError
from isowatch.geometry.anatomy import Anatomy, Landmarks
from isowatch.geometry.volume import Volume
from isowatch.simulate.phantom import head, limbs, trunk
from isowatch.simulate.phantom.canvas import Canvas
from isowatch.simulate.phantom.physique import (
    ILIAC_CREST_Z_MM,
    SKULL_BASE_Z_MM,
    SKULL_VERTEX_Z_MM,
    SOLE_Z_MM,
    Physique,
    Warp,
    disc_below_mm,
    draw_physique,
    draw_warp,
)
from isowatch.simulate.phantom.skeleton import paint_skeleton
from isowatch.simulate.phantom.tissues import to_hounsfield

SPACING_LIMITS_MM = (1.0, 10.0)  # a whole body at 1 mm already takes about 2 GB to build
HALF_EXTENT_MM = np.array([400.0, 270.0])  # x and y: room for the largest patient
MARGIN_VOXELS = 3


def make_patient(rng: np.random.Generator, spacing_mm: float = 2.0) -> Anatomy:
    """A patient lying supine, head to toe, with z = 0 at the bottom of the pubic symphysis."""
    if not SPACING_LIMITS_MM[0] <= spacing_mm <= SPACING_LIMITS_MM[1]:
        raise InputError(
            "The phantom's spacing must be from {:g} to {:g} mm.".format(*SPACING_LIMITS_MM)
        )
    physique = draw_physique(rng)
    warp = draw_warp(rng, physique)
    top_mm = 1250 if physique.arms_up else SKULL_VERTEX_Z_MM + 25
    z_mm = np.arange(warp.height_mm(SOLE_Z_MM - 60), warp.height_mm(top_mm), spacing_mm)
    canvas = _blank_canvas(warp, z_mm, spacing_mm)
    _paint_body(canvas, rng, physique)

    box = _occupied_box(canvas)
    hu = to_hounsfield(np.ascontiguousarray(canvas.tissues[box]), spacing_mm, rng)
    x_mm, y_mm = spacing_mm * np.array([box[2].start, box[1].start]) - HALF_EXTENT_MM
    volume = Volume(hu, (spacing_mm,) * 3, (float(x_mm), float(y_mm), float(z_mm[box[0].start])))
    return Anatomy(volume, _landmarks(physique, warp))


def _blank_canvas(warp: Warp, z_mm: np.ndarray, spacing_mm: float) -> Canvas:
    scale = PchipInterpolator(warp.z_mm, warp.scale)(z_mm)
    axis_mm = PchipInterpolator(warp.z_mm, warp.shift_mm)(z_mm) + HALF_EXTENT_MM
    columns, rows = (2 * HALF_EXTENT_MM / spacing_mm).astype(int)
    return Canvas(
        tissues=np.zeros((len(z_mm), rows, columns), dtype=np.uint8),
        reference_z_mm=np.interp(z_mm, warp.z_mm, warp.reference_z_mm),
        to_voxels=np.c_[scale, axis_mm] / spacing_mm,
    )


def _paint_body(canvas: Canvas, rng: np.random.Generator, physique: Physique) -> None:
    posed_limbs = limbs.draw_limbs(rng, physique)
    trunk.paint_trunk_outline(canvas, rng, physique)
    head.paint_head_outline(canvas, physique)
    for limb in posed_limbs:
        limbs.paint_limb_outline(canvas, limb, physique)
        limbs.paint_limb_muscles(canvas, limb, rng, physique)
    trunk.paint_organs(canvas, rng, physique)
    paint_skeleton(canvas, rng, physique)
    head.paint_head(canvas, rng)
    for limb in posed_limbs:
        limbs.paint_limb_bones(canvas, limb)


def _occupied_box(canvas: Canvas) -> tuple[slice, ...]:
    from_above = canvas.tissues.max(axis=0)
    profiles = (canvas.tissues.max(axis=(1, 2)), from_above.max(axis=1), from_above.max(axis=0))
    return tuple(
        slice(max(occupied[0] - MARGIN_VOXELS, 0), occupied[-1] + MARGIN_VOXELS + 1)
        for occupied in map(np.flatnonzero, profiles)
    )


def _landmarks(physique: Physique, warp: Warp) -> Landmarks:
    return Landmarks(
        skull_vertex_mm=warp.height_mm(SKULL_VERTEX_Z_MM),
        skull_base_mm=warp.height_mm(SKULL_BASE_Z_MM),
        c7_t1_mm=warp.height_mm(disc_below_mm("C7")),
        right_dome_mm=warp.height_mm(physique.dome_z_mm[0]),
        left_dome_mm=warp.height_mm(physique.dome_z_mm[1]),
        l2_l3_mm=warp.height_mm(disc_below_mm("L2")),
        iliac_crest_mm=warp.height_mm(ILIAC_CREST_Z_MM),
        pubic_symphysis_bottom_mm=warp.height_mm(0.0),
    )
