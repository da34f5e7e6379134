"""Errors that look much like something normal."""

from dataclasses import replace
from datetime import timedelta

import pytest
from pydicom import uid

from isowatch.formats.record import item_of
from isowatch.geometry.anatomy import NO_PATIENT_REASON
from isowatch.geometry.couch import Couch
from isowatch.simulate import rt_objects
from tests.support.paper_chart import COUCH_MM, ISOCENTRE_MM, at, summary

THREE_BEAMS = (ISOCENTRE_MM,) * 3


def imaged(chart, plan, day=0, minutes=0):
    chart.match(scan := chart.scan(at(day, minutes), plan), at(day, minutes + 3))
    return scan


def give(chart, plan, numbers, day=0, minutes=10, fraction=None, **changes):
    first = chart.beams(plan, at(day, minutes), fraction)[0]
    beams = [
        replace(first, number=n, name=f"Arc {n}", at=at(day, minutes + 2 * index))
        for index, n in enumerate(numbers)
    ]
    chart.record(beams, **changes)


def grouped(plan, groups):
    plan.FractionGroupSequence = [
        item_of(
            NumberOfFractionsPlanned=fractions,
            ReferencedBeamSequence=[item_of(ReferencedBeamNumber=n, BeamMeterset=100) for n in own],
        )
        for fractions, own in groups
    ]
    return plan


def aside(lateral_mm):
    return Couch((COUCH_MM[0] + lateral_mm, *COUCH_MM[1:]), (0.0, 0.0, 0.0))


def findings(chart, check, **config):
    return [c.results[check]["findings"] for c in chart.checked(**config) if c.is_clinical]


@pytest.mark.parametrize(
    ("groups", "days", "verdicts"),
    [
        ([(1, [1]), (2, [2])], [[1], [1]], ["pass", "extra_fraction"]),
        ([(2, [1]), (2, [2])], [[1], [2], [1], [2]], ["pass"] * 4),
        ([(3, [1]), (2, [2])], [[1], [1, 2]], ["pass", "pass not_checked"]),
        ([(3, [1]), (3, [2])], [[1, 2], [2]], ["pass", "pass not_checked"]),
        ([(1, [1, 2]), (2, [2, 3])], [[1, 2], [2, 3], [3]], ["pass", "pass", "pass not_checked"]),
    ],
)
def test_each_fraction_group_is_held_to_its_own_beams_and_number(chart, groups, days, verdicts):
    plan = grouped(chart.plan(isocentres_mm=THREE_BEAMS), groups)
    for day, numbers in enumerate(days):
        imaged(chart, plan, day)
        give(chart, plan, numbers, day)

    assert summary(chart) == list(enumerate(verdicts, 1))


def test_groups_that_run_together_keep_stereotactic_tolerances(chart):
    plan = grouped(chart.plan(), [(5, [1]), (5, [2])])
    plan.DoseReferenceSequence = [item_of(DoseReferenceType="TARGET", TargetPrescriptionDose=50)]
    imaged(chart, plan)
    give(chart, plan, [1, 2], couch=aside(2.5))

    assert findings(chart, "applied") == [["couch_position"]]


def test_a_beam_without_a_meterset_is_still_due_and_still_checked(chart):
    plan = chart.plan()
    del plan.FractionGroupSequence[0].ReferencedBeamSequence[1].BeamMeterset
    for day in range(2):
        imaged(chart, plan, day)
        give(chart, plan, [1], day, fraction=day + 1)
    give(chart, plan, [2], 1, 14, fraction=2, mu=None, couch=aside(50))

    assert findings(chart, "completeness") == [["not_continued"], []]
    assert findings(chart, "applied") == [[], ["couch_position"]]


@pytest.mark.parametrize("minutes", [(10, 30), (10, 12, 14)])
def test_nameless_rows_that_cannot_be_one_fraction_are_flagged(chart, minutes):
    imaged(chart, plan := chart.plan())
    for minute in minutes:
        chart.record(chart.beams(plan, at(0, minute), 1)[:1], number=None, name="", mu=None)

    assert summary(chart) == [(1, "too_many_mu")]


def test_partial_fractions_without_mu_do_not_add_up_to_one(chart):
    plan = chart.plan(isocentres_mm=THREE_BEAMS)
    for day, numbers in enumerate([[1, 2], [1, 2], [2, 3]]):
        imaged(chart, plan, day)
        give(chart, plan, numbers, day, mu=None, termination="")

    assert summary(chart) == [(1, "not_continued"), (2, "not_continued"), (3, "pass not_checked")]


def test_a_rest_under_its_own_number_uses_up_no_fraction(chart):
    plan = chart.plan(fractions=2)
    for day, numbers in enumerate([[1], [2], [1, 2]]):
        imaged(chart, plan, day)
        delivery = "CONTINUATION" if day == 1 else "TREATMENT"
        give(chart, plan, numbers, day, fraction=day + 1, delivery=delivery)

    assert summary(chart) == [(1, "pass"), (2, "pass")]


