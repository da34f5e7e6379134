from dataclasses import replace

import pytest

from isowatch.errors import InputError
from tests.support.charts import clinic
from tests.support.paper_chart import WHOLE, at


@pytest.mark.parametrize(
    ("imaging", "flagged"),
    [("daily", [2, 3, 4, 5, 6]), ("Weekly", [6]), ("first", []), ("none", [])],
)
def test_imaging_is_held_to_the_protocols_schedule(chart, imaging, flagged):
    plan = chart.plan(fractions=6)
    chart.fraction(plan, 0, 1)
    for number, day in enumerate([1, 2, 3, 4, 7], 2):
        chart.record(chart.beams(plan, at(day), number))

    found = chart.checked(protocols=[{"name": "ours", "imaging": imaging}])

    for checks in found[1:]:
        verdicts = [checks.results[check]["verdict"] for check in ("completeness", "alignment")]
        is_flagged = checks.fraction.number in flagged
        assert verdicts == (["flag", "not_checked"] if is_flagged else ["pass", "not_applicable"])


def test_a_scan_after_the_beam_is_not_its_imaging(chart):
    plan = chart.plan()
    chart.record(chart.beams(plan, at(), 1))
    chart.match(chart.scan(at(0, 10), plan), at(0, 12))

    results = chart.checked()[0].results

    assert results["completeness"]["findings"] == ["not_imaged"]
    assert results["alignment"]["verdict"] == "not_checked"


def test_a_record_of_imaging_without_its_image_is_not_a_pass(chart):
    plan = chart.plan()
    chart.record(chart.beams(plan, at(), 1)[:1], delivery="SETUP", number=9, name="kV")
    chart.record(chart.beams(plan, at(0, 5), 1))

    assert chart.last("completeness")["verdict"] == "not_checked"


@pytest.mark.parametrize(("minutes", "verdict"), [(5, "not_checked"), (35, "flag"), (-600, "flag")])
def test_a_match_is_given_half_an_hour_to_come(chart, minutes, verdict):
    chart.scan(at(), chart.plan())

    assert chart.checked(now=at(0, minutes))[0].results["completeness"]["verdict"] == verdict


@pytest.mark.parametrize(
    ("change", "verdict"),
    [
        ({}, "pass"),
        ({"broke_off": True}, "not_checked"),
        ({"results": []}, "not_checked"),
        ({"results": [WHOLE | {"complete": False, "notes": ["4 are missing."]}]}, "flag"),
        ({"results": [WHOLE | {"status": "failed", "reason": "No pixels."}]}, "flag"),
    ],
)
def test_a_scan_passes_only_when_it_is_known_to_be_whole(chart, change, verdict):
    chart.fraction(chart.plan(), 0, 1)
    sources = [replace(source, **change) for source in chart.sources()]

    assert chart.checked(sources)[0].results["completeness"]["verdict"] == verdict


def test_a_damaged_record_is_shown(chart):
    record = chart.record(chart.beams(chart.plan(), at(), 1))
    record.add_new("TreatmentSessionBeamSequence", "LO", "no sequence")

    assert chart.last("completeness")["findings"] == ["unreadable"]


def test_the_protocol_follows_the_dose_and_then_the_first_rule_that_fits(chart):
    chart.fraction(chart.plan("T8 [spine]", dose_per_fraction_gy=18.0), 0, 1, (0, 0, 2))
    rules = [
        {"name": "elsewhere", "machine": "LINAC2", "couch_mm": 9},
        {"name": "spine", "plan_label": "*[SPINE]", "couch_mm": 2.5, "skip": ["Motion"]},
        {"name": "the rest", "couch_mm": 9},
    ]

    default, (ruled,) = chart.last("applied"), chart.checked(protocols=rules)

    assert (default["protocol"]["technique"], default["verdict"]) == ("stereotactic", "flag")
    applied = ruled.results["applied"]
    assert (applied["protocol"]["name"], applied["tolerance"], applied["verdict"]) == (
        "spine",
        2.5,
        "pass",
    )
    assert ruled.results["motion"]["verdict"] == "not_applicable"


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"protocols": [{"name": "a", "matched": "skin"}]}, r"protocols\[1\].matched.*soft_tissue"),
        ({"protocols": [{"name": "a", "shift_mm": 0}]}, "greater than 0"),
        ({"machines": [{"name": "A"}, {"name": "B", "aliases": ["a"]}]}, "name or alias 'a'"),
        ({"checks": {"treatment_days": ["Montag", "Dienstag"]}}, r"treatment_days\[2\]"),
    ],
)
def test_a_mistake_in_the_config_names_its_key(config, cause):
    with pytest.raises(InputError, match=cause):
        clinic(**config)
