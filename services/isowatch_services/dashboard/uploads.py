"""Prompt-gamma tables by API upload."""

from pathlib import Path
from tempfile import TemporaryDirectory

from flask import abort, g, request
from flask.typing import ResponseReturnValue
from sqlalchemy import select

from isowatch.errors import InputError
from isowatch.formats.header import header_of
from isowatch.formats.inventory import series_identity
from isowatch.formats.list_mode import EVENTS, MAX_TABLE_BYTES, SPOTS
from isowatch.formats.table_sets import TableSet
from isowatch.keys import key_of
from isowatch_services.core import audit, jobs
from isowatch_services.core.intake import take_in_dataset
from isowatch_services.core.tables import Series
from isowatch_services.dashboard.access import REVIEWERS as REVIEWING_ROLES
from isowatch_services.dashboard.context import node


def upload_delivery() -> ResponseReturnValue:
    if g.role not in REVIEWING_ROLES:
        abort(403, "An upload needs the reviewer or admin role.")
    request.max_content_length = MAX_TABLE_BYTES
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
            jobs.start_now(node, take_in_dataset(node, dataset, f"upload by {g.name}").series_id)
    except OSError as error:
        abort(503, f"It cannot be stored now: {error.strerror}.")
    with node.database.write() as db:
        audit.record(db, g.name, "delivery uploaded", delivery_uid=dataset.SOPInstanceUID)
    jobs.publish_due(node)
    receipt = {"delivery_uid": dataset.SOPInstanceUID, "series_uid": dataset.SeriesInstanceUID}
    return receipt, 202 if is_new else 200
