import itertools
import random
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from pydicom import uid

from isowatch.chart.objects import Source
from isowatch.formats.inventory import find_objects, group_series
from isowatch.geometry.rigid import carry
from isowatch.pipeline.chart import AssembledChart
from isowatch.simulate import rt_objects
from tests.support.charts import clinic
from tests.support.paper_chart import ISOCENTRE_MM, at, matrix_for


def match_of(checks):
    return checks.fraction.setups[0].match.matrix


def purposes(checks):
    return list(checks.fraction.scans.values())


def test_a_scan_alone_and_a_record_alone_are_each_a_fraction(chart):
    plan = chart.plan()
    chart.scan(at(0), plan)
    chart.record(chart.beams(plan, at(1), 2))

    imaged, treated = (checks.fraction for checks in chart.checked())

    assert (imaged.is_imaged, imaged.number) == (True, None)
    assert (treated.is_imaged, treated.number) == (False, 2)
    assert treated.name == f"{plan.SOPInstanceUID}/2"


@pytest.mark.parametrize("into_scan", [False, True])
def test_a_registration_is_read_in_either_direction(chart, into_scan):
    scan = chart.scan(at(), chart.plan())
    chart.match(scan, at(0, 3), matrix_for((3, -4, 5), (1, 2, -1)), into_scan=into_scan)

    assert carry(match_of(chart.checked()[0]), (3, -4, 5)) == pytest.approx(ISOCENTRE_MM, abs=1e-4)


@pytest.mark.parametrize("treated", [True, False])
@pytest.mark.parametrize("labels", [("ONLINEMATCH_1", "OFFLINEMATCH_1"), ("REG", "REG")])
def test_a_later_offline_match_is_never_used(chart, labels, treated):
    plan = chart.plan()
    scan = chart.scan(at(), plan)
    chart.match(scan, at(0, 3), matrix_for((0, 0, 25)), label=labels[0])
    chart.match(scan, at(0, 30), matrix_for(), label=labels[1])
    if treated:
        chart.record(chart.beams(plan, at(0, 10), 1))

    assert np.allclose(match_of(chart.checked()[0]), matrix_for((0, 0, 25)))


def test_a_scan_that_was_only_matched_afterwards_has_no_match(chart):
    plan = chart.plan()
    chart.match(chart.scan(at(), plan), at(0, 30), label="REG")
    chart.record(chart.beams(plan, at(0, 10), 1))

    (checks,) = chart.checked()

    assert match_of(checks) is None
    assert checks.results["completeness"]["findings"] == ["no_registration"]


def test_of_two_matches_before_the_beam_the_last_stands(chart):
    plan = chart.plan()
    scan = chart.scan(at(), plan)
    chart.match(scan, at(0, 3), matrix_for((0, 0, 25)))
    chart.match(scan, at(0, 6), matrix_for((0, 0, 1)))
    chart.record(chart.beams(plan, at(0, 10), 1))

    assert np.allclose(match_of(chart.checked()[0]), matrix_for((0, 0, 1)))


def test_a_scan_in_the_planning_frame_needs_no_registration_and_names_no_plan(chart):
    chart.plan()
    chart.scan(at(), frame_uid=chart.ct.FrameOfReferenceUID)

    (checks,) = chart.checked()

    assert np.array_equal(match_of(checks), np.eye(4))
    assert checks.fraction.plan_label == "Plan"
    assert checks.results["shift"]["verdict"] == "not_checked"  # its middle is no isocentre


def test_a_mirroring_registration_is_refused(chart):
    chart.match(chart.scan(at(), chart.plan()), at(0, 3), np.diag([-1.0, 1, 1, 1]))

    assert chart.checked()[0].fraction.setups[0].match.doubt == "The registration is not rigid."


def test_the_beams_times_tell_what_each_scan_was_although_all_share_a_frame(chart):
    plan = chart.plan()
    first = chart.scan(at(), plan)
    later = [
        chart.scan(at(0, m), plan, frame_uid=first.FrameOfReferenceUID) for m in (4, 8, 11, 15)
    ]
    chart.match(first, at(0, 9), matrix_for((0, 0, 25)))  # saved late, so only its names tell
    chart.match(later[0], at(0, 6))
    chart.record(chart.beams(plan, at(0, 10), 1))

    (checks,) = chart.checked()

    assert purposes(checks) == ["setup", "repeat", "verification", "during", "after"]
    assert np.allclose(match_of(checks), matrix_for())
    assert checks.results["completeness"]["verdict"] == "pass"


