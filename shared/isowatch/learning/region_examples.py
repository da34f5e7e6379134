"""Scans to learn from: of real CTs, of procedural patients, and of things that are no patient."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from tqdm import tqdm

from isowatch.geometry.anatomy import Anatomy, Landmarks, Region, RegionSpan
from isowatch.geometry.volume import AIR_HU, Volume
from isowatch.region.labeller import MIN_LENGTH_MM
from isowatch.region.slabs import Slabs, cut_slabs
from isowatch.simulate.cbct import ScanSource, SimulatedCbct, simulate_cbct
from isowatch.simulate.cbct_source import TYPICAL_HEIGHTS_MM, landmark_heights, true_spans
from isowatch.simulate.collection import Subject, is_lone_limb, with_second_leg
from isowatch.simulate.phantom import make_patient
from isowatch.simulate.qa_phantoms import BODY_HU, INSERT_HU, make_qa_phantom

VOXEL_MM = 4.0
REAL_SHARE, WHOLE_CT_SHARE, PROCEDURAL_SHARE, NON_PATIENT_SHARE = 0.6, 0.05, 0.11, 0.24
CLEAN_SHARE = 0.2  # like a planning CT
REGION_SHARES = {
    Region.HEAD_NECK: 0.16,
    Region.THORAX_ABDOMEN: 0.33,
    Region.PELVIS: 0.31,
    Region.EXTREMITY: 0.2,
}
SCANS_PER_PROCEDURAL_PATIENT = 24


@dataclass(frozen=True)
class Example:
    slabs: Slabs
    spans: tuple[RegionSpan, ...] = ()  # none when it is not a patient
    landmark_z_mm: NDArray[np.float64] = field(
        default_factory=lambda: np.full(len(TYPICAL_HEIGHTS_MM), np.nan)
    )


def usable_slabs(volume: Volume) -> Slabs | None:
    """None for a scan that the labeller would turn down before it asks the network."""
    slabs = cut_slabs(volume)
    return slabs if slabs and slabs.to_z_mm - slabs.from_z_mm >= MIN_LENGTH_MM else None


def training_examples(subjects: Sequence[Subject], count: int, seed: int) -> list[Example]:
    real, procedural, non_patient = np.random.default_rng(seed).spawn(3)
    whole = list(whole_ct_examples(subject.load() for subject in subjects))
    return [
        *examples_of(real_scans(subjects, round(REAL_SHARE * count), real)),
        *whole * round(WHOLE_CT_SHARE * count / len(subjects)),
        *examples_of(procedural_scans(round(PROCEDURAL_SHARE * count), procedural)),
        *non_patient_examples(round(NON_PATIENT_SHARE * count), non_patient),
    ]


def examples_of(scans: Iterable[SimulatedCbct]) -> Iterator[Example]:
    for scan in scans:
        if slabs := usable_slabs(scan.volume):
            yield Example(slabs, scan.spans, scan.landmark_z_mm)


def real_scans(
    subjects: Sequence[Subject], count: int, rng: np.random.Generator, voxel_mm: float = VOXEL_MM
) -> Iterator[SimulatedCbct]:
    """About `count` scans, shared out so that no region and no collection drowns the others."""
    sources = [ScanSource.prepare(subject.load()) for subject in subjects]
    quotas = {
        region: share * count * _source_weights(subjects, sources, region)
        for region, share in REGION_SHARES.items()
    }
    for number, source in enumerate(tqdm(sources, "Scanning CTs", unit="CT")):
        variants = [source]
        if is_lone_limb(source):
            limb = Anatomy(source.volume, subjects[number].landmarks)
            variants += [
                ScanSource.prepare(with_second_leg(anatomy, rng.uniform(0, 50)))
                for anatomy in (limb, _mirrored(limb))
            ]
        for region, quota in quotas.items():
            for _ in range(int(quota[number] + rng.random())):
                yield _scan(variants[rng.integers(len(variants))], rng, region, voxel_mm)


def _source_weights(
    subjects: Sequence[Subject], sources: Sequence[ScanSource], region: Region
) -> NDArray[np.float64]:
    lengths_mm = np.array(
        [
            sum(span.to_z_mm - span.from_z_mm for span in source.spans if span.region == region)
            for source in sources
        ]
    )
    sizes = Counter(s.collection for s, mm in zip(subjects, lengths_mm, strict=True) if mm > 0)
    crowding = np.sqrt([max(1, sizes[subject.collection]) for subject in subjects])
    if region == Region.EXTREMITY:
        crowding **= 0.5  # all the knees and calves are in one collection
    weights: NDArray[np.float64] = lengths_mm.clip(max=250) / crowding
    return weights / max(float(weights.sum()), 1e-9)


def _mirrored(anatomy: Anatomy) -> Anatomy:
    volume = anatomy.volume
    mirrored = Volume(volume.hu[:, :, ::-1], volume.spacing_mm, volume.origin_mm)
    return Anatomy(mirrored, anatomy.landmarks)


def procedural_scans(
    count: int, rng: np.random.Generator, voxel_mm: float = VOXEL_MM
) -> Iterator[SimulatedCbct]:
    regions = list(Region)
    for number in tqdm(range(count), "Scanning procedural patients", unit="scan"):
        if number % SCANS_PER_PROCEDURAL_PATIENT == 0:
            source = ScanSource.prepare(make_patient(rng, spacing_mm=rng.uniform(2.5, 3.5)))
        yield _scan(source, rng, regions[number % len(regions)], voxel_mm)


def _scan(
    source: ScanSource, rng: np.random.Generator, region: Region, voxel_mm: float
) -> SimulatedCbct:
    clean = rng.random() < CLEAN_SHARE
    return simulate_cbct(source, rng, region=region, voxel_mm=voxel_mm, clean=clean)


def whole_ct_examples(anatomies: Iterable[Anatomy]) -> Iterator[Example]:
    """CTs as they are: longer than any CBCT, and with none of the simulator's traces."""
    for anatomy in anatomies:
        if slabs := usable_slabs(anatomy.volume):
            heights_mm = landmark_heights(anatomy.landmarks)
            spans = true_spans(heights_mm, slabs.from_z_mm, slabs.to_z_mm)
            yield Example(slabs, spans, heights_mm)


