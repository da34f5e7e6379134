"""From a rough match to the best one near it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from isowatch.geometry.rigid import Matrix, Points, apart_mm, carry, rigid
from isowatch.matching.grids import Cubes
from isowatch.region.shrink import Floats, Mask

MIN_POINTS = 40
_LEVER_MM = 60.0  # a turn counts as the shift that it makes this far out


@dataclass(frozen=True, eq=False)
class Probes:
    """Points of the planning CT, with its pattern and that pattern's slope at each."""

    points_mm: Points
    values: Floats
    slopes: Floats

    @classmethod
    def draw(cls, edges: Cubes, where: Mask, count: int, weights: Points | None = None) -> "Probes":
        """Evenly through `where`, or in proportion to a weight for each of its voxels."""
        indices = np.argwhere(where)
        if len(indices):
            total = np.cumsum(np.ones(len(indices)) if weights is None else weights)
            # Steps of the golden ratio never fall in time with the rows of a grid.
            shares = np.sort(np.arange(count) * 0.6180339887 % 1)
            if weights is not None or count < len(indices):
                indices = indices[np.searchsorted(total, shares * total[-1])]
        last = np.array(where.shape) - 1

        def beside(step: NDArray[np.intp]) -> Floats:
            return np.asarray(edges.values[tuple((indices + step).clip(0, last).T)])

        steps = np.eye(3, dtype=np.intp)[::-1]
        slopes = np.column_stack([beside(step) - beside(-step) for step in steps])
        slopes = np.nan_to_num(slopes) / np.float32(2 * edges.pixel_mm)
        return cls(edges.positions_mm(indices), edges.values[tuple(indices.T)], slopes)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, chosen: Mask | NDArray[np.intp] | slice) -> "Probes":
        return Probes(self.points_mm[chosen], self.values[chosen], self.slopes[chosen])


@dataclass(frozen=True, eq=False)
class Fit:
    to_scan: Matrix  # from the planning CT
    correlation: float
    seen: int  # how many of the probes the scan shows


def score(probes: Probes, scan: Cubes, to_scan: Matrix) -> Fit:
    values = scan.at(carry(to_scan, probes.points_mm))
    seen = np.isfinite(values)
    return Fit(to_scan, correlation(probes.values[seen], values[seen]), int(seen.sum()))


def correlation(first: Floats, second: Floats) -> float:
    if len(first) < MIN_POINTS:
        return 0.0
    first, second = first - first.mean(), second - second.mean()
    return float(first @ second / (np.sqrt((first @ first) * (second @ second)) + 1e-6))


def climb(
    probes: Probes,
    scan: Cubes,
    to_scan: Matrix,
    *,
    turn: bool = True,
    strain_about_mm: Points | None = None,
    steps: int = 15,
    damping: float = 0.001,
) -> Fit:
    """Gauss-Newton on the correlation. A step takes a millisecond, so many starts can be tried.

    With `strain_about_mm` the fit may stretch and shear round that point too.
    """
    if len(probes) < MIN_POINTS:
        return Fit(to_scan, 0.0, 0)
    centre_mm = probes.points_mm.mean(axis=0) if strain_about_mm is None else strain_about_mm
    levers = (probes.points_mm - centre_mm) / _LEVER_MM
    columns: list[Points | Floats] = [probes.values, np.ones(len(probes)), probes.slopes]
    if strain_about_mm is not None:
        columns.append((probes.slopes[:, :, None] * levers[:, None]).reshape(-1, 9))
    elif turn:
        columns.append(np.cross(levers, probes.slopes))
    design: NDArray[Any] = np.column_stack(columns)
    for _ in range(steps):
        values = scan.at(carry(to_scan, probes.points_mm))
        seen = np.isfinite(values)
        if seen.sum() < MIN_POINTS:
            break
        used = design[seen]
        normal = used.T @ used
        drag = np.r_[0, 0, np.full(len(normal) - 2, damping * np.trace(normal[2:5, 2:5]))] + 1e-6
        gain, _, *motion = np.linalg.solve(normal + np.diag(drag), used.T @ values[seen])
        step_mm = -np.array(motion) / max(gain, 0.05)
        length_mm = float(np.linalg.norm(step_mm))
        step_mm *= min(1.0, scan.pixel_mm / (length_mm + 1e-9))
        to_scan = to_scan @ _step(step_mm[:3], step_mm[3:] / _LEVER_MM, centre_mm)
        if length_mm < 0.02 * scan.pixel_mm:
            break
    return score(probes, scan, to_scan)


