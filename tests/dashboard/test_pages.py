"""Missing is never green, and a sign-off binds to what was seen."""

import re
from datetime import UTC, datetime

import pytest
from sqlalchemy import update

from isowatch_services.core.tables import Delivery, Result, Review, Series
from tests.support import scans
from tests.support.audit_rows import sqlite_only
from tests.support.nodes import analysed, receive, rows, run_deliveries
from tests.support.servers import Archive


def badges(page):
    return re.findall(r'class="badge (\w+)"', page.text.partition("<tbody>")[2])


def test_only_a_whole_current_answer_shows_as_labelled_and_it_comes_last(node, visitor):
    whole, gapped, growing, single, broken = (scans.cbct(patient_id=f"P{n}") for n in range(5))
    del broken[0].PixelData
    analysed(node, whole + gapped[:9] + gapped[11:] + growing[:-1] + single[:1] + broken[:1])
    receive(node, [growing[-1], scans.cbct(patient_id="new")[0]])

    page = visitor("viewer").get("/")

    assert badges(page) == ["failed", "uncertain", "incomplete", "waiting", "waiting", "labelled"]
    assert "It has no pixel data." in page.text
    assert "slices are missing" in page.text


def test_a_stopped_service_and_an_unreachable_destination_are_shown(make_node, visitor):
    node = make_node(destinations=[Archive().destination])
    analysed(node, scans.cbct())
    run_deliveries(node)
    viewer = visitor("viewer")

    assert re.search("imaging.* services are not running", viewer.get("/").text)
    assert re.search("does not answer. Objects that wait for pacs: 2", viewer.get("/").text)
    assert viewer.get("/healthz").status_code == 503


def test_days_are_the_clinics(monkeypatch, make_node, node, visitor):
    receive(node, scans.cbct()[:1])
    with node.database.write() as db:
        db.execute(update(Series).values(received_at=datetime(2026, 3, 1, 22, tzinfo=UTC)))
    monkeypatch.setattr(node, "settings", make_node(time_zone="Australia/Sydney").settings)
    viewer = visitor("viewer")

    assert badges(viewer.get("/?day=2026-03-01")) == []
    assert badges(viewer.get("/?day=2026-03-02")) == ["waiting"]
    assert viewer.get("/?day=yesterday").status_code == 400


@pytest.mark.parametrize("path", ["/scans/9", "/scans/99999999999", "/results/9/picture.png"])
def test_what_does_not_exist_is_not_found(visitor, path):
    assert visitor("viewer").get(path).status_code == 404


@sqlite_only
@pytest.mark.parametrize("role", ["viewer", "auditor"])
def test_only_a_reviewer_signs(node, visitor, role):
    (result,) = analysed(node, scans.cbct())

    assert visitor(role).post(f"/results/{result.id}/review", region="pelvis").status_code == 403


def test_nobody_signs_a_result_that_new_data_has_overtaken(node, visitor):
    *early, late = scans.cbct()
    (seen,) = analysed(node, early)
    reviewer = visitor("reviewer")

    receive(node, [late])
    assert reviewer.post(f"/results/{seen.id}/review", region="pelvis").status_code == 409
    analysed(node, [])
    assert reviewer.post(f"/results/{seen.id}/review", region="pelvis").status_code == 409
    assert rows(node, Review) == []


def test_two_reviewers_cannot_overwrite_each_other(node, visitor):
    (result,) = analysed(node, scans.cbct())
    first, second = visitor("reviewer", "first"), visitor("reviewer", "second")
    path = f"/results/{result.id}/review"

    assert first.post(path, region="extremity").status_code == 303
    refused = second.post(path, region="pelvis")
    assert (refused.status_code, "first has reviewed" in refused.text) == (409, True)
    assert (
        second.post(path, region="pelvis", seen_review=rows(node, Review)[0].id).status_code == 303
    )
    assert [review.corrected_region for review in rows(node, Review)] == ["extremity", None]


def test_a_sign_off_outlasts_a_rerun_but_not_a_changed_verdict(node, visitor):
    *images, last = scans.cbct()
    (result,) = analysed(node, images)
    reviewer = visitor("reviewer")
    reviewer.post(f"/results/{result.id}/review", region="pelvis")

    analysed(node, [last])
    assert "by reviewer" in reviewer.get("/").text
    images[10].PixelData = b"\0\0"
    analysed(node, [images[10]])
    assert "<td>open</td>" in reviewer.get("/").text


def test_a_correction_changes_where_a_scan_is_forwarded(monkeypatch, make_node, node, visitor):
    tools = [
        Archive(r).destination | {"send": ["scan"], "regions": [r]} for r in ("pelvis", "extremity")
    ]
    monkeypatch.setattr(node, "settings", make_node(destinations=tools).settings)
    (result,) = analysed(node, scans.cbct())
    assert {delivery.destination for delivery in rows(node, Delivery)} == {"pelvis"}

    visitor("reviewer").post(f"/results/{result.id}/review", region="extremity")

    assert {delivery.destination for delivery in rows(node, Delivery)} == {"extremity"}


def test_a_flag_of_an_earlier_day_stays_on_todays_page_until_it_is_signed(node, visitor):
    (result,) = analysed(node, scans.cbct())
    flag = {
        "kind": "check",
        "check": "range",
        "verdict": "flag",
        "status": "ok",
        "reason": "Moved.",
    }
    with node.database.write() as db:
        db.execute(update(Series).values(received_at=datetime(2020, 1, 1, tzinfo=UTC)))
        db.execute(update(Result).values(kind="check", body=flag))
    reviewer = visitor("reviewer")

    assert badges(reviewer.get("/")) == ["flag"]
    reviewer.post(f"/results/{result.id}/review")
    assert badges(reviewer.get("/")) == []
