"""Geometric QA objects: the things other than patients that a clinic scans."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from isowatch.geometry.volume import AIR_HU, Volume

HALF_EXTENT_MM = np.array([250.0, 200.0, 220.0])
# Water, solid water, acrylic, polyethylene, polystyrene, urethane and acetal.
BODY_HU = (0, 20, 120, -90, -35, 70, 340)
# Air, lung substitutes, plastics, bone substitutes and aluminium.
INSERT_HU = (AIR_HU, AIR_HU, -780, -500, -190, -90, -35, 50, 120, 240, 340, 700, 950, 1400, 2200)
METAL_HU = 6000

# A shape, as the axes along which it is round; along the others it has flat faces.
BOX, ROD_X, ROD_Y, ROD_Z, BALL = "", "yz", "xz", "xy", "xyz"


class _Bench:
    """An empty volume to build an object in."""

    def __init__(self, rng: np.random.Generator, spacing_mm: float) -> None:
        self.rng = rng
        self.spacing_mm = spacing_mm
        self.axes_mm = [
            np.arange(-half, half, spacing_mm, dtype=np.float32) for half in HALF_EXTENT_MM
        ]
        self.hu = np.full([len(axis) for axis in self.axes_mm[::-1]], AIR_HU, np.float32)

    def add(
        self, shape: str, half_size_mm: ArrayLike, hu: float, centre_mm: ArrayLike = (0, 0, 0)
    ) -> None:
        """Paint a solid, with partial volume at its surface."""
        halves, centres = np.broadcast_to(half_size_mm, 3), np.asarray(centre_mm)
        box, offsets_mm = [], []
        for axis_mm, half, centre in zip(self.axes_mm, halves, centres, strict=True):
            reach = half + self.spacing_mm
            box.append(slice(*np.searchsorted(axis_mm, [centre - reach, centre + reach])))
            offsets_mm.append(np.abs(axis_mm[box[-1]] - float(centre)))
        grids = dict(zip("zyx", np.ix_(*offsets_mm[::-1]), strict=True))
        half_mm = dict(zip("xyz", map(float, halves), strict=True))
        outside_mm = np.full((1, 1, 1), -np.inf, np.float32)
        if shape:
            radius = np.sqrt(sum((grids[axis] / half_mm[axis]) ** 2 for axis in shape))
            outside_mm = (radius - 1) * min(half_mm[axis] for axis in shape)
        for axis in set("xyz") - set(shape):
            outside_mm = np.maximum(outside_mm, grids[axis] - half_mm[axis])
        part = self.hu[tuple(box[::-1])]
        part += np.clip(0.5 - outside_mm / self.spacing_mm, 0, 1) * (float(hu) - part)

    def body_hu(self) -> float:
        return float(self.rng.choice(BODY_HU))

    def insert_hu(self) -> float:
        return float(self.rng.choice(INSERT_HU))

    def ring(self, radii_mm: ArrayLike, count: int | np.integer, z_mm: float) -> np.ndarray:
        angles = self.rng.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi, count, endpoint=False)
        across_mm = np.c_[np.cos(angles), np.sin(angles)] * radii_mm
        return np.column_stack([across_mm, np.full(count, z_mm)])

    def scatter_markers(self, within_mm: np.ndarray, count: int | np.integer) -> None:
        hu = self.rng.choice([METAL_HU, 2200, AIR_HU])
        for centre_mm in self.rng.uniform(-within_mm, within_mm, (count, 3)):
            self.add(BALL, self.rng.uniform(1.5, 5), hu, centre_mm)


def _image_quality_cylinder(bench: _Bench) -> np.ndarray:
    """Modules in a row, each uniform or with a ring of inserts, in a housing."""
    rng = bench.rng
    radius_mm, half_length_mm = rng.uniform(50, 125), rng.uniform(50, 130)
    bench.add(ROD_Z, (radius_mm, radius_mm, half_length_mm), bench.body_hu())
    core_mm, modules = radius_mm * rng.uniform(0.7, 0.95), rng.integers(2, 7)
    half_module_mm = half_length_mm / modules
    for z_mm in half_module_mm * np.arange(1 - modules, modules, 2):
        half_mm = half_module_mm - rng.choice([0, 0, 1, 3])
        bench.add(ROD_Z, (core_mm, core_mm, half_mm), bench.body_hu(), (0, 0, z_mm))
        shape, size_mm = rng.choice([ROD_Z, ROD_Z, BOX, BALL]), rng.uniform(2, 11)
        count = rng.choice([0, 3, 4, 6, 8, 16])
        for centre_mm in bench.ring(core_mm * rng.uniform(0.4, 0.8), count, z_mm):
            length_mm = size_mm if shape == BALL else half_mm * 0.7
            bench.add(shape, (size_mm, size_mm, length_mm), bench.insert_hu(), centre_mm)
    return np.array([radius_mm, radius_mm, half_length_mm])


def _density_or_dose_body(bench: _Bench) -> np.ndarray:
    """A round or elliptical block with long plugs, and sometimes cylinders for lungs."""
    rng = bench.rng
    width_mm = rng.uniform(75, 180)
    half_mm = np.array([width_mm, width_mm * min(rng.uniform(0.6, 1.3), 1), rng.uniform(25, 150)])
    bench.add(ROD_Z, half_mm, bench.body_hu())
    if rng.random() < 0.25:
        for side in (-1, 1):
            bench.add(ROD_Z, half_mm * (0.3, 0.55, 0.98), -780, (side * 0.48 * width_mm, 0, 0))
    plug_mm, one_hu = rng.uniform(4, 16), bench.insert_hu() if rng.random() < 0.3 else None
    for reach, count in ((0, 1), (0.4, rng.integers(0, 9)), (0.78, rng.integers(0, 11))):
        for centre_mm in bench.ring(reach * half_mm[:2], count, 0):
            hu = bench.insert_hu() if one_hu is None else one_hu
            bench.add(ROD_Z, (plug_mm, plug_mm, half_mm[2]), hu, centre_mm)
    return half_mm


def _alignment_block(bench: _Bench) -> np.ndarray:
    """A cube, ball or cylinder, solid or hollow, with markers and drilled channels."""
    rng = bench.rng
    shape = rng.choice([BOX, BOX, BOX, BALL, ROD_Y, ROD_Z])
    half_mm = rng.uniform(22, 105) * (
        np.ones(3) if rng.random() < 0.6 else rng.uniform(0.6, 1.3, 3)
    )
    bench.add(shape, half_mm, bench.body_hu())
    if rng.random() < 0.3:
        bench.add(shape, half_mm * rng.uniform(0.5, 0.92), rng.choice([AIR_HU, -900, 0, 120]))
    for _ in range(rng.integers(0, 5)):
        axis, size_mm = rng.integers(3), np.full(3, rng.uniform(1.5, 9))
        centre_mm = rng.uniform(-0.6, 0.6, 3) * half_mm
        size_mm[axis], centre_mm[axis] = half_mm[axis], 0
        bench.add((ROD_X, ROD_Y, ROD_Z)[axis], size_mm, bench.insert_hu(), centre_mm)
    bench.add(BALL, rng.uniform(1.5, 12), rng.choice([METAL_HU, 950, AIR_HU]))
    bench.scatter_markers(0.7 * half_mm, rng.integers(0, 16))
    return half_mm


def _slabs(bench: _Bench) -> np.ndarray:
    """A stack of slabs with a chamber's cavity, or a flat array of detectors, among them."""
    rng = bench.rng
    half_mm = rng.uniform([70, 15, 70], [200, 110, 200])
    usual_hu = bench.body_hu()
    faces_mm = np.linspace(-half_mm[1], half_mm[1], rng.integers(2, 9))
    for y_mm in (faces_mm[:-1] + faces_mm[1:]) / 2:
        hu = usual_hu if rng.random() < 0.75 else bench.insert_hu()
        half_slab_mm = (faces_mm[1] - faces_mm[0]) / 2 + rng.choice([0, 1])
        bench.add(BOX, (half_mm[0], half_slab_mm, half_mm[2]), hu, (0, y_mm, 0))
    bench.add(ROD_Z, (4, 4, half_mm[2] / 2), AIR_HU, (0, 0, half_mm[2] / 2))
    if rng.random() < 0.4:
        bench.add(BOX, (0.9 * half_mm[0], 2, 0.9 * half_mm[2]), 700, (0, 5, 0))
        hu = rng.choice([AIR_HU, 2200])
        for step in np.ndindex(15, 1, 15):
            bench.add(BOX, 2, hu, (np.array(step) - (7, 0, 7)) * half_mm * 0.11)
    return half_mm


