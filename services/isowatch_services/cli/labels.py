"""Labelled scans and models for the commands that train and evaluate."""

from functools import partial
from pathlib import Path

from sqlalchemy import select

from isowatch.errors import InputError
from isowatch.formats.ct_scan import read_ct_series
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


def labelled_scans(path: Path | None, config_path: Path | None) -> list[LabelledScan]:
    """Those under `path`; without one, those whose label reviewers corrected in the node."""
    if path:
        return read_labelled_scans(path)
    node = open_existing_node(config_path)
    with node.database.read() as db:
        reviews = select(Review).join(Result).where(Result.kind == "region").order_by(Review.id)
        last_word = {
            review.result.series: review.corrected_region for review in db.scalars(reviews)
        }
        scans = [
            LabelledScan(
                f"scan {series.id}",
                series.header.patient_id or f"scan {series.id}",
                Region(region),
                partial(_load, series_files(db, node.store, series.id)),
            )
            for series, region in last_word.items()
            if series and region and region != NOT_A_PATIENT and not is_removed(db, series.id)
        ]
    if not scans:
        raise InputError("Reviewers have corrected no label yet. Give a folder or a CSV of labels.")
    return scans


def _load(files: list[DicomFile]) -> Volume:
    return read_ct_series(file.path for file in files)[0].volume


def chosen_model(kind: str, model_path: Path | None, config_path: Path | None) -> StoredModel:
    """The one named, else the node's active one, else the one that ships."""
    model = open_model(model_path, kind) if model_path else site_of(config_path).model(kind, "")
    if model is None:
        raise InputError(f"There is no {kind} model. Give one with --model.")
    return model
