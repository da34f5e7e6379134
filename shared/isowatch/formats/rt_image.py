"""Frames as RT Image objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.tag import Tag
from pydicom.valuerep import format_number_as_ds

from isowatch.errors import InputError
from isowatch.formats.frame_header import HOLDS_SOURCE_ANGLE
from isowatch.formats.frame_pixels import refuse_oversized
from isowatch.geometry.projection import Frame, PanelGeometry

_FULL_SCALE = 2**16 - 1
_EMPTY_UNLESS_GIVEN = (
    *("PatientBirthDate", "PatientSex", "ReferringPhysicianName", "AccessionNumber", "StudyID"),
    *("OperatorsName", "PatientOrientation", "PrimaryDosimeterUnit", "StudyDate", "StudyTime"),
    *("ContentDate", "ContentTime", "ImagePlanePixelSpacing", "RTImagePosition", "RTImageSID"),
    *("RadiationMachineSAD", "XRayImageReceptorAngle"),
)


def _new_uid() -> str:
    return uid.generate_uid(None)


@dataclass(frozen=True)
class ProjectionScan:
    """What the frames of one scan share. A frame's `time_s` counts from `started_at`."""

    patient_id: str = ""
    patient_name: str = ""
    machine: str = ""
    started_at: datetime | None = None
    manufacturer: str = "Varian Medical Systems"
    kvp: float | None = 125.0
    study_uid: str = field(default_factory=_new_uid)
    series_uid: str = field(default_factory=_new_uid)
    attributes: Mapping[str, Any] = field(default_factory=dict)  # any others, by DICOM keyword


def rt_image(frames: Frame | Sequence[Frame], scan: ProjectionScan, number: int) -> Dataset:
    """The scan's object of this instance `number`: one frame, or several of one size.

    Intensities are rounded, and get a Rescale Slope if they pass 16 bits. Its UID follows from
    the series and the number, so equal arguments give equal bytes.
    """
    frames = [frames] if isinstance(frames, Frame) else frames
    if len({frame.intensity.shape for frame in frames}) != 1:
        raise InputError("The frames of one RT Image must be of one size.")
    rows, columns = frames[0].intensity.shape
    refuse_oversized(rows, columns, len(frames))
    pixels, slope = _stored_pixels(frames)
    image = _dataset(
        {
            **dict.fromkeys(_EMPTY_UNLESS_GIVEN),
            "SpecificCharacterSet": "ISO_IR 192",
            "ImageType": ["ORIGINAL", "PRIMARY", "PORTAL"],
            "SOPClassUID": uid.RTImageStorage,
            "SOPInstanceUID": uid.generate_uid(entropy_srcs=[scan.series_uid, f"/{number}"]),
            "Modality": "RTIMAGE",
            "ConversionType": "DI",
            "Manufacturer": scan.manufacturer,
            "StationName": scan.machine,
            "RadiationMachineName": scan.machine,
            "PatientID": scan.patient_id,
            "PatientName": scan.patient_name,
            "StudyInstanceUID": scan.study_uid,
            "SeriesInstanceUID": scan.series_uid,
            "SeriesNumber": 1,
            "InstanceNumber": number,
            "RTImageLabel": f"Frame {number}",
            "RTImageDescription": HOLDS_SOURCE_ANGLE,
            "RTImagePlane": "NORMAL",
            "ReportedValuesOrigin": "ACTUAL",
            "SamplesPerPixel": 1,
            "PhotometricInterpretation": "MONOCHROME2",
            "Rows": rows,
            "Columns": columns,
            "BitsAllocated": 16,
            "BitsStored": 16,
            "HighBit": 15,
            "PixelRepresentation": 0,
            "PixelIntensityRelationship": "LIN",
            "PixelIntensityRelationshipSign": 1,
            "RescaleIntercept": 0,
            "RescaleSlope": slope,
            "RescaleType": "US",
            **_times(frames, scan.started_at),
            **(_panel(frames[0].geometry, rows, columns) if frames[0].geometry else {}),
            "ExposureSequence": [_exposure(frames, at, scan) for at in range(len(frames))],
            **scan.attributes,
        }
    )
    image.add_new("PixelData", "OW", pixels)
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    return image


