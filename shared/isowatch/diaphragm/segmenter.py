"""The network, and its cells' votes gathered into candidate domes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit

from isowatch.diaphragm import maps
from isowatch.diaphragm.dome import FLATTEST_PER_MM, SIDES, Arc, Side
from isowatch.diaphragm.view import CELL_MM, View, directions, features
from isowatch.geometry.projection import Frame
from isowatch.models import StoredModel, open_model, shipped_model_path
from isowatch.region.shrink import Floats

MODEL_KIND = "diaphragm"
FAINTEST_CROSSING = 0.08
MOST_VOTES = 200
CANDIDATES_PER_SIDE = 3
AGREEMENT_MM = np.array([25.0, 5.0])  # votes this near, along u and v, are for one apex
SCORING_CELLS = 10  # about 40 mm of outline, in both passes


@dataclass(frozen=True)
class Sighting:
    """An outline that may be this side's dome."""

    side: Side
    arc: Arc
    score: float  # from 0 to 1
    error_mm: tuple[float, float]  # that the network expects, of the apex's u and v


@dataclass(frozen=True)
class Segmentation:
    sightings: list[Sighting]
    corner_mm: tuple[float, float]
    size_mm: tuple[float, float]
    open_share: Floats  # by cell; over a half between the collimator's blades
    is_blank: bool = False

    def shows(self, u_mm: float, v_mm: float) -> bool:
        along_mm, down_mm = u_mm - self.corner_mm[0], self.corner_mm[1] - v_mm
        if not (0 <= along_mm <= self.size_mm[0] and 0 <= down_mm <= self.size_mm[1]):
            return False
        cell = [[down_mm / CELL_MM - 0.5], [along_mm / CELL_MM - 0.5]]
        return bool(ndimage.map_coordinates(self.open_share, cell, order=1, mode="nearest") > 0.5)


class Segmenter:
    """Looks at each frame alone. One serves any number of trackers."""

    def __init__(self, model: StoredModel | None = None) -> None:
        self.model = model or open_model(shipped_model_path(MODEL_KIND), MODEL_KIND)
        self._session = self.model.onnx_session()

    def segment(self, frame: Frame) -> Segmentation:
        view = View.of(frame)
        return gather(view, self.answers(view))

    def answers(self, view: View) -> Floats:
        """For the view and for its mirror image, whose errors are largely its own."""
        inputs = {
            "features": np.stack([features(view.intensity), features(view.intensity[:, ::-1])]),
            "directions": np.stack([directions(view.angle_deg, mirrored=m) for m in (False, True)]),
        }
        answers: Floats = self._session.run(None, inputs)[0]
        return answers


def gather(view: View, answers: Floats) -> Segmentation:
    columns, rows = np.maximum(np.round(np.array(view.size_mm) / CELL_MM), 1).astype(int)
    answers = answers[:, :rows, :columns]
    sightings = [
        sighting
        for number, side in enumerate(SIDES)
        for sighting in _candidates(side, view, answers[..., number * maps.PER_SIDE :])
    ]
    open_share = expit(answers[0, ..., maps.OPEN_FIELD])
    if view.is_blank:  # a frame without beam hides a dome, and does not put it out of view
        return Segmentation([], view.corner_mm, view.size_mm, np.ones_like(open_share), True)
    return Segmentation(sightings, view.corner_mm, view.size_mm, open_share)


def _candidates(side: Side, view: View, answers: Floats) -> list[Sighting]:
    crossing = expit(answers[..., maps.CROSSING])
    strongest = np.argsort(crossing, axis=None)[-MOST_VOTES:]
    strongest = strongest[crossing.flat[strongest] > FAINTEST_CROSSING]
    mirrored, row, column = cells = np.unravel_index(strongest, crossing.shape)
    chances = crossing[cells].astype(float)
    up_mm, along_mm, rise_mm = (answers[cells][:, maps.OFFSETS] * maps.OFFSET_UNITS_MM).T
    errors_mm = maps.LEAST_ERRORS_MM * (1 + 8 * np.logaddexp(0, answers[cells][:, maps.ERRORS]))

    def placed(right_mm: NDArray[np.float64], above_mm: Floats) -> NDArray[np.float64]:
        x_mm = ((column + 0.5) * CELL_MM + right_mm) * view.stretch[0]
        y_mm = ((row + 0.5) * CELL_MM - above_mm) * view.stretch[1]
        x_mm = np.where(mirrored, view.size_mm[0] - x_mm, x_mm)
        return np.column_stack([view.corner_mm[0] + x_mm, view.corner_mm[1] - y_mm])

    edges_mm, apexes_mm = placed(np.zeros(len(row)), up_mm), placed(along_mm, rise_mm)
    agreement = np.exp(-0.5 * (((apexes_mm[:, None] - apexes_mm) / AGREEMENT_MM) ** 2).sum(axis=2))
    found: list[Sighting] = []
    while len(found) < CANDIDATES_PER_SIDE and np.count_nonzero(chances) >= 3:
        near = agreement[np.argmax(agreement @ chances**2 * (chances > 0))]
        own = (near > 0.1) & (chances > 0)
        votes = chances[own], edges_mm[own], apexes_mm[own], errors_mm[own]
        found.append(_sighting(side, *votes))
        chances = np.where(own, 0, chances)
    return found


def _sighting(
    side: Side,
    chances: NDArray[np.float64],
    edges_mm: NDArray[np.float64],
    apexes_mm: NDArray[np.float64],
    errors_mm: NDArray[np.float64],
) -> Sighting:
    weights = chances[:, None] ** 2 / errors_mm**2
    u_mm, v_mm = np.average(apexes_mm, axis=0, weights=weights[:, 1:]).tolist()
    squares_mm2, drops_mm = (edges_mm[:, 0] - u_mm) ** 2, v_mm - edges_mm[:, 1]
    curvature = weights[:, 0] @ (squares_mm2 * drops_mm) / (weights[:, 0] @ squares_mm2**2 + 1e-9)
    clear_mm = edges_mm[chances >= chances.max() / 2, 0]
    arc = Arc(
        u_mm,
        v_mm,
        max(float(curvature), FLATTEST_PER_MM),
        max(u_mm - float(clear_mm.min()), 0) + CELL_MM / 2,
        max(float(clear_mm.max()) - u_mm, 0) + CELL_MM / 2,
    )
    error_u_mm, error_v_mm = np.average(errors_mm[:, 1:], axis=0, weights=weights[:, 1:]).tolist()
    score = float(np.sort(chances)[-SCORING_CELLS:].sum() / SCORING_CELLS)
    return Sighting(side, arc, score, (error_u_mm, error_v_mm))