def test_a_second_course_is_told_by_its_isocentre_where_the_scan_names_no_plan(chart):
    chart.plan("Near")
    chart.plan("Far", isocentres_mm=[(20.0, -30.0, 400.0)])
    chart.match(chart.scan(at()), at(0, 3), matrix_for(isocentre_mm=(20, -30, 400)))

    assert chart.checked()[0].fraction.plan_label == "Far"


def test_each_of_two_plans_is_checked_against_its_own_scan(chart):
    near, far = chart.plan("Near"), chart.plan("Far", isocentres_mm=[(20.0, -30.0, 400.0)] * 2)
    chart.fraction(near, 0, 1)
    chart.scan(at(0, 20), far)
    chart.record(chart.beams(far, at(0, 30), 1))

    first, second = chart.checked()

    assert (purposes(first), purposes(second)) == (["setup"], ["setup"])
    assert first.results["completeness"]["verdict"] == "pass"
    assert second.results["completeness"]["findings"] == ["no_registration"]


def test_a_scan_on_another_machine_does_not_set_the_patient_up(chart):
    plan = chart.plan()
    chart.match(chart.scan(at(), plan, machine="OBI-2"), at(0, 3))
    chart.record(chart.beams(plan, at(0, 30), 1))

    def findings(aliases):
        machines = [{"name": name, "aliases": names} for name, names in aliases.items()]
        return chart.last("completeness", machines=machines)["findings"]

    assert findings({"LINAC1": ["obi-2"]}) == []
    assert findings({"LINAC1": [], "LINAC2": ["obi-2"]}) == ["not_imaged"]


def test_a_record_exported_twice_is_one_treatment(chart):
    plan = chart.plan()
    chart.fraction(plan, 0, 1)
    chart.record(chart.beams(plan, at(0, 10), 1))

    assert chart.last("completeness")["numbers"]["delivered_mu"] == 200


def test_a_beam_given_twice_is_flagged(chart):
    plan = chart.plan()
    chart.fraction(plan, 0, 1)
    chart.record(chart.beams(plan, at(0, 20), 1)[:1])

    assert chart.last("completeness")["findings"] == ["too_many_mu"]


@pytest.mark.parametrize("number", [1, None])
def test_a_fraction_continued_the_next_day_counts_once(chart, number):
    plan = chart.plan(fractions=2)
    chart.record(chart.beams(plan, at(0), number)[:1])
    chart.record(chart.beams(plan, at(1), number)[1:])
    chart.record(chart.beams(plan, at(2), number and 2))

    fractions = [checks.fraction for checks in chart.checked()]

    assert [(f.number, f.delivered_mu) for f in fractions] == [(1, 200), (2, 200)]


def test_a_whole_fraction_under_a_used_number_is_another_fraction(chart):
    plan = chart.plan(fractions=1)
    chart.fraction(plan, 0, 1)
    chart.fraction(plan, 1, 1)

    first, second = chart.checked()

    assert first.fraction.name != second.fraction.name
    assert second.results["completeness"]["findings"] == ["extra_fraction"]


def test_a_course_that_began_before_isowatch_keeps_its_count(chart):
    chart.fraction(chart.plan(fractions=25), 0, 26)

    assert chart.last("completeness")["findings"] == ["extra_fraction"]


@pytest.mark.parametrize(
    ("planned", "numbers", "total"),
    [(2, (1, 2, 3), 4), (4, (3, 4, 5), 4), (4, (1, 2, 3), 4), (2, (3, 4, 5), 4), (3, (1, 2, 3), 5)],
)
def test_a_replan_gives_the_whole_count_or_what_is_left(chart, planned, numbers, total):
    first = chart.plan(fractions=4)
    second = chart.plan("Replan", planned, predecessor=first)
    for day, (plan, number) in enumerate([(first, 1), (first, 2), *((second, n) for n in numbers)]):
        chart.fraction(plan, day, number)

    found = chart.checked()

    assert [checks.fraction.number for checks in found] == [1, 2, 3, 4, 5]
    assert found[-1].fraction.planned_fractions == total
    assert bool(found[-1].results["completeness"]["findings"]) == (total < 5)


def test_a_revision_is_known_by_its_label_and_a_return_is_flagged(chart):
    first, second = chart.plan("Lung"), chart.plan("Lung:1", at=at(-1))
    for day, plan in enumerate([first, second, first]):
        chart.fraction(plan, day, day + 1)

    findings = [checks.results["applied"]["findings"] for checks in chart.checked()]

    assert findings == [[], [], ["superseded_plan"]]