def _step(shift_mm: Points, rest: Points, centre_mm: Points) -> Matrix:
    """`rest` holds nothing, three turns in radians, or nine strains."""
    if len(rest) < 9:
        return rigid(shift_mm, np.degrees(rest) if len(rest) else np.zeros(3), centre_mm)
    step = rigid(shift_mm - rest.reshape(3, 3) @ centre_mm)
    step[:3, :3] += rest.reshape(3, 3)
    return step


def polish(plan: Cubes, probes: Probes, scan: Cubes, start: Fit) -> Fit:
    """SimpleITK's rigid registration over the probes. It follows the scan's slopes, where
    `climb` follows the CT's and so stops a little short when the two differ in sharpness."""
    points_mm = probes.points_mm[np.isfinite(scan.at(carry(start.to_scan, probes.points_mm)))]
    if len(points_mm) < MIN_POINTS:
        return start
    indices = np.rint((points_mm - plan.origin_mm) / plan.pixel_mm).astype(int)[:, ::-1]
    low, high = np.quantile(indices, [0.05, 0.95], axis=0).astype(int)
    box = tuple(slice(a, b + 1) for a, b in zip(low, high, strict=True))
    chosen = np.zeros(plan.values.shape, np.float32)
    chosen[tuple(indices.T)] = 1
    if chosen[box].sum() < 10 * MIN_POINTS or (high - low).min() < 4:  # too few for ITK
        return start
    fixed = Cubes(np.nan_to_num(plan.values[box]), plan.positions_mm(low), plan.pixel_mm)

    centre_mm = points_mm.mean(axis=0)
    left = sitk.Euler3DTransform(centre_mm.tolist())
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsCorrelation()
    method.SetMetricFixedMask(sitk.Cast(fixed.holding(chosen[box]).to_image(), sitk.sitkUInt8))
    method.SetMetricSamplingStrategy(method.REGULAR)
    method.SetMetricSamplingPercentage(0.5, seed=1)
    method.SetMetricUseFixedImageGradientFilter(False)
    method.SetMetricUseMovingImageGradientFilter(False)
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(0.2, 0.04, 10)
    method.SetOptimizerScales([_LEVER_MM**2] * 3 + [1.0] * 3)
    method.SetMovingInitialTransform(
        sitk.AffineTransform(start.to_scan[:3, :3].ravel().tolist(), start.to_scan[:3, 3].tolist())
    )
    method.SetInitialTransform(left)
    method.SetSmoothingSigmasPerLevel([0])
    method.SetNumberOfThreads(1)  # the same answer on every machine
    method.SetNumberOfWorkUnits(1)
    sitk.ProcessObject.SetGlobalWarningDisplay(False)  # they go to stderr, past the log
    try:
        method.Execute(fixed.to_image(), scan.holding(np.nan_to_num(scan.values)).to_image())
    except RuntimeError:
        return start
    step = np.eye(4)
    step[:3, :3] = np.reshape(left.GetMatrix(), (3, 3))
    step[:3, 3] = left.TransformPoint((0.0, 0.0, 0.0))
    polished = score(probes, scan, start.to_scan @ step)
    stayed = apart_mm(polished.to_scan, start.to_scan, centre_mm) < plan.pixel_mm
    return polished if stayed and polished.correlation >= start.correlation else start
