import numpy as np
import pytest

from isowatch.simulate import rt_objects
from tests.support.paper_chart import COUCH_MM, ISOCENTRE_MM, PaperChart, at, matrix_for


def couch(lateral=0, longitudinal=0, vertical=0):
    return tuple(np.add(COUCH_MM, (lateral, longitudinal, vertical)).tolist())


# The target lies 4 mm to the patient's left, 6 mm towards their back and 9 mm towards their head.
@pytest.mark.parametrize(
    ("position", "move_mm"),
    [
        ("HFS", (-4, -9, 6)),
        ("HFP", (4, -9, -6)),
        ("FFS", (4, 9, 6)),
        ("FFP", (-4, 9, -6)),
    ],
)
def test_the_couch_must_bring_the_target_to_the_isocentre(tmp_path, position, move_mm):
    chart = PaperChart(tmp_path, position=position)
    plan = chart.plan()
    chart.fraction(plan, 0, 1, (4, 6, 9), couch(*move_mm))
    chart.fraction(plan, 1, 2, (4, 6, 9), couch(-move_mm[0], *move_mm[1:]))

    right, wrong = (checks.results["applied"] for checks in chart.checked())

    assert (right["verdict"], right["value"]) == ("pass", 0)
    assert (wrong["verdict"], wrong["value"]) == ("flag", 8)
    assert "lateral" in wrong["reason"]


@pytest.mark.parametrize(
    ("dose_gy", "rotation_deg", "verdict"),
    [(18, 358.0, "pass"), (18, 0.0, "flag"), (2, 0.0, "pass"), (2, 2.0, "flag")],
)
def test_the_matchs_rotation_must_be_applied_or_be_small(chart, dose_gy, rotation_deg, verdict):
    plan = chart.plan(dose_per_fraction_gy=dose_gy)
    # About the axis that points down through a supine patient, so clockwise as seen from above.
    chart.match(chart.scan(at(), plan), at(0, 3), matrix_for(turn_deg=(0, 2, 0)))
    chart.record(chart.beams(plan, at(0, 10), 1, angles_deg=(359.999, 0.0, rotation_deg)))

    applied = chart.last("applied")

    assert applied["verdict"] == verdict
    assert ("The match's rotation of 2.0° was not applied." in applied["notes"]) == (
        dose_gy == 2 and not rotation_deg
    )


@pytest.mark.parametrize("is_imaged", [True, False])
def test_a_planned_couch_rotation_that_was_missed_is_flagged(chart, is_imaged):
    plan = chart.plan()
    plan.BeamSequence[1].ControlPointSequence[0].PatientSupportAngle = 45
    if is_imaged:
        del chart.fraction(plan, 0, 1).PatientSupportAngle
    else:
        chart.record(chart.beams(plan, at(), 1))

    assert chart.last("applied", protocols=[{"name": "a", "imaging": "none"}])["findings"] == [
        "couch_angle"
    ]


@pytest.mark.parametrize("heights_mm", [0.0, 200.0])
def test_without_couch_values_an_isocentre_off_the_middle_is_not_called_a_correction(
    chart, heights_mm
):
    scan = chart.scan(at(), chart.plan(), corner_mm=(-1.5, -1.5, heights_mm))
    del scan.TableHeight
    chart.match(scan, at(0, 3), matrix_for((40, 0, heights_mm)))

    assert chart.last("shift")["verdict"] == "not_checked"


def test_a_planned_couch_rotation_is_no_error(chart):
    plan = chart.plan()
    plan.BeamSequence[1].ControlPointSequence[0].PatientSupportAngle = 90
    chart.match(chart.scan(at(), plan), at(0, 3))
    chart.record(chart.beams(plan, at(0, 10), 1)[:1])
    chart.record(chart.beams(plan, at(0, 10), 1, angles_deg=(0.0, 0.0, 90.0))[1:])

    assert chart.last("applied")["verdict"] == "pass"


