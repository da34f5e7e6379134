from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from threading import Barrier

import pytest
from pydicom import uid
from pypdf import PdfReader
from sqlalchemy import update

from isowatch.course import review_pdf
from isowatch.errors import InputError
from isowatch.formats.header import HALCYON_PLAN
from isowatch_services.core.charting.charts import request_chart
from isowatch_services.core.review.course_summary import today
from isowatch_services.core.review.reviews import OutdatedError
from isowatch_services.core.tables import AuditEvent, Delivery, FractionSeries, Job, JobState
from isowatch_services.core.tables.courses import ChartReview
from tests.support.course_rows import MONDAY, CourseRows, weight_loss
from tests.support.nodes import receive, rows, run_deliveries
from tests.support.programs import dciodvfy_errors
from tests.support.scans import dicom_object
from tests.support.servers import Archive

both_databases = pytest.mark.parametrize("backend", ["sqlite", "postgresql"])


@pytest.fixture
def backend():
    return "sqlite"


def text_of(node, review):
    pages = PdfReader(node.store.path(review.pdf_digest)).pages
    return " ".join(" ".join(page.extract_text() for page in pages).split())


def test_a_week_is_gathered_signed_and_not_gathered_again(node):
    course = CourseRows(node)
    stopped = {"beams": [{"number": 1, "name": "Arc 1", "termination": "OPERATOR"}]}
    course.treat(0, details={"overrides": ["couch vertical"], "trend": {"shift_mm": [1, 2, 3]}})
    course.treat(1, details=stopped | {"delivered_mu": 310.0})
    for day in (3, 4):
        course.treat(day)
    assert course.due() == (MONDAY + timedelta(7), "Seven days since the course began.")
    course.treat(5, anatomy=weight_loss(commissioned=False))
    assert course.due()[0] == MONDAY + timedelta(5)

    with pytest.raises(InputError, match="what is unsettled"):
        course.sign()
    review = course.sign(comment="The dietitian knows.")

    for words in (
        "5 treated of 20 planned",
        "1,910.0 delivered of 2,000.0 planned",
        "No treatment on 1 weekday between 2025-03-04 and 2025-03-06",
        "Override: couch vertical",
        "Arc 1 was ended early",
        "Fraction 5 of 2025-03-08, anatomy: The outline has shrunk",
        "Not commissioned The checks on TrueBeam 1",
        "The dietitian knows.",
    ):
        assert words in text_of(node, review)
    assert course.summary().gathered == []
    assert course.due()[0] == today(node.settings.time_zone) + timedelta(7)
    assert rows(node, AuditEvent)[-1].details["pdf_sha256"] == review.pdf_digest


def test_late_and_changed_fractions_go_into_the_next_review(node):
    course = CourseRows(node)
    first, second = course.treat(0), course.treat(2)
    course.sign()

    course.judge(first, alignment={})  # run again, with the same answer
    course.judge(second, alignment={"verdict": "flag", "reason": "12 mm off."})
    course.treat(1)

    summary = course.summary()
    assert [summary.why_again(line) for line in summary.gathered] == [
        "arrived after the last review",
        "changed since it was reviewed",
    ]


def test_nobody_signs_what_they_were_not_shown(node):
    course = CourseRows(node)
    fraction = course.treat(0)
    shown = course.summary().token
    course.judge(fraction, site={"verdict": "not_checked"})
    with pytest.raises(OutdatedError, match="changed"):
        course.sign(token=shown)

    with node.database.write() as db:
        request_chart(db, course.chart_id)
    with pytest.raises(OutdatedError, match="still running"):
        course.sign()
    assert rows(node, ChartReview) == []


@both_databases
def test_of_two_reviewers_at_once_one_signs(node, monkeypatch):
    course = CourseRows(node)
    course.treat(0)
    both_have_typeset = Barrier(2)
    monkeypatch.setattr(
        review_pdf, "write_review_pdf", lambda *_: b"%d" % both_have_typeset.wait(60)
    )

    with ThreadPoolExecutor(2) as pool:
        attempts = [pool.submit(course.sign, reviewer) for reviewer in ("one", "two")]

    assert sorted(isinstance(a.exception(), OutdatedError) for a in attempts) == [False, True]
    assert len(rows(node, ChartReview)) == 1


def test_a_course_ends_when_complete_or_when_the_reviewer_says_why(node):
    complete, stopped = CourseRows(node, planned=1), CourseRows(node, "P2")
    fraction = complete.treat(0)
    stopped.treat(0)

    with pytest.raises(InputError, match="ended early"):
        stopped.sign(ends=True)
    assert stopped.sign(ends=True, comment="Declined further treatment.").is_final
    assert complete.sign().is_final
    assert complete.due() == stopped.due() == (None, None)
    with pytest.raises(OutdatedError, match="Nothing is left"):
        complete.sign()

    complete.judge(fraction, site={"verdict": "not_checked"})
    assert "changed after the final review" in complete.due()[1]


def test_a_qa_course_never_falls_due(node):
    course = CourseRows(node, planned=1, is_clinical=False)
    course.treat(0)

    assert course.due() == (None, None)


def test_a_valid_encapsulated_pdf_reaches_those_who_ask_in_the_plans_study(make_node):
    archive, name = Archive(), "Yamada^Tarou=山田^太郎"
    other = archive.destination | {"name": "other"}
    node = make_node(destinations=[archive.destination | {"send": ["pdf"]}, other])
    course = CourseRows(node, name=name)
    fraction_id = course.treat(0)
    plan = dicom_object(HALCYON_PLAN, SpecificCharacterSet="ISO_IR 192", PatientName=name)
    [receipt] = receive(node, [plan])
    with node.database.write() as db:
        db.add(FractionSeries(fraction_id=fraction_id, series_id=receipt.series_id))
        db.execute(update(Job).values(state=JobState.DONE))

    review = course.sign()
    with archive.running([uid.EncapsulatedPDFStorage]):
        run_deliveries(node)

    [document] = archive.received
    assert (document.SOPClassUID, document.PatientName) == (uid.EncapsulatedPDFStorage, name)
    assert document.StudyInstanceUID == plan.StudyInstanceUID
    pdf = document.EncapsulatedDocument[: document.EncapsulatedDocumentLength]
    assert pdf == node.store.path(review.pdf_digest).read_bytes()
    assert [delivery.destination for delivery in rows(node, Delivery)] == ["pacs"]
    assert dciodvfy_errors(node.store.path(review.dicom_digest)) == []
