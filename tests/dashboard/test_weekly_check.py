from datetime import timedelta

import pytest
from playwright.sync_api import expect
from pydicom import uid
from pypdf import PdfReader

from isowatch_services.core.review import acknowledgements
from isowatch_services.core.review.course_summary import today
from tests.support.browser import accessibility_faults, browsing
from tests.support.course_rows import CourseRows, current_check, weight_loss
from tests.support.nodes import receive
from tests.support.scans import dicom_object


@pytest.fixture
def backend():
    return "sqlite"


def test_the_weekly_check(node, page):
    day = today(node.settings.time_zone)
    course = CourseRows(node, "P1", "Müller^Jörg")
    for ago in (6, 5, 4, 3):
        course.treat(day - timedelta(ago), details={"trend": {"outline_mm": ago - 12}})
    flagged = course.treat(day - timedelta(2), anatomy=weight_loss())
    with node.database.write() as db:
        flag = current_check(db, flagged, "anatomy")
        acknowledgements.acknowledge(db, flag, "chief", reason="Known.", bound=13, expires_on=day)
    receive(node, [dicom_object(uid.RTPlanStorage, "P2")])

    with browsing(node, page) as url:
        page.get_by_role("link", name="Chart reviews").click()
        expect(page.get_by_role("row", name="Müller")).to_contain_text("Five fractions")
        assert accessibility_faults(page) == []
        page.get_by_role("link", name="Review P1").click()
        assert page.get_by_alt_text("Change of outline").evaluate("i => i.decode().then(() => 1)")

        course.treat(day - timedelta(1), anatomy=weight_loss(14))  # while the page is open
        page.get_by_label("Comment").fill("The dietitian knows.")
        page.get_by_role("button", name="Sign as physicist").click()
        expect(page.get_by_role("alert")).to_contain_text("Nothing was signed")
        expect(page.get_by_role("row", name="Fraction 6")).to_contain_text("has worsened")
        assert accessibility_faults(page) == []
        page.get_by_role("button", name="Sign as physicist").click()

        expect(page.get_by_role("status")).to_have_text("The chart review is signed.")
        assert accessibility_faults(page) == []
        with page.expect_download() as download:
            page.get_by_role("link", name="PDF").click()
        assert "The dietitian knows." in PdfReader(download.value.path()).pages[0].extract_text()
        page.get_by_role("link", name="Chart reviews").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("Chart reviews: none due")

        for path in ("/patients", "/patients/2/correct?id=P1"):
            page.goto(url + path)
            assert accessibility_faults(page) == []
