"""The day's list: what comes first, what is never green, and accepting the passes together."""

import re
from datetime import timedelta

import pytest
from sqlalchemy import update

from isowatch_services.core.charting.charts import request_chart
from isowatch_services.core.tables import Commissioning, Job, JobState, Review, now
from isowatch_services.dashboard import worklist
from tests.support.nodes import rows
from tests.support.review_rows import Patient, change, flag, not_checked, row_of

on_both_databases = pytest.mark.parametrize("backend", ["sqlite", "postgresql"])


@pytest.fixture
def backend():
    return "sqlite"


def listed(page):
    """Each section's (verdict, patient)."""
    sections = re.findall(r'<section id="(\w+)"(.*?)</section>', page.text, re.S)
    row = r'<tr><td><span class="badge (\w+)">.*?<bdi>(\w+)'
    return {name: found for name, text in sections if (found := re.findall(row, text, re.S))}


def passes_of(page):
    return re.search(r'name="listed" value="([^"]*)"', page.text)[1]


@on_both_databases
def test_open_flags_of_every_day_come_first_by_severity_and_passes_last(node, visitor):
    Patient(node, "Pass").fraction()
    Patient(node, "Thin").fraction(anatomy=flag("The outline has shrunk."))
    Patient(node, "Blind").fraction(alignment=not_checked())
    Patient(node, "Crash").fraction(site=not_checked("It ran out of memory.", status="failed"))
    Patient(node, "Off").fraction(alignment=flag(), shift=flag(), motion=not_checked())
    Patient(node, "Other").fraction(40, identity=flag("It is another patient."))
    Patient(node, "OldPass").fraction(1)
    Patient(node, "OldBlind").fraction(30, alignment=not_checked())
    Patient(node, "Gone").fraction(alignment=flag(), withdrawn_at=now())

    page = visitor("viewer").get("/")

    assert list(listed(page).items()) == [
        ("flags", [("flag", "Other"), ("flag", "Off"), ("flag", "Thin")]),
        ("unchecked", [("failed", "Crash"), ("not_checked", "OldBlind"), ("not_checked", "Blind")]),
        ("passes", [("pass", "Pass")]),
    ]
    assert "It is 9 mm off.<small>Also flagged: shift. Not checked: motion." in page.text
    assert re.search(r"Passes still to accept:\s*<a [^>]*>[\w ]*</a> \(1\)", page.text)
    assert "Accept" not in page.text


def test_open_work_leaves_nothing_green_and_hides_no_flag(node, visitor):
    for patient, checks in ((Patient(node, "Pass"), {}), (Patient(node, "Off"), {"site": flag()})):
        patient.fraction(**checks)
        with node.database.write() as db:
            request_chart(db, patient.chart_id)
    Patient(node, "New").fraction(verdict=None, reason="")
    with node.database.write() as db:
        db.execute(update(Job).values(error="The disk is away."))

    page = visitor("reviewer").get("/")

    assert listed(page) == {
        "flags": [("flag", "Off")],
        "pending": [("pending", "Pass"), ("pending", "New")],
    }
    assert "The checks of 2 patient(s) could not be run" in page.text


def test_a_pass_does_not_stand_while_the_patients_newest_data_cannot_be_checked(node, visitor):
    patient, reviewer = Patient(node, "P"), visitor("reviewer")
    patient.fraction()
    shown = passes_of(reviewer.get("/"))
    with node.database.write() as db:
        request_chart(db, patient.chart_id)
        db.execute(update(Job).values(state=JobState.SET_ASIDE, error="It ran out of memory."))

    reviewer.post("/passes", listed=shown)

    assert listed(reviewer.get("/")) == {"unchecked": [("failed", "P")]}
    assert rows(node, Review) == []
    assert "It ran out of memory." in reviewer.get("/fractions/1").text


