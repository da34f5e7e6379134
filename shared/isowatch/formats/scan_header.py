"""When, where and on which couch position a CT series was taken."""

import re
from dataclasses import replace
from zoneinfo import ZoneInfo

import numpy as np
from pydicom import Dataset

from isowatch.chart.objects import Origin, Scan
from isowatch.formats import attributes as read
from isowatch.formats.dicom import moment, numbers, text, wall_time
from isowatch.formats.references import references_of
from isowatch.geometry.couch import Couch
from isowatch.geometry.volume import Vector

_COUCH_BY_HEIGHT = (*read.COUCH_KEYWORDS[:2], "TableHeight")
_PHASE_KEYWORDS = ("NominalPercentageOfRespiratoryPhase", "TemporalPositionIdentifier")
# XVI describes a scan that has no phases as "phase:-1".
_PHASE_WORDS = re.compile(r"[\d.]+\s*%|phase(?!:-1)\W*\d+|\b4d|average|\bave?g?\b|\bmip\b", re.I)


def read_scan(image: Dataset, origin: Origin, zone: ZoneInfo) -> Scan:
    """From any one of its images."""
    header = origin.file.header
    at = read.first_moment(
        moment(image, "Acquisition"),
        wall_time(text(image, "AcquisitionDateTime")),
        *(moment(image, stage) for stage in ("Series", "Content")),
    )
    phase = [text(image, keyword) for keyword in _PHASE_KEYWORDS]
    phase += _PHASE_WORDS.findall(header.description.casefold())
    return Scan(
        origin=origin,
        sources=(),
        frame_uid=text(image, "FrameOfReferenceUID"),
        at=read.on_clinic_clock(at, image, zone),
        machine=header.machine,
        plan_uid=next(iter(references_of(image).plan_uids), ""),
        patient_position=text(image, "PatientPosition"),
        # Never BodyPartExamined: one patient's scans of one place call it by different names.
        protocol_text=text(image, "ProtocolName") or header.description,
        event_uid=text(image, "IrradiationEventUID") or header.acquisition_uid,
        phase=" ".join(filter(None, phase)),
        couch=_couch(image),
        isocentre_mm=_isocentre_mm(image),
    )


def _couch(image: Dataset) -> Couch | None:
    if couch := read.couch_in(image):
        return couch
    if couch := read.couch_in(image, _COUCH_BY_HEIGHT):
        # Table Height counts down from the centre of rotation (PS3.3 C.8.2.1); IEC counts up.
        lateral_mm, longitudinal_mm, height_mm = couch.position_mm
        return replace(couch, position_mm=(lateral_mm, longitudinal_mm, -height_mm))
    return None


def _isocentre_mm(image: Dataset) -> Vector | None:
    """The frame's origin, where the machine's axis runs through it. Never the volume's centre."""
    corner_mm = read.vector(image, "ImagePositionPatient")
    directions = numbers(image, "ImageOrientationPatient")
    pixel_mm = numbers(image, "PixelSpacing")[::-1]
    size = [read.number(image, "Columns") or 0, read.number(image, "Rows") or 0]
    if not corner_mm or len(directions) != 6 or len(pixel_mm) != 2:
        return None
    half_mm = (np.array(size) - 1) / 2 * pixel_mm
    centre_mm = corner_mm + half_mm @ np.reshape(directions, (2, 3))
    is_on_axis = np.abs(centre_mm[:2]).max() <= max(pixel_mm)
    return (0.0, 0.0, 0.0) if is_on_axis else None
