"""What the slabs say about the whole scan, and the probabilities that follow."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from isowatch.geometry.anatomy import RegionSpan
from isowatch.region.slabs import Slabs
from isowatch.region.spans import NOT_A_PATIENT, classes_at, order_regions, region_shares

# No slab counts as surer than this, so that a few odd ones cannot outvote the rest.
LEAST_PROBABILITY = 1e-3
TYPICAL_LENGTH_MM = 176.0


@dataclass(frozen=True)
class Evidence:
    spans: tuple[RegionSpan, ...]
    mean_probabilities: NDArray[np.float64]  # of each region, over the slabs
    not_a_patient: float
    agreement: float  # the slabs' mean probability of the region that their span has

    @property
    def features(self) -> NDArray[np.float64]:
        """[region, 2]: how much of the scan it fills, and how much the slabs believe in it.

        The first settles a scan that spans two regions, the second one that could be either.
        A limit is uncertain by millimetres, so a share counts for more in a longer scan.
        """
        length_mm = self.spans[-1].to_z_mm - self.spans[0].from_z_mm
        shares = region_shares(self.spans) * length_mm / TYPICAL_LENGTH_MM
        return np.stack([shares, np.log(self.mean_probabilities)], axis=-1)


@dataclass(frozen=True)
class Calibration:
    """Weights of `Evidence.features`, fitted on scans that the network did not train on."""

    share_weight: float
    belief_weight: float

    def probabilities(self, features: NDArray[np.float64]) -> NDArray[np.float64]:
        return softmax(features @ np.array([self.share_weight, self.belief_weight]))


def weigh(slabs: Slabs, logits: NDArray[np.floating]) -> Evidence:
    """Combine the network's logits [slab, class]. Blank slabs have no say."""
    filled = slabs.filled
    by_region = softmax(logits[:, :NOT_A_PATIENT]).clip(LEAST_PROBABILITY)
    spans = order_regions(np.log(by_region) * filled[:, None], slabs.from_z_mm, slabs.to_z_mm)
    chosen = by_region[np.arange(len(logits)), classes_at(spans, slabs.z_mm)]
    return Evidence(
        spans,
        by_region[filled].mean(axis=0),
        float(softmax(logits)[filled, NOT_A_PATIENT].mean()),
        float(chosen[filled].mean()),
    )


def softmax(logits: NDArray[np.floating]) -> NDArray[np.float64]:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True), dtype=np.float64)
    probabilities: NDArray[np.float64] = odds / odds.sum(axis=-1, keepdims=True)
    return probabilities
