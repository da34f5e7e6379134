"""Fitting the two weights that turn the network's evidence into honest probabilities."""

from collections.abc import Sequence
from dataclasses import astuple

import numpy as np
from scipy.optimize import minimize

from isowatch.learning.region_examples import Example
from isowatch.region.evidence import Calibration, weigh
from isowatch.region.labeller import RegionLabeller
from isowatch.region.spans import REGIONS, dominant_region

UNFITTED = Calibration(share_weight=5.0, belief_weight=1.0)


def fit_calibration(labeller: RegionLabeller, examples: Sequence[Example]) -> Calibration:
    """Maximum likelihood on patients that the network did not train on.

    The labeller's own calibration is the prior, so a handful of scans, all right, cannot drive
    the probabilities to 1.
    """
    patients = [example for example in examples if example.spans]
    features = np.array(
        [
            weigh(example.slabs, labeller.class_maps(example.slabs).mean(axis=(1, 2))).features
            for example in patients
        ]
    )
    truths = [REGIONS.index(dominant_region(example.spans)) for example in patients]
    prior = np.log(astuple(labeller.calibration))

    def cost(log_weights: np.ndarray) -> float:
        probabilities = Calibration(*np.exp(log_weights)).probabilities(features)
        likelihoods = probabilities[np.arange(len(truths)), truths]
        return float(-np.log(likelihoods + 1e-9).sum() + 2 * ((log_weights - prior) ** 2).sum())

    return Calibration(*np.exp(minimize(cost, prior).x).round(3).tolist())