def test_a_table_whose_clock_is_seconds_off_does_not_double_the_records(chart):
    imaged(chart, plan := chart.plan())
    chart.record(chart.beams(plan, at(0, 10) + timedelta(seconds=12), 1))
    for beam in chart.beams(plan, at(0, 10) + timedelta(seconds=17), 1):
        chart.record([beam], plan_uid="", plan_label="Plan")

    assert summary(chart) == [(1, "pass")]


def test_a_tables_row_does_not_vanish_into_a_qa_plan_of_the_same_label(chart):
    plan = chart.plan("Lung")
    chart.new_planning_ct()
    imaged(chart, chart.plan("Lung", intent="VERIFICATION"), minutes=-60)
    give(chart, plan, [1, 2], plan_uid="", plan_label="Lung")

    assert findings(chart, "completeness") == [["not_imaged"]]


def test_a_scan_after_qa_goes_by_the_ct_that_it_was_matched_to(chart):
    plan, patients_ct = chart.plan(), chart.ct
    chart.new_planning_ct()
    give(chart, chart.plan("QA", intent="VERIFICATION"), [1, 2], minutes=-12)
    chart.ct = patients_ct
    imaged(chart, None)
    give(chart, plan, [1, 2], minutes=12)

    assert [len(checks.fraction.scans) for checks in chart.checked()] == [0, 1]


def test_a_qa_plan_given_to_the_patient_is_flagged(chart):
    imaged(chart, chart.plan())
    give(chart, chart.plan("QA", intent="VERIFICATION"), [1, 2])

    assert findings(chart, "applied") == [["other_plan"]]


def test_an_unknown_scanners_planning_ct_sets_nobody_up(chart):
    chart.plan("Earlier")
    chart.new_planning_ct()
    for keyword in ("ScanOptions", "SpiralPitchFactor"):
        chart.ct.pop(keyword, None)
    chart.ct.update(item_of(Manufacturer="Unknown", ManufacturerModelName="X"))
    chart.ct.AcquisitionDate, chart.ct.AcquisitionTime = f"{at(0, -100):%Y%m%d %H%M%S}".split()
    give(chart, chart.plan("Spine", at=at(0, -30)), [1, 2])

    assert findings(chart, "completeness") == [["not_imaged"]]


@pytest.mark.parametrize(("label", "machine"), [("A", "LINAC1"), ("B", "LINAC2")])
def test_a_kv_pair_serves_no_later_fraction_and_no_other_machine(chart, label, machine):
    plans = {name: chart.plan(name) for name in "AB"}
    image = chart.scan(at())
    image.SOPClassUID, image.ImageType = uid.RTImageStorage, ["ORIGINAL", "PRIMARY", "PORTAL"]
    image.RadiationMachineName = "LINAC1"
    give(chart, plans["A"], [1, 2], fraction=1)
    give(chart, plans["B"], [1, 2], minutes=15, fraction=1)
    give(
        chart,
        plans[label],
        [1, 2],
        minutes=40 if label == "B" else 110,
        fraction=2,
        machine=machine,
    )

    machines = [{"name": "LINAC1"}, {"name": "LINAC2"}]
    assert findings(chart, "completeness", machines=machines) == [[], [], ["not_imaged"]]


def test_two_4d_scans_are_not_phases_of_one(chart):
    plan = chart.plan()
    for number in (1, 2):
        scan = chart.scan(at(0, 3 * number), plan, frame_uid="1.2.3")
        scan.SeriesDescription, scan.IrradiationEventUID = f"4D CBCT {number}", f"1.{number}"

    assert len(chart.checked()[0].fraction.scans) == 2


def test_an_unreadable_registration_of_days_later_proves_no_match(chart):
    scan = chart.scan(at(), plan := chart.plan())
    give(chart, plan, [1, 2])
    late = chart.add(rt_objects.private_registration(chart.patient, at(3)))
    late.FrameOfReferenceUID = scan.FrameOfReferenceUID

    assert summary(chart) == [(1, "not_checked")]


@pytest.mark.parametrize(
    ("reason", "found"), [("It is blurred.", []), (NO_PATIENT_REASON, ["phantom"])]
)
def test_projections_that_a_reviewer_calls_no_patient_are_a_phantom(chart, reason, found):
    chart.fraction(chart.plan(), 0, 1)
    frame = chart.scan(at())
    frame.SOPClassUID, frame.ImageType = uid.RTImageStorage, ["ORIGINAL", "PRIMARY", "PORTAL"]
    label = {"kind": "projection", "status": "uncertain", "reason": reason}
    sources = [
        replace(source, results=[label]) if source.header.role == "projection" else source
        for source in chart.sources()
    ]

    assert chart.checked(sources)[0].results["site"]["findings"] == found
