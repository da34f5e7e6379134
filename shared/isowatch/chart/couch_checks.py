"""What a fraction's couch values and plans say: the `applied` check, and the day's correction."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from isowatch.chart.fraction import Fraction, Session, Setup
from isowatch.chart.objects import Beam, PatientRecord, Plan, Scan
from isowatch.checks.applied import BeamCouch, judge_couch
from isowatch.checks.protocol import Protocol
from isowatch.checks.shift import Correction
from isowatch.checks.verdict import Judgement, Verdict, flag, not_checked, worst
from isowatch.geometry.couch import Couch, couch_axes, moved
from isowatch.geometry.rigid import Matrix, as_vector, carry, invert, rotation_deg

_CENTRED_WITHIN_MM = 0.6
_CENTRING_MOVE_MM = 30  # a machine centres the couch only where its panel would hit it


def judge_plans(fraction: Fraction, record: PatientRecord) -> Iterator[Judgement]:
    """A flag for each way in which the plan treated was not the one to treat."""
    if fraction.replaced_by and fraction.beams:
        yield flag(
            "superseded_plan",
            f"Plan {fraction.plan_label} was treated, where {fraction.replaced_by.label} is"
            " the current one.",
        )
    for session in fraction.sessions:
        for setup in session.setups if session.beams else ():
            imaged = _other_plan_imaged(setup, session, fraction, record)
            if imaged is not None:
                yield flag(
                    "other_plan",
                    f"The patient was imaged for {imaged} and treated with"
                    f" {fraction.plan_label or 'another'}.",
                )


def _other_plan_imaged(
    setup: Setup, session: Session, fraction: Fraction, record: PatientRecord
) -> str | None:
    registration, treated = setup.match.registration, session.plan
    imaged_uid = setup.scan.plan_uid
    if not imaged_uid and registration and registration.plan_uid in record.plans:
        imaged_uid = registration.plan_uid
    imaged = record.plans.get(imaged_uid)
    if registration and treated and setup.match.matrix is None and not registration.fault:
        on_its_frame = (
            p for p in record.plans.values() if record.frame_of(p) in registration.frame_uids
        )
        if other := next(on_its_frame, None):
            return f"the planning CT of plan {other.label}"
    if not (imaged_uid and session.plan_uid) or imaged_uid == session.plan_uid:
        return None
    if imaged is None:
        return "a plan that has not come"
    if imaged in (*session.visit_plans, fraction.adapted_from):
        return None
    only_images = (
        not imaged.beams and treated and set(imaged.isocentres_mm) <= set(treated.isocentres_mm)
    )
    return None if only_images else f"plan {imaged.label}"


def judge_applied(
    setup: Setup, plan: Plan | None, protocol: Protocol, is_verified: bool
) -> Judgement:
    """`is_verified` where the verification scan showed the patient in place."""
    if not setup.beams:
        return not_checked("No treatment record has come: match checked, couch not verified.")
    if plan is None:
        return not_checked("The plan has not come, so the couch is not verified.")
    matrix = setup.match.matrix
    state = "match checked" if matrix is not None else "match not checked"
    with_couch = [beam for beam in setup.beams if beam.couch]
    if not with_couch:
        return not_checked(f"The record has no couch values: {state}, couch not verified.")

    by_match = _judge_against(setup.scan, matrix, with_couch, plan, protocol, "the match")
    scan = setup.verification
    if scan and is_verified and (by_match is None or by_match.verdict is Verdict.FLAG):
        implied = implied_match(setup, plan)
        by_scan = _judge_against(scan, implied, with_couch, plan, protocol, "the verification scan")
        if by_scan and by_scan.verdict is Verdict.PASS:
            notes = (
                [f"{by_match.reason} The verification scan bears the new position out."]
                if by_match
                else []
            )
            by_match = by_scan.with_notes(notes)
    judgements = [by_match] if by_match else list(_judge_among_beams(with_couch, plan, protocol))
    if by_match is None:
        lacking = (
            "The scan has no usable match"
            if matrix is None
            else "The scan has no couch values"
            if setup.scan.couch is None
            else "The scan's isocentre or the patient's position is unknown"
            if setup.scan.isocentre_mm is None or _axes(setup.scan, plan) is None
            else "A beam's isocentre is unknown"
        )
        judgements.append(not_checked(f"{lacking}: {state}, couch not verified."))
    elif len(with_couch) < len(setup.beams):
        judgements.append(not_checked(f"A beam has no couch values: {state}, couch not verified."))
    return worst(judgements)


def _judge_against(
    scan: Scan, matrix: Matrix | None, beams: list[Beam], plan: Plan, protocol: Protocol, by: str
) -> Judgement | None:
    axes = _axes(scan, plan)
    if matrix is None or axes is None or scan.couch is None or scan.isocentre_mm is None:
        return None
    couches = []
    for beam in beams:
        isocentre_mm, planned = plan.isocentre_of(beam), plan.planned(beam)
        if isocentre_mm is None or beam.couch is None:
            return None
        move_mm = scan.isocentre_mm - carry(invert(matrix), isocentre_mm)
        expected = moved(scan.couch, axes, move_mm, rotation_deg(matrix))
        pitch, roll, rotation = expected.angles_deg
        if planned is None and not any(b.couch_rotation_deg % 360 for b in plan.beams):
            planned = next(iter(plan.beams), None)  # all are coplanar, so any will do
        rotation = (
            None if planned is None or rotation is None else rotation + planned.couch_rotation_deg
        )
        couches.append(
            BeamCouch(
                beam.words,
                _upright(beam.couch, scan.couch),
                replace(expected, angles_deg=(pitch, roll, rotation)),
            )
        )
    return judge_couch(couches, protocol, by)


def _upright(at_beam: Couch, at_scan: Couch) -> Couch:
    """Some scanners give their Table Height the record's sign, and not the standard's."""
    lateral_mm, longitudinal_mm, vertical_mm = at_beam.position_mm
    scan_mm = at_scan.position_mm[2]
    if vertical_mm * scan_mm < 0 and min(abs(vertical_mm), abs(scan_mm)) > 40:
        # No couch travels that far between scan and beam. Mirroring the scan's value is this move.
        vertical_mm += 2 * scan_mm
    return replace(at_beam, position_mm=(lateral_mm, longitudinal_mm, vertical_mm))


def _judge_among_beams(beams: list[Beam], plan: Plan, protocol: Protocol) -> Iterator[Judgement]:
    """Whatever the match said, beams of one isocentre share one couch position."""
    first: dict[object, Beam] = {}
    for beam in beams:
        isocentre_mm = plan.isocentre_of(beam)
        leader = first.setdefault(isocentre_mm, beam)
        if isocentre_mm and leader is not beam and beam.couch and leader.couch:
            couch = BeamCouch(beam.words, beam.couch, Couch(leader.couch.position_mm))
            yield replace(judge_couch([couch], protocol, leader.words), notes=())


def implied_match(setup: Setup, plan: Plan) -> Matrix | None:
    """A verification scan's place on the plan: the couch's own move from that scan to the beam."""
    scan = setup.verification
    beam = next((beam for beam in setup.beams if beam.couch), None)
    if not (scan and scan.couch and scan.isocentre_mm and beam and beam.couch):
        return None
    axes, isocentre_mm = _axes(scan, plan), plan.isocentre_of(beam)
    if axes is None or isocentre_mm is None:
        return None
    travel_mm = np.subtract(_upright(beam.couch, scan.couch).position_mm, scan.couch.position_mm)
    matrix = np.eye(4)
    matrix[:3, 3] = isocentre_mm - (scan.isocentre_mm - axes.T @ travel_mm)
    return matrix


def correction_of(setup: Setup, session: Session) -> Correction | str:
    """The correction, or why it is unknown."""
    scan, plan, matrix = setup.scan, session.plan, setup.match.matrix
    if plan is None or matrix is None or setup.isocentre_mm is None:
        return "There is no match to a plan, so the correction is unknown."
    axes = _axes(scan, plan)
    set_up_at_mm = scan.laser_isocentre_mm or scan.isocentre_mm
    beam = next((beam for beam in setup.beams if beam.couch), None)
    if set_up_at_mm:
        move_mm = set_up_at_mm - carry(invert(matrix), setup.isocentre_mm)
    elif scan.couch and beam and beam.couch and axes is not None:
        treated = _upright(beam.couch, scan.couch)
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
    return Correction(as_vector(move_mm), as_vector(rotation_deg(matrix)))


def travel_to_plan_mm(setup: Setup) -> float | None:
    """What to add to a height above the scan's isocentre, to have it above the plan's."""
    scan, matrix = setup.scan, setup.match.matrix
    if matrix is None or scan.isocentre_mm is None or setup.isocentre_mm is None:
        return None
    return float(scan.isocentre_mm[2] - carry(invert(matrix), setup.isocentre_mm)[2])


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


def _axes(scan: Scan, plan: Plan) -> Matrix | None:
    return couch_axes(scan.patient_position or plan.patient_position)
