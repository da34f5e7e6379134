"""One treatment, as different systems record it."""

from copy import deepcopy
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest
from pydicom import uid

from isowatch.formats.record import item_of
from isowatch.simulate import rt_objects
from tests.support.paper_chart import at, matrix_for, summary

SECOND = timedelta(seconds=1)


def imaged(chart, plan, day=0, minutes=0, label="ONLINEMATCH_1"):
    scan = chart.scan(at(day, minutes), plan)
    return scan, chart.match(scan, at(day, minutes + 3), label=label)


def test_beams_with_no_name_number_or_mu_are_not_one_beam_twice(chart):
    imaged(chart, plan := chart.plan())
    for beam in chart.beams(plan, at(0, 10), None):
        chart.record([beam], number=None, name="", mu=None)

    assert summary(chart) == [(1, "pass")]


def test_a_short_beam_given_twice_within_a_minute_is_flagged(chart):
    imaged(chart, plan := chart.plan())
    beams = chart.beams(plan, at(0, 10) + 7 * SECOND, 1)
    chart.record(beams)
    chart.record(beams[:1], at=beams[0].at + 40 * SECOND)

    assert summary(chart) == [(1, "too_many_mu")]


def test_a_row_for_the_whole_fraction_does_not_double_its_records(chart):
    imaged(chart, plan := chart.plan())
    beams = chart.beams(plan, at(0, 10) + 7 * SECOND, 1)
    chart.record(beams)
    chart.record(beams[:1], at=at(0, 9), number=None, name="", mu=200.0)

    assert summary(chart) == [(1, "pass")]


def test_a_fraction_number_on_only_some_beams_does_not_split_the_fraction(chart):
    imaged(chart, plan := chart.plan())
    first, second = chart.beams(plan, at(0, 10), 1)
    chart.record([first, replace(second, fraction_number=None)], mu=None)

    (checks,) = chart.checked()

    assert (len(checks.fraction.sessions), len(checks.fraction.beams)) == (1, 2)


@pytest.mark.parametrize(
    ("first", "rest"),
    [
        ({"mu": None}, {"mu": None}),
        ({"fraction_number": 1}, {"fraction_number": 2, "delivery": "CONTINUATION"}),
    ],
)
def test_the_rest_of_a_fraction_is_known_without_mu_or_under_the_next_number(chart, first, rest):
    plan = chart.plan()
    chart.record(chart.beams(plan, at(), None)[:1], **first)
    chart.record(chart.beams(plan, at(0, 300), None)[1:], **rest)

    assert [len(checks.fraction.beams) for checks in chart.checked()] == [2]


def test_a_beam_that_never_came_on_uses_up_no_fraction(chart):
    imaged(chart, plan := chart.plan(fractions=1))
    chart.record(chart.beams(plan, at(0, 10), None)[:1], mu=0.0, termination="MACHINE")
    chart.fraction(plan, 1, None)

    assert summary(chart) == [(None, "not_checked"), (1, "pass")]


@pytest.mark.parametrize("planned_as", ["SETUP", "TREATMENT"])
def test_a_set_up_field_is_known_by_the_plan_or_by_having_no_mu(chart, planned_as):
    plan = chart.plan()
    plan.BeamSequence.append(field := deepcopy(plan.BeamSequence[0]))
    field.BeamNumber, field.BeamName, field.TreatmentDeliveryType = 3, "CBCT", planned_as
    plan.FractionGroupSequence[0].ReferencedBeamSequence.append(item_of(ReferencedBeamNumber=3))
    chart.record(chart.beams(plan, at(0, -1), 1)[:1], number=None, name="CBCT", mu=0.0, delivery="")
    for day in range(2):
        chart.fraction(plan, day, day + 1)

    assert summary(chart) == [(1, "pass"), (2, "pass")]


