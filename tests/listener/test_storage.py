"""The listener, in a process of its own, as senders see it."""

import copy
import time
from contextlib import contextmanager

import numpy as np
import pytest
from pydicom import uid
from pynetdicom import AE

from isowatch.formats.ct_slices import read_slices
from isowatch.formats.dicom import content_digest
from isowatch.formats.header import HALCYON_PLAN, ROLE_BY_CLASS
from isowatch_services.core.node import open_existing_node
from isowatch_services.core.tables import Job, Series, StoredObject
from tests.support import scans
from tests.support.nodes import rows
from tests.support.programs import ISOWATCH, free_ports, program, run, storescu, wait_until
from tests.support.servers import process, write_config


@contextmanager
def listener(folder, callers=(), **settings):
    (port,) = free_ports(1)
    address = {"port": port, "callers": list(callers)}
    config = write_config(folder, listener=address, work={"quiet_s": 3600}, **settings)
    with process(*ISOWATCH, "serve", "listener", "--config", config, port=port):
        yield open_existing_node(config)


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with listener(tmp_path_factory.mktemp("listener")) as node:
        yield node


def send(node, datasets, ending="release", before_ending=lambda: None):
    entity = AE("LINAC")
    for kind in {(d.SOPClassUID, d.file_meta.TransferSyntaxUID) for d in datasets}:
        entity.add_requested_context(*kind)
    association = entity.associate("127.0.0.1", node.settings.listener.port)
    statuses = [association.send_c_store(dataset).Status for dataset in datasets]
    before_ending()
    getattr(association, ending)()
    return statuses


def stored(node, dataset):
    return next(o for o in rows(node, StoredObject) if o.header.sop_uid == dataset.SOPInstanceUID)


def job_of(node, dataset):
    return rows(node, Job, Job.series_id == stored(node, dataset).series_id)[0]


def test_it_answers_an_echo(node):
    done = run(program("echoscu"), "-v", "127.0.0.1", node.settings.listener.port)

    assert "Received Echo Response (Success)" in done.stdout + done.stderr


def test_every_class_is_stored_unchanged_even_a_private_one_amid_slices(node, tmp_path):
    first, last = scans.cbct()[:2]
    others = [*ROLE_BY_CLASS, uid.EnhancedCTImageStorage, "1.2.3.4.5"]
    datasets = [first, *map(scans.dicom_object, others), last]
    assert HALCYON_PLAN in others

    assert set(send(node, datasets)) == {0x0000}

    for dataset, path in zip(datasets, scans.save(datasets, tmp_path), strict=True):
        assert content_digest(node.store.path(stored(node, dataset).digest)) == content_digest(path)


@pytest.mark.parametrize(
    ("converter", "proposal", "syntax", "tolerance_hu"),
    [
        ("dcmconv +ti", "-xi", uid.ImplicitVRLittleEndian, 0),
        ("dcmconv +te", "-xe", uid.ExplicitVRLittleEndian, 0),
        ("dcmconv +tb", "-xb", uid.ExplicitVRBigEndian, 0),
        ("dcmconv +td", "-xd", uid.DeflatedExplicitVRLittleEndian, 0),
        ("dcmcrle", "-xr", uid.RLELossless, 0),
        ("dcmcjpeg +e1", "-xs", uid.JPEGLosslessSV1, 0),
        ("dcmcjpeg +ee +q 100 +un", "-xx", uid.JPEGExtended12Bit, 20),
        ("dcmcjpls", "-xt", uid.JPEGLSLossless, 0),
        (None, "-xv", uid.JPEG2000Lossless, 0),
    ],
)
def test_each_transfer_syntax_is_kept_and_decodes(
    node, tmp_path, converter, proposal, syntax, tolerance_hu
):
    image = scans.cbct(scanner="planning_ct")[20]
    (plain,) = scans.save([image], tmp_path)
    if converter:
        name, *options = converter.split()
        run(program(name), *options, plain, tmp_path / "sent")
    else:
        image.compress(syntax, generate_instance_uid=False)
        image.save_as(tmp_path / "sent")

    storescu(node.settings.listener.port, proposal, tmp_path / "sent")

    (received,) = read_slices(node.store.path(stored(node, image).digest))
    assert received.source.file_meta.TransferSyntaxUID == syntax
    np.testing.assert_allclose(received.hu, read_slices(plain)[0].hu, atol=tolerance_hu)


def test_release_starts_a_whole_series_but_not_one_with_a_gap_or_sent_slice_by_slice(node):
    whole, gapped, singles = scans.cbct(), scans.cbct(), scans.cbct()[:12]
    for image in singles:
        send(node, [image])
    send(node, gapped[:10] + gapped[11:])
    send(node, whole[::-1])

    wait_until(lambda: job_of(node, whole[0]).published_at, "the job")
    assert job_of(node, gapped[0]).published_at is None
    assert job_of(node, singles[0]).published_at is None


def test_a_scan_whose_transfer_broke_off_is_unfinished_until_one_is_released(node):
    images = scans.cbct()

    def is_unfinished():
        return rows(node, Series, Series.id == stored(node, images[0]).series_id)[0].unfinished

    send(node, images[:20], "abort")
    assert is_unfinished()
    send(node, images)
    wait_until(lambda: not is_unfinished(), "the release")


def test_a_release_during_a_database_outage_still_finishes_the_scan(node):
    images = scans.cbct()[:3]

    def rename(table, to):
        with node.database.engine.begin() as connection:
            connection.exec_driver_sql(f"ALTER TABLE {table} RENAME TO {to}")

    send(node, images, before_ending=lambda: rename(Series.__tablename__, "away"))
    time.sleep(1)
    rename("away", Series.__tablename__)

    series_id = stored(node, images[0]).series_id
    wait_until(lambda: not rows(node, Series, Series.id == series_id)[0].unfinished, "the release")


def test_interleaved_series_are_told_apart(node):
    one, other = scans.cbct()[:5], scans.cbct()[:5]

    send(node, [image for pair in zip(one, other, strict=True) for image in pair])

    assert len({stored(node, image).series_id for image in one}) == 1
    assert stored(node, one[0]).series_id != stored(node, other[0]).series_id


def test_a_full_disk_tells_the_sender_to_retry(tmp_path):
    with listener(tmp_path, min_free_mb=2**40) as node:
        assert send(node, scans.cbct()[:1]) == [0xA700]
        assert rows(node, Series) == []


def test_a_failed_write_is_never_acknowledged_and_the_retry_succeeds(node, tmp_path):
    image = copy.deepcopy(scans.cbct()[0])
    folder = node.store.path(content_digest(scans.save([image], tmp_path)[0])).parent

    away = folder.rename(folder.with_name("away"))
    assert send(node, [image]) == [0xA700]
    away.rename(folder)
    assert send(node, [image]) == [0x0000]


def test_only_listed_callers_at_their_own_addresses_are_served(tmp_path):
    callers = [
        {"ae_title": "LINAC1", "host": "127.0.0.0/8"},
        {"ae_title": "LINAC2", "host": "192.0.2.11"},
    ]
    with listener(tmp_path, callers) as node:
        echo = program("echoscu"), "127.0.0.1", node.settings.listener.port, "-aet"
        answers = [run(*echo, title, check=False) for title in ("LINAC2", "STRANGER", "LINAC1")]

    assert [answer.returncode for answer in answers] == [1, 1, 0]
    assert all("Calling AE Title Not Recognized" in a.stdout + a.stderr for a in answers[:2])