def _water_tank(bench: _Bench) -> np.ndarray:
    """A tank or bottle, not quite full."""
    rng = bench.rng
    shape, half_mm = rng.choice([BOX, ROD_Y, ROD_Z]), rng.uniform([40, 50, 50], [190, 150, 190])
    inner_mm = half_mm - rng.uniform(2, 12)
    bench.add(shape, half_mm, 120)
    bench.add(shape, inner_mm, 0)
    above_water = bench.hu[:, bench.axes_mm[1] < -inner_mm[1] * rng.uniform(0.3, 1)]
    above_water[np.abs(above_water) < 30] = AIR_HU
    bench.hu[:, : above_water.shape[1]] = above_water
    bench.add(ROD_Y, (4, half_mm[1] / 2, 4), bench.insert_hu(), (0, -half_mm[1] / 2, 0))
    return half_mm


def _ball_on_a_rod(bench: _Bench) -> np.ndarray:
    """A Winston-Lutz pointer."""
    rng = bench.rng
    rod_mm, holder_mm = rng.uniform(2, 9), rng.uniform(12, 45, 3)
    bench.add(ROD_Z, (rod_mm, rod_mm, 70), bench.body_hu(), (0, 0, -70))
    bench.add(BOX, holder_mm, rng.choice([120, 2200]), (0, 0, -140))
    bench.add(BALL, rng.uniform(5, 25), bench.body_hu())
    bench.add(BALL, rng.uniform(2, 5), METAL_HU)
    return np.array([30, holder_mm[1], 60])


