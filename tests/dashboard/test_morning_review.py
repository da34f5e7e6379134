"""A physicist's morning, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.support import scans
from tests.support.browser import accessibility_faults, browsing
from tests.support.course_rows import weight_loss
from tests.support.nodes import analysed
from tests.support.review_rows import (
    Patient,
    flag,
    give_projections,
    give_scans,
    not_checked,
    row_of,
)

PATIENCE = {"timeout": 60_000}
BRIGHT_COLUMN = """canvas => {
  const { data, width } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  let sum = 0, count = 0;
  for (let n = 0; n < data.length; n += 4) {
    if (Math.min(data[n], data[n + 1], data[n + 2]) < 240) continue;
    sum += (n / 4) % width;
    count += 1;
  }
  return sum / count / width;
}"""


@pytest.fixture
def backend():
    return "sqlite"


def test_a_morning_is_reviewed_by_keyboard(node, page):
    ids = {
        "wrong": Patient(node, "W", "<script>alert(1)</script>^Zoë").fraction(1, identity=flag()),
        "off": Patient(node, "Off").fraction(alignment=flag()),
        "thin": Patient(node, "Thin").fraction(anatomy=weight_loss()),
        "blind": Patient(node, "Blind").fraction(alignment=not_checked()),
        "pass": Patient(node, "Pass").fraction(),
    }

    def keys(on_patient, key, *typed):
        expect(page.locator("h1")).to_contain_text(on_patient, **PATIENCE)
        page.wait_for_load_state()
        page.keyboard.press(key)
        for text in typed:
            page.keyboard.type(text)
            page.keyboard.press("Enter" if text is typed[-1] else "Tab")

    with browsing(node, page):
        expect(page.get_by_role("link", name="Pass, Test")).to_be_hidden()
        assert accessibility_faults(page) == []
        ids["late"] = Patient(node, "Late").fraction()
        expect(page.get_by_role("link", name="Late, Test")).to_be_visible(**PATIENCE)

        keys("Today", "n")
        keys("<script>", "n")
        keys("Off", "p")
        keys("<script>", "e", "oncologist", "Is this the patient?")
        keys("Off", "a", "Within the margin, says the plan.")
        expect(page.locator("h1")).to_contain_text("Thin", **PATIENCE)
        assert accessibility_faults(page) == []
        keys("Thin", "k", "Seen by the dietitian.")
        keys("Blind", "a", "")
        page.get_by_role("button", name="Accept 2 passes together").click()

        expect(page.get_by_text("Passes accepted: 2")).to_be_visible(**PATIENCE)
        expect(page.get_by_role("heading", name="No open flags")).to_be_visible()
        expect(page.locator("#escalated")).to_contain_text("to oncologist")

    assert {name: row_of(node, id_).review_state for name, id_ in ids.items()} == {
        "wrong": "escalated",
        "off": "accepted",
        "thin": "acknowledged",
        "blind": "accepted",
        "pass": "accepted_together",
        "late": "accepted_together",
    }


def test_the_viewer_and_the_cine_follow_their_controls(node, page):
    patient = Patient(node, "P1")
    fraction_id = patient.fraction(alignment=flag())
    give_scans(node, fraction_id, "P1")
    give_projections(node, fraction_id, "P1")
    axial = page.locator("[data-plane=axial]")

    with browsing(node, page) as url:
        page.goto(f"{url}/fractions/{fraction_id}")
        expect(axial).to_contain_text("isocentre · applied match", **PATIENCE)
        expect(page.locator(".legend")).to_contain_text("PTV <b>")
        page.keyboard.press("b")
        applied = axial.locator("canvas").evaluate(BRIGHT_COLUMN)
        page.keyboard.press("m")
        expect(axial).to_contain_text("our match", **PATIENCE)
        ours = axial.locator("canvas").evaluate(BRIGHT_COLUMN)
        page.keyboard.press("b")
        assert (
            applied - 0.05
            > ours
            == pytest.approx(axial.locator("canvas").evaluate(BRIGHT_COLUMN), abs=0.01)
        )

        axial.hover()
        page.mouse.wheel(0, -100)
        expect(axial).to_contain_text("4.0 mm S", **PATIENCE)
        axial.locator("canvas").click(position={"x": 20, "y": 200})
        expect(page.locator("[data-plane=sagittal]")).to_contain_text("mm R", **PATIENCE)

        page.get_by_role("button", name="Play").scroll_into_view_if_needed()
        expect(page.locator(".caption")).to_contain_text("Frame 0", **PATIENCE)
        start = page.locator(".trace i").bounding_box()["x"]
        page.get_by_role("button", name="Play").click()
        expect(page.locator(".caption")).to_contain_text("Frame 4 of 0–4 · 90°", **PATIENCE)
        assert page.locator(".trace i").bounding_box()["x"] > start + 200
        expect(page.locator("h1")).to_be_in_viewport()
        assert accessibility_faults(page) == []

        patient.judge(fraction_id, site=flag())
        expect(page.get_by_text("has changed since the page")).to_be_visible(**PATIENCE)


def test_the_other_pages_have_no_serious_fault_and_the_theme_is_kept(node, page):
    with browsing(node, page) as url:
        assert accessibility_faults(page) == []
        analysed(node, scans.cbct())
        for path in ("/scans/1", "/fractions/7", "/login"):
            page.goto(url + path)
            assert accessibility_faults(page) == []

        page.get_by_role("button", name="Dark").click()
        page.reload()
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")
