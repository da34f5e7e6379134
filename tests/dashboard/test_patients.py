import re
from datetime import timedelta
from io import BytesIO

import pytest
from PIL import Image
from pydicom import uid

from isowatch_services.core.charting import reassignment
from isowatch_services.core.review import acknowledgements
from isowatch_services.core.review.course_summary import today
from isowatch_services.core.tables import AuditEvent, Fraction, Series
from tests.support.course_rows import MONDAY, CourseRows, current_check, weight_loss
from tests.support.nodes import receive, rows
from tests.support.scans import dicom_object

both_databases = pytest.mark.parametrize("backend", ["sqlite", "postgresql"])


@pytest.fixture
def backend():
    return "sqlite"


def linked_charts(page):
    return [int(number) for number in re.findall(r'href="/patients/(\d+)"', page.text)]


def token_on(page):
    return re.search(r'name="token" value="(\w+)"', page.text)[1]


@both_databases
def test_search_and_the_due_list(node, visitor):
    day = today(node.settings.time_zone)
    overdue = CourseRows(node, "12", "MÜLLER^Jörg")
    short = CourseRows(node, "123", "<b>Test</b>^100%", planned=3)
    fresh = CourseRows(node, "1234", "山田^太郎")
    overdue.treat(day - timedelta(9))
    short.treat(day)
    fresh.treat(day - timedelta(1))
    get = visitor("viewer").get

    for words, found in {
        "jorg, muller": [overdue],
        "12": [overdue, fresh, short],
        "山田": [fresh],
        "%": [short],
        "nobody": [],
        "": [short, fresh],
    }.items():
        page = get("/patients", query_string={"q": words})
        assert linked_charts(page) == [course.chart_id for course in found], words
        assert "<b>Test" not in page.text
    due = get("/chart-reviews?page=99")
    assert linked_charts(due) == [short.chart_id, overdue.chart_id]
    assert "2 days ago" in due.text


def test_the_patient_page_shows_the_course_and_is_audited(node, visitor):
    course = CourseRows(node)
    trend = {"shift_mm": [None, -2, 3], "outline_mm": -12, "amplitude_mm": None}
    protons = {"numbers": {"shift_mm": -1.5}}
    fraction = course.treat(0, details={"trend": trend}, anatomy=weight_loss(), range=protons)
    get = visitor("viewer").get

    page = get(f"/patients/{course.chart_id}").text

    assert f'class="badge flag" href="/fractions/{fraction}"' in page
    assert "Change of outline: last -12.0 mm." in page
    assert "Couch correction: last -2.0 mm posterior, 3.0 mm superior." in page
    assert "(deeper is positive): last -1.5 mm." in page
    assert "Breathing" not in page
    assert "Merge, or move" not in page
    assert rows(node, AuditEvent)[-1].action == "patient viewed"
    assert Image.open(BytesIO(get(f"/courses/{course.id}/trends.png").data)).width > 1000
    assert get("/patients/99").status_code == 404


def test_signing_and_a_second_reviewers_stale_page(node, visitor):
    course = CourseRows(node)
    course.treat(0)
    one, two, path = visitor("reviewer"), visitor("reviewer", "two"), f"/courses/{course.id}/review"
    token = token_on(two.get(path))

    assert visitor("viewer").post(path, token=token).status_code == 403
    assert one.post(path, token=token_on(one.get(path))).status_code == 303
    stale = two.post(path, token=token, comment="My words.")

    assert stale.status_code == 409
    assert "My words." in stale.text
    assert "/chart-reviews/1.pdf" in two.get(f"/patients/{course.chart_id}").text
    assert two.get("/chart-reviews/1.pdf").data.startswith(b"%PDF")
    assert rows(node, AuditEvent)[-1].action == "chart review exported"


def test_withdrawing_an_acknowledgement_reopens_its_flags(node, visitor):
    course, reviewer = CourseRows(node), visitor("reviewer")
    first = course.treat(0, anatomy=weight_loss())
    with node.database.write() as db:
        limits = {"bound": 15, "expires_on": MONDAY + timedelta(9)}
        flag = current_check(db, first, "anatomy")
        acknowledgements.acknowledge(db, flag, "physicist", reason="On a feeding tube.", **limits)
    course.treat(1, anatomy=weight_loss())
    assert "On a feeding tube." in reviewer.get(f"/patients/{course.chart_id}").text

    assert reviewer.post("/acknowledgements/1/withdraw", reason="").status_code == 400
    assert rows(node, Fraction)[1].review_state == "acknowledged"
    assert reviewer.post("/acknowledgements/1/withdraw", reason="Replan.").status_code == 303
    assert rows(node, Fraction)[1].review_state == "open"


@pytest.mark.parametrize("form", [{"action": "merge", "same_person": "on"}, {"action": "move"}])
def test_a_correction_shows_both_patients_and_can_be_undone(node, visitor, form):
    plan = uid.RTPlanStorage
    receive(
        node, [dicom_object(plan, "A", PatientSex="F"), dicom_object(plan, "B", PatientSex="M")]
    )
    reviewer, path = visitor("reviewer"), "/patients/1/correct?id=B"
    assert "No patient has the ID" in reviewer.get("/patients/1/correct?id=Z").text
    assert "Their sexes differ: F and M." in reviewer.get(path).text
    assert reviewer.post(path, action=form["action"], reason="Twice.").status_code == 400

    assert reviewer.post(path, series="1", reason="Twice.", **form).status_code == 303
    assert "Series are being moved" in reviewer.get("/patients/2").text
    reassignment.follow(node, 1)
    assert [s.header.patient_id for s in rows(node, Series) if not s.withdrawn_at] == ["B", "B"]

    assert reviewer.post("/corrections/1/undo").status_code == 303
    assert [s.header.patient_id for s in rows(node, Series) if not s.withdrawn_at] == ["A", "B"]
    assert reviewer.post("/corrections/1/undo").status_code == 409
