"""Folders of simulated CBCTs and of phantoms, laid out as the other commands read them."""

import zlib
from collections.abc import Iterable, Mapping
from dataclasses import astuple, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd
import SimpleITK as sitk

from isowatch.errors import InputError
from isowatch.formats.tables import write_table
from isowatch.formats.volumes import find_scans
from isowatch.geometry.anatomy import Anatomy, Landmarks
from isowatch.geometry.volume import Volume
from isowatch.pictures.preview import save_preview
from isowatch.simulate.cbct import SimulatedCbct
from isowatch.simulate.cbct_source import landmark_heights, true_spans
from isowatch.simulate.collection import (
    LANDMARK_COLUMNS,
    TYPICAL_MM,
    read_collection,
    rising_landmarks,
)
from isowatch.simulate.dicom_series import ct_series

_REGION_LIMITS = ("c7_t1", "l2_l3", "pubic_symphysis_bottom")
_STATURE_MARGIN_MM = 50


@dataclass(frozen=True)
class SourceCt:
    patient_id: str
    anatomy: Anatomy
    regions_known: bool


@dataclass(frozen=True)
class PatientScan:
    patient_id: str
    scan: SimulatedCbct
    regions_known: bool


def read_source_ct(path: Path, heights_mm: Mapping[str, float]) -> SourceCt:
    """A CT whose landmarks come from `heights_mm`, or else from a manifest beside it."""
    if unknown := heights_mm.keys() - set(LANDMARK_COLUMNS):
        raise InputError(
            f"There is no landmark {min(unknown)!r}. Choose from {', '.join(LANDMARK_COLUMNS)}."
        )
    listed = path.name.endswith(".nii.gz") and (path.parent / "manifest.csv").is_file()
    if listed and not heights_mm:
        for subject in read_collection(path.parent):
            if subject.path == path:
                # Under the manifest's name, an evaluation recognises a subject that was trained on.
                return SourceCt(subject.subject, subject.load(), regions_known=True)
    scans = find_scans(path)
    if len(scans) != 1:
        raise InputError(f"{path} holds {len(scans)} CT series or NIfTI files. Give exactly one.")
    volume = scans[0].load()
    if heights_mm:
        _check_landmarks(heights_mm, volume.z_mm[0], volume.z_mm[-1])
    landmarks = Landmarks(*(heights_mm.get(name) for name in LANDMARK_COLUMNS))
    patient_id = f"SIM-CT-{zlib.crc32(volume.hu.tobytes()):08X}"
    return SourceCt(patient_id, Anatomy(volume, landmarks), regions_known=bool(heights_mm))


def _check_landmarks(heights_mm: Mapping[str, float], bottom_mm: float, top_mm: float) -> None:
    """Refuse landmarks that would give scans wrong labels."""
    for name, z_mm in heights_mm.items():
        if not bottom_mm - 1 <= z_mm <= top_mm + 1:
            raise InputError(
                f"{name} is at z = {z_mm:g} mm, but the CT runs from {bottom_mm:.0f} to"
                f" {top_mm:.0f} mm."
            )
    rising = rising_landmarks(heights_mm, "the CT")
    # A limit beyond the outermost landmarks is taken to lie outside the CT.
    for end, towards_end, end_mm in ((rising[0], -1, bottom_mm), (rising[-1], 1, top_mm)):
        reach_mm = towards_end * (end_mm - heights_mm[end]) - _STATURE_MARGIN_MM
        for limit in _REGION_LIMITS:
            if 0 < towards_end * (TYPICAL_MM[limit] - TYPICAL_MM[end]) < reach_mm:
                raise InputError(f"The CT reaches well past {limit}. Give that landmark too.")


def write_cbcts(scans: Iterable[PatientScan], out: Path) -> list[dict[str, Any]]:
    """A DICOM folder and a preview for each scan, and `labels.csv`, whose rows are returned."""
    refuse_occupied(out)
    rows = []
    for number, item in enumerate(scans, start=1):
        scan, name = item.scan, f"cbct_{number:04}"
        scanner = "xvi" if scan.geometry.vendor == "Elekta" else "truebeam"
        _write_series(out / name, scan.volume, item.patient_id, scanner, scan.patient_position)
        spans = scan.spans if item.regions_known else ()
        title = f"{name}: simulated, {scan.geometry.name}, {scan.patient_position}"
        save_preview(out / f"{name}.png", scan.volume, title, spans)
        others = dict.fromkeys(span.region for span in spans if span.region != scan.region)
        rows.append(
            {
                "path": name,
                "region": scan.region.value if spans else None,
                "also_shows": " ".join(others),
                "patient_id": item.patient_id,
                "geometry": scan.geometry.name,
                "position": scan.patient_position,
                **{
                    f"isocentre_{axis}_mm": round(mm, 1)
                    for axis, mm in zip("xyz", scan.isocentre_mm, strict=True)
                },
            }
        )
    write_table(out / "labels.csv", pd.DataFrame(rows))
    return rows


def write_phantoms(
    patients: Iterable[tuple[str, Anatomy]], out: Path, *, dicom: bool
) -> list[dict[str, Any]]:
    """A collection of test subjects: NIfTI files, previews and `manifest.csv`."""
    refuse_occupied(out)
    rows = []
    for name, anatomy in patients:
        volume = anatomy.volume
        out.mkdir(parents=True, exist_ok=True)
        sitk.WriteImage(volume.to_image(), out / f"{name}.nii.gz")
        if dicom:
            _write_series(out / name, volume, name, "planning_ct", "HFS")
        spans = true_spans(landmark_heights(anatomy.landmarks), volume.z_mm[0], volume.z_mm[-1])
        save_preview(out / f"{name}.png", volume, f"{name}: procedural phantom", spans)
        heights_mm = (round(mm, 1) for mm in astuple(anatomy.landmarks))
        rows.append(
            {"id": name, "subject": name, "split": "test", "dataset": "procedural phantom"}
            | {"licence": "synthetic", "credit": "isowatch"}
            | dict(zip(LANDMARK_COLUMNS, heights_mm, strict=True))
        )
    write_table(out / "manifest.csv", pd.DataFrame(rows))
    return rows


def refuse_occupied(out: Path) -> None:
    """Old files among new ones would make a set that was never simulated."""
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Choose a new folder.")


def _write_series(
    folder: Path, volume: Volume, patient_id: str, scanner: str, position: str
) -> None:
    folder.mkdir(parents=True)
    for image in ct_series(
        volume,
        patient_id=patient_id,
        patient_name=f"Simulated^{patient_id}",
        acquired_at=datetime.now().astimezone(),
        scanner=scanner,
        patient_position=position,
    ):
        image.save_as(folder / f"CT{image.InstanceNumber:04}.dcm")
