"""Which part of the body a CT or CBCT shows."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from isowatch.geometry.volume import Volume
from isowatch.models import open_model, shipped_model_path
from isowatch.region.labeller import MODEL_KIND, RegionLabel, RegionLabeller

__all__ = ["RegionLabel", "RegionLabeller", "label_region"]


def label_region(volume: Volume, body: NDArray[np.bool_] | None = None) -> RegionLabel:
    """Label a scan with the shipped model; `body` is an optional mask on the volume's grid."""
    return _shipped_labeller().label(volume, body)


@cache
def _shipped_labeller() -> RegionLabeller:
    return RegionLabeller(open_model(shipped_model_path(MODEL_KIND), MODEL_KIND))
