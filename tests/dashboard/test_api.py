import re
from datetime import timedelta

import jsonschema
import pytest
from openapi_spec_validator import validate
from sqlalchemy import event
from sqlalchemy.exc import OperationalError

from isowatch.geometry.anatomy import Region
from tests.support import scans
from tests.support.audit_rows import Audited, sqlite_only
from tests.support.course_rows import MONDAY
from tests.support.nodes import analysed, receive
from tests.support.review_rows import flag


def test_results_are_filtered_by_exact_patient_and_kind(node, api):
    analysed(node, scans.cbct(patient_id="A%") + scans.cbct(Region.HEAD_NECK, patient_id="AB"))
    client = api()

    def regions(**query):
        answer = client.get("/api/v1/results", query_string=query)
        return [result["region"] for result in answer.json["results"]]

    assert regions() == ["head_neck", "pelvis"]
    assert regions(patient_id="A%", kind="region") == ["pelvis"]
    assert regions(patient_id="A") == regions(patient_id="") == regions(kind="pgt") == []


def test_superseded_results_come_only_when_asked_for_and_page_by_page(node, api):
    images = scans.cbct()
    for batch in (images[:-3], images[-3:-2], images[-2:-1]):
        analysed(node, batch)
    receive(node, images[-1:])
    client = api()

    (current,) = client.get("/api/v1/results").json["results"]
    first_page = client.get("/api/v1/results?superseded=true&limit=2").json
    second_page = client.get(first_page["next"]).json

    assert (current["id"], current["supersedes"], current["rerun_pending"]) == (3, 2, True)
    assert [result["id"] for result in first_page["results"] + second_page["results"]] == [3, 2, 1]
    assert second_page["next"] is None


@sqlite_only
@pytest.mark.parametrize(
    "query", ["patientid=P1", "limit=0", "before=99999999999", "kind=%00", "kind=a&kind=b"]
)
def test_a_wrong_parameter_is_refused_by_name(api, query):
    answer = api().get(f"/api/v1/results?{query}")

    assert answer.status_code == 400
    assert query.partition("=")[0] in answer.json["error"]


@sqlite_only
@pytest.mark.parametrize("header", [None, "Bearer", "Bearer iw_guess", "Basic YTpi"])
def test_neither_a_cookie_nor_a_wrong_token_opens_the_api(visitor, header):
    answer = visitor("admin").get("/api/v1/results", headers={"Authorization": header or ""})

    assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")


def test_fractions_are_filtered_and_each_leads_to_its_checks(node, api):
    course = Audited(node)
    flagged = course.treat(0, site=flag())
    course.review(flagged, "site", decision="escalated", owner="bob")
    passed = Audited(node, "P2", "TB2").treat(1)
    client = api()

    def ids(**query):
        return [
            f["id"] for f in client.get("/api/v1/fractions", query_string=query).json["fractions"]
        ]

    assert ids(patient_id="P1") == ids(verdict="flag") == ids(until="2025-03-03") == [flagged]
    assert ids(machine="tb2") == [passed]
    whole = client.get(f"/api/v1/fractions/{flagged}").json
    (site,) = (result for result in whole["results"] if result["check"] == "site")
    assert (whole["verdict"], whole["pending"], len(whole["results"])) == ("flag", False, 8)
    assert (site["review"]["decision"], site["fraction"]) == ("escalated", flagged)
    assert len(client.get("/api/v1/results?patient_id=P1&kind=check").json["results"]) == 8


@pytest.mark.parametrize("path", ["results", "fractions", "audit/results", "audit/events"])
@sqlite_only
def test_following_next_gives_each_row_once(node, api, path):
    course, client = Audited(node), api("auditor")
    for day in (2, 0, 1):
        course.treat(day)
    name, url, paged = path.rpartition("/")[2], f"/api/v1/{path}?limit=2", []
    whole = [row["id"] for row in client.get(f"/api/v1/{path}").json[name]]

    while url:
        page = client.get(url).json
        url, paged = page["next"], paged + [row["id"] for row in page[name]]

    assert len(whole) >= 2
    assert paged[-len(whole) :] == whole
    assert len(set(paged)) == len(paged)


