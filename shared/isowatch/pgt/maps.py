"""A field's range shifts as a map in the beam's eye view, smoothed as far as its counts need."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from isowatch.pgt.data import Floats, Shifts, Spots

PIXEL_MM = 1.0
MARGIN_MM = 5.0
SIGMAS_MM = (4.0, 6.0, 8.0, 10.0)
WANTED_NOISE_MM = 1.5


@dataclass(frozen=True)
class RangeMap:
    shift_mm: Floats  # rows by y and columns by x; NaN away from the spots
    corner_mm: tuple[float, float]  # x and y of the first pixel's centre
    sigma_mm: float
    at_spots_mm: Floats


def range_map(spots: Spots, shifts: Shifts) -> RangeMap:
    """A Gaussian mean over all layers. A spot weighs by its inverse variance, so by its counts."""
    places_mm = np.column_stack([spots.y_mm, spots.x_mm])
    corner_mm = places_mm.min(axis=0) - MARGIN_MM
    shape = np.round((np.ptp(places_mm, axis=0) + 2 * MARGIN_MM) / PIXEL_MM).astype(int) + 1
    pixels = tuple(np.round((places_mm - corner_mm) / PIXEL_MM).astype(int).T)
    weights, weighted = np.zeros((2, *shape))
    np.add.at(weights, pixels, shifts.own_mm**-2)
    np.add.at(weighted, pixels, shifts.shift_mm * shifts.own_mm**-2)

    def summed(image: Floats, sigma_mm: float) -> Floats:
        sigma = sigma_mm / PIXEL_MM
        return np.asarray(
            ndimage.gaussian_filter(image, sigma, mode="constant") * 2 * np.pi * sigma**2
        )

    for sigma_mm in SIGMAS_MM:
        total = summed(weights, sigma_mm)
        noise_mm = np.sqrt(summed(weights, sigma_mm / np.sqrt(2))[pixels]) / total[pixels]
        if np.median(noise_mm) <= WANTED_NOISE_MM:
            break
    covered = ndimage.maximum_filter(weights > 0, 2 * round(MARGIN_MM / PIXEL_MM) + 1)
    shift_mm = summed(weighted, sigma_mm) / np.where(covered, total, np.nan)
    return RangeMap(
        shift_mm, (float(corner_mm[1]), float(corner_mm[0])), sigma_mm, shift_mm[pixels]
    )
