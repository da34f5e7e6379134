"""RT Structure Sets."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.tag import Tag

from isowatch.errors import InputError
from isowatch.formats.dicom import naming_damage, text

if TYPE_CHECKING:  # these bring SciPy and SimpleITK, which the listener does without
    from isowatch.geometry.targets import Target
    from isowatch.geometry.volume import Vector

_BODY_NAMES = ("body", "external", "outer contour", "patient", "skin")
_CONTOUR_DATA = Tag("ContourData")
_TARGET_KINDS = ("PTV", "ITV", "CTV", "GTV")  # the first kind that a set has is the one used
# Planners type their rings and cropped copies as targets too.
_HELPER_NAME = re.compile(
    r"^(z|_)|ring|shell|avoid|minus|(?<![a-z])(opt|help|prv)|-\s*[pcgi]tv", re.I
)
_MARKER_NAME = re.compile(r"fid(?![b-t])|marker|seed|clip|beacon|transponder|gold|coil", re.I)
_SURFACE_MARK_NAME = re.compile(
    r"iso|skin|tattoo|laser|origin|set.?up|wire|scar|(?<![a-z])(bb|ref|ct|sim|user|loc)", re.I
)
_LARGEST_MARKER_MM = 25.0


@dataclass(frozen=True)
class NamedPoint:
    name: str
    kind: str  # the ROI's interpreted type, such as ACQ_ISOCENTER
    frame_uid: str
    position_mm: Vector


@dataclass(frozen=True)
class _Roi:
    number: int | None
    name: str
    kind: str
    frame_uid: str
    contours: list[Dataset]

    def contours_mm(self) -> list[NDArray[np.float64]]:
        try:
            contours = [_points_mm(contour) for contour in self.contours]
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"The contour of {self.name} cannot be read: {error}") from error
        return [c for c in contours if len(c) and np.isfinite(c).all()]


@naming_damage("structure set")
def read_targets(structure_set: Dataset, numbers: Collection[int] = ()) -> list[Target]:
    """The PTVs, or failing those the ITVs, CTVs or GTVs, by type or name.

    `numbers` are the ROIs that the plan's dose references name as targets; they come first.
    """
    from isowatch.geometry.targets import Target

    rois = [
        roi
        for roi in _drawn_rois(structure_set)
        if roi.kind != "EXTERNAL" and text(roi.contours[0], "ContourGeometricType") != "POINT"
    ]
    choices = [[roi for roi in rois if roi.number in numbers]]
    rois = [roi for roi in rois if not _HELPER_NAME.search(roi.name)]
    for kind in _TARGET_KINDS:
        named = re.compile(rf"^[\W\d_]*[a-z]?[\W_]?{kind}", re.I)
        choices.append([roi for roi in rois if roi.kind == kind or named.search(roi.name)])
    choices.append([roi for roi in rois if re.match(r"target|tumou?r|lesion", roi.name, re.I)])
    chosen = next((choice for choice in choices if choice), [])
    return [Target(roi.name, tuple(roi.contours_mm())) for roi in chosen]


@naming_damage("structure set")
def read_markers(structure_set: Dataset) -> list[Vector]:
    """The centre of each implanted marker. Points for the lasers and on the skin are not ones."""
    from isowatch.geometry.targets import split_pieces

    pieces = [
        piece
        for roi in _drawn_rois(structure_set)
        if (roi.kind == "MARKER" or _MARKER_NAME.search(roi.name))
        and not _SURFACE_MARK_NAME.search(roi.name)
        and not roi.kind.endswith(("ISOCENTER", "ISO", "TV"))
        for piece in split_pieces(roi.contours_mm(), gap_mm=3.1)
    ]
    return [_centre_mm(p) for p in pieces if np.ptp(p, axis=0).max() <= _LARGEST_MARKER_MM]


@naming_damage("structure set")
def read_isocentres(structure_set: Dataset) -> list[NamedPoint]:
    """Points typed as any kind of isocentre. OBI writes a scan's own as ACQ_ISOCENTER."""
    return [
        NamedPoint(roi.name, roi.kind, roi.frame_uid, _centre_mm(contours[0]))
        for roi in _drawn_rois(structure_set)
        if roi.kind.endswith(("ISOCENTER", "ISO")) and (contours := roi.contours_mm())
    ]


def _drawn_rois(structure_set: Dataset) -> list[_Roi]:
    contours = {
        item.get("ReferencedROINumber"): list(item.get("ContourSequence") or [])
        for item in structure_set.get("ROIContourSequence", [])
    }
    kinds = {
        item.get("ReferencedROINumber"): text(item, "RTROIInterpretedType").upper()
        for item in structure_set.get("RTROIObservationsSequence", [])
    }
    return [
        _Roi(
            number,
            text(roi, "ROIName"),
            kinds.get(number, ""),
            text(roi, "ReferencedFrameOfReferenceUID"),
            contours[number],
        )
        for roi in structure_set.get("StructureSetROISequence", [])
        if contours.get(number := roi.get("ROINumber"))
    ]


def _centre_mm(points_mm: NDArray[np.float64]) -> Vector:
    x_mm, y_mm, z_mm = points_mm.mean(axis=0).tolist()
    return x_mm, y_mm, z_mm


def body_frame_uid(structure_set: Dataset) -> str | None:
    """None where no body is drawn."""
    body = _body_roi(structure_set)
    return body.frame_uid if body else None


@naming_damage("structure set")
def read_body_contours(structure_set: Dataset) -> list[NDArray[np.float64]]:
    """The body's closed outlines, each as rows of (x, y, z) in mm."""
    body = _body_roi(structure_set)
    closed = [
        _points_mm(contour)
        for contour in (body.contours if body else [])
        if text(contour, "ContourGeometricType").startswith("CLOSED")
    ]
    if not (contours := [contour for contour in closed if len(contour) >= 3]):
        raise InputError("The structure set has no closed body contour.")
    return contours


def _body_roi(structure_set: Dataset) -> _Roi | None:
    """The ROI typed EXTERNAL, else one named as a body is."""
    rois = _drawn_rois(structure_set)
    typed = [roi for roi in rois if roi.kind == "EXTERNAL"]
    named = [roi for name in _BODY_NAMES for roi in rois if roi.name.lower() == name]
    return next(iter(typed + named), None)


def _points_mm(contour: Dataset) -> NDArray[np.float64]:
    # From the raw bytes: over 64 KiB the value is encoded UN, and pydicom's decimals are slow.
    value = contour.get_item(_CONTOUR_DATA).value
    if isinstance(value, bytes):
        value = value.rstrip(b"\0 ").split(b"\\")
    return np.array(value, dtype=np.float64).reshape(-1, 3)
