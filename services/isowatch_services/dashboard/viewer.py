"""The planes of a fraction's CBCT and planning CT, for its page's viewer."""

import json
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from flask import Blueprint, abort, request
from flask.typing import ResponseReturnValue
from PIL import Image
from pydantic import Field
from sqlalchemy import select
from sqlalchemy.orm import Session

from isowatch.errors import InputError
from isowatch.formats.ct_scan import read_ct_series
from isowatch.formats.dicom import read_dicom
from isowatch.formats.header import Role
from isowatch.formats.structures import read_targets
from isowatch.formats.toml_files import Section, validated
from isowatch.pictures.fusion import PLANES, WINDOWS_HU, Cut, Fusion, Layer, TargetMask
from isowatch_services.core.objects import series_files
from isowatch_services.core.tables import Fraction, FractionSeries, Series
from isowatch_services.core.upkeep.removals import require_kept
from isowatch_services.dashboard.access import READERS, allow, glimpsed
from isowatch_services.dashboard.context import ROW_ID, node
from isowatch_services.dashboard.images import as_text, contents_of, explain, keeping_last
from isowatch_services.dashboard.lookup import found

MOST_TARGETS = 6
_FURTHEST_MM = 1e5

blueprint = Blueprint(
    "viewer", __name__, url_prefix=f"/fractions/<{ROW_ID}:fraction_id>/scans/<{ROW_ID}:number>"
)
blueprint.add_app_template_global(PLANES.values, "planes")
blueprint.add_app_template_global(WINDOWS_HU.keys, "window_names")
blueprint.register_error_handler(InputError, explain)
blueprint.register_error_handler(OSError, explain)


class SliceQuery(Section):
    plane: Literal["axial", "coronal", "sagittal"]
    match: Literal["applied", "found", "none"]
    window: str = Field(pattern=f"^({'|'.join(WINDOWS_HU)})$")
    x_mm: float = Field(gt=-_FURTHEST_MM, lt=_FURTHEST_MM)
    y_mm: float = Field(gt=-_FURTHEST_MM, lt=_FURTHEST_MM)
    z_mm: float = Field(gt=-_FURTHEST_MM, lt=_FURTHEST_MM)
    width_mm: float = Field(gt=1, lt=_FURTHEST_MM)


@blueprint.get("")
@allow(READERS)
def scene(fraction_id: int, number: int) -> ResponseReturnValue:
    fusion, notes = _fusion(fraction_id, number)
    if fusion.offset_hu:
        notes = [*notes, f"The CBCT's window is moved by {fusion.offset_hu:+} HU to suit it."]
    return {
        **fusion.extent(),
        "matches": list(fusion.matches),
        "has_isocentre": fusion.isocentre_mm is not None,
        "targets": [target.name for target in fusion.targets],
        "notes": notes,
    }


@blueprint.get("/ahead")
@allow(READERS)
def read_ahead(fraction_id: int, number: int) -> ResponseReturnValue:
    """For the fraction that will be reviewed next. Nothing is shown, so the trail gets no entry."""
    _fusion(fraction_id, number, is_shown=False)
    return "", 204


@blueprint.get("/slice")
@allow(READERS)
def plane(fraction_id: int, number: int) -> ResponseReturnValue:
    asked = validated(SliceQuery, request.args.to_dict(), "The slice")
    fusion, _ = _fusion(fraction_id, number)
    if asked.match not in (fusion.matches or ["none"]):
        raise InputError("This scan has no such match now. Reload the page.")
    cut = Cut(PLANES[asked.plane], (asked.x_mm, asked.y_mm, asked.z_mm), asked.width_mm)
    match = fusion.matches.get(asked.match, np.eye(4))
    scan = fusion.scan.grey(cut, match, asked.window, fusion.offset_hu)
    plan = fusion.plan.grey(cut, np.eye(4), asked.window) if fusion.plan else None
    return {
        "scan": as_text(Image.fromarray(scan)),
        "plan": None if plan is None else as_text(Image.fromarray(plan)),
        "outlines": [
            [ring.round(4).tolist() for ring in target.outlines(cut)] for target in fusion.targets
        ],
    }


def _fusion(fraction_id: int, number: int, *, is_shown: bool = True) -> tuple[Fusion, list[str]]:
    with node.database.read() as db:
        fraction = found(db, Fraction, fraction_id)
        scans = fraction.details.get("scans") or []
        if fraction.chart is None or number >= len(scans):
            abort(404, "The fraction has no such scan.")
        if is_shown:
            glimpsed("images viewed", fraction.chart.patient_id, fraction=fraction_id)
        members = select(Series.header, Series.id).join(FractionSeries)
        members = members.filter_by(fraction_id=fraction_id)
        volumes = db.execute(members.where(Series.role.in_([Role.CBCT, Role.PLANNING_CT])))
        ids = {header.series_uid: series_id for header, series_id in volumes}
        scan = scans[number]
        scan_id, plan_id = (ids.get(scan.get(k)) for k in ("series_uid", "planning_series_uid"))
        key = json.dumps(scan), contents_of(db, scan_id), contents_of(db, plan_id)
        return _open(key, db, scan, scan_id, plan_id)


@keeping_last(6)
def _open(
    _key: object, db: Session, scan: Mapping[str, Any], scan_id: int | None, plan_id: int | None
) -> tuple[Fusion, list[str]]:
    notes: list[str] = []
    layer = _layer(db, scan_id, "CBCT", notes)
    given = {"applied": scan.get("match"), "found": scan.get("found")}
    matches = {name: np.reshape(matrix, (4, 4)) for name, matrix in given.items() if matrix}
    if not matches:
        return Fusion(layer), [*notes, "No match lays this scan on a plan, so it is shown alone."]
    if "applied" not in matches:
        notes.append("The match that was applied is not known. This is ours.")
    try:
        plan = _layer(db, plan_id, "planning CT", notes)
    except InputError as error:
        plan = None
        notes.append(f"{error} The CBCT is shown alone, where the match puts it.")
    targets = _targets(scan.get("structure_set_digest"), notes)
    isocentre_mm = scan.get("isocentre_mm") and tuple(scan["isocentre_mm"])
    return Fusion(layer, plan, matches, isocentre_mm, targets), notes


def _layer(db: Session, series_id: int | None, name: str, notes: list[str]) -> Layer:
    if series_id is None:
        raise InputError(f"The {name} has not come.")
    require_kept(db, series_id, name)
    paths = [file.path for file in series_files(db, node.store, series_id)]
    if not any(path.exists() for path in paths):
        raise InputError(f"The {name} is no longer kept.")
    try:
        phases = read_ct_series(paths)
    except (InputError, OSError) as error:
        raise InputError(f"The {name} cannot be read. {error}") from error
    notes += [f"The {name}: {fault}" for fault in phases[0].faults]
    if len(phases) > 1:
        notes.append(f"The {name} is the mean of its {len(phases)} phases.")
    return Layer.of([phase.volume for phase in phases])


def _targets(digest: str | None, notes: list[str]) -> list[TargetMask]:
    try:
        targets = read_targets(read_dicom(node.store.path(digest))) if digest else []
        drawn = [target for target in targets if target.contours_mm]
        if digest and not drawn:
            notes.append("The structure set names no target.")
        if len(drawn) > MOST_TARGETS:
            notes.append(f"Only {MOST_TARGETS} of {len(drawn)} targets are drawn.")
        return [TargetMask.of(target) for target in drawn[:MOST_TARGETS]]
    except (InputError, OSError):
        notes.append("The targets' contours cannot be drawn.")
        return []