def _helical_array(bench: _Bench) -> np.ndarray:
    """A drum with diodes or ball bearings wound through its wall."""
    rng = bench.rng
    radius_mm, half_length_mm = rng.uniform(60, 140), rng.uniform(70, 150)
    half_mm = np.array([radius_mm, radius_mm, half_length_mm])
    bench.add(ROD_Z, half_mm, rng.choice([120, 20, 340, -850]))
    bore = rng.uniform(0.4, 0.9)
    bench.add(ROD_Z, half_mm * (bore, bore, 1.02), rng.choice([AIR_HU, AIR_HU, 120]))
    along = np.linspace(-0.9, 0.9, rng.choice([16, 30, 400]))
    angles = along * np.pi * rng.uniform(1, 20)
    helix = np.c_[np.c_[np.cos(angles), np.sin(angles)] * (1 + bore) / 2, along]
    for centre_mm in helix * half_mm:
        bench.add(BALL, 2, METAL_HU if len(along) < 100 else 2200, centre_mm)
    return half_mm


def _add_support(bench: _Bench, half_mm: np.ndarray) -> None:
    """A base plate, a pair of cradles, or the carrying case that the object hangs from."""
    rng = bench.rng
    hu, kind = rng.choice([-850, -550, -350, 120, 340]), rng.integers(4)
    if kind == 0:
        plate_mm = (half_mm[0] + rng.uniform(0, 60), rng.uniform(3, 14), half_mm[2] + 30)
        bench.add(BOX, plate_mm, hu, (0, half_mm[1] + plate_mm[1], 0))
    elif kind == 1:
        for z_mm in (-0.7 * half_mm[2], 0.7 * half_mm[2]):
            bench.add(BOX, (0.8 * half_mm[0], 14, 8), hu, (0, half_mm[1] + 10, z_mm))
    elif kind == 2:
        case_mm = np.array([half_mm[0] + 25, half_mm[1] + 25, 70])
        centre_mm = (0, 0, rng.choice([-1, 1]) * (half_mm[2] + 70))
        bench.add(BOX, case_mm, hu, centre_mm)
        bench.add(BOX, case_mm - rng.uniform(6, 16), AIR_HU, centre_mm)


_DESIGNS: tuple[Callable[[_Bench], np.ndarray], ...] = (
    *[_image_quality_cylinder, _density_or_dose_body, _alignment_block] * 2,
    _slabs,
    _water_tank,
    _ball_on_a_rod,
    _helical_array,
)


def make_qa_phantom(rng: np.random.Generator, spacing_mm: float = 2.0) -> Volume:
    """One QA object of random design and size, centred on the origin and cropped to it."""
    bench = _Bench(rng, spacing_mm)
    half_mm = _DESIGNS[rng.integers(len(_DESIGNS))](bench)
    _add_support(bench, half_mm)
    (box,) = ndimage.find_objects((bench.hu > AIR_HU + 1).view(np.uint8))
    hu = np.pad(bench.hu[box].round().astype(np.int16), 2, constant_values=AIR_HU)
    x_mm, y_mm, z_mm = (
        float(axis_mm[part.start]) - 2 * spacing_mm
        for axis_mm, part in zip(bench.axes_mm, box[::-1], strict=True)
    )
    return Volume(hu, (spacing_mm,) * 3, (x_mm, y_mm, z_mm))
