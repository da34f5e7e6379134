"""What the listener does at and beyond its stated limits."""

import socket
import struct

import psutil
import pytest
from pydicom import uid
from pynetdicom import AE

from isowatch.formats.dicom import content_digest
from isowatch_services.core.node import open_existing_node
from isowatch_services.core.peers.receiving import OUT_OF_RESOURCES, TOO_LARGE
from isowatch_services.core.store import Store
from isowatch_services.core.tables import StoredObject
from isowatch_services.listener import storage
from isowatch_services.listener.storage import listening
from tests.support import scans
from tests.support.nodes import rows
from tests.support.programs import ISOWATCH, free_ports, storescu
from tests.support.servers import process, write_config


@pytest.fixture
def backend():
    return "sqlite"


def frames(megabytes):
    dataset = scans.dicom_object(uid.RTImageStorage, NumberOfFrames=megabytes)
    dataset.add_new("PixelData", "OW", bytes(megabytes * 2**20))
    return dataset


def associate(node):
    entity = AE("LINAC")
    entity.add_requested_context(uid.RTImageStorage, uid.ExplicitVRLittleEndian)
    return entity.associate("127.0.0.1", node.settings.listener.port)


def test_an_object_past_the_limit_is_refused_and_the_next_gets_through(make_node):
    node = make_node(listener={"port": free_ports(1)[0], "max_object_mb": 3})
    with listening(node):
        association = associate(node)
        answers = [association.send_c_store(frames(megabytes)) for megabytes in (2, 8, 2)]
        association.release()

    assert [answer.Status for answer in answers] == [0, TOO_LARGE, 0]
    assert "max_object_mb" in answers[1].ErrorComment
    assert all(node.store.path(o.digest).stat().st_size > 2**21 for o in rows(node, StoredObject))
    assert len(rows(node, StoredObject)) == 2
    assert list(node.store.incoming.iterdir()) == []


def test_a_disk_that_fills_during_an_object_never_keeps_part_of_it(make_node, monkeypatch):
    node = make_node(listener={"port": free_ports(1)[0]})

    def has_room(store):
        return sum(file.stat().st_size for file in store.incoming.iterdir()) < 10 * 2**20

    monkeypatch.setattr(Store, "has_room", has_room)
    with listening(node):
        association = associate(node)
        assert association.send_c_store(frames(20)).Status == OUT_OF_RESOURCES
        assert association.send_c_store(frames(1)).Status == 0
        association.release()

    assert len(rows(node, StoredObject)) == 1


def test_an_association_too_many_is_told_to_come_back(make_node):
    node = make_node(listener={"port": free_ports(1)[0], "max_associations": 2})
    with listening(node):
        *served, surplus = [associate(node) for _ in range(3)]
        assert all(association.is_established for association in served)

    rejection = surplus.acceptor.primitive
    assert (rejection.result_str, rejection.reason_str) == (
        "Rejected Transient",
        "Local limit exceeded",
    )


def test_a_pdu_past_the_limit_ends_its_connection_unread(make_node):
    node = make_node(listener={"port": free_ports(1)[0]})
    address = "127.0.0.1", node.settings.listener.port
    with listening(node), socket.create_connection(address, timeout=8) as connection:
        connection.sendall(struct.pack(">BBL", 1, 0, 2**31))
        assert connection.recv(1) == b""


def test_a_sender_that_stalls_within_a_pdu_is_dropped(make_node, monkeypatch):
    monkeypatch.setattr(storage, "IDLE_TIMEOUT_S", 1)
    node = make_node(listener={"port": free_ports(1)[0]})
    address = "127.0.0.1", node.settings.listener.port
    with listening(node), socket.create_connection(address, timeout=8) as connection:
        connection.sendall(struct.pack(">BBL", 1, 0, 100) + b"half")
        assert connection.recv(1) == b""


def test_a_large_multi_frame_object_never_lies_in_memory(tmp_path):
    (port,) = free_ports(1)
    config = write_config(tmp_path, listener={"port": port})
    small, large = scans.save([frames(1), frames(300)], tmp_path / "sent")

    with process(*ISOWATCH, "serve", "listener", "--config", config, port=port) as listener:
        storescu(port, small)
        before = psutil.Process(listener.pid).memory_info().rss
        storescu(port, large)
        with open(f"/proc/{listener.pid}/status") as status:  # noqa: PTH123
            peak_kb = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))

    assert peak_kb * 1024 - before < 50 * 2**20
    assert rows(open_existing_node(config), StoredObject)[1].digest == content_digest(large)
