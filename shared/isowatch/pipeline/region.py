"""Region labelling of a DICOM series."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from isowatch.errors import InputError
from isowatch.formats.ct_scan import CtScan, read_ct_series
from isowatch.formats.dicom import read_dicom
from isowatch.formats.inventory import DicomFile
from isowatch.formats.registration import matrix_between
from isowatch.formats.structures import read_body_contours
from isowatch.geometry.contours import INSIDE, NOT_DRAWN, fill_contours
from isowatch.geometry.volume import AIR_HU, Volume
from isowatch.models import StoredModel
from isowatch.pipeline.run import Finding, Run, Status
from isowatch.region.body import threshold_body
from isowatch.region.labeller import RegionLabel, RegionLabeller


@dataclass(frozen=True)
class Limits:
    max_missing_share: float = 1 / 3  # beyond this, the volume is more guessed than scanned
    # A contour that fits worse belongs to another patient, site or position. Masking with it
    # would give the scan the shape that the plan expects, which is the error to catch.
    min_contour_dice: float = 0.8


LIMITS = Limits()

_labellers: dict[str, RegionLabeller] = {}


def analyse(run: Run) -> list[Finding]:
    assert run.model is not None
    scans = read_ct_series(file.path for file in run.series)
    return [_analyse_scan(run, scan, labeller_of(run.model)) for scan in scans]


def warm_up(model: StoredModel) -> None:
    """The first label and the first SR each take a second longer than the rest."""
    from isowatch.pipeline import region_outputs

    block = np.pad(np.zeros((8, 32, 32), np.int16), 2, constant_values=AIR_HU)
    volume = Volume(block, (4.0, 4.0, 4.0), (0.0, 0.0, 0.0))
    region_outputs.warm_up(volume, labeller_of(model).label(volume))


def labeller_of(model: StoredModel) -> RegionLabeller:
    if model.version not in _labellers:
        _labellers.clear()
        _labellers[model.version] = RegionLabeller(model)
    return _labellers[model.version]


def _analyse_scan(run: Run, scan: CtScan, labeller: RegionLabeller) -> Finding:
    frame_uids = run.header.frame_uids
    notes = []
    contoured = None
    if run.related:
        try:
            contoured = _contoured_body(scan.volume, frame_uids[0], run.related)
        except InputError as error:
            notes.append(f"{error} The body was found by threshold instead.")
    label = labeller.label(scan.volume, contoured)
    if scan.missing_slices > LIMITS.max_missing_share * (scan.missing_slices + len(scan.slices)):
        reason = "Too many slices are missing to tell the region."
        label = replace(label, region=None, reason=reason, also_shows=(), spans=())
    if label.region and not frame_uids:
        notes.append("The scan has no Frame of Reference UID, so no SEG can be placed on it.")

    details = {
        **_label_details(label),
        "phase": scan.phase or None,
        "slices": len(scan.slices),
        "blank_slices": scan.blank_slices,
        "missing_slices": scan.missing_slices,
        "complete": not scan.faults,
        "notes": [*scan.faults, *notes],
        "body_source": "threshold" if contoured is None else "contour",
        "settings": asdict(LIMITS),
    }
    documents = {}
    if run.with_documents:
        from isowatch.pipeline import region_outputs  # highdicom takes a quarter of a cold run

        documents = region_outputs.documents(run, scan, label, contoured)
    status = Status.OK if label.region else Status.UNCERTAIN
    return Finding(status, label.reason, details, scan.phase, documents)


def _contoured_body(
    volume: Volume, frame_uid: str, sources: Sequence[DicomFile]
) -> NDArray[np.bool_]:
    structure_set, *registrations = sources
    matrix = np.eye(4)
    if registrations:
        planning_frame = structure_set.header.frame_uids[0]
        matrix = matrix_between(read_dicom(registrations[0].path), frame_uid, planning_frame)
    drawn = fill_contours(read_body_contours(read_dicom(structure_set.path)), volume, matrix)
    seen = threshold_body(volume)
    # Outside the field of view the contour goes on, but the scan holds nothing.
    inside = (drawn == INSIDE) & (volume.hu.max(axis=0) > volume.hu.min())
    not_drawn = drawn == NOT_DRAWN
    sizes = np.count_nonzero(inside) + np.count_nonzero(seen & ~not_drawn)
    if 2 * np.count_nonzero(inside & seen) <= LIMITS.min_contour_dice * sizes:
        raise InputError("The plan's body contour does not fit this scan.")
    return np.asarray(inside | (seen & not_drawn), dtype=np.bool_)


def _label_details(label: RegionLabel) -> dict[str, Any]:
    return {
        "region": label.region and label.region.value,
        "probabilities": {r.value: round(p, 6) for r, p in label.probabilities.items()},
        "also_shows": [region.value for region in label.also_shows],
        "spans": [
            {
                "region": span.region.value,
                "from_z_mm": round(span.from_z_mm, 1),
                "to_z_mm": round(span.to_z_mm, 1),
            }
            for span in label.spans
        ],
    }
