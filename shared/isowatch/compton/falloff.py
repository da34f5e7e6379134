"""The distal fall-off: the stretch of beam that best explains where the events' cones point.

Any event could have happened, with the same shape, in each row of crystals and facing either way.
The fit asks only which of those places and facings it took. How often each shape occurs and how
much each row counts then drop out, and with them most of what a simulator could get wrong: the
spectrum, the efficiency and the dead time.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, ndtr

from isowatch.compton.camera import Camera
from isowatch.compton.origins import Origins, along_mm
from isowatch.compton.sensitivity import relative_counts, standoff_mm

Vector = NDArray[np.float64]

EDGE_MM = 5.0  # how gradual the modelled edges are
# Scattered and stray gammas make a halo round the beam, whose height is fitted, and a faint glow.
HALO_MM, USUAL_HALO, GLOW = 120.0, 0.03, 0.002
FEWEST_EVENTS = 50
# The parameters. From ROWS on, each row has one for its counts, and then each one for its pile-up.
END, ENTRANCE, HALO, BLUR, CHANCE, ROWS = range(6)


@dataclass(frozen=True)
class FallOff:
    z_mm: float
    uncertainty_mm: float  # one standard deviation
    entrance_z_mm: float
    significance: float  # in standard deviations, over emission that is the same everywhere
    events: int


def emission(
    z_mm: Vector, end_z_mm: float, entrance_z_mm: float, edge_mm: float = EDGE_MM
) -> Vector:
    return np.asarray(ndtr((z_mm - end_z_mm) / edge_mm) - ndtr((z_mm - entrance_z_mm) / edge_mm))


def find_fall_off(origins: Origins, camera: Camera) -> FallOff | None:
    """None if too few events say anything."""
    if len(origins) < FEWEST_EVENTS:
        return None
    fit = _Fit(origins, camera)
    parameters = fit.first_guess()
    value, slope, information = fit.evaluate(parameters)
    for _ in range(30):
        step = np.linalg.solve(information, slope)
        if step @ slope < 0.01:
            break
        step /= max(1, np.abs(step[:HALO]).max() / 30, np.abs(step[HALO:]).max())
        while (trial := fit.evaluate(parameters + step))[0] < value and step @ slope > 1e-4:
            step /= 2
        parameters = parameters + step
        value, slope, information = trial
    return FallOff(
        float(parameters[END]),
        float(np.sqrt(np.linalg.inv(information)[END, END])),
        float(parameters[ENTRANCE]),
        float(np.sqrt(2 * max(value - fit.without_beam(), 0))),
        len(origins),
    )


def pooled(parts: list[FallOff]) -> FallOff:
    """One delivery's fall-off from those of its parts, each counted by its events."""
    events = np.array([part.events for part in parts])
    shares = events / events.sum()
    return FallOff(
        float(shares @ [part.z_mm for part in parts]),
        float(np.linalg.norm(shares * [part.uncertainty_mm for part in parts])),
        float(shares @ [part.entrance_z_mm for part in parts]),
        float(np.linalg.norm([part.significance for part in parts])),
        int(events.sum()),
    )


