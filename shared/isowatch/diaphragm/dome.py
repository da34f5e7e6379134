"""A hemidiaphragm as a frame shows it: a parabola that opens towards the feet."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from isowatch.geometry.projection import PanelGeometry

Side = Literal["right", "left"]
SIDES: tuple[Side, Side] = ("right", "left")
OUTLINE_DEPTH_MM = 25.0  # at the isocentre: how far below its top an outline still counts
FLATTEST_PER_MM = 5e-4


@dataclass(frozen=True)
class Arc:
    """v = v_mm - curvature_per_mm × (u - u_mm)², reaching `left_mm` and `right_mm` from the apex.

    u and v are on a head-up panel, from the central ray, scaled to the isocentre's plane.
    """

    u_mm: float
    v_mm: float
    curvature_per_mm: float
    left_mm: float
    right_mm: float

    @classmethod
    def fit(
        cls, u_mm: NDArray[np.float64], v_mm: NDArray[np.float64], weights: ArrayLike = 1.0
    ) -> "Arc":
        """By least squares. As in the paper, the apex is the highest point along the outline."""
        middle_mm = u_mm.mean()
        root = np.sqrt(np.broadcast_to(weights, u_mm.shape))
        powers = np.vander(u_mm - middle_mm, 3)
        a, b, c = np.linalg.lstsq(powers * root[:, None], v_mm * root)[0]
        first_mm, last_mm = u_mm.min() - middle_mm, u_mm.max() - middle_mm
        curvature = max(-a, FLATTEST_PER_MM)
        apex_mm = min(max(b / (2 * curvature), first_mm), last_mm)
        return cls(
            float(middle_mm + apex_mm),
            float(a * apex_mm**2 + b * apex_mm + c),
            float(curvature),
            float(apex_mm - first_mm),
            float(last_mm - apex_mm),
        )

    def moved_to(self, u_mm: float, v_mm: float) -> "Arc":
        return replace(self, u_mm=float(u_mm), v_mm=float(v_mm))


@dataclass(frozen=True)
class Dome:
    """In the frame's own pixels: row = `row` + `curvature` × (column - `column`)².

    The curvature is negative where the head is at the bottom of the frame.
    """

    column: float
    row: float
    curvature: float
    first_column: float
    last_column: float
    z_mm: float | None  # above the isocentre, in its plane; None where the frame has no geometry
    predicted: bool = False
    confidence: float = 1.0
    patient_z_mm: float | None = None  # the same, freed of the dome's changing magnification

    @classmethod
    def of(cls, arc: Arc, geometry: PanelGeometry, shape: tuple[int, ...]) -> "Dome":
        scale = geometry.magnification * (-1 if geometry.feet_first else 1)
        u_mm = arc.u_mm + np.array([0, -arc.left_mm, arc.right_mm])
        columns, row = geometry.to_pixels(scale * u_mm, scale * arc.v_mm, shape)
        curvature = arc.curvature_per_mm / scale * geometry.pixel_mm[0] ** 2 / geometry.pixel_mm[1]
        column, *ends = columns.tolist()
        return cls(column, float(row), curvature, min(ends), max(ends), arc.v_mm)

    def outline(self, count: int = 50) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Columns and rows along the parabola."""
        columns = np.linspace(self.first_column, self.last_column, count, dtype=np.float64)
        return columns, self.row + self.curvature * (columns - self.column) ** 2

    def mask(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        """As in the paper: all that lies on the feet's side of the parabola."""
        return mask_under(*self.outline(), shape, head_up=self.curvature > 0)


def mask_under(
    columns: NDArray[np.float64],
    rows: NDArray[np.float64],
    shape: tuple[int, ...],
    *,
    head_up: bool,
) -> NDArray[np.bool_]:
    order = np.argsort(columns)
    edge = np.interp(np.arange(shape[1]), columns[order], rows[order], np.nan, np.nan)
    each_row = np.arange(shape[0])[:, None]
    return each_row >= edge if head_up else each_row <= edge
