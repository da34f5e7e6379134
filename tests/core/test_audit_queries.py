import csv
import io
import itertools
from datetime import date, timedelta

import pytest
from sqlalchemy import update

from isowatch.errors import InputError
from isowatch_services.core.review import acknowledgements, decisions, standing
from isowatch_services.core.spreadsheet import as_csv
from isowatch_services.core.tables import Result, now
from isowatch_services.core.trail import audit, tallies
from isowatch_services.core.trail.audit_figures import FigureQuestion, figures
from isowatch_services.core.trail.audit_search import (
    ResultQuestion,
    TrailQuestion,
    find_entries,
    find_results,
)
from tests.support.audit_rows import Audited, labelled, sqlite_only
from tests.support.course_rows import MONDAY, current_check, weight_loss
from tests.support.nodes import rows
from tests.support.review_rows import flag, not_checked


def found(node, **question):
    return list(find_results(node, ResultQuestion(**question), batch=7))


def test_every_mix_of_filters_finds_what_a_plain_sieve_does(node):
    first, second = Audited(node), Audited(node, "P2", "TB2")
    first.review(first.treat(2, site=flag()), "site")
    second.review(second.treat(0, shift=flag()), "shift", "bob")
    tallies.refresh(node)  # so that some days are counted, and others are not
    mended = first.treat(1, site=flag())
    first.review(mended, "site")
    first.judge(mended, site={})
    labelled(node, MONDAY, 2)
    everything = found(node, superseded=True)
    sieves = {
        "patient_id": "P1",
        "machine": "TB1",
        "check": "site",
        "verdict": "flag",
        "reviewer": "ann",
        "model_version": "v1",
    }

    assert len(everything) == len(rows(node, Result))
    assert everything == sorted(everything, key=lambda row: (row["day"], row["id"]), reverse=True)
    for names in (names for n in range(3) for names in itertools.combinations(sieves, n)):
        wanted = [
            row
            for row in everything
            if all(row[name] == sieves[name] for name in names)
            and ("reviewer" in names or not row["superseded_at"])
        ]
        assert found(node, **{name: sieves[name] for name in names}) == wanted, names
    tuesday = MONDAY + timedelta(1)
    for patient in ({}, {"patient_id": "P1"}):
        days = {row["day"] for row in found(node, since=tuesday, until=tuesday, **patient)}
        assert days == {str(tuesday)}
    assert found(node, superseded=True, before=everything[9]["id"]) == everything[10:]


@sqlite_only
def test_a_row_names_each_review_also_one_that_carried_over(node):
    course = Audited(node)
    fraction = course.treat(0, site=flag())
    course.review(fraction, "site", decision="escalated", owner="bob", comment="Look.")
    course.review(fraction, "site", "bob", decision="resolved", comment="Replanned.")
    course.judge(fraction, site=flag(value=8.9))

    (row,) = found(node, verdict="Flag", machine=" tb1 ")

    assert (row["review"], row["reviewer"], row["comment"]) == ("resolved", "bob", "Replanned.")
    assert (row["value"], row["tolerance"]) == (8.9, 3)
    assert row["earlier_reviews"].startswith("escalated by ann")


@sqlite_only
def test_passes_accepted_together_are_found_under_their_reviewer(node):
    course = Audited(node)
    fraction = course.treat(0)
    tallies.refresh(node)
    with node.database.write() as db:
        decisions.accept_passes(db, "ann", decisions.editions(db, [fraction]))

    assert [row["viewed"] for row in found(node, reviewer="Ann")] == [False] * 8


@sqlite_only
@pytest.mark.parametrize("name", ["machine", "check", "reviewer", "model_version"])
def test_a_misspelt_name_is_refused_and_not_answered_with_nothing(node, name):
    Audited(node).treat(0)

    assert found(node, machine="TB1", verdict="flag") == []
    with pytest.raises(InputError, match="'tb_1'"):
        found(node, **{name: "tb_1"})


def test_flag_rates_and_waits_by_machine_and_month(node):
    course, other = Audited(node), Audited(node, "P2", "TB2")
    for day, hours in enumerate((1, 2, 30)):
        course.review(course.treat(day, site=flag()), "site", hours=hours)
    half_reviewed = course.treat(3, site=flag(), shift=flag())
    course.review(half_reviewed, "shift", hours=5)
    course.treat(4, alignment=not_checked(), site={"verdict": "not_applicable"})
    other.treat(31)
    Audited(node, "QA", is_clinical=False).treat(0, site=flag())

    tables = figures(node, FigureQuestion())
    april, march = tables["flags"]
    assert [april[key] for key in ("month", "machine", "flag_rate")] == ["2025-04", "TB2", 0]
    keys = "count flagged not_checked reviewed open median_hours slowest_tenth_hours"
    assert [march[key] for key in keys.split()] == [5, 4, 1, 3, 1, 2, 30]
    site = next(row for row in tables["checks"] if row["check"] == "site")
    assert (site["count"], site["flag_rate"]) == (5, 0.8)

    course.review(half_reviewed, "site", hours=7)
    (march,) = figures(node, FigureQuestion(machine="tb1"))["flags"]
    assert (march["open"], march["median_hours"]) == (0, 4.5)
    (shift,) = figures(node, FigureQuestion(check="shift", until=date(2025, 3, 31)))["flags"]
    assert (shift["flagged"], shift["median_hours"]) == (1, 5)


