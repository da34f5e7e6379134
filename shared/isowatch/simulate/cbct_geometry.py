"""The fields of view that treatment machines reconstruct, at typical sizes."""

from dataclasses import dataclass

from isowatch.errors import InputError


@dataclass(frozen=True)
class CbctGeometry:
    name: str
    vendor: str
    diameter_mm: float
    slice_mm: float
    matrix: int
    slices: int
    half_fan: bool

    @property
    def length_mm(self) -> float:
        return self.slices * self.slice_mm


GEOMETRIES = {
    geometry.name: geometry
    for geometry in (
        CbctGeometry("varian_head", "Varian", 262, 2, 512, 88, half_fan=False),
        CbctGeometry("varian_half_fan", "Varian", 465, 2, 512, 88, half_fan=True),
        CbctGeometry("varian_spotlight", "Varian", 250, 2, 512, 88, half_fan=False),
        CbctGeometry("elekta_small", "Elekta", 270, 2, 270, 132, half_fan=False),
        CbctGeometry("elekta_medium", "Elekta", 410, 2, 410, 132, half_fan=True),
        CbctGeometry("elekta_medium_short", "Elekta", 410, 2, 410, 60, half_fan=True),
        CbctGeometry("elekta_large", "Elekta", 500, 2, 500, 120, half_fan=True),
    )
}


def find_geometry(name: str) -> CbctGeometry:
    if name not in GEOMETRIES:
        raise InputError(
            f"There is no CBCT geometry {name!r}. Choose from {', '.join(GEOMETRIES)}."
        )
    return GEOMETRIES[name]
