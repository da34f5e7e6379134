"""A day's CBCTs of procedural patients, with the oddities that real days have."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import cycle, islice

import numpy as np
from pydicom import Dataset

from isowatch.geometry.anatomy import Anatomy, Landmarks, Region
from isowatch.simulate.cbct import simulate_cbct
from isowatch.simulate.dicom_series import ct_series
from isowatch.simulate.phantom import make_patient
from isowatch.simulate.qa_phantoms import make_qa_phantom

_VOXEL_MM = 2.0


@dataclass(frozen=True)
class Visit:
    story: str
    images: list[Dataset]


@dataclass(frozen=True)
class _Booking:
    region: Region | None  # None for a QA phantom
    geometry: str
    machine: str
    position: str = "HFS"
    mishap: str = ""


_LOST_SLICES, _LOST_PIXELS = "some slices lost on the way", "pixel data cut short"
_BOOKINGS = (
    _Booking(Region.PELVIS, "varian_half_fan", "LINAC1"),
    _Booking(Region.HEAD_NECK, "varian_head", "LINAC2"),
    _Booking(Region.THORAX_ABDOMEN, "elekta_medium", "LINAC3"),
    _Booking(None, "varian_head", "LINAC2"),
    _Booking(Region.EXTREMITY, "varian_half_fan", "LINAC1", position="FFS"),
    _Booking(Region.THORAX_ABDOMEN, "varian_half_fan", "LINAC2", mishap=_LOST_SLICES),
    _Booking(Region.PELVIS, "elekta_medium", "LINAC3", position="HFP"),
    _Booking(Region.THORAX_ABDOMEN, "varian_spotlight", "LINAC1"),
    _Booking(Region.PELVIS, "varian_half_fan", "LINAC2", mishap=_LOST_PIXELS),
    _Booking(Region.HEAD_NECK, "elekta_small", "LINAC3"),
)


def clinic_day(moment: datetime, scans: int, rng: np.random.Generator) -> Iterator[Visit]:
    for number, booking in enumerate(islice(cycle(_BOOKINGS), scans), start=1):
        is_patient = booking.region is not None
        anatomy = make_patient(rng) if is_patient else Anatomy(make_qa_phantom(rng), Landmarks())
        scan = simulate_cbct(
            anatomy,
            rng,
            geometry=booking.geometry,
            region=booking.region,
            patient_position=booking.position,
            voxel_mm=_VOXEL_MM,
            vary_body=False,  # each procedural patient has a build and arms of their own
        )
        images = ct_series(
            scan.volume,
            patient_id=f"DEMO-{number:03}",
            patient_name=f"Simulated^{'Patient' if is_patient else 'Phantom'} {number}",
            acquired_at=moment,
            scanner="xvi" if scan.geometry.vendor == "Elekta" else "truebeam",
            machine=booking.machine,
            patient_position=booking.position,
        )
        if booking.mishap == _LOST_SLICES:
            del images[len(images) // 2 : len(images) // 2 + 6]
        if booking.mishap == _LOST_PIXELS:
            for image in images:
                image.PixelData = image.PixelData[:1000]
        shown = scan.region.words if is_patient else "a QA phantom"
        yield Visit(", ".join(filter(None, [shown, booking.mishap])), images)
