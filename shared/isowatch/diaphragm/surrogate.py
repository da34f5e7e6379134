"""A tumour's position from the diaphragm's, by coefficients that the user has fitted."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pydantic import FiniteFloat

from isowatch.diaphragm.dome import Side
from isowatch.formats.toml_files import Section


class Surrogate(Section):
    """tumour = intercept_mm + slope × the dome's height, in LPS from the isocentre."""

    side: Side
    slope: tuple[FiniteFloat, FiniteFloat, FiniteFloat]
    intercept_mm: tuple[FiniteFloat, FiniteFloat, FiniteFloat]

    def tumour_mm(self, dome_z_mm: ArrayLike) -> NDArray[np.float64]:
        """[..., xyz]"""
        return np.asarray(
            np.multiply.outer(np.asarray(dome_z_mm, float), self.slope) + self.intercept_mm
        )
