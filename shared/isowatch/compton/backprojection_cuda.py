"""The back-projection kernel on CUDA: a thread for each voxel, a thread block for each tile."""

import numpy as np

from isowatch.compton import kernel
from isowatch.compton.events import Floats
from isowatch.compton.kernel import TILES_PER_BLOCK, VOXELS_PER_TILE, Tiling
from isowatch.errors import InputError

NO_GPU = "No CUDA GPU can be used. It takes an NVIDIA driver and isowatch's `gpu` extra."

try:
    from numba import cuda
except ImportError as error:
    raise InputError(NO_GPU) from error

off_cone, kernel_value, cone_in_row = (
    cuda.jit(device=True)(function)
    for function in (kernel.off_cone, kernel.kernel_value, kernel.cone_in_row)
)


def sum_on_gpu(cones: Floats, tiling: Tiling) -> Floats:
    if not cuda.is_available():
        raise InputError(NO_GPU)
    if not len(cones):
        return tiling.empty()
    sums, *inputs = (
        cuda.to_device(array)
        for array in (tiling.empty(), cones, tiling.blocks, tiling.tiles, tiling.voxels)
    )
    thread_blocks = tiling.blocks.shape[1], TILES_PER_BLOCK
    _sum_tile[thread_blocks, VOXELS_PER_TILE](sums, *inputs, tiling.tile_reach)
    return np.asarray(sums.copy_to_host())


@cuda.jit(fastmath=True)  # type: ignore[untyped-decorator]
def _sum_tile(
    sums: Floats, cones: Floats, blocks: Floats, tiles: Floats, voxels: Floats, tile_reach: float
) -> None:
    block, tile, voxel = cuda.blockIdx.x, cuda.blockIdx.y, cuda.threadIdx.x  # type: ignore[attr-defined]
    x = blocks[0, block] + tiles[0, tile]
    y = blocks[1, block] + tiles[1, tile]
    z = blocks[2, block] + tiles[2, tile]
    own_x, own_y, own_z = x + voxels[0, voxel], y + voxels[1, voxel], z + voxels[2, voxel]
    total = kernel.ZERO
    for row in range(len(cones)):
        cone = cone_in_row(cones, row)
        if abs(off_cone(x, y, z, cone)) < tile_reach:  # the same for the whole thread block
            total += cones[row, 8] * kernel_value(off_cone(own_x, own_y, own_z, cone))
    sums[block, tile, voxel] = total
