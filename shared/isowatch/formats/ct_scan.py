"""A CT series as a volume in patient coordinates, with an account of what it lacks."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray

from isowatch.errors import InputError
from isowatch.formats.ct_phases import largest_stack, split_phases
from isowatch.formats.ct_slices import CtSlice, read_slices
from isowatch.geometry.volume import AIR_HU, MAX_LENGTH_MM, MAX_VOXELS, Volume, refuse_too_many

_GAP_RATIO = 1.75  # a step this many times the usual one has lost a slice


@dataclass(frozen=True)
class CtScan:
    phase: str  # "" unless the series is 4D
    volume: Volume  # without blank end slices; gaps are interpolated
    slices: tuple[CtSlice, ...]  # those that the volume was made of, in order
    blank_slices: int
    missing_slices: int
    faults: tuple[str, ...]  # in plain words; none where the scan is whole

    def onto_slices(self, labels: NDArray[np.uint8]) -> NDArray[np.uint8]:
        """Carry labels from the volume's grid to the slices' own pixels: [slice, row, column]."""
        first = self.slices[0]
        if np.allclose(first.orientation, [1, 0, 0, 0, 1, 0], atol=1e-3) and (
            labels.shape[1:] == first.hu.shape
        ):
            heights_mm = np.array([ct_slice.position_mm[2] for ct_slice in self.slices])
            nearest = np.abs(heights_mm[:, None] - self.volume.z_mm).argmin(axis=1)
            return np.asarray(labels[nearest], dtype=np.uint8)
        image = self.volume.to_image(labels)
        direction = np.column_stack([*first.orientation.reshape(2, 3), first.normal])
        planes = [
            sitk.Resample(
                image,
                size=(*first.hu.shape[::-1], 1),  # type: ignore[arg-type]
                interpolator=sitk.sitkNearestNeighbor,
                outputOrigin=ct_slice.position_mm.tolist(),
                outputSpacing=(*first.pixel_mm, 1.0),
                outputDirection=direction.ravel().tolist(),
            )
            for ct_slice in self.slices
        ]
        return np.concatenate([sitk.GetArrayViewFromImage(plane) for plane in planes])


def read_ct_series(paths: Iterable[Path]) -> list[CtScan]:
    """One scan, or one for each phase of a 4D series. The files can come in any order."""
    slices: list[CtSlice] = []
    causes: Counter[str] = Counter()
    voxels, files = 0, list(paths)
    for path in files:
        try:
            decoded = read_slices(path, voxels)
        except InputError as error:
            causes[str(error)] += 1
        else:
            slices += decoded
            voxels += sum(ct_slice.hu.size for ct_slice in decoded)
            # Two images show their size, so gigabytes need not be decoded to find out.
            if len(slices) > 1:
                refuse_too_many(min(s.hu.size for s in slices[:2]) * len(files))
    faults = [f"{count} image(s) could not be used. {cause}" for cause, count in causes.items()]
    if not slices:
        raise InputError(" ".join(faults) or "The series has no images.")
    stack = largest_stack(slices)
    if others := len(slices) - len(stack):
        faults.append(f"{others} image(s) of another size or orientation were left out.")
    return [_scan_of(phase, places, faults) for phase, places in split_phases(stack).items()]


def _scan_of(phase: str, places: list[list[CtSlice]], series_faults: list[str]) -> CtScan:
    faults = list(series_faults)
    if contested := sum(len(place) > 1 for place in places):
        faults.append(f"{contested} position(s) hold different slices; the last of each was used.")
    every_slice = [place[-1] for place in places]
    # Dropping blank slices trims the ends, and makes one in the middle a gap.
    slices = [s for s in every_slice if s.hu.min() != s.hu.max()]
    blank_count = len(every_slice) - len(slices)
    all_blank = not slices
    slices = slices or every_slice

    step_mm, missing = _step_and_missing(slices)
    if missing:
        faults.append(f"{missing} of {missing + len(slices)} slices are missing or blank.")
    volume = _volume_of(slices, step_mm)
    if all_blank:
        volume.hu.fill(AIR_HU)
    return CtScan(phase, volume, tuple(slices), blank_count, missing, tuple(faults))


def _depths_mm(slices: list[CtSlice]) -> NDArray[np.float64]:
    return np.array([s.position_mm - slices[0].position_mm for s in slices]) @ slices[0].normal


def _step_and_missing(slices: list[CtSlice]) -> tuple[float, int]:
    thickness_mm = np.array([ct_slice.thickness_mm for ct_slice in slices])
    if len(slices) == 1:
        return float(thickness_mm[0]) or 1.0, 0
    steps_mm = np.diff(_depths_mm(slices))
    usual_mm = float(np.quantile(steps_mm, 0.25, method="lower"))
    if 0 < _GAP_RATIO * thickness_mm.max() <= usual_mm:  # so sparse that no step is a true one
        usual_mm = float(thickness_mm.max())
    # Where the slices are thicker, wider steps are meant.
    ratios = steps_mm / np.maximum(usual_mm, (thickness_mm[1:] + thickness_mm[:-1]) / 2)
    return usual_mm, int((np.rint(ratios[ratios >= _GAP_RATIO]) - 1).sum())


def _volume_of(slices: list[CtSlice], step_mm: float) -> Volume:
    first = slices[0]
    depths_mm = _depths_mm(slices)
    count = round(depths_mm[-1] / step_mm) + 1
    if depths_mm[-1] > MAX_LENGTH_MM or count * first.hu.size > MAX_VOXELS:
        raise InputError(f"Its slices span {depths_mm[-1]:,.0f} mm, too far apart to be one scan.")
    # Not always along the normal: a tilted gantry shears the stack.
    advance_mm = first.normal * step_mm
    if count > 1:
        advance_mm = (slices[-1].position_mm - first.position_mm) / (count - 1)
    wanted_mm = first.position_mm + np.outer(depths_mm / (advance_mm @ first.normal), advance_mm)
    if np.abs(wanted_mm - [s.position_mm for s in slices]).max() > 2 * max(first.pixel_mm):
        raise InputError("Its slices do not lie on one axis, so they are not one scan.")

    hu = np.empty((count, *first.hu.shape), dtype=np.int16)
    indexes = np.interp(np.linspace(0, depths_mm[-1], count), depths_mm, np.arange(len(slices)))
    for plane, index in zip(hu, indexes, strict=True):
        if abs(index - round(index)) < 0.02:
            plane[:] = slices[round(index)].hu
        else:
            below, weight = int(index), index % 1
            plane[:] = np.rint((1 - weight) * slices[below].hu + weight * slices[below + 1].hu)

    advance_length_mm = float(np.linalg.norm(advance_mm))
    axes = np.column_stack([*first.orientation.reshape(2, 3), advance_mm / advance_length_mm])
    spacing_mm = (*first.pixel_mm, advance_length_mm)
    x_mm, y_mm, z_mm = first.position_mm.tolist()
    as_stored = Volume(hu, spacing_mm, (x_mm, y_mm, z_mm))
    if np.allclose(axes, np.eye(3), atol=1e-3):
        return as_stored
    image = as_stored.to_image()
    image.SetDirection(axes.ravel().tolist())
    return Volume.from_image(image)
