"""What comparing a scan with its planning CT showed, as plain values that can be stored."""

from dataclasses import dataclass

from isowatch.checks.protocol import Matched
from isowatch.geometry.volume import Vector

Rows = tuple[tuple[float, ...], ...]  # a 4×4 matrix from the scan's frame to the plan's

# Between the wrong and the right patients of the training and validation CTs.
SAME_PATIENT = 0.69
MIN_SHARED_BONE_ML = 25.0
# Along each patient axis, negative first.
DIRECTIONS = (("right", "left"), ("anterior", "posterior"), ("inferior", "superior"))


@dataclass(frozen=True)
class Residual:
    """Where the online match left the anatomy, from where the plan has it, in patient axes."""

    shift_mm: Vector  # at the middle of the targets
    rotation_deg: Vector  # about x, y and z
    worst_mm: float  # at the centre of the target that is furthest off
    worst_target: str
    edge_mm: float  # the most at any point of any target's surface


@dataclass(frozen=True)
class Outline:
    """Changes of the skin at the target's level. Outwards is positive."""

    quarter_mm: float  # reached or passed over a quarter of the skin that both scans show
    median_mm: float
    side: str  # where that quarter mostly lies, such as "anterior"
    seen_share: float


@dataclass(frozen=True)
class Place:
    """Where the plan aims and where the scan is, in the planning CT. Left is positive."""

    target_from_midline_mm: float
    body_width_mm: float  # at the target's level
    treated_from_midline_mm: float  # of the anatomy that the match put at the target


@dataclass(frozen=True)
class ImageMeasurement:
    obstacle: str | None = None  # why the two could not be compared at all
    likeness: float = 0.0
    mirrored_likeness: float = 0.0  # 0 unless the scan's mirror image was a rival
    tissue_likeness: float = 0.0
    shared_bone_ml: float = 0.0
    sharpness: float = 0.0  # how much worse the next best place fits
    target_seen: bool = False
    match: Rows | None = None
    found: Rows | None = None  # None unless the anatomy is the plan's
    found_on: Matched | None = None  # bone, where the protocol's own choice could not be matched
    bone_found: Rows | None = None  # the best fit, however poor
    residual: Residual | None = None
    bone_residual: Residual | None = None
    tissue_correlation: float | None = None
    markers_planned: int = 0
    markers_found: int = 0
    vertebra_mm: float | None = None
    outline: Outline | None = None
    place: Place | None = None

    @property
    def outline_mm(self) -> float | None:
        return self.outline.quarter_mm if self.outline else None

    @property
    def mirrored(self) -> bool:
        return self.mirrored_likeness >= max(SAME_PATIENT, self.likeness + 0.05)

    @property
    def fits(self) -> bool:
        """Whether the scan is proved to show the planning CT's anatomy."""
        enough = self.shared_bone_ml >= MIN_SHARED_BONE_ML
        return self.likeness >= SAME_PATIENT and enough and not self.mirrored
