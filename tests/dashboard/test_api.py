import pytest

from isowatch.geometry.anatomy import Region
from tests.support import scans
from tests.support.nodes import analysed, receive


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


@pytest.mark.parametrize("query", ["patientid=P1", "limit=0", "before=99999999999", "kind=%00"])
def test_a_wrong_parameter_is_refused_by_name(api, query):
    answer = api().get(f"/api/v1/results?{query}")

    assert answer.status_code == 400
    assert query.partition("=")[0] in answer.json["error"]


@pytest.mark.parametrize("header", [None, "Bearer", "Bearer iw_guess", "Basic YTpi"])
def test_neither_a_cookie_nor_a_wrong_token_opens_the_api(visitor, header):
    answer = visitor("admin").get("/api/v1/results", headers={"Authorization": header or ""})

    assert (answer.status_code, answer.headers["WWW-Authenticate"]) == (401, "Bearer")