def test_a_second_isocentre_treated_at_the_firsts_couch_is_flagged(chart):
    chart.fraction(chart.plan(isocentres_mm=[ISOCENTRE_MM, (20.0, -30.0, 220.0)]), 0, 1)

    applied = chart.last("applied")

    assert (applied["verdict"], applied["value"]) == ("flag", 80)
    assert "Arc 2" in applied["reason"]


def test_without_couch_values_it_says_so(chart):
    chart.fraction(chart.plan(), 0, 1, couch_mm=None)

    applied = chart.last("applied")

    assert applied["verdict"] == "not_checked"
    assert "match checked, couch not verified" in applied["reason"]


def test_the_volumes_centre_is_not_taken_for_the_isocentre(chart):
    plan = chart.plan()
    scan = chart.scan(at(), plan, corner_mm=(-255.75, -255.75, -22.0))
    chart.match(scan, at(0, 3), matrix_for((-128, -128, 63)))
    chart.record(chart.beams(plan, at(0, 10), 1, couch(longitudinal=-5)))
    assert chart.last("applied")["verdict"] == "not_checked"

    point = {("AcqIsocenter", "ACQ_ISOCENTER"): [np.array([[-128.0, -128, 58]])]}
    chart.add(rt_objects.structure_set(chart.patient, scan, point, at()))

    assert chart.last("applied")["verdict"] == "pass"
    assert chart.last("shift")["numbers"]["shift_mm"] == [0, 0, -5]


def test_a_couch_that_moves_between_beams_is_flagged_even_without_a_match(chart):
    plan = chart.plan()
    chart.scan(at(), plan)
    chart.record(chart.beams(plan, at(0, 10), 1)[:1])
    chart.record(chart.beams(plan, at(0, 10), 1, couch(vertical=12))[1:])

    assert chart.last("applied")["findings"] == ["couch_position"]


def test_a_table_height_with_the_records_sign_is_understood(chart):
    plan = chart.plan()
    for day, vertical in enumerate([6, -6]):
        chart.fraction(plan, day, day + 1, (0, 6, 0), couch(vertical=vertical)).TableHeight = -120

    assert [checks.results["applied"]["value"] for checks in chart.checked()] == [0, 12]


def test_a_match_to_the_old_planning_ct_is_flagged(chart):
    old_plan, old_ct = chart.plan(), chart.ct
    chart.new_planning_ct()
    plan, chart.ct = chart.plan("Replan", predecessor=old_plan), old_ct
    chart.fraction(plan, 0, 1)

    assert chart.last("applied")["findings"] == ["other_plan"]


def test_a_registrations_translation_is_not_the_correction(chart):
    chart.fraction(chart.plan(), 0, 1, (2, 0, -3), couch(-2, 3))

    shift = chart.last("shift")

    assert (shift["verdict"], shift["numbers"]["shift_mm"]) == ("pass", [-2, 0, 3])


@pytest.mark.parametrize(
    ("lateral_mm", "planned_mm", "verdict"),
    [(0.0, None, "not_checked"), (0.0, -58.0, "pass"), (0.0, -30.0, "flag"), (12.0, None, "flag")],
)
def test_centring_the_couch_is_no_correction(chart, lateral_mm, planned_mm, verdict):
    plan = chart.plan()
    plan.BeamSequence[0].ControlPointSequence[0].TableTopLateralPosition = planned_mm
    scan = chart.scan(at(), plan, (lateral_mm, 900.0, -120.0))
    chart.match(scan, at(0, 3), matrix_for((60, 0, 0)))

    assert chart.last("shift")["verdict"] == verdict


@pytest.mark.parametrize(
    ("shifts_mm", "findings"),
    [
        ((11, 10, 12, 11), [[], [], [], ["trend_inferior"]]),
        ((1, 40, 2, -1, 0), [[], ["shift_inferior"], [], [], []]),
    ],
)
def test_a_steady_offset_is_a_trend_and_one_large_correction_is_not(chart, shifts_mm, findings):
    plan = chart.plan()
    for day, shift_mm in enumerate(shifts_mm):
        chart.fraction(plan, day, day + 1, (0, 0, shift_mm))

    assert [checks.results["shift"]["findings"] for checks in chart.checked()] == findings