@sqlite_only
def test_a_known_finding_is_neither_open_nor_a_wait(node):
    course = Audited(node)
    first = course.treat(0, anatomy=weight_loss())
    course.treat(1, anatomy=weight_loss())
    assert figures(node, FigureQuestion())["flags"][0]["open"] == 2
    with node.database.write() as db:
        terms = {"reason": "Known.", "bound": 15, "expires_on": MONDAY + timedelta(9)}
        known = acknowledgements.acknowledge(
            db, current_check(db, first, "anatomy"), "ann", **terms
        )
        for fraction in acknowledgements.affected_fractions(db, known):
            standing.refresh(db, fraction)

    (march,) = figures(node, FigureQuestion())["flags"]
    assert (march["open"], march["known"], march["median_hours"]) == (0, 2, None)
    assert {row["review"] for row in found(node, verdict="flag")} == {"known"}


def test_drift_is_a_clear_rise_over_the_same_machines_earlier_months(node):
    for month, uncertain in enumerate((1, 0, 2, 12, 11), 1):
        labelled(node, date(2025, month, 3), 40, uncertain)
    labelled(node, date(2025, 5, 3), 40, 12, machine="TB2")

    models = figures(node, FigureQuestion())["models"]

    drifting = {(row["machine"], row["month"]) for row in models if row["drifting"]}
    assert drifting == {("TB1", "2025-04"), ("TB1", "2025-05")}
    assert (models[-1]["doubt_rate"], models[-1]["mean_confidence"]) == (0.025, 0.89)
    may = FigureQuestion(since=date(2025, 5, 2), machine="TB1")
    assert [row["drifting"] for row in figures(node, may)["models"]] == [True]


def test_results_of_the_first_release_are_found_too(node):
    labelled(node, MONDAY, 3)
    copies = dict.fromkeys(("day", "machine", "patient_key", "model_version"))
    with node.database.write() as db:
        db.execute(update(Result).values(copies))

    assert len(found(node, patient_id="L", machine="TB1", model_version="v1")) == 3
    assert figures(node, FigureQuestion())["models"][0]["count"] == 3


def test_the_trail_is_asked_by_patient_actor_action_and_day(node):
    course = Audited(node)
    with node.database.write() as db:
        audit.record(db, "ann", "patient viewed", chart=course.chart_id)
        audit.record(db, "bob", "patient viewed", patient_id="P2")
        audit.record(db, "ann", "signed out")
    today = now().astimezone(node.settings.time_zone).date()

    def ids(oldest_first=False, **question):
        entries = find_entries(node, TrailQuestion(**question), 2, oldest_first=oldest_first)
        return [entry["id"] for entry in entries]

    assert ids(since=today, until=today) == ids(True)[::-1] == [3, 2, 1]
    assert ids(patient_id="P1") == ids(actor="Ann", action="Patient viewed") == ids(before=2) == [1]
    assert ids(until=today - timedelta(1)) == []


def test_no_cell_can_run_as_a_formula_whichever_separator_a_spreadsheet_takes():
    texts = [
        "=1+1",
        "+1",
        "-1",
        "@SUM(A1)",
        " =1",
        "\t=1",
        "\r=1",
        "a;=1",
        'a;"=1',
        "a\n=1",
        "\uff1d1",
    ]
    cells = [*texts, {"note": ";=1"}, -2.5, "Zoë - ok"]
    content = b"".join(as_csv(["id", "cell"], ({"id": 1, "cell": cell} for cell in cells)))

    for separator in ",;\t":
        table = list(csv.reader(io.StringIO(content.decode("utf-8-sig"), ""), delimiter=separator))
        starts = {cell.strip()[:1] for row in table for cell in row if cell != "-2.5"}
        assert not starts & set("=+-@\uff1d")
    assert content.decode().endswith("1,-2.5\r\n1,Zoë - ok\r\n")


def test_csv_comes_in_pieces_before_its_rows_have_ended():
    assert len(next(as_csv(["n"], ({"n": n} for n in itertools.count())))) < 2**17


@sqlite_only
def test_a_machine_in_a_case_that_sqlite_cannot_match_does_not_read_as_no_flags(node):
    Audited(node, "P1", "Süd").treat(0, site=flag())

    assert len(found(node, machine="Süd", verdict="flag")) == 1
    with pytest.raises(InputError, match="Use Süd"):
        found(node, machine="SÜD", verdict="flag")
