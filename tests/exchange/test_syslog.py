import re
from base64 import b64decode
from xml.etree import ElementTree

import pytest
from pydicom.sr.codedict import codes

from isowatch_services.core.tables import AuditEvent, Job, now
from isowatch_services.core.trail import audit, forwarding
from isowatch_services.core.work.worker import run_job
from isowatch_services.exchange import dispatch
from isowatch_services.exchange.audit_messages import audit_message
from isowatch_services.scheduler import telling
from tests.support import institution
from tests.support.nodes import rows, skip_waits
from tests.support.programs import free_ports, wait_until


@pytest.fixture
def backend():
    return "sqlite"


def forward(node):
    """Gives how many entries are left."""
    telling.tick(node)
    skip_waits(node)
    run_job(node, rows(node, Job)[0].id, dispatch)
    with node.database.read() as db:
        return forwarding.backlog(db)


def view(node, patient_id):
    with node.database.write() as db:
        audit.record(db, "ann", "fraction viewed", patient_id=patient_id)


@pytest.mark.parametrize("transport", ["tls", "tcp", "udp"])
def test_each_entry_arrives_once_and_in_order_with_its_seal(make_node, tmp_path, transport):
    certificates, (port,) = institution.Certificates(tmp_path), free_ports(1)
    settings = {"syslog_host": "127.0.0.1", "syslog_port": port, "syslog_transport": transport}
    node = make_node(audit=settings, tls=vars(certificates))
    context = certificates.server_context(asks_clients=True) if transport == "tls" else None

    with institution.syslog(port, transport, context) as messages:
        for patient_id in ("P1", 'Zoë <&"\x01'):
            view(node, patient_id)
            assert forward(node) == 0
        wait_until(lambda: len(messages) == 2, "the messages", 10)

    header, _, xml = messages[1].decode().partition("\ufeff")
    assert re.fullmatch(r"<85>1 \d{4}-\S+ \S+ isowatch \d+ DICOM\+RFC3881 - ", header)
    patient, entry = ElementTree.fromstring(xml).findall("ParticipantObjectIdentification")
    assert patient.get("ParticipantObjectID") == 'Zoë <&"?'
    seal = entry.find("ParticipantObjectDetail[@type='seal']").get("value")
    assert b64decode(seal).decode() == node.chain.latest().seal


def test_entries_wait_while_the_repository_is_away_or_refuses_us(make_node, tmp_path):
    certificates, (port,) = institution.Certificates(tmp_path), free_ports(1)
    settings = {"syslog_host": "127.0.0.1", "syslog_port": port}
    node = make_node(audit=settings, tls={"ca": certificates.ca})
    view(node, "P1")
    assert forward(node) == 1

    with institution.syslog(port, "tls", certificates.server_context(asks_clients=True)):
        assert forward(node) == 1
        assert "takes nothing" in rows(node, Job)[0].error
        assert forward(make_node(audit=settings, tls=vars(certificates))) == 0


@pytest.mark.parametrize(
    ("action", "patient_id", "event", "outcome"),
    [
        ("signed in", None, codes.DCM.UserAuthentication, "E0"),
        ("sign-in failed", None, codes.DCM.UserAuthentication, "E4"),
        ("access refused", None, codes.DCM.SecurityAlert, "E4"),
        ("token issued", None, codes.DCM.SecurityAlert, "E0"),
        ("model activated", None, codes.DCM.SecurityAlert, "E0"),
        ("patient viewed", "P1", codes.DCM.PatientRecord, "R0"),
        ("fraction accepted", "P1", codes.DCM.PatientRecord, "U0"),
        ("day viewed", None, codes.DCM.Query, "E0"),
        ("results exported", None, codes.DCM.Export, "R0"),
        ("objects uploaded", "P1", codes.DCM.Import, "C0"),
        ("trail queried", None, codes.DCM.AuditLogUsed, "R0"),
        ("job retried", None, codes.DCM.ApplicationActivity, "E0"),
    ],
)
def test_an_action_has_its_event_of_the_standard(action, patient_id, event, outcome):
    entry = AuditEvent(id=1, at=now(), actor="ann", action=action, patient_id=patient_id)
    entry.details = {"long": "x" * 40_000}

    message = audit_message(entry, "ISOWATCH", "host")

    root = ElementTree.fromstring(message)
    named = root[0]
    assert named.find("EventID").get("csd-code") == event.value
    assert named.get("EventActionCode") + named.get("EventOutcomeIndicator") == outcome
    assert list(dict.fromkeys(child.tag for child in root)) == [
        "EventIdentification",
        "ActiveParticipant",
        "AuditSourceIdentification",
        "ParticipantObjectIdentification",
    ]
    assert len(message) < 32_000
