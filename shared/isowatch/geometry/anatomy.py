"""The body's regions, and a volume whose anatomy is known."""

from dataclasses import dataclass
from enum import StrEnum

from isowatch.geometry.volume import Volume

NO_PATIENT_REASON = "The scan does not look like a patient. It may be a QA phantom or noise."


class Region(StrEnum):
    HEAD_NECK = "head_neck"  # down to C7
    THORAX_ABDOMEN = "thorax_abdomen"  # T1 to L2
    PELVIS = "pelvis"  # L3 to the pubic symphysis
    EXTREMITY = "extremity"  # the limbs

    @property
    def words(self) -> str:
        return self.value.replace("_", " and ")


@dataclass(frozen=True)
class RegionSpan:
    """The stretch of a scan that one region fills, from its lower z to its upper."""

    region: Region
    from_z_mm: float
    to_z_mm: float


@dataclass(frozen=True)
class Landmarks:
    """Heights (patient z) of anatomical landmarks; None where unknown."""

    skull_vertex_mm: float | None = None
    skull_base_mm: float | None = None
    c7_t1_mm: float | None = None
    right_dome_mm: float | None = None
    left_dome_mm: float | None = None
    l2_l3_mm: float | None = None
    iliac_crest_mm: float | None = None
    pubic_symphysis_bottom_mm: float | None = None


@dataclass(frozen=True)
class Anatomy:
    """A CT or phantom to simulate scans from."""

    volume: Volume
    landmarks: Landmarks
