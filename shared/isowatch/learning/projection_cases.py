"""Series of projections whose region is known, to measure a model on."""

import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from tqdm import tqdm

from isowatch.geometry.anatomy import Anatomy, Landmarks
from isowatch.geometry.projection import Frame
from isowatch.learning.projection_sources import DOME_LIMIT, Truth, holds_a_region
from isowatch.projection.regions import LIMB
from isowatch.simulate.collection import Subject
from isowatch.simulate.projections import MACHINES, Patient, ProjectionScan, SimulatedFrame
from isowatch.simulate.qa_phantoms import make_qa_phantom

NEAR_LIMIT_MM = 15.0
NO_REGION = "uncertain"
CROPPED = "CTs cropped to a box"
FRAMES_PER_SCAN = 8
_PANEL_COLUMNS = 256
_MM_PER_SCAN = 20.0
_POSITIONS = ("HFS", "HFS", "HFS", "HFS", "FFS", "HFP")


@dataclass(frozen=True)
class KnownFrame:
    frame: Frame
    region: str  # or NO_REGION, for what should be called uncertain
    near_limit: bool = False


@dataclass(frozen=True)
class Case:
    name: str
    subject: str
    group: str  # such as the collection
    frames: Iterable[KnownFrame]


def simulated_cases(
    subjects: Sequence[Subject], density: float = 1.0, angle_deg: float | None = None
) -> Iterator[Case]:
    """The same scans on every call, with mid-planes all along each CT, on any machine.

    `density` scales their number, which is one for each 20 mm. Limbs are left out. With
    `angle_deg`, each scan is one frame from that side.
    """
    with_regions = [subject for subject in subjects if holds_a_region(subject)]
    for subject in tqdm(with_regions, "Simulating", unit=" CTs", delay=2, leave=False):
        anatomy = subject.load()
        truth, patient = Truth.of(anatomy), Patient.prepare(anatomy)
        spans_mm = [span for label, span in truth.spans_mm.items() if label < LIMB]
        if not spans_mm:
            continue
        lower_mm, upper_mm = np.min(spans_mm), np.max(spans_mm)
        count = max(1, round(density * (upper_mm - lower_mm) / _MM_PER_SCAN))
        group = CROPPED if truth.is_fragment else subject.collection
        for number in range(count):
            rng = np.random.default_rng([0, zlib.crc32(subject.id.encode()), number])
            z_mm = lower_mm + (number + rng.random()) / count * (upper_mm - lower_mm)
            scan = _scan(patient, z_mm, rng)
            if angle_deg is not None:
                scan = replace(scan, frames=1, start_deg=angle_deg, position="HFS")
            frames = [_known(f, truth, anatomy.landmarks, patient, z_mm) for f in scan]
            yield Case(f"{subject.id}_{number:03}", subject.subject, group, frames)


def phantom_cases(count: int, split: str = "validation") -> Iterator[Case]:
    for number in range(count):
        rng = np.random.default_rng([zlib.crc32(split.encode()), number])
        volume = make_qa_phantom(rng, 3.0)
        patient = Patient(Patient.prepare(Anatomy(volume, Landmarks())).body, {})
        scan = _scan(patient, float(volume.z_mm.mean() + rng.uniform(-20, 20)), rng)
        scan = replace(scan, placement=replace(scan.placement, cut_ends=True))
        name = f"phantom_{number:03}"
        yield Case(name, name, "phantoms", [KnownFrame(f.frame, NO_REGION) for f in scan])


def _scan(patient: Patient, z_mm: float, rng: np.random.Generator) -> ProjectionScan:
    machine = replace(MACHINES[rng.choice(list(MACHINES))], columns=_PANEL_COLUMNS)
    isocentre_mm = patient.pick_isocentre(rng, z_mm)
    scan = ProjectionScan.draw(patient, rng, machine, isocentre_mm, str(rng.choice(_POSITIONS)))
    placement = replace(scan.placement, cut_ends=rng.random() < 0.5)
    return replace(scan, placement=placement, frames=FRAMES_PER_SCAN, frames_per_s=0.4)


def _known(
    simulated: SimulatedFrame, truth: Truth, landmarks: Landmarks, patient: Patient, z_mm: float
) -> KnownFrame:
    """The limit at the dome moves with each breath."""
    at_rest_mm = {"right": landmarks.right_dome_mm, "left": landmarks.left_dome_mm}
    heights_mm = [
        rest_mm + (now.dome.patient_z_mm or 0) + z_mm - patient.domes[side].top_mm[2]
        for side, now in simulated.domes.items()
        if (rest_mm := at_rest_mm[side]) is not None
    ]
    limits_mm = truth.limits_mm.copy()
    if len(heights_mm) == 2:
        limits_mm[DOME_LIMIT] = max(heights_mm)
    region = replace(truth, limits_mm=limits_mm).region_at(z_mm)
    return KnownFrame(simulated.frame, region, bool(np.abs(limits_mm - z_mm).min() < NEAR_LIMIT_MM))
