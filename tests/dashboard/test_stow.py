from io import BytesIO

import pytest
from pydicom import Dataset

from isowatch_services.core.tables import Job, Series, StoredObject, now
from tests.support import scans
from tests.support.nodes import rows

PATH = "/api/v1/dicomweb/studies"
TYPE = 'multipart/related; type="application/dicom"; boundary="cut"'


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture(scope="module")
def images():
    return scans.cbct()


def encoded(dataset):
    file = BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def body_of(*parts):
    heading = b"--cut\r\nContent-Type: application/dicom\r\n\r\n"
    return b"".join(heading + part + b"\r\n" for part in parts) + b"--cut--"


def test_a_scan_is_stored_byte_for_byte_and_its_analysis_starts(node, api, images):
    parts = list(map(encoded, images))

    answer = api("reviewer").post(PATH, data=body_of(*parts), content_type=TYPE)

    assert (answer.status_code, answer.mimetype) == (200, "application/dicom+json")
    stored = Dataset.from_json(answer.text).ReferencedSOPSequence
    assert [item.ReferencedSOPInstanceUID for item in stored] == [i.SOPInstanceUID for i in images]
    assert [node.store.path(o.digest).read_bytes() for o in rows(node, StoredObject)] == parts
    assert rows(node, Job, Job.task == "region")[0].due_at < now()
    assert not rows(node, Series)[0].unfinished


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [
        ("multipart/related;type=application/dicom;boundary=cut", b"\r\n", b"\r\n"),
        (
            'Multipart/Related; Boundary=cut; Type="Application/DICOM"',
            b"A preamble\r\n",
            b"\r\nEnd",
        ),
    ],
)
def test_a_request_is_read_as_clients_write_it(api, images, kind, before, after):
    body = before + body_of(encoded(images[0])) + after

    assert api("reviewer").post(PATH, data=body, content_type=kind).status_code == 200


def test_a_part_that_fails_is_reported_and_leaves_the_scan_unfinished(node, api, images):
    body = body_of(encoded(images[0]), b"not DICOM")

    answer = api("reviewer").post(PATH, data=body, content_type=TYPE)

    assert answer.status_code == 202
    assert Dataset.from_json(answer.text).OtherFailuresSequence[0].FailureReason == 0xC000
    assert rows(node, Series)[0].unfinished


def test_an_object_of_another_study_is_refused(node, api, images):
    client, body = api("reviewer"), body_of(encoded(images[0]))

    answer = client.post(f"{PATH}/1.2.3", data=body, content_type=TYPE)

    (failed,) = Dataset.from_json(answer.text).FailedSOPSequence
    assert (answer.status_code, failed.FailureReason, rows(node, Series)) == (409, 0xA900, [])
    own = f"{PATH}/{images[0].StudyInstanceUID}"
    assert client.post(own, data=body, content_type=TYPE).status_code == 200


@pytest.mark.parametrize(
    ("kind", "end", "settings", "status"),
    [
        ("application/dicom", None, {}, 415),
        (TYPE.replace("dicom", "dicom+json"), None, {}, 415),
        ("multipart/related", None, {}, 400),
        (TYPE.replace("cut", "other"), None, {}, 400),
        (TYPE, -100, {}, 400),
        (TYPE, None, {"dashboard": {"max_upload_mb": 1}}, 413),
        (TYPE, None, {"min_free_mb": 2**40}, 503),
    ],
)
def test_a_request_that_is_refused_stores_nothing(
    make_node, api, images, kind, end, settings, status
):
    client, node = api("reviewer"), make_node(**settings)
    client.application.extensions["node"] = node
    body = body_of(encoded(images[0]), bytes(2**20))[:end]

    answer = client.post(PATH, data=body, content_type=kind)

    assert (answer.status_code, list(answer.json)) == (status, ["error"])
    assert rows(node, StoredObject) == list(node.store.incoming.iterdir()) == []
