"""The CTs, procedural patients and phantoms that projections are drawn from, with their truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage
from tqdm import tqdm

from isowatch.geometry.anatomy import Anatomy, Landmarks
from isowatch.geometry.volume import AIR_HU, Volume
from isowatch.projection.regions import LIMB, LIMITS, NO_PATIENT, REGIONS
from isowatch.simulate.cbct_source import (
    C7_T1,
    ILIAC_CREST,
    LEFT_DOME,
    PUBIS,
    RIGHT_DOME,
    SKULL_BASE,
    TYPICAL_HEIGHTS_MM,
    landmark_heights,
)
from isowatch.simulate.collection import Subject, with_second_leg
from isowatch.simulate.phantom.patient import make_patient
from isowatch.simulate.projections import Patient
from isowatch.simulate.projector import WATER_PER_MM, Body
from isowatch.simulate.qa_phantoms import make_qa_phantom

DOME_LIMIT = 2
VOXEL_MM = 3.0
END_MARGIN_MM = 15.0  # a landmark outside the CT is at least this far from any mid-plane
THIGH_MM = (30.0, 130.0)  # under the pubis, where the pelvis has ended and where the limb begins
_NARROWEST_TRUNK_MM = 260.0
_FAT_HU = -100


@dataclass(frozen=True)
class Truth:
    """Where the classes lie along a volume."""

    limits_mm: NDArray[np.float64]  # from the head down; infinite where outside the volume
    spans_mm: dict[int, tuple[float, float]]  # of the mid-planes, for each class that it holds
    ends_mm: tuple[float, float]
    is_fragment: bool  # cut by a box to a part of the trunk's width

    @classmethod
    def of(cls, anatomy: Anatomy) -> "Truth":
        volume, heights_mm = anatomy.volume, landmark_heights(anatomy.landmarks)
        areas = np.count_nonzero(volume.hu[:, ::2, ::2] > -500, axis=(1, 2))
        bottom_mm, top_mm = volume.z_mm[areas >= 0.03 * areas.max()][[0, -1]].tolist()
        heights_mm[RIGHT_DOME] = np.fmax(*heights_mm[[RIGHT_DOME, LEFT_DOME]])
        heights_mm[LEFT_DOME] = np.nan
        known = np.flatnonzero(np.isfinite(heights_mm))[::-1]
        low_mm, high_mm = bottom_mm + END_MARGIN_MM, top_mm - END_MARGIN_MM
        if not known.size:
            spans_mm = {LIMB: (low_mm, high_mm)}
            return cls(np.full(LIMITS, np.nan), spans_mm, (bottom_mm, top_mm), True)
        *limits_mm, pubis_mm = np.interp(
            TYPICAL_HEIGHTS_MM[[SKULL_BASE, C7_T1, RIGHT_DOME, ILIAC_CREST, PUBIS]],
            TYPICAL_HEIGHTS_MM[known],
            heights_mm[known],
            left=-np.inf,
            right=np.inf,
        ).tolist()
        vertex_mm = np.fmin(heights_mm[0] - END_MARGIN_MM, np.inf)
        uppers_mm = [vertex_mm, *limits_mm, pubis_mm - THIGH_MM[1]]
        lowers_mm = [*limits_mm, pubis_mm - THIGH_MM[0], -np.inf]
        spans_mm = {
            label: (max(lower_mm, low_mm), min(upper_mm, high_mm))
            for label, (lower_mm, upper_mm) in enumerate(zip(lowers_mm, uppers_mm, strict=True))
            if min(upper_mm, high_mm) > max(lower_mm, low_mm)
        }
        narrow = np.ptp(volume.x_mm) < _NARROWEST_TRUNK_MM and np.isnan(heights_mm[SKULL_BASE])
        return cls(np.array(limits_mm), spans_mm, (bottom_mm, top_mm), bool(narrow))

    def region_at(self, z_mm: float) -> str:
        return REGIONS[np.count_nonzero(self.limits_mm > z_mm)].value


@dataclass(frozen=True)
class Source:
    patient: Patient
    truth: Truth
    domes_mm: tuple[float, float]  # right and left; NaN where unknown
    kind: str  # "ct", "procedural" or "phantom"
    sections_mm: NDArray[np.float64]  # [slice, (x, y, half width, half depth)] of the tissue


def ct_sources(subjects: Sequence[Subject], rng: np.random.Generator) -> list[Source]:
    """Each CT twice: as it is, and with more fat or a second side, and other bone contrast."""
    sources = []
    for subject in subjects:
        anatomy = subject.load()
        truth = Truth.of(anatomy)
        domes_mm = tuple(landmark_heights(anatomy.landmarks)[[RIGHT_DOME, LEFT_DOME]].tolist())
        anatomy = replace(anatomy, volume=_coarse(anatomy.volume))
        patient = Patient.prepare(anatomy, rng.uniform(0.95, 1.4))
        if truth.is_fragment:
            other = Patient(Body.of(with_second_leg(anatomy).volume, rng.uniform(1, 2)), {})
        else:
            fatter = _with_fat(anatomy.volume, rng.uniform(5, 25))
            other = replace(patient, body=Body.of(fatter, rng.uniform(1.3, 2.3)))
        sources += [Source(p, truth, domes_mm, "ct", _sections(p.body)) for p in (patient, other)]
    return sources


def synthetic_sources(patients: int, phantoms: int, rng: np.random.Generator) -> Iterator[Source]:
    for _ in tqdm(range(patients), "Making patients", delay=2, leave=False):
        anatomy = make_patient(rng, 3.5)
        whole = Truth.of(anatomy)
        # Rays cost by the volume's length, so each source is one class and what is seen from it.
        for label, (lower_mm, upper_mm) in whole.spans_mm.items():
            lower_mm = rng.uniform(lower_mm, upper_mm - 150) if label == LIMB else lower_mm
            upper_mm = lower_mm + 150 if label == LIMB else upper_mm
            part = _between(anatomy.volume, lower_mm - 170, upper_mm + 170)
            body = Body.of(part, rng.uniform(1, 2))
            ends_mm = (float(part.z_mm[0]), float(part.z_mm[-1]))
            truth = Truth(whole.limits_mm, {label: (lower_mm, upper_mm)}, ends_mm, False)
            yield Source(Patient(body, {}), truth, (np.nan,) * 2, "procedural", _sections(body))
    for _ in tqdm(range(phantoms), "Making phantoms", delay=2, leave=False):
        volume = make_qa_phantom(rng, 4.0)
        ends_mm = (float(volume.z_mm[0]), float(volume.z_mm[-1]))
        truth = Truth(np.full(LIMITS, np.nan), {NO_PATIENT: ends_mm}, ends_mm, False)
        body = Body.of(volume)
        yield Source(Patient(body, {}), truth, (np.nan,) * 2, "phantom", _sections(body))


def holds_a_region(subject: Subject) -> bool:
    return subject.landmarks != Landmarks()


def _sections(body: Body) -> NDArray[np.float64]:
    tissue = body.attenuation > WATER_PER_MM / 10
    moments = []
    for axis in (0, 1):
        counts = tissue.sum(axis=axis) + 1e-6
        shares, at_mm = counts / counts.sum(axis=0), body.centres_mm(axis)
        mean_mm = at_mm @ shares
        moments.append((mean_mm, 2 * np.sqrt((at_mm**2 @ shares - mean_mm**2).clip(0))))
    return np.asarray(np.transpose(moments, (2, 1, 0)).reshape(-1, 4))


def _between(volume: Volume, lower_mm: float, upper_mm: float) -> Volume:
    inside = np.flatnonzero((volume.z_mm >= lower_mm) & (volume.z_mm <= upper_mm))
    tissue = volume.hu[inside] > -900
    rows, columns = (np.flatnonzero(tissue.any(axis=axes)) for axes in ((0, 2), (0, 1)))
    box = tuple(slice(max(kept[0] - 1, 0), kept[-1] + 2) for kept in (inside, rows, columns))
    corner_mm = volume.x_mm[box[2].start], volume.y_mm[box[1].start], volume.z_mm[box[0].start]
    return Volume(volume.hu[box], volume.spacing_mm, corner_mm)


def _coarse(volume: Volume) -> Volume:
    """No finer in plane than the network sees, and with room round it for fat."""
    spacing_mm = np.maximum(volume.spacing_mm, (VOXEL_MM, VOXEL_MM, 2.5))
    margin_mm = np.array([24, 24, 0])
    extent_mm = (np.array(volume.hu.shape[::-1]) - 1) * volume.spacing_mm + 2 * margin_mm
    image = sitk.Resample(
        volume.to_image(),
        size=(extent_mm // spacing_mm + 1).astype(int).tolist(),
        outputOrigin=(volume.origin_mm - margin_mm).tolist(),
        outputSpacing=spacing_mm.tolist(),
        defaultPixelValue=AIR_HU,
    )
    return Volume.from_image(image)


def _with_fat(volume: Volume, thickness_mm: float) -> Volume:
    """Thick parts gain the most, as in life."""
    body = volume.hu > -500
    body = np.stack([ndimage.binary_fill_holes(plane) for plane in body])
    reach = 2 * int(thickness_mm * 1.7 / volume.spacing_mm[0]) + 1
    near = ndimage.uniform_filter(body.astype(np.float32), (1, reach, reach))
    areas = body.sum(axis=(1, 2))[:, None, None] * volume.spacing_mm[0] * volume.spacing_mm[1]
    fat = ((near - np.interp(areas, (25_000, 50_000), (0.5, 0.15))) * 12).clip(0, 1) * ~body
    hu = np.maximum(volume.hu, AIR_HU + fat * (_FAT_HU - AIR_HU))
    return replace(volume, hu=hu.astype(np.int16))
