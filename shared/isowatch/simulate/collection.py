"""A folder of CTs with landmarks, and the scans simulated from it to measure a model."""

import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from isowatch.errors import InputError
from isowatch.formats.tables import Column, read_table
from isowatch.formats.volumes import read_nifti
from isowatch.geometry.anatomy import Anatomy, Landmarks, Region
from isowatch.geometry.volume import AIR_HU, Volume
from isowatch.simulate.cbct import ScanSource, SimulatedCbct, simulate_cbct
from isowatch.simulate.cbct_source import TYPICAL_HEIGHTS_MM

SPLITS = ("train", "validation", "test")
_CREDIT = ("credit", "licence")
LANDMARK_COLUMNS = [field.name.removesuffix("_mm") for field in fields(Landmarks)]
TYPICAL_MM = dict(zip(LANDMARK_COLUMNS, TYPICAL_HEIGHTS_MM.tolist(), strict=True))
TYPICAL_MM["left_dome"] = TYPICAL_MM["right_dome"]  # either may be the higher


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
        return Anatomy(read_nifti(self.path), self.landmarks)


@dataclass(frozen=True)
class EvaluationScan:
    name: str
    subject: Subject
    scan: SimulatedCbct


def read_collection(folder: Path) -> list[Subject]:
    """Read `manifest.csv`, which has a row for each `ID.nii.gz` beside it."""
    manifest = folder / "manifest.csv"
    if not manifest.is_file():
        raise InputError(
            f"{folder} has no manifest.csv. Give the folder that holds it and the CTs."
        )
    columns = [Column(name, "text") for name in ("id", "subject", "split", "dataset")]
    columns += [Column(name, "text", gaps=True) for name in _CREDIT]
    columns += [Column(name, gaps=True) for name in LANDMARK_COLUMNS]
    rows = read_table(manifest, columns).to_dict("records")
    subjects = [_subject(folder, row) for row in rows]
    split_of: dict[tuple[str, str], str] = {}
    for subject in subjects:
        if subject.split not in SPLITS:
            raise InputError(
                f"{manifest}: the split of {subject.id} is {subject.split!r},"
                f" not one of {', '.join(SPLITS)}."
            )
        for kind, name in (("subject", subject.subject), ("CT", subject.id)):
            if split_of.setdefault((kind, name.casefold()), subject.split) != subject.split:
                raise InputError(f"{manifest}: {kind} {name} is in two splits.")
    return subjects


def read_split(folder: Path, split: str) -> list[Subject]:
    subjects = [subject for subject in read_collection(folder) if subject.split == split]
    if not subjects:
        raise InputError(f"The manifest in {folder} has no CT whose split is {split}.")
    return subjects


def rising_landmarks(heights_mm: Mapping[str, float], whose: str) -> list[str]:
    """Their names from the feet up. An order that no body has would give scans wrong labels."""
    rising = sorted(heights_mm, key=heights_mm.__getitem__)
    for lower, upper in pairwise(rising):
        if TYPICAL_MM[lower] > TYPICAL_MM[upper]:
            raise InputError(
                f"In {whose}, z rises towards the head, so {lower} must be above {upper}."
            )
    return rising


def _subject(folder: Path, row: dict[Hashable, Any]) -> Subject:
    heights_mm = {name: float(row[name]) for name in LANDMARK_COLUMNS if pd.notna(row[name])}
    rising_landmarks(heights_mm, row["id"])
    credit, licence = (row[key] if pd.notna(row[key]) else f"no {key} given" for key in _CREDIT)
    return Subject(
        row["id"],
        row["subject"],
        row["split"].lower(),
        row["dataset"],
        f"{credit} ({licence})",
        folder / f"{row['id']}.nii.gz",
        Landmarks(*map(heights_mm.get, LANDMARK_COLUMNS)),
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
