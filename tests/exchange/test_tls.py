"""DICOM TLS, in from dcmtk and out to Orthanc."""

import socket

import pytest

from isowatch.errors import InputError
from isowatch_services.cli.pulling import pull_from
from isowatch_services.core.peers.network import tls_context
from isowatch_services.core.settings import Peer, Settings
from isowatch_services.core.settings.peers import Tls
from isowatch_services.core.tables import Delivery, StoredObject
from isowatch_services.exchange.associations import echo
from isowatch_services.exchange.pull.queries import Days
from isowatch_services.listener.storage import listening
from tests.support import scans
from tests.support.certificates import Authority
from tests.support.nodes import rows, run_deliveries
from tests.support.programs import free_ports, is_open, storescu
from tests.support.servers import Orthanc
from tests.support.treatments import DAY, Course, queue_for, uids


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def dcmtk_options(tls, trusting):
    return "--enable-tls", tls["key"], tls["certificate"], "--add-cert-file", trusting.file


def test_only_a_sender_with_a_trusted_certificate_gets_in(make_node, authority, tmp_path):
    plain, secure = free_ports(2)
    callers = [{"ae_title": "STORESCU", "tls": True}, {"ae_title": "OLD"}]
    listener = {"port": plain, "tls_port": secure, "callers": callers}
    node = make_node(listener=listener, tls=authority.settings("node"))
    first, second, refused = scans.save(Course().scan(DAY, 3), tmp_path / "scan")
    known = dcmtk_options(authority.settings("linac"), authority)
    stranger = dcmtk_options(Authority(tmp_path, "other").settings("stranger"), authority)
    anonymous = "--anonymous-tls", "--add-cert-file", authority.file

    # A caller that says nothing must not keep the others waiting.
    with listening(node), socket.create_connection(("127.0.0.1", secure)):
        storescu(secure, *known, "--acse-timeout", 5, first)
        storescu(plain, "-aet", "OLD", second)
        for port, options in [(secure, stranger), (secure, anonymous), (secure, ()), (plain, ())]:
            assert storescu(port, *options, refused, check=False).returncode

    assert [stored.sender for stored in rows(node, StoredObject)] == ["STORESCU", "OLD"]


def test_we_call_only_a_peer_whose_certificate_is_trusted_and_its_own(
    make_node, authority, tmp_path
):
    plain, secure = free_ports(2)
    listener = {"port": plain, "tls_port": secure, "tls_only": True}
    node = make_node(listener=listener, tls=authority.settings("node"))
    peer = Peer(name="pacs", host="127.0.0.1", port=secure, ae_title="ISOWATCH", tls=True)
    ours, other = authority.settings("us"), Authority(tmp_path, "other")

    with listening(node):
        assert not is_open(plain)
        echo(Settings(tls=ours), peer)
        with pytest.raises(ConnectionError, match="certificate that is not trusted"):
            echo(Settings(tls=ours | {"ca": other.file}), peer)
        with pytest.raises(ConnectionError, match="Hostname mismatch"):
            echo(Settings(tls=ours), peer.model_copy(update={"host": "localhost"}))
        with pytest.raises(ConnectionError, match=r"trust tls\.certificate"):
            echo(Settings(tls=other.settings("x") | {"ca": authority.file}), peer)


def test_deliveries_and_moves_go_over_tls_with_orthanc(make_node, authority, tmp_path):
    plain, secure = free_ports(2)
    theirs = authority.settings("pacs")
    us = {"AET": "ISOWATCH", "Host": "127.0.0.1", "Port": secure, "UseDicomTls": True}
    orthanc = Orthanc(
        tmp_path,
        DicomTlsEnabled=True,
        DicomTlsCertificate=str(theirs["certificate"]),
        DicomTlsPrivateKey=str(theirs["key"]),
        DicomTlsTrustedCertificates=str(authority.file),
        DicomTlsRemoteCertificateRequired=True,
        DicomModalities={"us": us},
    )
    peer = orthanc.destination | {"tls": True}
    node = make_node(
        listener={"port": plain, "tls_port": secure, "tls_only": True},
        tls=authority.settings("node"),
        destinations=[peer],
        sources=[peer | {"retrieve": "move"}],
    )
    scan = Course().scan(DAY)
    queue_for(node, scan)

    with orthanc.running():
        run_deliveries(node)
        pull_from(node, node.settings.sources[0], Days(DAY, DAY))

    assert all(delivery.sent_at for delivery in rows(node, Delivery))
    assert {stored.header.sop_uid for stored in rows(node, StoredObject)} == uids(scan)


def test_a_wrong_file_is_named(authority, tmp_path):
    tls = authority.settings("node")

    with pytest.raises(InputError, match=r"tls\.key.*own key"):
        tls_context(Tls(**tls | {"key": authority.settings("other")["key"]}), is_server=True)
    with pytest.raises(InputError, match=r"tls\.ca.*cannot be read"):
        tls_context(Tls(ca=tmp_path / "absent"), is_server=False)