@pytest.mark.parametrize(("visits", "planned"), [([[0], [0], [1]], 3), ([[0, 1], [0, 1], [0]], 2)])
def test_fraction_groups_follow_each_other_or_run_together(chart, visits, planned):
    plan = chart.plan(fractions=2)
    first, second = plan.FractionGroupSequence[0], deepcopy(plan.FractionGroupSequence[0])
    del first.ReferencedBeamSequence[1], second.ReferencedBeamSequence[0]
    second.FractionGroupNumber, second.NumberOfFractionsPlanned = 2, len(visits[0])
    plan.FractionGroupSequence.append(second)
    for day, given in enumerate(visits):
        imaged(chart, plan, day)
        chart.record([chart.beams(plan, at(day, 10), None)[index] for index in given])

    last = "pass" if planned == 3 else "extra_fraction"
    assert summary(chart) == [(1, "pass"), (2, "pass"), (3, last)]


def test_a_record_that_lists_no_beam_is_still_shown(chart):
    del chart.record(chart.beams(chart.plan(), at(), 1)).TreatmentSessionBeamSequence

    assert summary(chart) == [(None, "unreadable")]


def test_a_beam_at_midnight_sharp_stays_with_the_scan_before_it(chart):
    plan = chart.plan()
    for day in range(2):
        imaged(chart, plan, day, 15 * 60 - 10)
        chart.record(chart.beams(plan, at(day, 15 * 60), None))
        chart.scan(at(day, 15 * 60 + 10), plan)

    assert summary(chart) == [(1, "pass"), (2, "pass")]


def test_two_fractions_with_only_a_day_each_get_their_own_scan(chart):
    plan = chart.plan()
    for number in (1, 2):
        imaged(chart, plan, 0, 360 * number)
        chart.record(chart.beams(plan, at(), number), at=at().replace(hour=0))

    assert summary(chart) == [(1, "pass"), (2, "pass")]


def test_a_time_is_taken_from_whichever_attribute_has_one(chart):
    plan = chart.plan()
    scan, _ = imaged(chart, plan, 0, 30)
    del scan.AcquisitionTime
    for beam in chart.record(chart.beams(plan, at(), 1)).TreatmentSessionBeamSequence:
        del beam.ControlPointDeliverySequence[0].TreatmentControlPointTime

    assert summary(chart) == [(1, "not_imaged")]


def test_a_match_in_the_same_minute_as_a_tables_beam_came_before_it(chart):
    plan = chart.plan()
    chart.match(chart.scan(at(), plan), at(0, 4) + 10 * SECOND, label="REG")
    chart.record(chart.beams(plan, at(0, 4), 1))

    assert summary(chart) == [(1, "pass")]


def test_a_match_made_that_evening_is_offline_whatever_its_label(chart):
    plan = chart.plan()
    chart.match(chart.scan(at(), plan), at(0, 500))
    chart.record(chart.beams(plan, at(0, 10), 1))
    scan = chart.scan(at(1), plan)
    chart.match(scan, at(1, 3), matrix_for((0, 0, 25)), label="ONLINE_REVIEW")
    chart.match(scan, at(1, 500))

    treated, imaged_only = (checks.fraction.setups[0].match.matrix for checks in chart.checked())

    assert treated is None
    assert np.allclose(imaged_only, matrix_for((0, 0, 25)))


@pytest.mark.parametrize("is_dated", [True, False])
def test_a_private_match_that_was_exported_later_is_no_missing_match(chart, is_dated):
    plan = chart.plan()
    chart.scan(at(), plan)
    match = chart.add(rt_objects.private_registration(chart.patient, at(0, 20)))
    if not is_dated:
        del match.ContentDate
    chart.record(chart.beams(plan, at(0, 10), 1))

    assert chart.last("completeness")["verdict"] == "pass"
    assert "private form" in chart.checked()[0].fraction.setups[0].match.doubt


def test_an_earlier_fractions_scan_does_not_set_up_the_next(chart):
    chart.fraction(plan := chart.plan(), 0, 1)
    chart.record(chart.beams(plan, at(0, 100), 2))

    assert summary(chart) == [(1, "pass"), (2, "not_imaged")]


