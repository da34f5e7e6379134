"""RT Structure Sets."""

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.tag import Tag

from isowatch.errors import InputError
from isowatch.formats.dicom import text

_BODY_NAMES = ("body", "external", "outer contour", "patient", "skin")
_CONTOUR_DATA = Tag("ContourData")


def find_body_roi(structure_set: Dataset) -> Dataset | None:
    """The ROI typed EXTERNAL, else one named as a body is; never one without contours."""
    drawn = {
        item.get("ReferencedROINumber")
        for item in structure_set.get("ROIContourSequence", [])
        if item.get("ContourSequence")
    }
    external = {
        item.get("ReferencedROINumber")
        for item in structure_set.get("RTROIObservationsSequence", [])
        if text(item, "RTROIInterpretedType") == "EXTERNAL"
    }
    rois = [
        r for r in structure_set.get("StructureSetROISequence", []) if r.get("ROINumber") in drawn
    ]
    candidates: list[Dataset] = [roi for roi in rois if roi.ROINumber in external] or [
        roi for name in _BODY_NAMES for roi in rois if text(roi, "ROIName").lower() == name
    ]
    return candidates[0] if candidates else None


def read_body_contours(structure_set: Dataset) -> list[NDArray[np.float64]]:
    """The body's closed outlines, each as rows of (x, y, z) in mm."""
    roi = find_body_roi(structure_set)
    try:
        contours = [
            _points_mm(contour)
            for item in structure_set.ROIContourSequence
            if roi and item.get("ReferencedROINumber") == roi.ROINumber
            for contour in item.ContourSequence
            if text(contour, "ContourGeometricType").startswith("CLOSED")
        ]
    except (AttributeError, ValueError) as error:
        raise InputError(f"The body contour cannot be read: {error}") from error
    contours = [contour for contour in contours if len(contour) >= 3]
    if not contours:
        raise InputError("The structure set has no closed body contour.")
    return contours


def _points_mm(contour: Dataset) -> NDArray[np.float64]:
    # From the raw bytes: over 64 KiB the value is encoded UN, and pydicom's decimals are slow.
    value = contour.get_item(_CONTOUR_DATA).value
    if isinstance(value, bytes):
        value = value.rstrip(b"\0 ").split(b"\\")
    return np.array(value, dtype=np.float64).reshape(-1, 3)
