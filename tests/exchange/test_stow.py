"""Deliveries by STOW-RS."""

import json
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from isowatch_services.core.peers.network import tls_context
from isowatch_services.core.settings.peers import Tls
from isowatch_services.core.tables import Delivery, Job
from isowatch_services.exchange.stow import probe
from tests.support.certificates import Authority
from tests.support.nodes import rows, run_deliveries
from tests.support.programs import free_ports, unavailable
from tests.support.scans import item
from tests.support.servers import Orthanc
from tests.support.treatments import DAY, Course, queue_for

PLUGIN = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")


@pytest.fixture
def backend():
    return "sqlite"


def test_orthanc_gets_each_object_as_it_is(make_node, tmp_path):
    if not PLUGIN.exists():
        unavailable("Orthanc's DICOMweb plugin is not installed")
    orthanc = Orthanc(tmp_path, Plugins=[str(PLUGIN)], DicomWeb={"Enable": True})
    url = f"http://127.0.0.1:{orthanc.http_port}/dicom-web/"
    node = make_node(destinations=[{"name": "web", "url": url}, {"name": "typo", "url": url + "x"}])
    right, wrong = node.settings.destinations
    scan = Course("Zoë").scan(DAY)
    queue_for(node, scan)
    run_deliveries(node)
    assert "does not answer" in rows(node, Job)[0].error

    with orthanc.running():
        probe(node.settings, right)
        with pytest.raises(ConnectionError, match="Check its url"):
            probe(node.settings, wrong)
        run_deliveries(node)
        received = {dataset.SOPInstanceUID: dataset for dataset in orthanc.datasets()}

    assert all(delivery.sent_at for delivery in rows(node, Delivery))
    assert {u: d.PatientID for u, d in received.items()} == {d.SOPInstanceUID: "Zoë" for d in scan}


@contextmanager
def answering(status, body=b"", headers=None, tls=None):
    """Yields the server's URL, and the requests' headers."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            seen.append(self.headers)
            self.send_response(status)
            for header in (headers or {"Content-Type": "application/dicom+json"}).items():
                self.send_header(*header)
            self.send_header("Content-Length", len(body))
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", *free_ports(1)), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}/dicomweb", seen
        finally:
            server.shutdown()


def report(**sequences):
    return json.dumps(item(**sequences).to_json_dict()).encode()


@pytest.mark.parametrize(
    ("answer", "error", "requests"),
    [
        ((202, report(ReferencedSOPSequence=[item(ReferencedSOPInstanceUID="1.2")])), None, 2),
        ((202, report(FailedSOPSequence=[item(FailureReason=0x0122)])), "reason 0122", 2),
        ((202, b"<xml/>"), "HTTP 202", 2),
        ((409,), "HTTP 409", 2),
        ((401,), "refuses our password or token", 1),
        ((503,), "HTTP 503", 1),
        ((200, b"Sign in", {"Content-Type": "text/html"}), "no STOW-RS answer", 1),
        ((307, b"", {"Location": "/elsewhere"}), "HTTP 307", 1),
    ],
)
def test_only_what_the_server_confirms_counts_as_sent(make_node, answer, error, requests):
    with answering(*answer) as (url, seen):
        node = make_node(destinations=[{"name": "web", "url": url, "token": "secret"}])
        queue_for(node, Course().scan(DAY, 2, SOPInstanceUID="1.2"))
        run_deliveries(node)

    first, _ = rows(node, Delivery)
    assert bool(first.sent_at) == (error is None)
    assert (error or "") in (first.error or "")
    assert [headers["Authorization"] for headers in seen] == ["Bearer secret"] * requests


@pytest.mark.parametrize("is_trusted", [True, False])
def test_https_uses_the_nodes_certificate_and_authority(make_node, tmp_path, is_trusted):
    authority = Authority(tmp_path)
    theirs = tls_context(Tls(**authority.settings("pacs")), is_server=True)
    assert theirs.verify_mode == ssl.CERT_REQUIRED
    with answering(200, tls=theirs) as (url, seen):
        web = {"name": "web", "url": url, "username": "me", "password": "pw", "tls": is_trusted}
        node = make_node(destinations=[web], tls=authority.settings("node"))
        queue_for(node, Course().scan(DAY, 1))
        run_deliveries(node)

    assert bool(rows(node, Delivery)[0].sent_at) == is_trusted
    assert [headers["Authorization"] for headers in seen] == ["Basic bWU6cHc="] * is_trusted