def planar(chart, when, image_type):
    image = chart.scan(when)
    image.SOPClassUID, image.ImageType = uid.RTImageStorage, ["ORIGINAL", "PRIMARY", *image_type]


def test_a_portal_dose_image_sets_nobody_up(chart):
    planar(chart, at(), ["PORTAL", "ACQUIRED_DOSE"])
    chart.record(chart.beams(chart.plan(), at(), 1))

    assert summary(chart) == [(1, "not_imaged")]


@pytest.mark.parametrize("by_kv_pair", [True, False])
@pytest.mark.parametrize("on_one_ct", [True, False])
def test_any_set_up_serves_the_plans_of_one_ct(chart, by_kv_pair, on_one_ct):
    first = chart.plan("Breast")
    if not on_one_ct:
        chart.new_planning_ct()
    if by_kv_pair:
        planar(chart, at(), ["PORTAL"])
    else:
        chart.scan(at(), first)
        chart.add(rt_objects.private_registration(chart.patient, at(0, 3)))
    chart.record(chart.beams(first, at(0, 10), 1))
    chart.record(chart.beams(chart.plan("Nodes"), at(0, 20), 1))

    findings = [checks.results["completeness"]["findings"] for checks in chart.checked()]

    assert findings == [[], [] if on_one_ct else ["not_imaged"]]


@pytest.mark.parametrize(
    ("marks", "minutes_apart", "scans"),
    [
        ([{"TemporalPositionIdentifier": n} for n in (1, 2)], 2, 1),
        ([{"SeriesDescription": f"{n}0%", "IrradiationEventUID": f"1.{n}"} for n in (1, 2)], 2, 1),
        ([{"SeriesDescription": f"CBCT(#phase:-1) Max slices: {n}"} for n in (173, 174)], 5, 2),
        ([{"IrradiationEventUID": "1.2"}] * 2, 24 * 60, 2),
    ],
)
def test_what_is_one_acquisition(chart, marks, minutes_apart, scans):
    plan = chart.plan()
    for index, mark in enumerate(marks):
        chart.scan(at(0, index * minutes_apart), plan, frame_uid="1.2.3").update(item_of(**mark))

    assert sum(len(checks.fraction.scans) for checks in chart.checked()) == scans


def test_without_a_record_a_verification_scan_stays_with_its_set_up(chart):
    plan = chart.plan()
    chart.plan("Replan", predecessor=plan, at=at(-1))
    imaged(chart, plan)
    chart.scan(at(0, 6))

    (checks,) = chart.checked()

    assert list(checks.fraction.scans.values()) == ["setup", "verification"]


@pytest.mark.parametrize(
    ("label", "applied"), [("plan", "pass"), ("Whole name", "pass"), ("Unheard of", "not_checked")]
)
def test_a_tables_label_finds_the_plan_that_was_imaged(chart, label, applied):
    plan = chart.plan()
    plan.RTPlanName = "Whole name"
    chart.plan(at=at(-1))  # made under the same label, and not in use yet
    imaged(chart, plan)
    chart.record(chart.beams(plan, at(0, 10), 1), plan_uid="", plan_label=label)

    (checks,) = chart.checked()

    assert checks.fraction.plan_uid == plan.SOPInstanceUID
    assert checks.results["applied"]["verdict"] == applied


@pytest.mark.parametrize("qa_is_recorded", [True, False])
def test_a_plans_qa_within_the_hour_stays_apart_from_the_patient(chart, qa_is_recorded):
    plan, qa = chart.plan(), chart.plan("QA", intent="VERIFICATION")
    imaged(chart, plan, minutes=50)
    if qa_is_recorded:
        chart.record(chart.beams(qa, at(), 1))
    else:
        imaged(chart, qa)
        chart.record(chart.beams(plan, at(0, 60), 1))

    found = [(checks.is_clinical, len(checks.fraction.scans)) for checks in chart.checked()]

    assert found == [(False, int(not qa_is_recorded)), (True, 1)]
