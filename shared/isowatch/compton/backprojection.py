"""Kernel-weighted back-projection of cones, on the CPU's threads or a GPU."""

from typing import Literal

import numpy as np
from numba import njit, prange

from isowatch.compton import kernel
from isowatch.compton.camera import Grid
from isowatch.compton.cones import Cones
from isowatch.compton.events import Floats
from isowatch.compton.kernel import TILES_PER_BLOCK, VOXELS_PER_TILE, Tiling, cone_rows

Device = Literal["cpu", "cuda"]

# As in CORE, the program of the paper's authors.
BACKGROUND_PASSES = 3
BACKGROUND_SCALE = 1.1

inlined = njit(fastmath=True, inline="always")
off_cone = inlined(kernel.off_cone)
kernel_value = inlined(kernel.kernel_value)
cone_in_row = inlined(kernel.cone_in_row)


def back_project(cones: Cones, grid: Grid, kernel_mm: float, device: Device = "cpu") -> Floats:
    """The sum of the cones' weighted kernels, as [x, y, z]."""
    tiling, rows = Tiling.of(grid, kernel_mm), cone_rows(cones, kernel_mm)
    if device == "cuda":
        from isowatch.compton.backprojection_cuda import sum_on_gpu

        return tiling.image(sum_on_gpu(rows, tiling))
    sums = tiling.empty()
    # Blocks near the source meet the most cones; a shuffle shares them out among the threads.
    turns = np.random.default_rng(0).permutation(len(sums))
    reaches = tiling.block_reach, tiling.tile_reach
    _sum_blocks(sums, turns, rows, tiling.blocks, tiling.tiles, tiling.voxels, *reaches)
    return tiling.image(sums)


def background(
    cones: Cones, grid: Grid, kernel_mm: float, rng: np.random.Generator, device: Device = "cpu"
) -> Floats:
    passes = (cones.with_shuffled_angles(rng) for _ in range(BACKGROUND_PASSES))
    return np.asarray(sum(back_project(shuffled, grid, kernel_mm, device) for shuffled in passes))


def peak_normalised(image: Floats) -> Floats:
    return np.asarray(image / (image.max() or 1), dtype=np.float32)


def without_background(image: Floats, shuffled: Floats) -> Floats:
    difference = peak_normalised(image) - BACKGROUND_SCALE * peak_normalised(shuffled)
    return peak_normalised(difference.clip(0))


@njit(cache=True, parallel=True)
def _sum_blocks(
    sums: Floats,
    turns: np.ndarray,
    cones: Floats,
    blocks: Floats,
    tiles: Floats,
    voxels: Floats,
    block_reach: np.float32,
    tile_reach: np.float32,
) -> None:
    for turn in prange(len(turns)):
        block = turns[turn]
        centre = blocks[0, block], blocks[1, block], blocks[2, block]
        _sum_block(sums[block], cones, centre, tiles, voxels, block_reach, tile_reach)


@njit(cache=True, fastmath=True, error_model="numpy")
def _sum_block(
    sums: Floats,
    cones: Floats,
    centre: tuple[float, float, float],
    tile_offsets: Floats,
    voxel_offsets: Floats,
    block_reach: np.float32,
    tile_reach: np.float32,
) -> None:
    """The loops over tiles and voxels have fixed lengths and no branch, so they vectorise."""
    x, y, z = centre
    tiles_x, tiles_y, tiles_z = tile_offsets[0] + x, tile_offsets[1] + y, tile_offsets[2] + z
    voxels_x, voxels_y, voxels_z = voxel_offsets[0], voxel_offsets[1], voxel_offsets[2]
    off = np.empty(TILES_PER_BLOCK, dtype=np.float32)
    reached = np.empty(TILES_PER_BLOCK, dtype=np.uint32)
    for row in range(len(cones)):
        cone, weight = cone_in_row(cones, row), cones[row, 8]
        if abs(off_cone(x, y, z, cone)) > block_reach:
            continue
        for tile in range(TILES_PER_BLOCK):
            off[tile] = abs(off_cone(tiles_x[tile], tiles_y[tile], tiles_z[tile], cone))
        count = np.uint64(0)
        for tile in range(TILES_PER_BLOCK):
            reached[count] = tile
            count += np.uint64(off[tile] < tile_reach)
        for index in range(count):
            tile = reached[index]
            moved = (cone[0] - tiles_x[tile], cone[1] - tiles_y[tile], cone[2] - tiles_z[tile])
            from_tile = moved + cone[3:]
            for voxel in range(VOXELS_PER_TILE):
                distance = off_cone(voxels_x[voxel], voxels_y[voxel], voxels_z[voxel], from_tile)
                sums[tile, voxel] += weight * kernel_value(distance)
