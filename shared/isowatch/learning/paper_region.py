"""The published method's input: one coronal slice of a CBCT. A baseline, never served.

After Luximon et al.'s anatomical region labelling. The HU window and the z-score are not in the
paper; they are what the authors' program does.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from isowatch.geometry.volume import Volume

SPACING_MM = (1.0, 1.0, 1.5)
WINDOW_HU = (-500, 1500)
SLICE_SHAPE = (150, 400)
TRAINING_OFFSETS = (0, -10, 10)  # pixels behind the brightest slice
MASK_CELL = 4  # pixels; the mask is this coarse, so that thousands of scans take minutes
DILATION_CELLS, EROSION_CELLS = 5, 2  # as far as the paper's 20 and 5 pixel squares reach
COUCH_CELLS = 3  # whatever is thinner than this is couch or mask


def coronal_slices(volume: Volume, offsets: Sequence[int] = (0,)) -> NDArray[np.float32]:
    """[offset, 150, 400]: the brightest coronal slice of the body and its neighbours, head up."""
    hu = _resample(volume)
    body = _body_mask(hu)
    hu -= WINDOW_HU[0]
    hu *= body.repeat(MASK_CELL, 1).repeat(MASK_CELL, 2)[:, : hu.shape[1], : hu.shape[2]]
    brightest = int(hu.sum(axis=0, dtype=np.int32).sum(axis=1).argmax())
    rows = np.clip(np.add(brightest, offsets), 0, hu.shape[1] - 1)
    planes = hu[::-1, rows].swapaxes(0, 1).astype(np.float32)
    crops = _crop_about_body(planes)
    crops -= crops.mean(axis=(1, 2), keepdims=True)
    crops /= crops.std(axis=(1, 2), keepdims=True).clip(1e-3)
    return crops


def _resample(volume: Volume) -> NDArray[np.int16]:
    """Trilinear, a slice at a time, so that the work stays in the processor's cache."""
    x, y, z = (
        np.arange(0, count - 1 + 1e-6, new_mm / old_mm)
        for count, old_mm, new_mm in zip(
            volume.hu.shape[::-1], volume.spacing_mm, SPACING_MM, strict=True
        )
    )
    source = volume.hu.clip(*WINDOW_HU)
    hu = np.empty((len(z), len(y), len(x)), np.int16)
    for index in range(len(z)):
        (plane,) = _rows_at(source, z[index : index + 1])
        hu[index] = _rows_at(np.ascontiguousarray(_rows_at(plane.T, x).T), y)
    return hu


def _rows_at(array: np.ndarray, positions: NDArray[np.float64]) -> NDArray[np.float32]:
    before = positions.astype(int)
    rows: NDArray[np.float32] = array[np.minimum(before + 1, len(array) - 1)].astype(np.float32)
    first = array[before]
    rows -= first
    rows *= (positions - before).astype(np.float32).reshape(-1, *[1] * (array.ndim - 1))
    rows += first
    return rows


def _body_mask(hu: NDArray[np.int16]) -> NDArray[np.bool_]:
    """Threshold, dilate and erode. The paper leaves open how the couch goes and the lungs stay."""
    solid = hu[:, ::MASK_CELL, ::MASK_CELL] > WINDOW_HU[0]
    solid = ndimage.minimum_filter(solid, (1, COUCH_CELLS, COUCH_CELLS))
    solid = ndimage.maximum_filter(solid, (1, COUCH_CELLS, COUCH_CELLS))
    solid = ndimage.maximum_filter(solid, (1, DILATION_CELLS, DILATION_CELLS))
    solid = ndimage.minimum_filter(solid, (1, EROSION_CELLS, EROSION_CELLS))
    in_plane = ndimage.generate_binary_structure(2, 1)[None]
    return np.asarray(ndimage.binary_fill_holes(solid, in_plane))


def _crop_about_body(planes: NDArray[np.float32]) -> NDArray[np.float32]:
    height, width = SLICE_SHAPE
    centre = np.argwhere(planes[0] > 0).mean(axis=0) if planes[0].any() else np.zeros(2)
    row, column = centre.round().astype(int)
    padded = np.pad(planes, [(0, 0), (height // 2,) * 2, (width // 2,) * 2])
    return padded[:, row : row + height, column : column + width].copy()
