"""Rigid transforms as 4×4 matrices that act on columns of (x, y, z, 1) in mm."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

Matrix = NDArray[np.float64]
Points = NDArray[np.float64]  # [..., (x, y, z)] in mm


def rigid(
    shift_mm: ArrayLike = (0, 0, 0),
    rotation_deg: ArrayLike = (0, 0, 0),
    centre_mm: ArrayLike = (0, 0, 0),
) -> Matrix:
    """Turn about a centre, by a rotation vector, and then shift."""
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(np.array(rotation_deg, float), degrees=True).as_matrix()
    centre = np.asarray(centre_mm, float)
    matrix[:3, 3] = centre - matrix[:3, :3] @ centre + np.asarray(shift_mm, float)
    return matrix


def carry(matrix: Matrix, points_mm: ArrayLike) -> Points:
    return np.asarray(np.asarray(points_mm, float) @ matrix[:3, :3].T + matrix[:3, 3])


def invert(matrix: Matrix) -> Matrix:
    return np.asarray(np.linalg.inv(matrix), float)


def rotation_deg(matrix: Matrix) -> NDArray[np.float64]:
    """The rotation vector: for small angles, the turns about x, y and z."""
    return np.asarray(Rotation.from_matrix(matrix[:3, :3]).as_rotvec(degrees=True))


def apart_mm(first: Matrix, second: Matrix, point_mm: ArrayLike) -> float:
    """How far apart two transforms put one point."""
    return float(np.linalg.norm(carry(first, point_mm) - carry(second, point_mm)))


def as_vector(values: ArrayLike, digits: int = 6) -> tuple[float, float, float]:
    x, y, z = (np.round(np.asarray(values, float), digits) + 0.0).tolist()
    return x, y, z


def random_direction(rng: np.random.Generator) -> Points:
    direction = rng.normal(size=3)
    return np.asarray(direction / np.linalg.norm(direction))
