import re
import socket
import threading
from contextlib import ExitStack
from io import BytesIO

import pytest
import requests
import uvicorn
from flask import Flask, request

from isowatch.errors import InputError
from isowatch_services.core.access import accounts
from isowatch_services.core.node import open_existing_node
from isowatch_services.core.settings.access import Dashboard
from isowatch_services.core.tables import AuditEvent, StoredObject
from isowatch_services.dashboard.bridge import Bridge
from isowatch_services.dashboard.server import listening
from tests.support import scans, servers
from tests.support.institution import Certificates
from tests.support.nodes import rows
from tests.support.programs import ISOWATCH, free_ports, wait_until
from tests.support.servers import process, write_config


def test_the_served_dashboard_speaks_tls_and_takes_uploads_in_chunks(tmp_path):
    certificates, (port,) = Certificates(tmp_path), free_ports(1)
    own = {"port": port, "certificate": "own.pem", "key": "key.pem", "max_upload_mb": 1}
    config = write_config(tmp_path, dashboard=own | {"behind_tls_proxy": True})
    node, url, file = open_existing_node(config), f"https://localhost:{port}", BytesIO()
    with node.database.write() as db:
        accounts.add_user(db, "ann", "reviewer", "long enough", "test")
        token = accounts.issue_token(db, accounts.named_user(db, "ann"), "test")
    scans.cbct()[0].save_as(file, enforce_file_format=True)
    http = requests.Session()
    http.trust_env, http.verify = False, str(certificates.ca)

    def stow(content):
        headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "multipart/related; boundary=b",
        }
        pieces = iter([b"--b\r\nContent-Type: application/dicom\r\n\r\n", content, b"\r\n--b--"])
        return http.post(f"{url}/api/v1/dicomweb/studies", pieces, headers=headers, timeout=60)

    command = *ISOWATCH, "serve", "dashboard", "--config", config
    with process(*command, port=port, stderr=None):
        with socket.create_connection(("127.0.0.1", port)):  # a silent client holds nobody up
            page = http.get(f"{url}/login", timeout=60)
        form = {"username": "ann", "password": "long enough"}
        form["csrf_token"] = re.search(r'name="csrf_token" value="([^"]+)"', page.text)[1]
        http.post(f"{url}/login", form, headers={"X-Forwarded-For": "192.0.2.7"}, timeout=60)
        statuses = [stow(content).status_code for content in (file.getvalue(), bytes(2**21))]
        export = http.get(f"{url}/system", timeout=60)
        with pytest.raises(requests.ConnectionError):
            http.get(f"http://localhost:{port}/login", timeout=60)
        http.close()

    assert {"Secure", "HttpOnly"} <= set(page.headers["Set-Cookie"].split("; "))
    assert (statuses, len(rows(node, StoredObject)), export.url) == ([200, 413], 1, f"{url}/system")
    (signed_in,) = rows(node, AuditEvent, AuditEvent.action == "signed in")
    assert signed_in.details == {"address": "192.0.2.7"}


def test_stalled_clients_hold_nobody_up_and_a_cancelled_download_stops():
    app, ended, (port,) = Flask(__name__), threading.Event(), free_ports(1)
    app.add_url_rule("/form", "form", lambda: request.get_data(), methods=["POST"])

    @app.get("/endless")
    def endless():
        def pieces():
            try:
                while True:
                    yield bytes(2**16)
            finally:
                ended.set()

        return pieces()

    server = uvicorn.Server(uvicorn.Config(Bridge(app), port=port, lifespan="off", log_config=None))
    threading.Thread(target=server.run, daemon=True).start()
    wait_until(lambda: server.started, "the server")
    with ExitStack() as stack:
        stack.callback(setattr, server, "should_exit", True)
        for _ in range(20):
            stalled = stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            stalled.sendall(b"POST /form HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nhalf")
        body = bytes(3 * 2**20)
        assert servers.http.post(f"http://127.0.0.1:{port}/form", body, timeout=60).content == body
        servers.http.get(f"http://127.0.0.1:{port}/endless", stream=True, timeout=60).close()

        assert ended.wait(60)


def test_beyond_loopback_it_needs_a_certificate_or_a_proxy():
    with pytest.raises(ValueError, match="certificate and key"):
        Dashboard(host="192.0.2.1")
    assert Dashboard(host="192.0.2.1", certificate="a.pem").url == "https://192.0.2.1:8080/"


def test_a_wrong_key_is_named_before_anything_listens(tmp_path):
    ours, others = Certificates(tmp_path), Certificates(tmp_path / "other")
    for key, cause in ((others.key, "PEM"), (tmp_path / "absent", "No such file")):
        settings = Dashboard(certificate=ours.certificate, key=key, port=free_ports(1)[0])
        with pytest.raises(InputError, match=f"dashboard.key.*{cause}"), listening(None, settings):
            pass
