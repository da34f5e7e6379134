from dataclasses import replace
from datetime import date, datetime, timedelta

import pytest

from isowatch.course.due import next_review
from isowatch.course.summary import CheckLine, FractionLine, Signature, Summary

MONDAY = datetime(2025, 3, 3, 9)


def day(number):
    return MONDAY.date() + timedelta(number)


def course(days, planned=20, today=None, **line):
    lines = [FractionLine(f"at {d}", MONDAY + timedelta(d), **line) for d in days]
    return Summary("A", "P1", "Larynx", planned, lines, day(today or int(max(days, default=0))))


def signed(summary, on, is_final=False):
    """Signed in the evening, having seen the fractions until then."""
    at = MONDAY + timedelta(on, hours=9)
    seen = {line.key: line.digest for line in summary.fractions if line.at < at}
    return replace(summary, earlier=[Signature("A", at, is_final=is_final)], reviewed=seen)


@pytest.mark.parametrize(
    ("summary", "due_on", "why"),
    [
        (course([0, 1, 2, 3]), 7, "Seven days"),
        (course([0, 1, 2, 3, 4]), 4, "Five fractions"),
        (course([0, 0.3, 1, 1.3, 2, 2.3]), 2, "Five fractions"),
        (course([0, 2, 4, 8, 10]), 7, "Seven days"),
        (course([0], planned=5), 0, "before the second fraction"),
        (course([0, 2], planned=5), 0, "second fraction is past"),
        (course([0], planned=6), 7, "Seven days"),
        (course([0], planned=1), 0, "complete"),
        (course([0], planned=None), 7, "Seven days"),
        (course([0, 1, 2, 3, 4], is_treated=False), 7, "Seven days"),
        (signed(course([0, 2], planned=3), 0), 7, "Seven days"),
        (signed(course([0, 2, 4], planned=3), 0), 4, "complete"),
        (signed(course([0, 1, 2, 3, 4, 7, 8]), 4), 11, "Seven days"),
        (signed(course([0, 1, 2, 3, 4, 5, 6]), 1), 6, "Five fractions"),
        (signed(course([0, 1]), 1), 8, "Seven days"),
        (signed(course([0, 1, 30]), 2, is_final=True), 9, "Seven days"),
        (signed(course([0, 1, 5], planned=2), 1, is_final=True), 5, "complete"),
    ],
)
def test_the_earliest_rule_decides(summary, due_on, why):
    due = next_review(summary)

    assert due.day == day(due_on)
    assert why in due.reason


def test_a_review_of_a_dry_run_does_not_stand_for_a_short_courses_first_fraction():
    dry_run = signed(course([0], planned=3, is_treated=False), 0)
    treated = replace(dry_run, fractions=[*dry_run.fractions, *course([1]).fractions])

    assert next_review(treated).day == day(1)


def test_a_final_review_holds_until_the_record_changes():
    closed = signed(course([0, 1], planned=2), 1, is_final=True)
    first, second = closed.fractions
    flagged = replace(second, checks=(CheckLine("alignment", "flag", "12 mm off."),))

    assert next_review(closed) is None
    assert next_review(replace(closed, fractions=[first, replace(second, number=7)])) is None
    assert "changed" in next_review(replace(closed, fractions=[first, flagged])).reason
    assert "changed" in next_review(replace(closed, fractions=[first])).reason


def test_gaps_count_weekdays_and_the_one_that_lasts():
    gaps = course([0, 1, 4, 7], today=10).gaps

    assert [(gap.after, gap.until, gap.weekdays) for gap in gaps] == [
        (date(2025, 3, 4), date(2025, 3, 7), 2),
        (date(2025, 3, 10), None, 2),
    ]
    assert course([3, 4, 7], planned=3, today=30).gaps == []


def test_mu_are_compared_only_where_both_are_known():
    summary = course([0, 1, 2], planned=4, delivered_mu=200.0, planned_mu=200.0)
    first, second, third = summary.fractions
    short = replace(summary, fractions=[first, second, replace(third, delivered_mu=150.0)])
    unknown = replace(summary, fractions=[first, second, replace(third, delivered_mu=None)])

    assert dict(short.facts)["MU"].startswith("550.0 delivered of 600.0 planned")
    assert dict(short.facts)["MU"].endswith("The whole course has 800.0.")
    assert short.fractions[2].events == ["50.0 MU less than planned."]
    assert dict(unknown.facts)["MU"].startswith("400.0 delivered of 400.0")
    assert "leaves out 1" in dict(unknown.facts)["MU"]


@pytest.mark.parametrize("verdicts", [(), ("not_applicable",), ("pass", "not_checked")])
def test_a_fraction_without_proof_is_no_pass(verdicts):
    checks = tuple(CheckLine("site", verdict, "") for verdict in verdicts)

    assert FractionLine("1", MONDAY, checks=checks).verdict == "not_checked"