def test_an_adapted_plan_of_another_day_is_flagged(chart):
    scheduled = chart.plan()
    scan = chart.scan(at(), scheduled)
    chart.structures = chart.add(rt_objects.structure_set(chart.patient, scan, {}, at(0, 5)))
    adapted = chart.plan("Adapted", 1, [(0.0, 0.0, 0.0)] * 2, predecessor=scheduled, at=at(0, 9))
    chart.record(chart.beams(adapted, at(0, 20), 1))
    chart.scan(at(1), scheduled)
    chart.record(chart.beams(adapted, at(1, 20), 2))

    today, tomorrow = (checks.results for checks in chart.checked())

    assert (today["alignment"]["verdict"], today["applied"]["verdict"]) == (
        "not_applicable",
        "pass",
    )
    assert today["completeness"]["numbers"]["planned_fractions"] == 5
    assert "superseded_plan" in tomorrow["applied"]["findings"]


def test_a_planning_ct_of_an_unknown_scanner_is_no_fraction(chart):
    chart.ct.Manufacturer = "Unheard of"
    del chart.ct.ScanOptions
    chart.fraction(chart.plan(), 0, 1)

    (checks,) = chart.checked()

    assert checks.plan_image.ct.series_uid == chart.ct.SeriesInstanceUID


def test_days_are_the_clinics(chart):
    chart.scan(datetime(2026, 6, 1, 23, 30), chart.plan()).TimezoneOffsetFromUTC = "+0000"

    (checks,) = chart.checked(time_zone="Asia/Tokyo")

    assert checks.fraction.at == datetime(2026, 6, 2, 8, 30)


@pytest.mark.parametrize("seed", range(5))
def test_the_order_of_arrival_changes_nothing(chart, seed):
    rng = random.Random(seed)
    plans = [chart.plan(), chart.plan("Boost")]
    for day in range(4):
        for minutes in sorted(rng.sample(range(0, 40, 4), 3)):
            scan = chart.scan(at(day, minutes), rng.choice([*plans, None]))
            if rng.random() < 0.6:
                chart.match(scan, at(day, minutes + 2), matrix_for((0, 0, rng.uniform(-20, 20))))
        for plan in rng.sample(plans, rng.randint(0, 2)):
            for beam in chart.beams(plan, at(day, rng.randrange(5, 45)), day + 1):
                chart.record([replace(beam, mu=rng.choice([100.0, 100.0, 40.0]))])
    sources = chart.sources()
    expected = [checks.results for checks in chart.checked(sources)]

    rng.shuffle(sources)

    assert [checks.results for checks in chart.checked(sources)] == expected
    given = [beam for checks in chart.checked(sources) for beam in checks.fraction.beams]
    assert len(given) == len(set(given)) == sum(d.Modality == "RTRECORD" for d in chart.objects)


def test_real_plans_and_a_real_record_are_read(public_data, tmp_path):
    vendor = public_data / "vendor"
    files = find_objects([vendor / "plans", vendor / "varian_daily_qa"], tmp_path)
    sources = [Source(series) for series in group_series(files)]

    record = AssembledChart.of(sources, clinic()).record

    plans = {plan.label: plan for plan in record.plans.values()}
    vmat, (beam,), (scan,) = plans["ANONYMIZED"], record.beams, record.scans
    assert (vmat.isocentres_mm, vmat.fractions(), vmat.dose_per_fraction_gy) == (
        ((0, -170, -45),),
        25,
        2,
    )
    assert (plans["Brain_fin2"].is_clinical, len(plans["Brain_fin2"].beams)) == (False, 3)
    assert (plans["$TB QA2"].isocentres_mm, plans["TX4 OBI"].beams) == ((), ())
    assert (beam.treats, beam.machine, beam.at) == (False, "BR1", datetime(2019, 12, 27, 6, 38, 21))
    assert beam.couch.angles_deg == pytest.approx((0, 0, 0), abs=0.01)
    assert (scan.couch.position_mm[2], scan.at.year) == (pytest.approx(17.59, abs=0.01), 2020)
    assert not record.faults
    assert not record.registrations[0].fault


@pytest.mark.parametrize(
    ("name", "isocentre_mm"), [("truebeam_catphan", (0, 0, 0)), ("obi_isocube", None)]
)
def test_only_a_real_scan_on_its_frames_axis_has_an_isocentre(
    public_data, tmp_path, name, isocentre_mm
):
    files = list(find_objects([public_data / "vendor" / name], tmp_path))

    (scan,) = AssembledChart.of([Source(files)], clinic()).record.scans

    assert scan.isocentre_mm == isocentre_mm


