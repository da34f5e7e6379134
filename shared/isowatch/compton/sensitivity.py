"""How well the camera sees each point of the beam, from its geometry alone."""

import numpy as np
from numpy.typing import NDArray

from isowatch.compton.camera import Camera
from isowatch.compton.events import Hits
from isowatch.compton.features import SOURCE_HALF_LENGTH_MM

# Counts fall with the square of the distance, and faster where the target shades oblique gammas.
FALL_OFF_POWER = 2.6
SOURCE_PRIOR_MM = 40.0
STRETCH = 1.25  # scattered gammas and dead time flatten the counts, and so hide an offset


def standoff_mm(camera: Camera) -> float:
    """From the beam to the middle of the crystals."""
    x_mm, y_mm, _ = camera.crystals.faces
    return float(np.hypot(x_mm.mean() - camera.beam.x_mm, y_mm.mean() - camera.beam.y_mm))


def relative_counts(along_mm: NDArray[np.floating], camera: Camera) -> NDArray[np.float64]:
    """A crystal's counts from a point this far along the beam, over those from straight above."""
    return np.asarray((1 + (along_mm / standoff_mm(camera)) ** 2) ** (-FALL_OFF_POWER / 2))


def locate_source_mm(hits: Hits, camera: Camera) -> float:
    """Roughly the middle of the emitting stretch of beam, from which crystals count the most."""
    rows_mm = np.array(camera.crystals.z_mm, dtype=np.float64)
    trial_mm = rows_mm.mean() + np.linspace(-1, 1, 201) * standoff_mm(camera) * 0.7
    points_mm = np.add.outer(trial_mm, np.linspace(-1, 1, 9) * SOURCE_HALF_LENGTH_MM)
    expected = relative_counts(np.subtract.outer(points_mm, rows_mm), camera).sum(axis=1)
    nearest = np.abs(np.subtract.outer(hits[:, 0, 3], rows_mm)).argmin(axis=1)
    counts = np.bincount(nearest, minlength=len(rows_mm))
    likelihood = np.log(expected / expected.sum(axis=1, keepdims=True)) @ counts
    usual_mm = camera.beam.entrance_z_mm - SOURCE_HALF_LENGTH_MM
    prior = -(((trial_mm - usual_mm) / SOURCE_PRIOR_MM) ** 2) / 2
    return float(
        rows_mm.mean() + STRETCH * (trial_mm[np.argmax(likelihood + prior)] - rows_mm.mean())
    )
