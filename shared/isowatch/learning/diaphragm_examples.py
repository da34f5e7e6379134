"""Clean projections with known outlines. Few CTs show the domes, so each is varied widely."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from isowatch.diaphragm.dome import SIDES, Arc, Side
from isowatch.diaphragm.view import PIXEL_MM
from isowatch.errors import InputError
from isowatch.geometry.anatomy import Anatomy
from isowatch.geometry.projection import PanelGeometry
from isowatch.geometry.volume import AIR_HU, Volume
from isowatch.simulate.collection import Subject
from isowatch.simulate.domes import Outline
from isowatch.simulate.phantom import make_patient
from isowatch.simulate.projections import Patient
from isowatch.simulate.projector import Body, Placement, coarsened, line_integrals
from isowatch.simulate.qa_phantoms import make_qa_phantom

SHAPE = (128, 160)
SHARES = {"domes": 0.75, "phantoms": 0.11, "others": 0.125, "qa_phantoms": 0.015}
FRAMES_PER_BODY = 150
REACH_MM = 250.0  # of a graft, above and below the domes
FADE_MM = 24.0


@dataclass(frozen=True)
class Example:
    integrals: NDArray[np.float16]
    geometry: PanelGeometry
    couch_drop_mm: float
    outlines: dict[Side, tuple[Outline, Arc]]
    unlabelled: tuple[Side, ...]  # there, but not found well enough in the CT to learn from


@dataclass(frozen=True)
class Source:
    volume: Volume
    patient: Patient
    unlabelled: tuple[Side, ...] = ()

    @classmethod
    def of(cls, anatomy: Anatomy) -> "Source":
        patient = Patient.prepare(anatomy)
        marks_mm = (anatomy.landmarks.right_dome_mm, anatomy.landmarks.left_dome_mm)
        end_mm = anatomy.volume.z_mm[-1] - 1.5
        unlabelled = tuple(
            side
            for side, mark_mm in zip(SIDES, marks_mm, strict=True)
            if mark_mm is not None
            and not (
                side in patient.domes and mark_mm - 10 < patient.domes[side].top_mm[2] < end_mm
            )
        )
        return cls(coarsened(anatomy.volume), patient, unlabelled)

    @property
    def top_mm(self) -> float:
        return float(max(dome.top_mm[2] for dome in self.patient.domes.values()))


def training_examples(subjects: Sequence[Subject], count: int, seed: int) -> list[Example]:
    rng = np.random.default_rng(seed)
    examples = []
    with tqdm(desc="Simulating", total=count, mininterval=1) as progress:
        for source, frames, may_cut in _sources(subjects, count, rng):
            examples += [_example(source, rng, may_cut=may_cut) for _ in range(frames)]
            progress.update(frames)
    return examples


def _sources(
    subjects: Sequence[Subject], count: int, rng: np.random.Generator
) -> Iterator[tuple[Source, int, bool]]:
    """Each body, its count of frames, and whether some should show the CT's cut ends."""
    marked = [
        s for s in subjects if (s.landmarks.right_dome_mm, s.landmarks.left_dome_mm) != (None, None)
    ]
    chests = [source for s in marked if (source := Source.of(s.load())).patient.domes]
    if not chests:
        raise InputError("No CT of the train split shows a dome.")
    each = max(1, round(SHARES["domes"] * count / len(chests)))
    for chest in chests:
        yield chest, each // 4 + 1, True
        grafts = 3 * each // 4 // FRAMES_PER_BODY + 1
        for _ in range(grafts):
            yield _grafted(chest, chests, rng), 3 * each // 4 // grafts, False
    phantoms = int(SHARES["phantoms"] * count / FRAMES_PER_BODY) + 1
    for _ in range(phantoms):
        source = Source.of(make_patient(rng, rng.uniform(2.6, 4)))
        yield source, int(SHARES["phantoms"] * count / phantoms), False
    others = [subject for subject in subjects if subject not in marked]
    # A belly or a pelvis is the likeliest to be taken for a chest, and the scarcest.
    weights = [1 if s.landmarks.iliac_crest_mm is None else 5 for s in others]
    for subject, weight in zip(others, weights, strict=True):
        frames = int(SHARES["others"] * count * weight / sum(weights)) + 1
        yield Source.of(subject.load()), frames, True
    for _ in range(phantoms):
        volume = make_qa_phantom(rng, 3.0)
        frames = int(SHARES["qa_phantoms"] * count / phantoms)
        yield Source(volume, Patient(Body.of(volume), {})), frames, True


