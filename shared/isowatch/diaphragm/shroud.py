"""The Amsterdam shroud, as the baseline: a breathing signal with no apex and no sides."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from isowatch.diaphragm.motion import Array
from isowatch.diaphragm.view import PIXEL_MM, View

FINE = 10  # shifts are tried in this part of a pixel
MOST_SHIFT_MM = 12.0
BACKGROUND_FRAMES = 45


def shroud_column(view: View, open_rows: slice = slice(None)) -> Array:
    """The cranio-caudal gradient of attenuation, averaged along each row."""
    intensity = view.intensity[open_rows]
    shadow = -np.log(intensity.clip(0) + 1e-5 * intensity.max() + 1e-30)
    return np.asarray(np.diff(shadow, axis=0).mean(axis=1), float)


def shroud_signal_mm(columns: Sequence[Array], *, remove_still: bool = True) -> Array:
    """The running sum of the shifts that best align each column with the one before it."""
    shroud = np.array(columns)
    if remove_still:  # ribs, spine and couch would hold every shift at zero
        shroud -= ndimage.median_filter(shroud, (BACKGROUND_FRAMES, 1), mode="reflect")
    shroud = ndimage.zoom(shroud, (1, FINE), order=3)
    reach = min(round(MOST_SHIFT_MM / PIXEL_MM * FINE), shroud.shape[1] // 3)
    shifts = np.arange(-reach, reach + 1)
    earlier, length = shroud[:-1, reach:-reach], shroud.shape[1] - 2 * reach
    costs = [((shroud[1:, reach + s :][:, :length] - earlier) ** 2).mean(axis=1) for s in shifts]
    down_mm = shifts[np.argmin(costs, axis=0)] * PIXEL_MM / FINE
    return np.concatenate([[0.0], -np.cumsum(down_mm)])
