"""The image and the fall-off of a delivery whose events come in batches, in bounded memory."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from isowatch.compton.backprojection import (
    Device,
    back_project,
    background,
    peak_normalised,
    without_background,
)
from isowatch.compton.camera import Camera
from isowatch.compton.cones import Cones
from isowatch.compton.events import Floats, Hits
from isowatch.compton.falloff import FallOff, find_fall_off, pooled
from isowatch.compton.guesses import gauges_of
from isowatch.compton.origins import Origins, find_origins
from isowatch.models import StoredModel

CONES_AT_ONCE = 20_000
ORIGINS_AT_ONCE = 40_000
ASIDE_MM = 60.0
CLEARLY_BETTER = 8.0  # in log likelihood


@dataclass(frozen=True)
class EmissionImage:
    voxels: Floats  # [x, y, z] along the camera's axes, with a peak of 1
    index_to_camera: NDArray[np.float64]  # 4×4, from a voxel's indices to its centre in mm
    index_to_patient: NDArray[np.float64] | None  # the same to LPS, if plan and room tell


class ImageBuilder:
    def __init__(self, camera: Camera, device: Device = "cpu") -> None:
        self._grid, self._settings, self._device = camera.grid, camera.reconstruction, device
        self._waiting: list[Cones] = []
        self._image, self._background = np.zeros((2, *camera.grid.voxels), dtype=np.float32)
        self._rng = np.random.default_rng(0)

    def add(self, cones: Cones) -> None:
        self._waiting.append(cones)
        if sum(map(len, self._waiting)) >= CONES_AT_ONCE:
            self._project()

    def finish(self) -> Floats:
        """[x, y, z], with a peak of 1."""
        if self._waiting:
            self._project()
        if self._settings.subtract_background:
            return without_background(self._image, self._background)
        return peak_normalised(self._image)

    def _project(self) -> None:
        cones, self._waiting = Cones.joined(self._waiting), []
        kernel_mm = self._settings.kernel_mm
        self._image += back_project(cones, self._grid, kernel_mm, self._device)
        if self._settings.subtract_background:
            self._background += background(cones, self._grid, kernel_mm, self._rng, self._device)


class RangeFinder:
    """A long delivery is fitted in parts, none of them small."""

    def __init__(self, model: StoredModel, camera: Camera, sample: Hits) -> None:
        self._camera, self._sample, self._gauges = camera, sample, gauges_of(sample)
        self._network = model.onnx_session("origins.onnx")
        self._full: list[Origins] = []
        self._filling: list[Origins] = []
        self._parts: list[FallOff] = []

    def add(self, hits: Hits) -> None:
        self._filling.append(find_origins(hits, self._gauges, self._camera, self._network))
        if sum(map(len, self._filling)) >= ORIGINS_AT_ONCE:
            self._fit(self._full)
            self._full, self._filling = self._filling, []

    def finish(self) -> FallOff | None:
        self._fit(self._full + self._filling)
        return pooled(self._parts) if self._parts else None

    def runs_aside(self) -> bool:
        """Whether a line to the left or right of the stated one explains the sample better."""
        fits = []
        for step_mm in (0, -ASIDE_MM, ASIDE_MM):
            beam = self._camera.beam.model_copy(update={"x_mm": self._camera.beam.x_mm + step_mm})
            camera = self._camera.model_copy(update={"beam": beam})
            origins = find_origins(self._sample, self._gauges, camera, self._network)
            found = find_fall_off(origins, camera)
            fits.append(found.significance**2 / 2 if found else 0)
        return max(fits) > fits[0] + CLEARLY_BETTER

    def _fit(self, origins: list[Origins]) -> None:
        if origins and (part := find_fall_off(Origins.joined(origins), self._camera)):
            self._parts.append(part)
