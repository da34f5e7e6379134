"""The arithmetic of kernel-weighted back-projection, which the CPU and the GPU both compile.

A cone adds max(0, 1 - (d / kernel)^2) to a voxel, where d = r sin(alpha - theta), r is the voxel's
distance from the apex, alpha its angle off the axis and theta the cone's half angle.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from isowatch.compton.camera import Grid
from isowatch.compton.cones import Cones
from isowatch.compton.events import Floats

VOXELS_PER_TILE = 128
TILES_PER_BLOCK = 64
ZERO, ONE = np.float32(0), np.float32(1)

Cone = tuple[float, float, float, float, float, float, float, float]


def off_cone(x: float, y: float, z: float, cone: Cone) -> float:
    """d, expanded so that it needs no angle. It changes no faster than the point moves."""
    apex_x, apex_y, apex_z, axis_x, axis_y, axis_z, cosine, sine = cone
    x, y, z = x - apex_x, y - apex_y, z - apex_z
    height = x * axis_x + y * axis_y + z * axis_z
    return math.sqrt(abs(x * x + y * y + z * z - height * height)) * cosine - height * sine


def kernel_value(off: float) -> float:
    return max(ZERO, ONE - off * off)  # type: ignore[return-value]


def cone_in_row(cones: Floats, row: int) -> Cone:
    return (
        cones[row, 0], cones[row, 1], cones[row, 2], cones[row, 3],
        cones[row, 4], cones[row, 5], cones[row, 6], cones[row, 7],
    )  # fmt: skip


def cone_rows(cones: Cones, kernel_mm: float) -> Floats:
    """Apex, axis, cosine, sine and weight. Lengths are in kernel widths, here and in a Tiling."""
    sine = np.sqrt(1 - cones.cosine**2)
    columns = [cones.apex_mm / kernel_mm, cones.axis, cones.cosine, sine, cones.weight]
    return np.ascontiguousarray(np.column_stack(columns), dtype=np.float32)


@dataclass(frozen=True)
class Tiling:
    """A grid cut into blocks of tiles of voxels, so that a cone can skip what it cannot reach.

    A voxel lies at its block's centre plus its tile's offset plus its own; each is [axis, index].
    """

    blocks: Floats
    tiles: Floats
    voxels: Floats
    shapes: tuple[NDArray[np.int64], ...]
    grid: Grid

    @classmethod
    def of(cls, grid: Grid, kernel_mm: float) -> "Tiling":
        voxel = np.array(grid.spacing_mm) / kernel_mm
        tile_shape = _near_cube(VOXELS_PER_TILE, voxel, np.array(grid.voxels))
        tile = voxel * tile_shape
        block_shape = _near_cube(TILES_PER_BLOCK, tile, grid.voxels / tile_shape)
        block = tile * block_shape
        grid_shape = np.ceil(grid.voxels / (tile_shape * block_shape)).astype(np.int64)
        middle = grid.origin_mm / kernel_mm + (grid_shape * block - voxel) / 2
        return cls(
            _offsets(grid_shape, block) + middle[:, None].astype(np.float32),
            _offsets(block_shape, tile),
            _offsets(tile_shape, voxel),
            (grid_shape, block_shape, tile_shape),
            grid,
        )

    @property
    def tile_reach(self) -> np.float32:
        """A cone further than this from a tile's centre adds nothing to it."""
        return np.float32(1.001 + np.linalg.norm(self.voxels[:, 0]))

    @property
    def block_reach(self) -> np.float32:
        return self.tile_reach + np.float32(np.linalg.norm(self.tiles[:, 0]))

    def empty(self) -> Floats:
        return np.zeros((self.blocks.shape[1], TILES_PER_BLOCK, VOXELS_PER_TILE), dtype=np.float32)

    def image(self, sums: Floats) -> Floats:
        """From [block, tile, voxel] to [x, y, z]."""
        by_axis = sums.reshape(np.concatenate(self.shapes)).transpose(0, 3, 6, 1, 4, 7, 2, 5, 8)
        x, y, z = self.grid.voxels
        return np.ascontiguousarray(by_axis.reshape(np.prod(self.shapes, axis=0))[:x, :y, :z])


def _near_cube(
    cells: int, cell: NDArray[np.float64], most: NDArray[np.number]
) -> NDArray[np.int64]:
    shape = np.ones(3, dtype=np.int64)
    while shape.prod() < cells:
        shape[np.lexsort((shape * cell, shape >= most))[0]] *= 2
    return shape


def _offsets(shape: NDArray[np.int64], step: NDArray[np.float64]) -> Floats:
    centred = np.indices(tuple(shape)).reshape(3, -1) - (shape[:, None] - 1) / 2
    return np.asarray(centred * step[:, None], dtype=np.float32)
