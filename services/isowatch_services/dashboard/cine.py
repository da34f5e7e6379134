"""A projection series frame by frame, with what was found in each."""

from dataclasses import dataclass
from typing import Any

from flask import Blueprint, Response, abort, request, send_file
from flask.typing import ResponseReturnValue
from PIL import Image
from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.errors import InputError
from isowatch.formats.frames import FrameSeries
from isowatch.formats.header import Role
from isowatch.geometry.projection import Frame
from isowatch.pictures import cine
from isowatch_services.core.objects import series_files
from isowatch_services.core.review.standing import open_analyses
from isowatch_services.core.tables import Result, Series
from isowatch_services.core.upkeep.removals import require_kept
from isowatch_services.dashboard.access import READERS, allow, glimpsed, saw
from isowatch_services.dashboard.context import ROW_ID, node
from isowatch_services.dashboard.images import as_text, contents_of, explain, keeping_last

blueprint = Blueprint("cine", __name__)
blueprint.register_error_handler(InputError, explain)
blueprint.register_error_handler(OSError, explain)


@dataclass(frozen=True)
class Film:
    series: FrameSeries
    labels: dict[int, Any]  # the results' frames, by index
    tracks: dict[int, Any]


@blueprint.get(f"/scans/<{ROW_ID}:series_id>/frame")
@allow(READERS)
def frame(series_id: int) -> ResponseReturnValue:
    film, index = _film(series_id), request.args.get("index", 0, type=int)
    if not 0 <= index < len(film.series):
        raise InputError(f"There is no frame {index}: the series has {len(film.series)}.")
    answer = {
        "count": len(film.series),
        "along_trace": cine.along_trace(index, max(film.tracks, default=0)),
        "caption": f"Frame {index} of 0–{len(film.series) - 1}",
    }
    try:
        read = film.series.frames[index].read()
    except InputError as error:  # the other frames can still be seen
        blank = as_text(Image.new("L", (4, 3)))
        return answer | {"image": blank, "marks": [""] * 4, "domes": [], "fault": str(error)}
    said = [
        answer["caption"],
        read.angle_deg is not None and f"{read.angle_deg:.0f}°",
        film.labels.get(index, {}).get("region"),
    ]
    return answer | {
        "image": as_text(cine.shown_frame(read)),
        "marks": cine.frame_marks(read),
        "domes": _domes(film.tracks.get(index, {}), read),
        "caption": " · ".join(map(str, filter(None, said))),
        "fault": "",
    }


@blueprint.get(f"/results/<{ROW_ID}:result_id>/trace.png")
@allow(READERS)
def trace(result_id: int) -> ResponseReturnValue:
    with node.database.read() as db:
        result = db.get(Result, result_id)
        if result is None or result.kind != "diaphragm" or not result.body.get("frames"):
            abort(404, "There is no such trace.")
        glimpsed("picture viewed", result.body.get("patient_id"), result=result_id)
        return Response(cine.draw_trace(result.body["frames"]), mimetype="image/png")


@blueprint.get(f"/results/<{ROW_ID}:result_id>/trace.csv")
@allow(READERS)
def table(result_id: int) -> ResponseReturnValue:
    with node.database.read() as db:
        result = db.get(Result, result_id)
        if result is None or (digest := result.digest_of("csv")) is None:
            abort(404, "There is no such table.")
        saw("trace exported", result.body.get("patient_id"), result=result_id)
    name = f"breathing-{result_id}.csv"
    return send_file(node.store.path(digest), "text/csv", as_attachment=True, download_name=name)


def _film(series_id: int) -> Film:
    with node.database.read() as db:
        series = db.get(Series, series_id)
        if series is None or series.role != Role.PROJECTION:
            abort(404, "There is no such series of projections.")
        glimpsed("images viewed", series.header.patient_id, series=series_id)
        current = select(Result.id).filter_by(series_id=series_id, superseded_at=None)
        result_ids = tuple(db.scalars(current.order_by(Result.id)))
        key = contents_of(db, series_id), result_ids, bool(open_analyses(series))
        return _open(key, db, series)


@keeping_last(8)
def _open(_key: object, db: Session, series: Series) -> Film:
    machine = node.settings.clinic.machine(series.header.machine)
    require_kept(db, series.id, "series of projections")
    files = series_files(db, node.store, series.id)
    if not any(file.path.exists() for file in files):
        raise InputError("The projections are no longer kept.")
    frames = FrameSeries(files, machine.kv_angle if machine else "source")
    # A late frame shifts the indices, and a dome must not be drawn on another frame than its own.
    is_current = not open_analyses(series)
    found = {
        result.kind: {entry["index"]: entry for entry in result.body.get("frames") or []}
        for result in series.results
        if is_current and not result.superseded_at
    }
    return Film(frames, found.get("projection", {}), found.get("diaphragm", {}))


def _domes(track: dict[str, Any], read: Frame) -> list[dict[str, Any]]:
    domes = []
    for side, colour in cine.DOME_COLOURS.items():
        if dome := track.get(side):
            apex, *points = cine.dome_points(dome | dome.get("upright", {}), read).round(4).tolist()
            drawn = {"name": side, "colour": colour, "predicted": dome["predicted"]}
            domes.append(drawn | {"apex": apex, "points": points})
    return domes