@on_both_databases
def test_filters_narrow_the_list(node, visitor):
    Patient(node, "A").fraction(machine="One & Co", region="pelvis", shift=flag())
    Patient(node, "B").fraction(machine="Two", region="head_neck", site=not_checked())
    Patient(node, "C").fraction(machine="Two", region="pelvis", review_state="accepted")
    Patient(node, "D").fraction(1, machine="Two")
    viewer = visitor("viewer")

    def names(**query):
        sections = listed(viewer.get("/", query_string=query)).values()
        return "".join(sorted(name for section in sections for _, name in section))

    assert names() == names(machine="", day="") == "ABC"
    assert names(machine="One & Co") == "A"
    assert names(region="Pelvis") == "AC"
    assert names(check="site") == "B"
    assert names(review="open", machine="Two") == "B"
    assert names(day=row_of(node, 4).day) == "D"
    for wrong in ("check=alinement", "day=9999-12-31", "review=%00"):
        assert viewer.get(f"/?{wrong}").status_code == 400


@on_both_databases
def test_each_machine_reconciles_without_its_qa_and_says_when_it_was_heard(node, visitor):
    Patient(node, "A").fraction(machine="One")
    Patient(node, "B").fraction(machine="One", is_imaged=False, is_checked=False)
    Patient(node, "C").fraction(machine="One", is_treated=False)
    Patient(node, "Phantom").fraction(machine="One", is_clinical=False, identity=flag())
    quiet = Patient(node, "D").fraction(3, machine="Two")
    Patient(node, "Silence").fraction(machine="Two", chart_id=None, is_treated=False, site=flag())
    with node.database.write() as db:
        db.add(Commissioning(machine="Two", physicist="p", note="", is_commissioned=True))
    viewer = visitor("viewer")

    page = viewer.get("/")

    one, two = (re.sub(r"<.*?>", "", card) for card in re.findall(r"(?s)<li .*?</li>", page.text))
    assert "2 treated · 2 imaged · 2 checked" in one
    assert "1 treated but not checked" in one
    assert ("not commissioned" in one, "not commissioned" in two) == (True, False)
    assert f"{row_of(node, quiet).day} at 12:00" in two
    assert "The machine</a>" in page.text
    assert "Phantom" not in page.text
    assert ">1 QA</a>" in page.text
    assert listed(viewer.get("/?qa=1")) == {"flags": [("flag", "Phantom")]}


def test_a_long_backlog_lists_its_worst_and_says_that_there_is_more(monkeypatch, node, visitor):
    monkeypatch.setattr(worklist, "MOST_EARLIER", 1)
    Patient(node, "Worst").fraction(9, identity=flag())
    Patient(node, "Mild").fraction(1, anatomy=flag())

    page = visitor("viewer").get("/")

    assert listed(page) == {"flags": [("flag", "Worst")]}
    assert "Earlier days have more that is open" in page.text


@on_both_databases
def test_only_the_passes_that_were_listed_and_have_not_changed_are_accepted(node, visitor):
    patients = {name: Patient(node, name) for name in ("Kept", "Rerun", "Flagged", "Busy", "Blind")}
    ids = {name: patient.fraction() for name, patient in patients.items()}
    reviewer = visitor("reviewer")
    shown = passes_of(reviewer.get("/"))
    patients["Rerun"].judge(ids["Rerun"], shift={})
    patients["Flagged"].judge(ids["Flagged"], shift=flag())
    change(node, ids["Blind"], verdict="not_checked", severity=10)
    with node.database.write() as db:
        request_chart(db, patients["Busy"].chart_id, now() + timedelta(hours=1))
    ids["Late"] = Patient(node, "Late").fraction()

    assert reviewer.post("/passes", listed=shown).status_code == 303

    states = {name: row_of(node, id_).review_state for name, id_ in ids.items()}
    assert states == dict.fromkeys(ids, "open") | {"Kept": "accepted_together"}
    assert [review.viewed for review in rows(node, Review)] == [False] * 8
    assert "changed after the list was shown: 4" in reviewer.get("/").text
    with node.database.write() as db:
        db.execute(update(Job).values(state=JobState.DONE))
    visitor("reviewer", "second").post("/passes", listed=shown)
    assert [review.reviewer for review in rows(node, Review)] == ["reviewer"] * 8 + ["second"] * 8


def test_a_garbled_list_of_passes_is_refused(visitor):
    reviewer = visitor("reviewer")

    for garbled in ("7", "x:y", "99999999999999999999:abc"):
        assert reviewer.post("/passes", listed=garbled).status_code == 400
