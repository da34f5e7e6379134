import copy

import pytest
from pydicom import uid

from isowatch.geometry.anatomy import Region
from isowatch_services.core.intake import mark_transfer
from isowatch_services.core.tables import Delivery, Job, JobState, now
from tests.support import scans
from tests.support.nodes import analysed, receive, rows, run_analyses, run_deliveries
from tests.support.servers import Archive

SR, SEG, CT = uid.ComprehensiveSRStorage, uid.SegmentationStorage, uid.CTImageStorage


@pytest.fixture
def archive():
    return Archive()


def classes(archive):
    return [dataset.SOPClassUID for dataset in archive.received]


def test_results_wait_with_growing_pauses_while_the_destination_is_down(make_node, archive):
    node = make_node(destinations=[archive.destination])
    analysed(node, scans.cbct())
    pauses = []
    for _ in range(node.settings.work.attempts + 2):
        run_deliveries(node)
        (job,) = rows(node, Job, Job.queue == "exchange")
        pauses.append(job.due_at - now())

    assert pauses[0] < pauses[2] < pauses[4]
    assert "does not answer" in job.error
    with archive.running([SR, SEG]):
        run_deliveries(node)
        run_deliveries(node)
    assert classes(archive) == [SR, SEG]
    assert {job.state for job in rows(node, Job, Job.queue == "exchange")} == {JobState.DONE}


@pytest.mark.parametrize("status", [0xA700, 0xC000])
def test_a_retry_sends_the_same_object_again(make_node, archive, status):
    node = make_node(destinations=[archive.destination | {"send": ["sr"]}])
    analysed(node, scans.cbct())

    with archive.running([SR]):
        archive.status = status
        run_deliveries(node)
        assert f"{status:04X}" in rows(node, Delivery)[0].error
        archive.status = 0xB000
        run_deliveries(node)

    first, second = archive.received
    assert first == second
    assert rows(node, Delivery)[0].sent_at


@pytest.mark.parametrize("accepted", [[SR], [CT]])
def test_a_refused_class_is_named_and_holds_up_nothing_else(make_node, archive, accepted):
    node = make_node(destinations=[archive.destination])
    analysed(node, scans.cbct() + scans.cbct(patient_id="P2"))

    with archive.running(accepted):
        run_deliveries(node)

    assert classes(archive) == [SR, SR] * (SR in accepted)
    errors = {delivery.error for delivery in rows(node, Delivery, Delivery.document == "seg")}
    assert errors == {"It does not accept Segmentation Storage."}


def test_an_old_archive_gets_a_capture_in_implicit_vr(make_node, archive):
    node = make_node(destinations=[archive.destination | {"send": ["capture"]}])
    analysed(node, scans.cbct(patient_name="Müller^Zoë"))

    with archive.running([uid.SecondaryCaptureImageStorage], [uid.ImplicitVRLittleEndian]):
        run_deliveries(node)

    (capture,) = archive.received
    assert capture.PatientName == "Müller^Zoë"
    assert capture.pixel_array.std() > 0


def pelvis_tool(make_node, archive, send="scan"):
    return make_node(destinations=[archive.destination | {"send": [send], "regions": ["pelvis"]}])


def test_a_pelvis_tool_gets_whole_pelvis_scans_and_nothing_else(make_node, archive):
    node = pelvis_tool(make_node, archive)
    pelvis, with_gap = scans.cbct(), scans.cbct(patient_id="GAP")
    packed = copy.deepcopy(pelvis)
    for image in packed:
        image.compress(uid.RLELossless, generate_instance_uid=False)
    analysed(node, packed + scans.cbct(Region.HEAD_NECK) + with_gap[:10] + with_gap[12:])

    with archive.running([CT, SR], [uid.ImplicitVRLittleEndian]):
        run_deliveries(node)

    assert {i.SOPInstanceUID: i.PixelData for i in archive.received} == {
        i.SOPInstanceUID: i.PixelData for i in pelvis
    }


def test_a_scan_is_not_forwarded_on_a_label_that_later_slices_overturn(make_node, archive):
    node = pelvis_tool(make_node, archive)
    images, head = scans.cbct(), scans.cbct(Region.HEAD_NECK)
    analysed(node, images)
    for image, original in zip(head, images, strict=False):
        image.SeriesInstanceUID = original.SeriesInstanceUID
        image.SOPInstanceUID = original.SOPInstanceUID
    receive(node, head[: len(images)])

    with archive.running([CT]):
        run_deliveries(node)
        run_analyses(node)
        run_deliveries(node)

    assert archive.received == rows(node, Delivery) == []


def test_a_destination_hears_when_its_report_is_superseded(make_node, archive):
    node = pelvis_tool(make_node, archive, "sr")
    images = scans.cbct()
    analysed(node, images)
    for image in images:
        image.PixelData = bytes(len(image.PixelData))
    analysed(node, images)

    with archive.running([SR]):
        run_deliveries(node)

    assert [report.SeriesDescription for report in archive.received] == [
        "isowatch region: pelvis",
        "isowatch region: uncertain",
    ]


def test_a_scan_is_held_while_its_transfer_is_unfinished(make_node, archive):
    node = pelvis_tool(make_node, archive)
    (result,) = analysed(node, scans.cbct())

    with archive.running([CT]):
        mark_transfer(node, [result.series_id], unfinished=True)
        run_deliveries(node)
        assert archive.received == []
        mark_transfer(node, [result.series_id], unfinished=False)
        run_deliveries(node)

    assert len(archive.received) == result.body["slices"]


@pytest.mark.parametrize("backend", ["sqlite"])
@pytest.mark.parametrize("kept", [slice(0), slice(-2)])
def test_a_damaged_report_is_not_sent_and_holds_up_nothing(make_node, archive, kept):
    node = make_node(destinations=[archive.destination])
    analysed(node, scans.cbct())
    report = node.store.path(rows(node, Delivery)[0].digest)
    report.write_bytes(report.read_bytes()[kept])

    with archive.running([SR, SEG]):
        run_deliveries(node)

    assert classes(archive) == [SEG]
    assert "damaged" in rows(node, Delivery)[0].error
