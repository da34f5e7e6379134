"""CT volumes from a user's path: DICOM files, folders or zips, or NIfTI."""

import gzip
import math
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import SimpleITK as sitk

from isowatch.errors import InputError
from isowatch.formats.ct_scan import read_ct_series
from isowatch.formats.header import Role
from isowatch.formats.inventory import DicomFile, find_objects, group_series, latest_versions
from isowatch.geometry.volume import Volume, refuse_too_many

_NIFTI_SUFFIXES = (".nii", ".nii.gz")


@dataclass(frozen=True)
class FoundScan:
    name: str
    patient_id: str  # "" where the files name none
    load: Callable[[], Volume]  # of a 4D series, the first phase


def find_scans(path: Path) -> list[FoundScan]:
    """Each CT series and NIfTI file at or under `path`, not yet loaded."""
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    candidates = sorted(path.rglob("*")) if path.is_dir() else [path]
    scans = [
        FoundScan(str(file), "", partial(read_nifti, file))
        for file in candidates
        if file.name.lower().endswith(_NIFTI_SUFFIXES)
    ]
    scratch = TemporaryDirectory()
    objects = [o for o in find_objects([path], Path(scratch.name)) if isinstance(o, DicomFile)]
    for series in group_series(objects):
        first = series[0]
        if first.header.role in (Role.CBCT, Role.PLANNING_CT):
            name = str(Path(first.name).parent)
            scans.append(FoundScan(name, first.header.patient_id, partial(_load, series, scratch)))
    return scans


def read_volumes(path: Path | str) -> list[Volume]:
    volumes = [scan.load() for scan in find_scans(Path(path))]
    if not volumes:
        raise InputError(f"{path} holds no CT series and no NIfTI file.")
    return volumes


def _load(series: list[DicomFile], _scratch: TemporaryDirectory[str]) -> Volume:
    """`_scratch` holds unpacked zips, and is removed with the last scan that refers to it."""
    return read_ct_series(file.path for file in latest_versions(series))[0].volume


def read_nifti(path: Path) -> Volume:
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO("NiftiImageIO")
    try:
        reader.ReadImageInformation()
        if reader.GetDimension() != 3 or reader.GetNumberOfComponents() != 1:
            raise InputError(f"{path} is not a three-dimensional image of Hounsfield units.")
        refuse_too_many(voxels := math.prod(reader.GetSize()))
        start, bits = (float(reader.GetMetaData(key)) for key in ("vox_offset", "bitpix"))
        if _size(path) < start + voxels * bits / 8:  # ITK would read the rest as water
            raise InputError(f"{path} is truncated.")
        return Volume.from_image(reader.Execute())
    except (RuntimeError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} cannot be read as NIfTI.") from error


def _size(path: Path) -> int:
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        return file.seek(0, os.SEEK_END)
