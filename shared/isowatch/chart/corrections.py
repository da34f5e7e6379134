"""How far the patient was moved after a scan, without the moves that were planned."""

import numpy as np

from isowatch.chart.couch_checks import axes_of, upright
from isowatch.chart.fraction import Session, Setup
from isowatch.chart.objects import Plan
from isowatch.checks.shift import Correction
from isowatch.geometry.couch import Couch
from isowatch.geometry.rigid import Matrix, as_vector, carry, invert, rotation_deg

_CENTRED_WITHIN_MM = 0.6
_CENTRING_MOVE_MM = 30  # a machine centres the couch only where its panel would hit it


def correction_of(setup: Setup, session: Session) -> Correction | str:
    """The correction, or why it is unknown."""
    scan, plan, matrix = setup.scan, session.plan, setup.match.matrix
    if plan is None or matrix is None or setup.isocentre_mm is None:
        return "There is no match to a plan, so the correction is unknown."
    axes = axes_of(scan, plan)
    set_up_at_mm = scan.laser_isocentre_mm or scan.isocentre_mm
    beam = next((beam for beam in setup.beams if beam.couch), None)
    if set_up_at_mm:
        move_mm = set_up_at_mm - carry(invert(matrix), setup.isocentre_mm)
    elif scan.couch and beam and beam.couch and axes is not None:
        treated = upright(beam.couch, scan.couch)
        move_mm = axes.T @ np.subtract(treated.position_mm, scan.couch.position_mm)
    else:
        return (
            "Neither the scan's isocentre nor its couch position is known, so the"
            " correction is unknown."
        )

    # The patient may have been imaged at the skin marks, or at another of the day's isocentres.
    others = [
        p for p in (plan, *session.visit_plans) if p.structure_set_uid == plan.structure_set_uid
    ]
    planned_mm = [
        np.subtract(point_mm, setup.isocentre_mm) for p in others for point_mm in p.isocentres_mm
    ]
    if plan.setup_move_mm and axes is not None:
        planned_mm.append(axes.T @ plan.setup_move_mm)
    move_mm = min(
        (move_mm - planned for planned in planned_mm), key=lambda mm: float(np.linalg.norm(mm))
    )
    if scan.couch and axes is not None and not scan.laser_isocentre_mm:
        move_mm = _without_centring(move_mm, scan.couch, plan, axes)
    is_certain = bool(scan.couch or scan.laser_isocentre_mm)
    return Correction(as_vector(move_mm), as_vector(rotation_deg(matrix)), is_certain)


def _without_centring(move_mm: Matrix, couch: Couch, plan: Plan, axes: Matrix) -> Matrix:
    lateral_mm = float(axes[0] @ move_mm)
    if abs(couch.position_mm[0]) > _CENTRED_WITHIN_MM or abs(lateral_mm) < _CENTRING_MOVE_MM:
        return move_mm
    planned_mm = next(
        (b.couch_lateral_mm for b in plan.beams if b.couch_lateral_mm is not None), None
    )
    if planned_mm is None:
        return np.where(axes[0] == 0, move_mm, np.nan)
    return np.asarray(move_mm - axes[0] * planned_mm)