class _Fit:
    def __init__(self, origins: Origins, camera: Camera) -> None:
        self._origins, self._camera = origins, camera
        rows_mm, offsets_mm = np.array(camera.crystals.z_mm)[:, None], along_mm(camera)
        # A place is a row with a facing: every row as recorded, then every row mirrored.
        self._z_mm = np.concatenate([rows_mm + offsets_mm, rows_mm - offsets_mm]).T
        self._flux = relative_counts(offsets_mm, camera)[:, None]
        self._row_of_place = np.tile(np.eye(len(rows_mm), dtype=np.float32), (2, 1))
        beam = camera.beam
        self._usual = np.array([0, beam.entrance_z_mm, 0, 0, 0] + [0] * 2 * len(rows_mm))
        leeway = [1e3, beam.entrance_uncertainty_mm, 1, 1.5, 1, *np.repeat([5, 0.3], len(rows_mm))]
        self._stiffness = np.array(leeway, dtype=np.float64) ** -2

    def first_guess(self) -> Vector:
        """The best stretch on a coarse grid, for a sample of the events."""
        sample = slice(None, None, 1 + len(self._origins) // 4000)
        by_cones = self._origins.by_cones[sample].mean(axis=1)
        chances = by_cones + self._origins.by_chance[sample, None]
        counts = np.bincount(self._origins.row, minlength=len(self._row_of_place) // 2) + 1.0
        middle_mm, standoff = np.mean(self._camera.crystals.z_mm), standoff_mm(self._camera)
        trials = []
        for end_mm in middle_mm + np.linspace(-0.9, 0.9, 13) * standoff:
            for entrance_mm in (end_mm + 60, end_mm + 200):
                flux = self._arriving(np.array([end_mm, entrance_mm, 0]))
                rows = np.log(counts / flux.sum(axis=0)[: len(counts)])
                rows -= rows.mean()
                shares = self._shares(chances @ flux, rows)
                value = np.log(shares[np.arange(len(shares)), self._origins.row[sample]]).sum()
                trials.append((value, [end_mm, entrance_mm, 0, 0, 0, *rows, *0 * rows]))
        return np.array(max(trials)[1])

    def without_beam(self) -> float:
        counts = np.bincount(self._origins.row)
        counts = counts[counts > 0]
        return float(counts @ np.log(counts / counts.sum() / 2))

    def evaluate(self, parameters: Vector) -> tuple[float, Vector, NDArray[np.float64]]:
        """The log likelihood, its slope, and the information as the events' slopes show it."""
        origins, beam = self._origins, parameters[:BLUR]
        counts, pile_up = np.split(parameters[ROWS:], 2)
        flux = self._arriving(beam)
        moved = ((self._arriving(beam + step) - flux) / 0.02 for step in 0.02 * np.eye(len(beam)))
        fluxes, places = np.hstack([flux, *moved]), flux.shape[1]
        narrow, wide = (origins.by_cones[:, blur] @ fluxes for blur in (0, 1))
        blur = np.float32(expit(parameters[BLUR]))
        odds = np.exp(parameters[CHANCE] + pile_up, dtype=np.float32)
        by_chance = np.outer(
            origins.by_chance, fluxes.sum(axis=0) * np.resize(odds, fluxes.shape[1])
        )
        chances, *changes = np.hsplit(narrow + blur * (wide - narrow) + by_chance, 1 + len(beam))
        changes.append(blur * (1 - blur) * (wide[:, :places] - narrow[:, :places]))

        shares, taken = self._shares(chances, counts), (np.arange(len(origins)), origins.row)
        surprise = -shares
        surprise[taken] += 1
        relative = surprise / chances
        of_pile_up = (relative * by_chance[:, :places]) @ self._row_of_place
        of_beam = [np.einsum("ep,ep->e", relative, change) for change in changes]
        of_rows = [of_pile_up.sum(axis=1), surprise @ self._row_of_place, of_pile_up]
        slopes = np.column_stack(of_beam + of_rows).astype(np.float64)
        away = parameters - self._usual
        return (
            float(np.log(shares[taken]).sum(dtype=np.float64) - self._stiffness @ away**2 / 2),
            slopes.sum(axis=0) - self._stiffness * away,
            slopes.T @ slopes + np.diag(self._stiffness),
        )

    def _arriving(self, beam: Vector) -> NDArray[np.float32]:
        """[point, place]: the gammas that reach each place from each point along the beam."""
        ends_mm = beam[END], beam[ENTRANCE]
        halo = USUAL_HALO * np.exp(beam[HALO]) * emission(self._z_mm, *ends_mm, HALO_MM)
        born = np.maximum(emission(self._z_mm, *ends_mm) + halo, 0) + GLOW
        return np.asarray(self._flux * born, dtype=np.float32)

    def _shares(self, chances: NDArray[np.float32], rows: Vector) -> NDArray[np.float32]:
        weights = chances * (self._row_of_place @ np.exp(rows).astype(np.float32))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))
