"""Replans and adaptations, whether or not their plans name each other."""

from dataclasses import replace

import pytest
from pydicom import uid

from isowatch.formats.record import plan_reference
from isowatch.simulate import rt_objects
from tests.support.paper_chart import at, matrix_for, summary


@pytest.mark.parametrize("sign", ["label", "prior", "numbers"])
def test_a_replan_that_names_no_predecessor_continues_an_unfinished_course(chart, sign):
    first, first_ct = chart.plan(fractions=5), chart.ct
    for day in range(2):
        chart.fraction(first, day, day + 1)
    chart.new_planning_ct()
    second = chart.plan("Plan" if sign == "label" else "New", 3)
    if sign == "prior":
        second.ReferencedRTPlanSequence = [plan_reference(first.SOPInstanceUID)]
        second.ReferencedRTPlanSequence[0].RTPlanRelationship = "PRIOR"
    chart.fraction(second, 2, 3 if sign == "numbers" else 1)
    chart.ct = first_ct
    chart.fraction(first, 3, 3)

    assert summary(chart)[2:] == [(3, "pass"), (4, "superseded_plan")]


def test_two_plans_that_are_replaced_together_each_keep_their_course(chart):
    for day in range(2):
        chart.new_planning_ct()
        breast, nodes = (chart.plan(label, 2 - day) for label in ("Breast", "Nodes"))
        chart.fraction(breast, day, day + 1)
        chart.record(chart.beams(nodes, at(day, 20), day + 1))

    assert summary(chart) == [(1, "pass")] * 2 + [(2, "pass")] * 2


def test_a_boost_whose_records_count_on_has_no_extra_fraction(chart):
    first, boost = chart.plan(fractions=2), chart.plan("Boost", 1)
    for day, plan in enumerate([first, first, boost, boost]):
        chart.fraction(plan, day, day + 1)

    assert summary(chart)[2:] == [(3, "pass"), (4, "extra_fraction")]


@pytest.mark.parametrize("days", [(2, 3), (90, 91)])
def test_a_later_course_may_use_a_label_again(chart, days):
    first = chart.plan(fractions=2)
    for day in range(2 if days[0] == 2 else 1):
        chart.fraction(first, day, day + 1)
    chart.new_planning_ct()
    second = chart.plan(fractions=2)
    for number, day in enumerate(days, 1):
        chart.fraction(second, day, number)

    assert summary(chart)[-2:] == [(1, "pass"), (2, "pass")]


def test_plans_of_the_day_do_not_replace_each_other(chart):
    small, large = chart.plan("Small"), chart.plan("Large")
    for day, plan in enumerate([small, large, small]):
        chart.fraction(plan, day, day + 1)

    assert summary(chart) == [(1, "pass"), (2, "pass"), (3, "pass")]


@pytest.mark.parametrize("habit", ["scans in the planning frame", "approved at the machine"])
def test_a_replan_on_a_new_ct_is_no_adaptation(chart, habit):
    first = chart.plan()
    chart.new_planning_ct()
    in_frame = habit == "scans in the planning frame"
    second = chart.plan("Replan", predecessor=first, at=at(-1) if in_frame else at(0, 6))
    for day in range(2):
        scan = chart.fraction(second, day, day + 1)
        if in_frame:
            scan.FrameOfReferenceUID = chart.ct.FrameOfReferenceUID
            del chart.objects[-2]

    fractions = [checks.fraction for checks in chart.checked()]

    assert [(f.adapted_from, f.replaced_by) for f in fractions] == [(None, None)] * 2


@pytest.mark.parametrize("names", ["predecessor", "scan", "match", "nothing"])
def test_plans_drawn_on_the_days_scans_are_one_course(chart, names):
    scheduled = chart.plan(fractions=2)
    for day in range(3):
        scan = chart.scan(at(day), scheduled if names == "scan" else None)
        if names in ("predecessor", "match"):
            chart.match(scan, at(day, 3), matrix_for((3, 4, 5)))
        chart.structures = chart.add(rt_objects.structure_set(chart.patient, scan, {}, at(day, 5)))
        parent = scheduled if names == "predecessor" else None
        plan = chart.plan(f"Day {day}", 1, [(0.0,) * 3] * 2, predecessor=parent, at=at(day, 9))
        chart.record(chart.beams(plan, at(day, 20), 1))

    assert summary(chart) == [(1, "pass"), (2, "pass"), (3, "extra_fraction")]


def held_at(chart, traces, when, level_mm):
    projections = chart.scan(when)
    projections.SOPClassUID = uid.RTImageStorage
    dome = {"amplitude_mm": 1, "drift_mm": 0, "breath_hold": True, "tracked_fraction": 1}
    trace = {"kind": "diaphragm", "status": "ok", "breathing": True, "frames": [], "events": []}
    traces[projections.SeriesInstanceUID] = [
        trace | {"domes": {"right": dome | {"level_mm": level_mm}}}
    ]


def motion(chart, traces):
    sources = [
        replace(s, results=traces.get(s.header.series_uid, s.results)) for s in chart.sources()
    ]
    return [checks.results["motion"]["verdict"] for checks in chart.checked(sources)]


def test_a_replans_isocentre_starts_a_new_breath_hold_baseline(chart):
    first, traces = chart.plan(), {}
    chart.fraction(first, 0, 1)
    chart.new_planning_ct()
    second = chart.plan("Replan", predecessor=first)
    for day in (1, 2, 3):
        chart.fraction(second, day, day)
    for day, level_mm in enumerate([10, 30, 31, 45]):
        held_at(chart, traces, at(day), level_mm)

    assert motion(chart, traces) == ["not_applicable", "not_applicable", "pass", "flag"]


def test_a_breath_hold_is_judged_on_the_scan_that_was_treated_on(chart):
    plan, traces = chart.plan(), {}
    for day in range(2):
        chart.fraction(plan, day, day + 1)
        held_at(chart, traces, at(day), 10)
    chart.scan(at(1, -8), plan)
    held_at(chart, traces, at(1, -8), 35)

    assert motion(chart, traces) == ["not_applicable", "pass"]