@pytest.mark.parametrize("mu", [100.0, None])
def test_one_beam_twice_does_not_make_up_for_the_other(chart, mu):
    plan = chart.plan()
    for minutes in (0, 5):
        chart.record(chart.beams(plan, at(0, minutes), 1)[:1], mu=mu)
    chart.record(chart.beams(plan, at(1), 2))

    findings = chart.checked()[0].results["completeness"]["findings"]

    assert {"too_many_mu", "not_continued"} <= set(findings)


@pytest.mark.parametrize("number", [1, None])
def test_the_rest_of_one_fraction_and_the_next_can_share_a_visit(chart, number):
    plan = chart.plan()
    chart.record(chart.beams(plan, at(0), number)[:1])
    chart.record(chart.beams(plan, at(1), number)[1:], delivery="CONTINUATION")
    chart.record(chart.beams(plan, at(1, 10), number and 2))

    assert [checks.fraction.delivered_mu for checks in chart.checked()] == [200, 200]


def test_records_with_only_a_day_keep_their_fractions_and_their_scan(chart):
    plan = chart.plan()
    chart.match(chart.scan(at(), plan), at(0, 3))
    for number in (1, 2):
        chart.record(chart.beams(plan, at(), number), at=at().replace(hour=0))

    assert [(c.fraction.number, c.fraction.is_imaged) for c in chart.checked()] == [
        (1, True),
        (2, True),
    ]


@pytest.mark.parametrize("lacking", [["Time"], ["Time", "Date"]])
def test_a_scan_without_a_time_takes_that_of_its_match(chart, lacking):
    scan = chart.fraction(chart.plan(), 0, 1)
    for stage, part in itertools.product(("Acquisition", "Series", "Content"), lacking):
        delattr(scan, stage + part)

    (checks,) = chart.checked()

    assert checks.results["applied"]["verdict"] == "pass"


def test_a_return_to_a_replaced_sibling_is_flagged(chart):
    first = chart.plan()
    second, third = (chart.plan(label, predecessor=first) for label in "BC")
    for day, plan in enumerate([first, second, third, second]):
        chart.fraction(plan, day, day + 1)

    assert [bool(checks.fraction.replaced_by) for checks in chart.checked()] == [False] * 3 + [True]


def test_a_revision_saved_while_the_patient_waits_is_no_adaptation(chart):
    chart.plan("Lung")
    revised = chart.plan("Lung:1", at=at(0, 6))
    for day in range(2):
        chart.fraction(revised, day, day + 1)

    assert [checks.results["applied"]["verdict"] for checks in chart.checked()] == ["pass"] * 2


def test_a_planning_ct_of_an_unknown_scanner_sets_nobody_up(chart):
    chart.ct.Manufacturer = "Unheard of"
    del chart.ct.ScanOptions
    chart.record(chart.beams(chart.plan(), at(-20, 60), 1))

    assert chart.last("completeness")["findings"] == ["not_imaged"]


def test_a_registration_may_name_images_in_place_of_frames(chart):
    for item in chart.match(chart.scan(at(), chart.plan()), at(0, 3)).RegistrationSequence:
        del item.FrameOfReferenceUID

    assert np.allclose(match_of(chart.checked()[0]), matrix_for())


def test_a_record_that_names_no_plan_leaves_the_match_checked_and_the_plan_in_doubt(chart):
    plan = chart.plan()
    chart.match(chart.scan(at(), plan), at(0, 3))
    chart.record(chart.beams(plan, at(0, 10), 1), plan_uid="")

    (checks,) = chart.checked()

    assert np.allclose(match_of(checks), matrix_for())
    assert "names no plan" in checks.results["applied"]["reason"]


@pytest.mark.parametrize(("image_type", "verdict"), [("PORTAL", "pass"), ("DRR", "flag")])
def test_one_series_of_set_up_images_serves_each_of_its_days(chart, image_type, verdict):
    plan = chart.plan()
    for day in range(3):
        image = chart.scan(at(day))
        image.SOPClassUID, image.SeriesInstanceUID = uid.RTImageStorage, "1.2.3"
        image.ImageType = ["DERIVED", "SECONDARY", image_type]
        chart.record(chart.beams(plan, at(day, 10), day + 1))

    assert [checks.results["completeness"]["verdict"] for checks in chart.checked()] == [
        verdict
    ] * 3
