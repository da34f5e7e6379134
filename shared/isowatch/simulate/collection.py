"""A folder of CTs with landmarks, and the scans simulated from it to measure a model."""

import zlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from isowatch.errors import InputError
from isowatch.formats.tables import Column, read_table
from isowatch.geometry.anatomy import Anatomy, Landmarks, Region
from isowatch.geometry.volume import AIR_HU, Volume
from isowatch.simulate.cbct import ScanSource, SimulatedCbct, simulate_cbct

SPLITS = ("train", "validation", "test")
LANDMARK_COLUMNS = [field.name.removesuffix("_mm") for field in fields(Landmarks)]


@dataclass(frozen=True)
class Subject:
    """One CT. A person with two CTs has two of these, with one `subject`."""

    id: str
    subject: str
    split: str
    collection: str
    credit: str
    path: Path
    landmarks: Landmarks

    def load(self) -> Anatomy:
        try:
            image = sitk.ReadImage(self.path)
        except RuntimeError as error:
            raise InputError(f"{self.path} is missing or is not a NIfTI volume.") from error
        return Anatomy(Volume.from_image(image), self.landmarks)


@dataclass(frozen=True)
class EvaluationScan:
    name: str
    subject: Subject
    scan: SimulatedCbct


def read_collection(folder: Path) -> list[Subject]:
    """Read `manifest.csv`, which has a row for each `ID.nii.gz` beside it."""
    manifest = folder / "manifest.csv"
    if not manifest.is_file():
        raise InputError(f"{folder} has no manifest.csv.")
    columns = [Column(name, "text") for name in ("id", "subject", "split", "dataset")]
    columns += [Column(name, "text", gaps=True) for name in ("licence", "credit")]
    columns += [Column(name, gaps=True) for name in LANDMARK_COLUMNS]
    rows = read_table(manifest, columns).to_dict("records")
    subjects = [_subject(folder, row) for row in rows]
    split_of: dict[str, str] = {}
    for subject in subjects:
        if subject.split not in SPLITS:
            raise InputError(
                f"{manifest}: the split of {subject.id} is {subject.split!r},"
                f" not one of {', '.join(SPLITS)}."
            )
        if split_of.setdefault(subject.subject, subject.split) != subject.split:
            raise InputError(f"{manifest}: subject {subject.subject} is in two splits.")
    return subjects


def _subject(folder: Path, row: dict[Hashable, Any]) -> Subject:
    heights_mm = [None if np.isnan(row[name]) else float(row[name]) for name in LANDMARK_COLUMNS]
    return Subject(
        row["id"],
        row["subject"],
        row["split"].lower(),
        row["dataset"],
        f"{row['credit']} ({row['licence']})",
        folder / f"{row['id']}.nii.gz",
        Landmarks(*heights_mm),
    )


def evaluation_scans(
    subjects: Sequence[Subject],
    split: str,
    per_subject: int = 20,
    *,
    seed: int = 0,
    voxel_mm: float | None = 2.0,
) -> Iterator[EvaluationScan]:
    """The same scans on every call, with every variation and isocentres anywhere along the CT.

    None is left out for being hard. A larger `per_subject` adds to the scans of a smaller one.
    Half of the scans of a lone limb get a second leg.
    """
    for subject in subjects:
        if subject.split != split:
            continue
        anatomy = subject.load()
        sources = [ScanSource.prepare(anatomy)]
        if is_lone_limb(sources[0]):
            sources.append(ScanSource.prepare(with_second_leg(anatomy)))
        for number in range(per_subject):
            rng = np.random.default_rng([seed, zlib.crc32(subject.id.encode()), number])
            scan = simulate_cbct(sources[number % len(sources)], rng, voxel_mm=voxel_mm)
            yield EvaluationScan(f"{subject.id}_{number:03}", subject, scan)


def is_lone_limb(source: ScanSource) -> bool:
    width_mm = source.volume.hu.shape[2] * source.volume.spacing_mm[0]
    return width_mm < 250 and all(span.region == Region.EXTREMITY for span in source.spans)


def with_second_leg(anatomy: Anatomy, gap_mm: float = 10.0) -> Anatomy:
    """The anatomy beside its mirror image."""
    volume = anatomy.volume
    gap = np.full((*volume.hu.shape[:2], round(gap_mm / volume.spacing_mm[0])), AIR_HU, np.int16)
    hu = np.concatenate([volume.hu, gap, volume.hu[:, :, ::-1]], axis=2)
    return Anatomy(Volume(hu, volume.spacing_mm, volume.origin_mm), anatomy.landmarks)