@sqlite_only
def test_the_description_is_valid_complete_and_true_of_the_answers(node, api):
    course, client = Audited(node), api("admin")
    course.review(course.treat(0, site=flag()), "site")
    analysed(node, scans.cbct())
    description = client.get("/api/v1/openapi.json").json
    rules = (r.rule for r in client.application.url_map.iter_rules() if "/api/" in r.rule)

    validate(description)
    assert set(description["paths"]) == {re.sub(r"<(.*?:)?(\w+)>", r"{\2}", r) for r in rules}
    assert "patient_id" in str(description["paths"]["/api/v1/audit/results"]["get"]["parameters"])
    for path in (
        "results",
        "fractions",
        "fractions/{fraction_id}",
        "audit/results",
        "audit/figures",
        "audit/events",
    ):
        promised = description["paths"][f"/api/v1/{path}"]["get"]["responses"]["200"]
        schema = promised["content"]["application/json"]["schema"] | {
            "components": description["components"]
        }
        jsonschema.validate(client.get(f"/api/v1/{path.format(fraction_id=1)}").json, schema)


@sqlite_only
def test_every_error_has_one_form(api, monkeypatch):
    client = api("reviewer")
    monkeypatch.delattr("isowatch_services.dashboard.api._results")
    answers = [
        client.post("/api/v1/holds", data="no JSON"),
        client.get("/api/v1/audit/events"),
        client.get("/api/v1/fractions/9"),
        client.get("/api/v1/nothing"),
        client.delete("/api/v1/results"),
        client.get("/api/v1/results"),
    ]

    assert [answer.status_code for answer in answers] == [400, 403, 404, 404, 405, 500]
    assert all(list(answer.json) == ["error"] for answer in answers)


@sqlite_only
def test_a_hold_is_placed_exported_and_released(node, api):
    course, client = Audited(node), api("auditor")
    course.treat(0)

    placed = client.post("/api/v1/holds", json={"course": course.id, "reason": "Incident 17"})
    export = client.get("/api/v1/holds/1/export.zip")
    client.post("/api/v1/holds/1/release", json={"reason": "Closed."})

    assert (placed.status_code, placed.json["patient_id"]) == (201, "P1")
    assert ("Content-Length" not in export.headers, export.data[:2]) == (True, b"PK")
    assert client.get("/api/v1/holds").json["holds"][0]["released_by"] == "script-auditor"


@sqlite_only
@pytest.mark.parametrize("path", ["/api/v1/fractions", "/api/v1/results", "/patients/1"])
def test_more_rows_take_no_more_queries(node, api, visitor, path):
    course, client = Audited(node), api() if "api" in path else visitor("viewer")
    statements = []
    event.listen(node.database.engine, "before_cursor_execute", lambda *_: statements.append(1))

    def queries_after(days):
        for day in days:
            course.judge(course.treat(day, site=flag()), site=flag(value=9.9))
            Audited(node, f"Q{day}").treat(day)
        statements.clear()
        assert client.get(path).status_code == 200
        return len(statements)

    assert queries_after([0]) == queries_after([1, 2, 3])


@sqlite_only
def test_a_database_that_is_away_is_said_to_be(monkeypatch, node, api, visitor):
    client, viewer = api(), visitor("viewer")

    def refuse():
        raise OperationalError("SELECT", None, ConnectionRefusedError())

    monkeypatch.setattr(node.database, "read", refuse)

    answer, page = client.get("/api/v1/results"), viewer.get("/")
    assert (answer.status_code, page.status_code) == (503, 503)
    assert answer.json["error"] == page.text


def test_fractions_up_to_a_day_come_by_day_and_each_once(node, api):
    course, client = Audited(node), api()
    for day in (2, 0, 9, 1, 1):
        course.treat(day)

    listed, path = [], f"/api/v1/fractions?until={MONDAY + timedelta(2)}&limit=1"
    while path:
        page = client.get(path).json
        listed, path = listed + [fraction["id"] for fraction in page["fractions"]], page["next"]

    assert listed == [1, 5, 4, 2]
