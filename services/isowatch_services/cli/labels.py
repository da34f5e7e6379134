"""Labelled scans and models for the commands that train and evaluate."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import select

from isowatch.errors import InputError
from isowatch.formats.ct_scan import read_ct_series
from isowatch.formats.files import Skipped
from isowatch.formats.inventory import DicomFile
from isowatch.geometry.anatomy import Region
from isowatch.geometry.volume import Volume
from isowatch.learning.labelled_scans import LabelledScan, read_labelled_scans
from isowatch.models import StoredModel, open_model
from isowatch_services.core.node import open_existing_node
from isowatch_services.core.objects import series_files
from isowatch_services.core.review.reviews import NOT_A_PATIENT
from isowatch_services.core.site import site_of
from isowatch_services.core.tables import Result, Review
from isowatch_services.core.upkeep.removals import is_removed

if TYPE_CHECKING:
    from isowatch.learning.projection_cases import Case


@dataclass(frozen=True)
class _Correction:
    name: str
    patient_id: str
    region: str
    files: list[DicomFile]


def labelled_scans(path: Path | None, config_path: Path | None) -> list[LabelledScan]:
    """Those under `path`; without one, those whose label reviewers corrected in the node."""
    if path:
        return read_labelled_scans(path)
    return [
        LabelledScan(c.name, c.patient_id or c.name, Region(c.region), partial(_load, c.files))
        for c in _corrections("region", config_path, without=NOT_A_PATIENT)
    ]


def labelled_series(
    path: Path | None, config_path: Path | None, skipped: list[Skipped]
) -> Iterator["Case"]:
    """The same for projections. What cannot be read is added to `skipped`."""
    from isowatch.learning.projection_cases import NO_REGION
    from isowatch.learning.projection_site import series_cases, site_cases

    if path:
        return site_cases(path, skipped)
    return (
        case
        for c in _corrections("projection", config_path)
        for case in series_cases(
            c.files, NO_REGION if c.region == NOT_A_PATIENT else c.region, c.name, skipped
        )
    )


def source_of_labels(things: str, path: Path | None) -> str:
    if path:
        return f"{things} and labels from {path}."
    return (
        f"{things} that reviewers corrected in the node. They were chosen for being hard, so the"
        " figures are lower than those of a usual day."
    )


def _corrections(kind: str, config_path: Path | None, without: str = "") -> list[_Correction]:
    node = open_existing_node(config_path)
    with node.database.read() as db:
        reviews = select(Review).join(Result).where(Result.kind == kind).order_by(Review.id)
        last_word = {
            review.result.series: review.corrected_region for review in db.scalars(reviews)
        }
        found = [
            _Correction(
                f"scan {series.id}",
                series.header.patient_id,
                region,
                series_files(db, node.store, series.id),
            )
            for series, region in last_word.items()
            if series and region and region != without and not is_removed(db, series.id)
        ]
    if not found:
        raise InputError("Reviewers have corrected no label yet. Give labelled scans.")
    return found


def _load(files: list[DicomFile]) -> Volume:
    return read_ct_series(file.path for file in files)[0].volume


def chosen_model(kind: str, model_path: Path | None, config_path: Path | None) -> StoredModel:
    """The one named, else the node's active one, else the one that ships."""
    model = open_model(model_path, kind) if model_path else site_of(config_path).model(kind, "")
    if model is None:
        raise InputError(f"There is no {kind} model. Give one with --model.")
    return model
