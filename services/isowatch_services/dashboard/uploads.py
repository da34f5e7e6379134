"""Prompt-gamma tables by API upload."""

import math
from pathlib import Path
from tempfile import TemporaryDirectory

from flask import abort, request
from flask.typing import ResponseReturnValue
from pydantic import BaseModel
from sqlalchemy import select

from isowatch.errors import InputError
from isowatch.formats.header import header_of
from isowatch.formats.inventory import series_identity
from isowatch.formats.list_mode import EVENTS, MAX_TABLE_BYTES, SPOTS
from isowatch.formats.table_sets import TableSet
from isowatch.keys import key_of
from isowatch_services.core.intake import take_in_dataset
from isowatch_services.core.tables import Series
from isowatch_services.core.trail import audit
from isowatch_services.core.work import jobs
from isowatch_services.dashboard.access import REVIEWERS, actor, allow
from isowatch_services.dashboard.context import node
from isowatch_services.dashboard.openapi import api_blueprint, described

blueprint = api_blueprint("uploads")


class Receipt(BaseModel):
    delivery_uid: str
    series_uid: str


def limit_upload(most_bytes: float = math.inf) -> None:
    """A body that states its length is refused at once, and another as it passes the limit."""
    limit = int(min(most_bytes, node.settings.dashboard.max_upload_mb * 2**20))
    if (request.content_length or 0) > limit:
        abort(413, f"An upload may have {limit // 2**20:,} MB.")
    request.max_content_length = limit


@blueprint.post("/prompt-gamma")
@allow(REVIEWERS)
@described(Receipt, 202)
def upload_delivery() -> ResponseReturnValue:
    """Upload prompt-gamma tables.

    Send a multipart form with the file `events`, for timing also `spots`, and fields that describe
    the delivery. The status is 200 for one that is known already.
    """
    limit_upload(MAX_TABLE_BYTES)
    names = sorted(name for name, _ in request.files.items(multi=True))
    if names not in ([EVENTS], [EVENTS, SPOTS]):
        raise InputError("Send a multipart form with one file `events`, and for timing `spots`.")
    try:
        with TemporaryDirectory(dir=node.store.incoming) as scratch:
            paths = {name: Path(scratch, name) for name in names}
            for name, path in paths.items():
                request.files[name].save(path)
            given = {key: value for key, value in request.form.items() if value}
            dataset = TableSet(paths[EVENTS], paths.get(SPOTS), None).wrapped(given)
        # Only the time of upload would differ, and that must not make it a new version.
        known = select(Series.id).filter_by(key=key_of(*series_identity(header_of(dataset))))
        with node.database.read() as db:
            is_new = db.scalar(known) is None
        if is_new:
            jobs.start_now(node, take_in_dataset(node, dataset, f"upload by {actor()}").series_id)
    except OSError as error:
        abort(503, f"It cannot be stored now: {error.strerror}.")
    with node.database.write() as db:
        about = {"delivery_uid": dataset.SOPInstanceUID, "patient_id": dataset.get("PatientID")}
        audit.record(db, actor(), "delivery uploaded", **about)
    jobs.publish_due(node)
    receipt = {"delivery_uid": dataset.SOPInstanceUID, "series_uid": dataset.SeriesInstanceUID}
    return receipt, 202 if is_new else 200
