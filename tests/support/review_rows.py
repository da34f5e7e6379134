"""Fractions to review, written straight into the tables, and images whose geometry is known."""

from datetime import timedelta
from html import unescape
from re import findall

import numpy as np
from pydicom import uid
from sqlalchemy import select, update

from isowatch.formats.rt_image import ProjectionScan, rt_image
from isowatch.geometry.projection import Frame, PanelGeometry
from isowatch.geometry.rigid import carry, invert, rigid
from isowatch.geometry.targets import Target
from isowatch.geometry.volume import Volume
from isowatch_services.core.tables import (
    Fraction,
    FractionSeries,
    Job,
    JobState,
    Result,
    StoredObject,
    now,
)
from tests.support import scans
from tests.support.course_rows import CHECKS, CourseRows
from tests.support.nodes import receive

BEAD_MM = (30.0, -20.0, 10.0)  # on the patient's left, in front, towards the head
ISOCENTRE_MM = (10.0, 0.0, 10.0)
TRUE_MATCH = rigid((100, -50, 30), (0, 0, 90))
APPLIED_MATCH = rigid((12, 0, 0)) @ TRUE_MATCH


def flag(reason="It is 9 mm off.", value=9.0, findings=("offset",), **more):
    numbers = {"value": value, "tolerance": 3.0, "unit": "mm"}
    return {"verdict": "flag", "reason": reason, "findings": list(findings)} | numbers | more


def not_checked(reason="No registration has come.", **more):
    return {"verdict": "not_checked", "reason": reason} | more


class Patient(CourseRows):
    def __init__(self, node, patient_id, name=None, **options):
        super().__init__(node, patient_id, name or f"{patient_id}^Test", **options)

    def fraction(self, days_ago=0, **given):
        """Checks go by their names; the rest are the fraction's columns."""
        checks = {name: given.pop(name) for name in CHECKS if name in given}
        day = now().astimezone(self.node.settings.time_zone).date() - timedelta(days_ago)
        fraction_id = self.treat(day, **checks)
        change(self.node, fraction_id, **{"is_imaged": True, "is_checked": True} | given)
        return fraction_id

    def judge(self, fraction_id, **checks):
        shared = {"kind": "check", "status": "ok", "commissioned": False}
        super().judge(fraction_id, **{name: shared | body for name, body in checks.items()})


def change(node, fraction_id, **columns):
    with node.database.write() as db:
        db.execute(update(Fraction).filter_by(id=fraction_id).values(**columns))


def row_of(node, fraction_id):
    with node.database.read() as db:
        return db.get(Fraction, fraction_id)


def form_of(page, decision):
    """The hidden fields of a decision's form."""
    (form,) = (f for f in page.text.split("<form") if f'name="decision" value="{decision}"' in f)
    hidden = findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form.partition("</form>")[0])
    return {name: unescape(value) for name, value in hidden if name != "csrf_token"}


def _block_with_bead(to_plan):
    centre_mm = carry(invert(to_plan), (0, 0, 0))
    grid_mm = np.stack(np.meshgrid(*[np.arange(-60, 61, 4.0)] * 3, indexing="ij")[::-1], -1)
    in_plan_mm = carry(to_plan, grid_mm + centre_mm)
    hu = np.where(np.abs(in_plan_mm).max(axis=-1) < 55, 0, -1000)
    hu[np.linalg.norm(in_plan_mm - BEAD_MM, axis=-1) < 9] = 2000
    hu[:, 0, 0] = -900  # no slice is blank
    return Volume(hu.astype(np.int16), (4.0, 4.0, 4.0), tuple(centre_mm - 60))


def _target_set(patient_id):
    target = Target.ellipsoid("PTV", BEAD_MM, (15, 15, 15), np.arange(-60, 61, 2.0))
    structures = scans.structure_set(target.contours_mm, uid.generate_uid(), patient_id)
    structures.StructureSetROISequence[1].ROIName = "PTV <b>"
    structures.RTROIObservationsSequence[0].RTROIInterpretedType = "PTV"
    return structures


def _attach(node, fraction_id, datasets):
    series_id = receive(node, datasets)[0].series_id
    with node.database.write() as db:
        db.add(FractionSeries(fraction_id=fraction_id, series_id=series_id))
        db.execute(update(Job).values(state=JobState.DONE))
    return series_id


def give_scans(node, fraction_id, patient_id, offset_hu=0, **changes):
    """A block with a bead in it, scanned in another frame, and matched 12 mm too far left."""
    scan, plan = (scans.images_of(_block_with_bead(m), patient_id) for m in (TRUE_MATCH, np.eye(4)))
    for image in scan:
        image.RescaleIntercept += offset_hu
    for image in plan:
        image.ScanOptions = "HELICAL"
    ids = [_attach(node, fraction_id, one) for one in (scan, plan, [_target_set(patient_id)])]
    with node.database.read() as db:
        digest = db.scalar(select(StoredObject.digest).filter_by(series_id=ids[2]))
    entry = {
        "series_uid": scan[0].SeriesInstanceUID,
        "purpose": "setup",
        "planning_series_uid": plan[0].SeriesInstanceUID,
        "structure_set_digest": digest,
        "isocentre_mm": ISOCENTRE_MM,
        "match": APPLIED_MATCH.tolist(),
        "found": TRUE_MATCH.tolist(),
    }
    change(node, fraction_id, details={"scans": [entry | changes]})
    return ids


def give_projections(node, fraction_id, patient_id, position="HFS"):
    """Five frames, 22.5° apart, with a dense spot where the result has the right dome's apex."""
    scan, images, frames = ProjectionScan(patient_id), [], []
    for index in range(5):
        row, intensity = 20 + 2 * index, np.full((48, 64), 4000, np.uint16)
        intensity[row - 4 : row + 5, 12:21] = 200
        geometry = PanelGeometry(22.5 * index, 1000, 1500, (4, 4), patient_position=position)
        images.append(rt_image(Frame(intensity, geometry, index / 5), scan, index + 1))
        dome = {"column": 16, "row": row, "z_mm": 24 - row, "predicted": index == 3}
        dome |= {"curvature": 0.03, "first_column": 4, "last_column": 28}
        frames.append({"index": index, "right": dome, "left": None})
    series_id = _attach(node, fraction_id, images)
    body = {"kind": "diaphragm", "status": "uncertain", "reason": "Too few frames.", "events": []}
    body |= {"frames": frames, "breathing": {"amplitude_mm": 8.0}}
    result = Result(kind="diaphragm", analysis="diaphragm", part="", body=body, inputs=[])
    with node.database.write() as db:
        db.execute(update(Job).filter_by(task="tracking").values(state=JobState.WAITING))
        result.series_id = series_id
        db.add(result)
    return series_id, result.id
