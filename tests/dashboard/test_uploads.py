from io import BytesIO

import pytest

from isowatch_services.core.tables import StoredObject
from tests.support.audit_rows import sqlite_only
from tests.support.nodes import rows

EVENTS = b"e1,x1,y1,z1,e2,x2,y2,z2,e3,x3,y3,z3\n" + b"1,0,0,0,1,0,0,0,,,,\n" * 100_000


def upload(client, events=EVENTS, **form):
    files = {"events": (BytesIO(events), "../../events.csv")} if events is not None else {}
    return client.post("/api/v1/prompt-gamma", data=files | form)


def test_an_upload_is_stored_once_under_its_patient(node, api):
    client = api("reviewer")

    first, again = (upload(client, patient_id="P1", detector="CC1") for _ in range(2))

    assert (first.status_code, again.status_code, first.json) == (202, 200, again.json)
    (stored,) = rows(node, StoredObject)
    assert (stored.header.role, stored.header.patient_id) == ("compton", "P1")
    assert stored.header.series_uid == first.json["series_uid"]


@sqlite_only
def test_a_viewer_cannot_upload(api):
    assert upload(api("viewer")).status_code == 403


@sqlite_only
@pytest.mark.parametrize(
    ("form", "cause"),
    [
        ({"events": None}, "one file `events`"),
        ({"events": b""}, "is empty"),
        ({"events": b"\xff\xfe\x00junk"}, "events"),
        ({"patient": "P1"}, "use patient_id"),
        ({"patient_id": "A\\B"}, "patient_id"),
        ({"beam": "first"}, "beam"),
    ],
)
def test_a_wrong_upload_is_refused_with_its_cause(node, api, form, cause):
    answer = upload(api("admin"), **form)

    assert (answer.status_code, rows(node, StoredObject)) == (400, [])
    assert cause in answer.json["error"]