def _grafted(host: Source, donors: Sequence[Source], rng: np.random.Generator) -> Source:
    """The host's domes between another patient's chest and a third one's belly."""
    volume = host.volume
    z_mm = host.top_mm + np.arange(-REACH_MM, REACH_MM, min(volume.spacing_mm[2], 2.5))
    spacing_mm = (*volume.spacing_mm[:2], float(z_mm[1] - z_mm[0]))
    grid = Volume(
        np.zeros((len(z_mm), *volume.hu.shape[1:]), np.int16),
        spacing_mm,
        (*volume.origin_mm[:2], float(z_mm[0])),
    )
    hu = _fitted(host, host, grid)
    for sign, end, nearest_mm in ((1, -1, rng.uniform(12, 60)), (-1, 0, rng.uniform(90, 160))):
        long = [d for d in donors if sign * (d.volume.z_mm[end] - d.top_mm) > 140]
        if long:
            seam_mm = min(nearest_mm, sign * (volume.z_mm[end] - host.top_mm))
            share = ((sign * (z_mm - host.top_mm) - seam_mm) / FADE_MM).clip(0, 1)
            donated = _fitted(long[rng.integers(len(long))], host, grid)
            hu += share.astype(np.float32)[:, None, None] * (donated - hu)
    body = Body.of(replace(grid, hu=hu.astype(np.int16)), bone_gain=rng.uniform(0.8, 2.2))
    return replace(host, patient=replace(host.patient, body=body))


def _fitted(donor: Source, host: Source, grid: Volume) -> NDArray[np.float32]:
    """The donor on the grid, with domes as high and a trunk as large as the host's."""
    own_mm, wanted_mm = (
        np.quantile(source.patient.section_mm(source.top_mm), [0.01, 0.99], axis=0)
        for source in (donor, host)
    )
    scale = np.ptp(own_mm, axis=0) / np.ptp(wanted_mm, axis=0)
    shift_mm = own_mm.mean(axis=0) - scale * wanted_mm.mean(axis=0)
    transform = sitk.AffineTransform(
        np.diag([*scale, 1.0]).ravel().tolist(), [*shift_mm.tolist(), donor.top_mm - host.top_mm]
    )
    padded = sitk.ConstantPad(donor.volume.to_image(), (1, 1, 0), (1, 1, 0), AIR_HU)
    moved = sitk.Resample(
        padded, grid.to_image(), transform, sitk.sitkLinear, AIR_HU, sitk.sitkFloat32, True
    )
    return sitk.GetArrayFromImage(moved)


def _example(source: Source, rng: np.random.Generator, *, may_cut: bool) -> Example:
    patient, level_mm = source.patient, source.patient.dome_level_mm
    ends_mm = source.volume.z_mm[[0, -1]]
    if level_mm is None or (np.ptp(ends_mm) > 500 and rng.random() < 0.25):
        middle_mm = rng.uniform(*ends_mm)
    else:
        middle_mm = level_mm + rng.normal(10, 45)
    isocentre_mm = patient.pick_isocentre(rng, middle_mm + rng.normal(0, 35))
    placement = Placement(isocentre_mm, cut_ends=may_cut and rng.random() < 0.6).varied(rng)
    placement = _reshaped(patient, placement, rng)

    sad_mm = 1000.0 if rng.random() < 0.85 else rng.uniform(700, 1900)
    geometry = PanelGeometry(rng.uniform(0, 360), sad_mm, 1.5 * sad_mm, (1.5 * PIXEL_MM,) * 2)
    centre_mm = np.array([[*patient.section_mm(middle_mm).mean(axis=0), middle_mm]])
    (u_mm,), (v_mm,) = geometry.project_mm(placement.from_ct(patient.body, centre_mm))
    geometry = replace(geometry, offset_mm=(u_mm + rng.normal(0, 40), v_mm))
    outlines = {
        side: Outline.of(placement.from_ct(patient.body, dome.points_mm), geometry)
        for side, dome in patient.domes.items()
        if side not in source.unlabelled
    }
    return Example(
        line_integrals(patient.body, placement, geometry, SHAPE).astype(np.float16),
        geometry,
        patient.couch_drop_mm(placement),
        {side: (outline, outline.arc) for side, outline in outlines.items()},
        source.unlabelled,
    )


def _reshaped(patient: Patient, placement: Placement, rng: np.random.Generator) -> Placement:
    """Any breath, and domes of another height, slope and roundness."""
    both_mm, apart_mm = rng.uniform(-15, 15), rng.normal(0, 7)
    placement = patient.breathed(placement, both_mm + apart_mm, both_mm - apart_mm)
    if placement.lift_mm is None:
        return placement
    lift_mm = placement.lift_mm.copy()
    x_mm, y_mm = patient.body.centres_mm(0), patient.body.centres_mm(1)[:, None]
    for dome in patient.domes.values():
        x0_mm, y0_mm, _ = dome.points_mm.mean(axis=0)
        dx_mm, dy_mm = (x_mm - x0_mm).clip(-80, 80), (y_mm - y0_mm).clip(-90, 90)
        knots = Image.fromarray(rng.normal(0, rng.uniform(0, 4), (8, 10)).astype(np.float32))
        change_mm = np.asarray(knots.resize(lift_mm.shape[::-1], Image.Resampling.BICUBIC))
        change_mm = change_mm + rng.normal(0, 0.09) * dx_mm + rng.normal(0.02, 0.11) * dy_mm
        change_mm -= rng.normal(0.0003, 0.001) * (dx_mm**2 + dy_mm**2)
        lift_mm += (change_mm * dome.mobility).astype(np.float32)
    return replace(placement, lift_mm=lift_mm)