def non_patient_examples(count: int, rng: np.random.Generator) -> Iterator[Example]:
    volumes = _non_patient_volumes(rng)
    usable = islice(filter(None, map(usable_slabs, volumes)), count)
    return map(Example, tqdm(usable, "Scanning QA phantoms", count, unit="scan"))


def _non_patient_volumes(rng: np.random.Generator) -> Iterator[Volume]:
    """QA phantoms. Noise and odd solids follow, or all that is unlike those would be a patient."""
    while True:
        yield from _scans_of_object(make_qa_phantom(rng, rng.uniform(2, 3)), rng, 3)
        for _ in range(2):
            yield from odd_volumes(rng)


def odd_volumes(rng: np.random.Generator) -> Iterator[Volume]:
    solid = _odd_solid(rng)
    yield _noise(rng)
    yield from _scans_of_object(solid, rng, 1) if rng.random() < 0.4 else [solid]


def _scans_of_object(volume: Volume, rng: np.random.Generator, count: int) -> Iterator[Volume]:
    if usable_slabs(volume):
        source = ScanSource.prepare(Anatomy(volume, Landmarks()))
        for clean in rng.random(count) < CLEAN_SHARE:
            yield simulate_cbct(source, rng, voxel_mm=VOXEL_MM, vary_body=False, clean=clean).volume


def _odd_solid(rng: np.random.Generator) -> Volume:
    """A uniform ball, cone, cylinder or box, at times in a dense shell, with uniform inserts."""
    half_mm = rng.uniform(35, 160) * np.exp(rng.normal(0, rng.choice([0, 0.2]), 3))
    z, y, x = np.ix_(*(np.arange(-1.2, 1.2, VOXEL_MM / mm, dtype=np.float32) for mm in half_mm))
    across, along = rng.choice([2, 2, 2, 3, 12]), rng.choice([2, 2, 12])
    taper = 1 + np.float32(rng.choice([0, rng.uniform(-0.5, 0.5)])) * z
    radius = (np.abs(x) ** across + np.abs(y) ** across) ** (1 / across) / taper
    reach = (radius**along + np.abs(z) ** along) ** (1 / along)
    hu = np.full(reach.shape, rng.choice(BODY_HU), np.float32)
    for _ in range(rng.integers(0, 9)):
        offsets = [axis - np.float32(rng.uniform(-0.6, 0.6)) for axis in (x, y, z)]
        stretch = rng.choice([0.7, 1, 1, 1.4], 3) * (1, 1, rng.choice([0, 0.3, 1]))
        distance = sum((part * float(by)) ** 2 for part, by in zip(offsets, stretch, strict=True))
        hu[distance < rng.uniform(0.04, 0.35) ** 2] = rng.choice(INSERT_HU)
    if rng.random() < 0.25:
        hu[reach > 1 - rng.uniform(4, 12) / half_mm[1]] = rng.uniform(300, 1500)
    hu[reach > 1] = AIR_HU
    hu = ndimage.gaussian_filter(hu, 0.5)
    hu += rng.standard_normal(hu.shape, np.float32) * rng.choice([0, 5, 15, 30])
    return Volume(hu.astype(np.int16), (VOXEL_MM,) * 3, (0, 0, 0))


def _noise(rng: np.random.Generator) -> Volume:
    """Fine or blotchy noise that fills a box or a cylinder."""
    size = int(rng.integers(20, 110))
    grain = rng.standard_normal((int(rng.integers(16, 48)), size, size), np.float32)
    grain = ndimage.gaussian_filter(grain, rng.choice([0, rng.uniform(0.5, 2), rng.uniform(1, 5)]))
    hu = rng.uniform(-700, 700) + grain / grain.std() * np.exp(rng.uniform(3, 7))
    if rng.random() < 0.6:
        across = np.linspace(-1, 1, size)
        hu[:, np.hypot(across[:, None], across) > 1] = AIR_HU
    return Volume(hu.clip(AIR_HU, 3000).astype(np.int16), (VOXEL_MM,) * 3, (0, 0, 0))
