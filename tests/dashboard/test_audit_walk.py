import csv
import zipfile

from playwright.sync_api import expect

from isowatch_services.core.tables import now
from tests.support.audit_rows import Audited, labelled, sqlite_only
from tests.support.browser import accessibility_faults, browsing
from tests.support.review_rows import flag


@sqlite_only
def test_an_auditor_finds_a_machines_flags_exports_them_and_holds_the_course(node, page):
    course, today = Audited(node, "=P1<b>"), now().date()
    course.review(course.treat(today, site=flag()), "site", comment="@wrong <i>side</i>")
    Audited(node, "P2", "TB2").treat(today, site=flag())
    labelled(node, today, 3)

    def download(name):
        with page.expect_download() as coming:
            page.get_by_role("link", name=name).click()
        return coming.value.path()

    with browsing(node, page, "auditor", "qa") as url:
        page.get_by_role("link", name="Audit", exact=True).click()
        page.get_by_label("Machine").select_option("TB1")
        page.get_by_label("Verdict").select_option("flag")
        page.get_by_role("button", name="Search").click()
        expect(page.locator("tbody tr")).to_have_count(1)
        expect(page.locator("tbody")).to_contain_text("@wrong <i>side</i>")
        assert accessibility_faults(page) == []
        (row,) = csv.DictReader(download("CSV").read_text("utf-8-sig").splitlines())
        assert (row["patient_id"], row["reviewer"]) == ("'=P1<b>", "ann")

        page.get_by_role("link", name="Rates and drift").click()
        expect(page.get_by_role("row", name="TB1").first).to_contain_text("1.0 h")
        page.wait_for_load_state()
        assert page.locator("img.plot").evaluate("image => image.naturalWidth") > 0
        assert accessibility_faults(page) == []

        page.get_by_role("link", name="Incident holds").click()
        page.get_by_label("Patient ID").fill("=P1<b>")
        page.get_by_role("button", name="Find their courses").click()
        page.get_by_role("link", name="Larynx").click()
        page.get_by_label("Reason").fill("Incident 17")
        page.get_by_role("button", name="Place the hold").click()
        assert "as-held.json" in zipfile.ZipFile(download("Zip of hold 1")).namelist()
        assert accessibility_faults(page) == []

        page.goto(f"{url}/audit/trail?actor=qa")
        for action in ("audit queried", "results exported", "hold placed", "hold exported"):
            expect(page.locator("tbody")).to_contain_text(action)
        assert accessibility_faults(page) == []
        page.get_by_role("link", name="hold placed").click()
        expect(page.locator("tbody tr")).to_have_count(1)

        page.goto(f"{url}/system")
        assert accessibility_faults(page) == []
