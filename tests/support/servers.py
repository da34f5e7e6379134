"""Real servers on loopback, each started by whoever needs it."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, nullcontext, suppress
from io import BytesIO
from pathlib import Path

import psutil
import pydicom
import requests
from pynetdicom import AE, evt

from tests.support.programs import ISOWATCH, free_ports, is_open, program, run, wait_until

http = requests.Session()
http.trust_env = False  # no proxy for loopback


@contextmanager
def process(*command, port, stop_with=signal.SIGTERM, **options):
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    with subprocess.Popen(list(map(str, command)), **options) as server:
        try:
            wait_until(lambda: server.poll() is not None or is_open(port), command[0])
            assert server.poll() is None, f"{command[0]} ended"
            yield server
        finally:
            server.send_signal(stop_with)


@contextmanager
def postgresql(kept=None, **settings):
    """Yields the server's URL, without a database. Its files outlast it in the folder `kept`."""
    (port,) = free_ports(1)
    with nullcontext(kept) if kept else tempfile.TemporaryDirectory() as folder:
        Path(folder).mkdir(exist_ok=True)
        owner = {"cwd": folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, "nobody")
            owner["user"] = "nobody"
        if not Path(folder, "PG_VERSION").exists():
            run(program("initdb"), "-D", folder, "-U", "test", "-E", "UTF8", "--no-sync", **owner)
        server = program("postgres"), "-D", folder, "-k", folder, "-h", "127.0.0.1", "-p", port
        options = (f"--{key}={value}" for key, value in settings.items())
        stop_with = signal.SIGINT if kept else signal.SIGQUIT
        with process(*server, *options, port=port, stop_with=stop_with, **owner):
            ready = program("pg_isready"), "-h", "127.0.0.1", "-p", port, "-U", "test"
            wait_until(lambda: run(*ready, check=False).returncode == 0, "PostgreSQL")
            yield f"postgresql://test@127.0.0.1:{port}"


def redis(port):
    return process(
        program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", "", port=port
    )


class Orthanc:
    def __init__(self, folder, **more_settings):
        self.port, self.http_port = free_ports(2)
        self.destination = {
            "name": "pacs",
            "host": "127.0.0.1",
            "port": self.port,
            "ae_title": "PACS",
        }
        self._config = folder / "orthanc.json"
        settings = {
            "StorageDirectory": str(folder / "orthanc"),
            "IndexDirectory": str(folder / "orthanc"),
            "DicomAet": "PACS",
            "DicomPort": self.port,
            "HttpPort": self.http_port,
            "DefaultEncoding": "Utf8",
        }
        self._config.write_text(json.dumps(settings | more_settings))

    def running(self):
        environment = os.environ | {"TCP_NODELAY": "1"}
        return process(program("Orthanc"), self._config, port=self.http_port, env=environment)

    def get(self, path):
        return http.get(f"http://127.0.0.1:{self.http_port}{path}", timeout=30)

    def add(self, datasets):
        for dataset in datasets:
            dataset.save_as(file := BytesIO(), enforce_file_format=True)
            url = f"http://127.0.0.1:{self.http_port}/instances"
            http.post(url, file.getvalue(), timeout=30).raise_for_status()

    def datasets(self):
        return [
            pydicom.dcmread(BytesIO(self.get(f"/instances/{name}/file").content))
            for name in self.get("/instances").json()
        ]


class Archive:
    """A storage provider whose classes, syntaxes and answer a test chooses."""

    def __init__(self, name="pacs"):
        (port,) = free_ports(1)
        self.destination = {"name": name, "host": "127.0.0.1", "port": port, "ae_title": "PACS"}
        self.received, self.status = [], 0x0000

    @contextmanager
    def running(self, classes, syntaxes=None):
        entity = AE("PACS")
        for sop_class in classes:
            entity.add_supported_context(sop_class, syntaxes)
        address = "127.0.0.1", self.destination["port"]
        entity.start_server(address, block=False, evt_handlers=[(evt.EVT_C_STORE, self._store)])
        try:
            yield self
        finally:
            entity.shutdown()

    def _store(self, event):
        self.received.append(pydicom.dcmread(BytesIO(event.encoded_dataset())))
        return self.status


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_toml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, default=str)


def write_config(folder, **settings):
    path = Path(folder, "isowatch.toml")
    path.write_text("".join(f"{key} = {_toml(value)}\n" for key, value in settings.items()))
    return path


class Served:
    """A node as its operator runs it."""

    PASSWORD = "correct horse battery"

    def __init__(self, folder, program=ISOWATCH, **settings):
        self.port, http_port = free_ports(2)
        self.url = f"http://127.0.0.1:{http_port}"
        self.data_dir, self.log, self._program = folder / "node", folder / "serve.log", program
        for section, port in (("listener", self.port), ("dashboard", http_port)):
            settings[section] = {"port": port} | settings.get(section, {})
        self.config = write_config(folder, data_dir="node", **settings)
        self.process = self._token = None

    def command(self, *arguments, **options):
        return run(*self._program, *arguments, "--config", self.config, **options)

    @contextmanager
    def running(self, *arguments):
        command = [*self._program, *(arguments or ["serve"]), "--config", self.config]
        with (
            self.log.open("a") as log,
            subprocess.Popen(command, stdout=log, stderr=log, cwd=self.log.parent) as self.process,
        ):
            try:
                wait_until(lambda: self.process.poll() is not None or self.is_ready(), "the node")
                assert self.process.poll() is None
                yield self
            except BaseException:
                print(self.log.read_text())
                raise
            finally:
                self.process.terminate()

    def is_ready(self):
        with suppress(requests.ConnectionError):
            return http.get(f"{self.url}/healthz", timeout=30).ok

    def services(self):
        children = psutil.Process(self.process.pid).children()
        return [child for child in children if "spawn_main" in " ".join(child.cmdline())]

    @property
    def authorization(self):
        if self._token is None:
            add = "user", "add", "physicist", "--role", "reviewer", "--password-stdin"
            self.command(*add, input=self.PASSWORD + "\n")
            self._token = self.command("user", "token", "physicist").stdout.strip()
        return {"Authorization": f"Bearer {self._token}"}

    def stow(self, paths):
        opening = b"--scan\r\nContent-Type: application/dicom\r\n\r\n"
        body = b"".join(opening + path.read_bytes() + b"\r\n" for path in paths) + b"--scan--\r\n"
        kind = {"Content-Type": 'multipart/related; type="application/dicom"; boundary=scan'}
        url = f"{self.url}/api/v1/dicomweb/studies"
        assert http.post(url, body, headers=self.authorization | kind).status_code == 200

    def results(self, **query):
        answer = http.get(f"{self.url}/api/v1/results", params=query, headers=self.authorization)
        answer.raise_for_status()
        return answer.json()["results"]
