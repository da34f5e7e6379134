"""What a site says about its camera, its beam and the image that it wants.

All lengths are in the camera's frame: the beam runs towards -z and the crystals lie towards -y.
The defaults are the camera of Barajas et al., Front. Phys. 11:903929 (2023).
"""

from functools import lru_cache
from itertools import pairwise
from typing import Annotated, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from isowatch.formats.toml_files import Section

MAX_VOXELS = 50_000_000

Position = Annotated[float, Field(ge=-5000, le=5000)]
Length = Annotated[float, Field(ge=0.05, le=500)]
Count = Annotated[int, Field(ge=1, le=4096)]
Centres = Annotated[tuple[Position, ...], Field(min_length=1, max_length=64)]


class Faces(NamedTuple):
    """Where crystals begin and end along each axis, rising, in the form that Numba takes."""

    x_mm: NDArray[np.float64]
    y_mm: NDArray[np.float64]
    z_mm: NDArray[np.float64]


class Crystals(Section):
    """Square CZT crystals at every combination of an x centre, a z centre and a layer."""

    x_mm: Centres = (-37.5, -12.5, 12.5, 37.5)
    z_mm: Centres = (-95, -70, -40, -15, 15, 40, 70, 95)
    layers_y_mm: Annotated[tuple[tuple[Position, Position], ...], Field(min_length=1)] = (
        (-229, -219),
        (-249.5, -234.5),
    )
    width_mm: Length = 20
    pixel_mm: Length = 2
    per_module_side: Count = 2  # hits are joined into events within a module
    layers_per_module: Count = 1

    @property
    def faces(self) -> Faces:
        return _faces(self)

    @model_validator(mode="after")
    def _crystals_are_apart(self) -> Self:
        if any(low > high for axis in self.faces for low, high in pairwise(axis)):
            raise ValueError("the crystals overlap")
        return self


@lru_cache(maxsize=16)
def _faces(crystals: Crystals) -> Faces:
    half_mm = np.array([-0.5, 0.5]) * crystals.width_mm
    return Faces(
        np.add.outer(sorted(crystals.x_mm), half_mm).ravel(),
        np.array(sorted(sorted(layer) for layer in crystals.layers_y_mm), dtype=float).ravel(),
        np.add.outer(sorted(crystals.z_mm), half_mm).ravel(),
    )


class Readout(Section):
    """How the electronics record hits. The simulator uses all of it, the analysis none."""

    threshold_mev: float = Field(default=0.05, gt=0, le=1)
    noise_mev: float = Field(default=0.002, ge=0, le=0.1)  # standard deviations, these three
    relative_energy_blur: float = Field(default=0.004, ge=0, le=0.2)
    position_blur_mm: float = Field(default=0.3, ge=0, le=5)
    window_us: float = Field(default=1.5, ge=0, le=100)
    dead_per_pixel_us: float = Field(default=4, ge=0, le=100)
    reset_us: float = Field(default=2, ge=0, le=100)


class Beam(Section):
    x_mm: Position = 0
    y_mm: Position = 0
    entrance_z_mm: Position = 150  # ranges are depths from here
    entrance_uncertainty_mm: float = Field(default=30, ge=0.1, le=500)


class Grid(Section):
    voxels: tuple[Count, Count, Count] = (60, 120, 512)
    spacing_mm: tuple[Length, Length, Length] = (3, 1, 1)
    centre_mm: tuple[Position, Position, Position] = (0, 0, 0)

    @property
    def origin_mm(self) -> NDArray[np.float64]:
        """The centre of the first voxel."""
        return np.asarray(self.centre_mm - (np.array(self.voxels) - 1) / 2 * self.spacing_mm)

    @property
    def index_to_mm(self) -> NDArray[np.float64]:
        """The 4×4 matrix from a voxel's indices to its centre."""
        matrix = np.diag([*self.spacing_mm, 1.0])
        matrix[:3, 3] = self.origin_mm
        return matrix

    def centres_mm(self, axis: int) -> NDArray[np.float64]:
        steps = np.arange(self.voxels[axis], dtype=np.float64)
        return float(self.origin_mm[axis]) + self.spacing_mm[axis] * steps

    @model_validator(mode="after")
    def _fits_in_memory(self) -> Self:
        if np.prod(self.voxels) > MAX_VOXELS:
            raise ValueError(f"a grid has at most {MAX_VOXELS:,} voxels")
        return self


class Reconstruction(Section):
    energy_window_mev: tuple[float, float] = (2.0, 4.5)
    min_lever_mm: float = Field(default=5, ge=0)  # between the two hits that give a cone its axis
    kernel_mm: Length = 6
    subtract_background: bool = False

    @model_validator(mode="after")
    def _window_is_open(self) -> Self:
        if not 0 <= self.energy_window_mev[0] < self.energy_window_mev[1] <= 100:
            raise ValueError("the energy window is [lowest, highest], in MeV")
        return self


class Room(Section):
    """The camera frame's origin and axes in the room's frame (IEC 61217 fixed)."""

    turns_with_gantry: bool = False  # they are then given for gantry angle 0
    origin_mm: tuple[Position, Position, Position] = (0, 0, 0)
    x_axis: tuple[float, float, float] = (1, 0, 0)
    z_axis: tuple[float, float, float] = (0, 0, 1)

    @property
    def rotation(self) -> NDArray[np.float64]:
        """Its columns are the camera's axes."""
        axes = [self.x_axis, np.cross(self.z_axis, self.x_axis), self.z_axis]
        return np.array(axes, dtype=np.float64).T

    def camera_to_gantry(self, gantry_deg: float) -> NDArray[np.float64]:
        """The 4×4 matrix to IEC GANTRY, whose z points at the beam's source."""
        angle = 0 if self.turns_with_gantry else np.radians(gantry_deg)
        cosine, sine = np.cos(angle), np.sin(angle)
        back = np.array([(cosine, 0, -sine), (0, 1, 0), (sine, 0, cosine)])
        left, _, right = np.linalg.svd(self.rotation)  # typed axes are square only to rounding
        matrix = np.eye(4)
        matrix[:3] = back @ np.column_stack([left @ right, self.origin_mm])
        return matrix

    @model_validator(mode="after")
    def _axes_are_square(self) -> Self:
        if not np.allclose(self.rotation.T @ self.rotation, np.eye(3), atol=1e-3):
            raise ValueError("x_axis and z_axis must have length 1 and be at right angles")
        return self


class Camera(Section):
    name: str = "default"
    crystals: Crystals = Crystals()
    readout: Readout = Readout()
    beam: Beam = Beam()
    grid: Grid = Grid()
    reconstruction: Reconstruction = Reconstruction()
    room: Room | None = None

    @model_validator(mode="after")
    def _beam_passes_above(self) -> Self:
        if self.beam.y_mm < self.crystals.faces.y_mm[-1] + 20:
            raise ValueError("the crystals must lie at least 20 mm below the beam, towards -y")
        return self
