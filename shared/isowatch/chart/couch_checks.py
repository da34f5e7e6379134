"""The half of `applied` that asks where the couch stood at each beam."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from isowatch.chart.fraction import Setup
from isowatch.chart.objects import Beam, Plan, Scan
from isowatch.checks.applied import BeamCouch, judge_couch
from isowatch.checks.protocol import Protocol
from isowatch.checks.verdict import Judgement, Verdict, not_checked, worst
from isowatch.geometry.couch import Couch, couch_axes, moved
from isowatch.geometry.rigid import Matrix, as_vector, carry, invert, rotation_deg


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
    judgements = [by_match] if by_match else list(judge_among_beams(with_couch, plan, protocol))
    if by_match is None:
        lacking = (
            "The scan has no usable match"
            if matrix is None
            else "The scan has no couch values"
            if setup.scan.couch is None
            else "The scan's isocentre or the patient's position is unknown"
            if setup.scan.isocentre_mm is None or axes_of(setup.scan, plan) is None
            else "A beam's isocentre is unknown"
        )
        judgements.append(not_checked(f"{lacking}: {state}, couch not verified."))
    elif len(with_couch) < len(setup.beams):
        judgements.append(not_checked(f"A beam has no couch values: {state}, couch not verified."))
    return worst(judgements)


def _judge_against(
    scan: Scan, matrix: Matrix | None, beams: list[Beam], plan: Plan, protocol: Protocol, by: str
) -> Judgement | None:
    axes = axes_of(scan, plan)
    if matrix is None or axes is None or scan.couch is None or scan.isocentre_mm is None:
        return None
    couches, turn_deg = [], axes @ rotation_deg(matrix)
    for beam in beams:
        isocentre_mm = plan.isocentre_of(beam)
        if isocentre_mm is None or beam.couch is None:
            return None
        move_mm = scan.isocentre_mm - carry(invert(matrix), isocentre_mm)
        expected = moved(scan.couch, axes, move_mm, rotation_deg(matrix))
        expected = _with_rotation(expected, plan.couch_rotation_of(beam), float(turn_deg[2]))
        couches.append(
            BeamCouch(beam.words, upright(beam.couch, scan.couch), expected, as_vector(turn_deg))
        )
    return judge_couch(couches, protocol, by)


def _with_rotation(matched: Couch, planned_deg: float | None, turn_deg: float) -> Couch:
    """A scan that does not give its couch's rotation was taken at zero, like nearly all."""
    pitch, roll, rotation = matched.angles_deg
    rotation = turn_deg if rotation is None else rotation
    return replace(
        matched, angles_deg=(pitch, roll, None if planned_deg is None else rotation + planned_deg)
    )


def upright(at_beam: Couch, at_scan: Couch) -> Couch:
    """Some scanners give their Table Height the record's sign, and not the standard's."""
    lateral_mm, longitudinal_mm, vertical_mm = at_beam.position_mm
    scan_mm = at_scan.position_mm[2]
    if vertical_mm * scan_mm < 0 and min(abs(vertical_mm), abs(scan_mm)) > 40:
        # No couch travels that far between scan and beam. Mirroring the scan's value is this move.
        vertical_mm += 2 * scan_mm
    return replace(at_beam, position_mm=(lateral_mm, longitudinal_mm, vertical_mm))


def judge_among_beams(beams: list[Beam], plan: Plan, protocol: Protocol) -> Iterator[Judgement]:
    """Whatever the match said, beams of one isocentre share one couch position."""
    first: dict[object, Beam] = {}
    for beam in beams:
        isocentre_mm = plan.isocentre_of(beam)
        leader = first.setdefault(isocentre_mm, beam)
        if isocentre_mm and leader is not beam and beam.couch and leader.couch:
            own_deg, its_deg = plan.couch_rotation_of(beam), plan.couch_rotation_of(leader)
            turn_deg = None if own_deg is None or its_deg is None else own_deg - its_deg
            expected = (
                _with_rotation(leader.couch, turn_deg, 0.0)
                if leader.couch.angles_deg[2] is not None
                else leader.couch
            )
            couch = BeamCouch(beam.words, beam.couch, expected)
            yield replace(judge_couch([couch], protocol, leader.words), notes=())


def implied_match(setup: Setup, plan: Plan) -> Matrix | None:
    """A verification scan's place on the plan: the couch's own move from that scan to the beam."""
    scan = setup.verification
    beam = next((beam for beam in setup.beams if beam.couch), None)
    if not (scan and scan.couch and scan.isocentre_mm and beam and beam.couch):
        return None
    axes, isocentre_mm = axes_of(scan, plan), plan.isocentre_of(beam)
    if axes is None or isocentre_mm is None:
        return None
    travel_mm = np.subtract(upright(beam.couch, scan.couch).position_mm, scan.couch.position_mm)
    matrix = np.eye(4)
    matrix[:3, 3] = isocentre_mm - (scan.isocentre_mm - axes.T @ travel_mm)
    return matrix


def axes_of(scan: Scan, plan: Plan) -> Matrix | None:
    return couch_axes(scan.patient_position or plan.patient_position)
