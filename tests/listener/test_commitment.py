import queue
from datetime import timedelta

import pytest
from pydicom import uid
from pynetdicom import AE, evt
from pynetdicom.sop_class import StorageCommitmentPushModel, StorageCommitmentPushModelInstance
from sqlalchemy import update

from isowatch_services.core.peers.holdings import held
from isowatch_services.core.tables import Job, StoredObject, now
from isowatch_services.core.tables.exchange import Commitment
from isowatch_services.listener.storage import listening
from tests.support.nodes import receive, rows, run_deliveries
from tests.support.programs import free_ports, wait_until
from tests.support.scans import item
from tests.support.servers import Orthanc, http
from tests.support.treatments import DAY, Course, reference_to

sqlite_only = pytest.mark.parametrize("backend", ["sqlite"])


def listener(make_node, **caller):
    return make_node(
        listener={"port": free_ports(1)[0], "callers": [{"ae_title": "PACS"} | caller]}
    )


class Machine:
    def __init__(self, node):
        self.reports = queue.Queue()
        entity = AE("PACS")
        entity.add_requested_context(StorageCommitmentPushModel)
        entity.add_requested_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian)
        handlers = [(evt.EVT_N_EVENT_REPORT, self._take_report)]
        port = node.settings.listener.port
        self.association = entity.associate("127.0.0.1", port, evt_handlers=handlers)
        self.answer = 0x0000

    def _take_report(self, event):
        self.reports.put((event.event_type, event.event_information))
        return self.answer, None

    def ask(self, datasets, action=1):
        references = [reference_to(dataset)[0] for dataset in datasets]
        request = item(TransactionUID="1.2.3", ReferencedSOPSequence=references)
        which = StorageCommitmentPushModel, StorageCommitmentPushModelInstance
        return self.association.send_n_action(request, action, *which)[0].Status


def test_only_intact_objects_are_committed_on_the_same_association(make_node):
    node = listener(make_node)
    scan = intact, from_0_1_0, damaged, lost, other_class, never_sent = Course().scan(DAY, 6)
    receive(node, scan[:-1])
    stored = held(node, [image.SOPInstanceUID for image in scan])
    path = node.store.path(stored[damaged.SOPInstanceUID].digest)
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    node.store.path(stored[lost.SOPInstanceUID].digest).unlink()
    other_class.SOPClassUID = uid.MRImageStorage
    with node.database.write() as db:
        old = update(StoredObject).filter_by(id=stored[from_0_1_0.SOPInstanceUID].id)
        db.execute(old.values(sop_key=None))

    with listening(node):
        machine = Machine(node)
        assert machine.ask(scan) == 0x0000
        event_type, report = machine.reports.get(timeout=30)
        wait_until(lambda: not rows(node, Commitment), "the acknowledgement")
        assert machine.association.send_c_store(never_sent).Status == 0x0000
        machine.ask([never_sent])
        assert machine.reports.get(timeout=30)[0] == 1
        wait_until(lambda: not rows(node, Commitment), "the acknowledgement")
        machine.association.release()

    assert (event_type, report.TransactionUID) == (2, "1.2.3")
    assert report.ReferencedSOPSequence == reference_to(intact) + reference_to(from_0_1_0)
    assert [(i.ReferencedSOPInstanceUID, i.FailureReason) for i in report.FailedSOPSequence] == [
        (damaged.SOPInstanceUID, 0x0110),
        (lost.SOPInstanceUID, 0x0112),
        (other_class.SOPInstanceUID, 0x0119),
        (never_sent.SOPInstanceUID, 0x0112),
    ]


@sqlite_only
def test_a_report_that_cannot_be_delivered_says_what_to_set_and_is_given_up(make_node):
    node = listener(make_node)
    with listening(node):
        machine = Machine(node)
        machine.answer = 0x0110
        assert machine.ask([]) == 0x0115
        assert machine.ask(Course().ct, action=2) == 0x0123
        machine.ask(Course().ct)
        machine.reports.get(timeout=30)

    run_deliveries(node)
    assert "with the port on which it takes reports" in rows(node, Job)[0].error
    with node.database.write() as db:
        db.execute(update(Commitment).values(asked_at=now() - timedelta(days=4)))
    run_deliveries(node)
    assert not rows(node, Commitment)
    assert not rows(node, Job)[0].is_open


@sqlite_only
def test_orthanc_gets_its_report_on_a_new_association_after_being_away(make_node, tmp_path):
    (port,) = free_ports(1)
    orthanc = Orthanc(tmp_path, DicomModalities={"us": ["ISOWATCH", "127.0.0.1", port]})
    node = make_node(
        listener={"port": port, "callers": [{"ae_title": "PACS", "port": orthanc.port}]}
    )
    url = f"http://127.0.0.1:{orthanc.http_port}"

    with listening(node):
        machine = Machine(node)
        machine.ask(Course().ct)
        machine.association.release()
        run_deliveries(node)
        assert "does not answer" in rows(node, Job)[0].error
        with orthanc.running():
            orthanc.add(Course().scan(DAY))
            order = {"Resources": orthanc.get("/series").json(), "StorageCommitment": True}
            sent = http.post(f"{url}/modalities/us/store", json=order).json()
            run_deliveries(node)
            run_deliveries(node)
            state = orthanc.get(f"/storage-commitment/{sent['StorageCommitmentTransactionUID']}")

    assert (state.json()["Status"], len(state.json()["Success"])) == ("Success", 4)
    assert not rows(node, Commitment)
