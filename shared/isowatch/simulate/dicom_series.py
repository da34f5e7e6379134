"""A volume as the CT Image objects that a given scanner would send."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import numpy as np
from pydicom import Dataset
from pydicom.dataset import FileMetaDataset
from pydicom.uid import (
    PYDICOM_IMPLEMENTATION_UID,
    CTImageStorage,
    ExplicitVRLittleEndian,
    generate_uid,
)
from pydicom.valuerep import format_number_as_ds

from isowatch import __version__
from isowatch.errors import InputError
from isowatch.geometry.volume import Volume

SIMULATED_COMMENT = "SIMULATED by isowatch. Not a patient's scan."

# The signs of patient x along an image's rows and of patient y down its columns.
AXIS_SIGNS = {"HFS": (1, 1), "FFS": (-1, 1), "HFP": (-1, -1), "FFP": (1, -1)}


@dataclass(frozen=True)
class Scanner:
    headers: dict[str, Any]
    intercept_hu: int = -1000
    signed: bool = False
    bits_stored: int = 16
    dates_its_acquisition: bool = True


_VARIAN = {
    "Manufacturer": "Varian Medical Systems",
    "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
    "ConvolutionKernel": "Ram-Lak",
    "KVP": 125,
    "DistanceSourceToDetector": 1500,
    "TableHeight": 130,
    "TableTopLongitudinalPosition": 900,
    "TableTopLateralPosition": 0,
}
SCANNERS = {
    "truebeam": Scanner(
        _VARIAN | {"ManufacturerModelName": "Patient Verification", "DistanceSourceToPatient": 1000}
    ),
    "obi": Scanner(
        _VARIAN | {"ManufacturerModelName": "OBI Cone-beam CT", "DistanceSourceToPatient": 0},
        dates_its_acquisition=False,
    ),
    "xvi": Scanner(
        {
            "Manufacturer": "ELEKTA",
            "ManufacturerModelName": "Elekta XVI",
            "ImageType": ["DERIVED", "SECONDARY", "AXIAL"],
            "SeriesDescription": "CBCT(#phase:-1) Option 1",
            "KVP": 120,
        },
        intercept_hu=-1024,
        signed=True,
    ),
    "planning_ct": Scanner(
        {
            "Manufacturer": "Philips",
            "ManufacturerModelName": "Brilliance Big Bore",
            "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
            "ScanOptions": "HELIX",
            "ConvolutionKernel": "B",
            "KVP": 120,
        },
        bits_stored=12,
    ),
}
LARGEST_FULL_FAN_MM = 300


def ct_series(
    volume: Volume,
    *,
    patient_id: str,
    patient_name: str,
    acquired_at: datetime,
    scanner: str = "truebeam",
    machine: str = "LINAC1",
    patient_position: str = "HFS",
    study_uid: str | None = None,
    frame_uid: str | None = None,
) -> list[Dataset]:
    """One object a slice, from the feet up, with new UIDs. HU beyond the stored range saturate."""
    if scanner not in SCANNERS:
        raise InputError(f"The scanner must be one of {', '.join(SCANNERS)}.")
    if patient_position not in AXIS_SIGNS:
        raise InputError(f"The patient position must be one of {', '.join(AXIS_SIGNS)}.")
    make = SCANNERS[scanner]
    x_sign, y_sign = AXIS_SIGNS[patient_position]
    shared = {
        **make.headers,
        **_dates(acquired_at, make),
        **_pixel_headers(volume, make),
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": CTImageStorage,
        "Modality": "CT",
        "PatientID": patient_id,
        "PatientName": patient_name,
        "StudyInstanceUID": study_uid or generate_uid(None),
        "SeriesInstanceUID": generate_uid(None),
        "FrameOfReferenceUID": frame_uid or generate_uid(None),
        "StudyID": "1",
        "SeriesNumber": 1,
        "AcquisitionNumber": 1,
        "StationName": machine,
        "SoftwareVersions": f"isowatch {__version__}",
        "ImageComments": SIMULATED_COMMENT,
        "PatientPosition": patient_position,
        "ImageOrientationPatient": [x_sign, 0, 0, 0, y_sign, 0],
        **dict.fromkeys(("PatientBirthDate", "PatientSex", "ReferringPhysicianName"), ""),
        **dict.fromkeys(("AccessionNumber", "Laterality", "PositionReferenceIndicator"), ""),
    }
    if scanner == "truebeam":
        half_fan = np.ptp(volume.x_mm) > LARGEST_FULL_FAN_MM
        shared["FilterType"] = "Tit V1,HF V1" if half_fan else "Tit V1,FF V1"
    corner_mm = volume.x_mm[::x_sign][0], volume.y_mm[::y_sign][0]
    return [
        _image(shared, number, (*corner_mm, z_mm), _stored_pixels(hu[::y_sign, ::x_sign], make))
        for number, (z_mm, hu) in enumerate(zip(volume.z_mm, volume.hu, strict=True), start=1)
    ]


def _dates(acquired_at: datetime, make: Scanner) -> dict[str, str]:
    events = ["Study", "Series", "Content"] + ["Acquisition"] * make.dates_its_acquisition
    dates = {f"{event}Date": f"{acquired_at:%Y%m%d}" for event in events}
    dates |= {f"{event}Time": f"{acquired_at:%H%M%S}" for event in events}
    if acquired_at.tzinfo:
        dates["TimezoneOffsetFromUTC"] = f"{acquired_at:%z}"
    return dates


def _pixel_headers(volume: Volume, make: Scanner) -> dict[str, Any]:
    x_mm, y_mm, z_mm = (format_number_as_ds(float(mm)) for mm in volume.spacing_mm)
    return {
        "Rows": volume.hu.shape[1],
        "Columns": volume.hu.shape[2],
        "PixelSpacing": [y_mm, x_mm],
        "SliceThickness": z_mm,
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 16,
        "BitsStored": make.bits_stored,
        "HighBit": make.bits_stored - 1,
        "PixelRepresentation": int(make.signed),
        "RescaleIntercept": make.intercept_hu,
        "RescaleSlope": 1,
        "RescaleType": "HU",
        "WindowCenter": 40,
        "WindowWidth": 800,
    }


def _stored_pixels(hu: np.ndarray, make: Scanner) -> bytes:
    lowest = -(2 ** (make.bits_stored - 1)) if make.signed else 0
    stored = (hu.astype(np.int32) - make.intercept_hu).clip(
        lowest, lowest + 2**make.bits_stored - 1
    )
    return stored.astype("<i2" if make.signed else "<u2").tobytes()


def _image(
    shared: dict[str, Any], number: int, corner_mm: tuple[float, ...], pixels: bytes
) -> Dataset:
    image = Dataset()
    for keyword, value in shared.items():
        setattr(image, keyword, value)
    image.SOPInstanceUID = generate_uid(None)
    image.InstanceNumber = number
    image.ImagePositionPatient = [format_number_as_ds(float(mm)) for mm in corner_mm]
    image.add_new("PixelData", "OW", pixels)
    image.preamble = bytes(128)
    image.file_meta = FileMetaDataset()
    image.file_meta.FileMetaInformationGroupLength = 0  # pydicom counts it when it writes
    image.file_meta.FileMetaInformationVersion = b"\0\1"
    image.file_meta.MediaStorageSOPClassUID = image.SOPClassUID
    image.file_meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID
    image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    image.file_meta.ImplementationClassUID = PYDICOM_IMPLEMENTATION_UID
    return image