def _dataset(attributes: Mapping[str, Any]) -> Dataset:
    dataset = Dataset()
    for keyword, value in attributes.items():
        setattr(dataset, keyword, value)
    return dataset


def _stored_pixels(frames: Sequence[Frame]) -> tuple[bytes, int]:
    slope = 2 ** (int(max(frame.intensity.max() for frame in frames)) >> 16).bit_length()
    parts = []
    for frame in frames:
        values = frame.intensity
        if slope > 1 or values.dtype.kind == "f":
            values = np.rint(values / np.float32(slope))
        if not np.can_cast(values.dtype, np.uint16):
            values = values.clip(0, _FULL_SCALE)
        parts.append(values.astype("<u2").tobytes())
    return b"".join(parts), slope


def _decimals(*values: float) -> list[str]:
    return [format_number_as_ds(round(float(value), 4)) for value in values]


def _times(frames: Sequence[Frame], started_at: datetime | None) -> dict[str, Any]:
    found: dict[str, Any] = {}
    if started_at:
        taken_at = started_at + timedelta(seconds=frames[0].time_s or 0)
        for stage in ("Acquisition", "Content"):
            found |= {f"{stage}Date": f"{taken_at:%Y%m%d}", f"{stage}Time": f"{taken_at:%H%M%S.%f}"}
        found |= {"StudyDate": f"{started_at:%Y%m%d}", "StudyTime": f"{started_at:%H%M%S}"}
    elif frames[0].time_s is not None:  # the day is unknown, but not the pace
        taken_at = datetime.min + timedelta(seconds=frames[0].time_s % 86_400)
        found["AcquisitionTime"] = f"{taken_at:%H%M%S.%f}"
    if len(frames) > 1:
        times_s = [frame.time_s for frame in frames if frame.time_s is not None]
        known = times_s if len(times_s) == len(frames) else [0.0] * len(frames)
        found |= {
            "NumberOfFrames": len(frames),
            "FrameIncrementPointer": Tag("FrameTimeVector"),
            "FrameTimeVector": _decimals(*1000 * np.diff(known, prepend=known[0])),
        }
    return found


def _panel(geometry: PanelGeometry, rows: int, columns: int) -> dict[str, Any]:
    along_mm, down_mm = geometry.pixel_mm
    position = geometry.patient_position
    return {
        "RadiationMachineSAD": _decimals(geometry.sad_mm),
        "RTImageSID": _decimals(geometry.sid_mm),
        "ImagePlanePixelSpacing": _decimals(down_mm, along_mm),
        "RTImagePosition": _decimals(-(columns - 1) / 2 * along_mm, (rows - 1) / 2 * down_mm),
        "XRayImageReceptorAngle": 0,
        **_pose(geometry),
        **({"PatientPosition": position} if position else {}),
    }


def _pose(geometry: PanelGeometry) -> dict[str, Any]:
    shift_mm = _decimals(*geometry.offset_mm, geometry.sad_mm - geometry.sid_mm)
    angle = {} if geometry.angle_deg is None else {"GantryAngle": _decimals(geometry.angle_deg)}
    return {"XRayImageReceptorTranslation": shift_mm, **angle}


def _exposure(frames: Sequence[Frame], at: int, scan: ProjectionScan) -> Dataset:
    exposure = Dataset()
    exposure.KVP = _decimals(scan.kvp) if scan.kvp else None
    exposure.MetersetExposure = None
    exposure.NumberOfBlocks = 0
    if len(frames) > 1:
        exposure.ReferencedFrameNumber = at + 1
        if geometry := frames[at].geometry:
            exposure.update(_dataset(_pose(geometry)))
            # The standard has one panel position for all frames. Elekta's varies with the angle.
            if frames[0].geometry and geometry.offset_mm == frames[0].geometry.offset_mm:
                del exposure.XRayImageReceptorTranslation
    return exposure
