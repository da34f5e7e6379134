"""A node with all that surrounds it, each part of which can be broken. All of it is on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from pynetdicom import AllStoragePresentationContexts
from sqlalchemy import select

from isowatch_services.core import SERVICES
from isowatch_services.core.node import open_existing_node
from isowatch_services.core.tables import Heartbeat
from tests.support.programs import ISOWATCH, free_ports, program, run, wait_until
from tests.support.servers import Archive, write_config

_DISK_MB = 1024
_SPARE_MB = 2048  # without a disk of its own: how far above min_free_mb the node starts


class Process:
    """Only ever stopped without warning."""

    def __init__(self, *command, log, death=signal.SIGKILL, **options):
        self._command, self._log, self._death = list(map(str, command)), log, death
        self._options, self.running = options, None

    def start(self):
        with self._log.open("a") as log:
            self.running = subprocess.Popen(self._command, stdout=log, stderr=log, **self._options)

    def kill(self):
        if self.running:
            self.running.send_signal(self._death)
            self.running.wait()


class Disk:
    """A tmpfs that really fills, where this user may mount one. Otherwise it is min_free_mb."""

    def __init__(self, folder, stack, may_mount):
        self.folder = folder
        folder.mkdir()
        mount = "mount", "-t", "tmpfs", "-o", f"size={_DISK_MB}m,mode=700", "tmpfs", folder
        self.is_real = may_mount and run(*mount, check=False).returncode == 0
        if self.is_real:
            stack.callback(run, "umount", "--lazy", folder)
        free_mb = shutil.disk_usage(folder).free >> 20
        self.min_free_mb = 20 if self.is_real else max(0, free_mb - _SPARE_MB)

    @contextmanager
    def full(self):
        with tempfile.TemporaryFile(dir=self.folder, buffering=0) as ballast:
            if self.is_real:
                with suppress(OSError):
                    while True:  # to the last byte
                        ballast.write(bytes(2**20))
            else:
                over = shutil.disk_usage(self.folder).free - (self.min_free_mb - _SPARE_MB << 20)
                os.posix_fallocate(ballast.fileno(), 0, over)
            yield


class Rig:
    def __init__(self, folder, stack: ExitStack, services=SERVICES, may_mount=True):
        self.folder, self._stack, self.services = folder, stack, services
        self.log = folder / "node.log"
        self.disk = Disk(folder / "disk", stack, may_mount)
        self.port, self._http_port = free_ports(2)
        self.pacs, self._pacs_is_up = Archive(), stack.enter_context(ExitStack())
        self._start_pacs()

    def faults(self):
        """By name: a function that breaks something for so many seconds."""
        kills = {f"kill {name}": lambda _s, name=name: self.kill(name) for name in self.services}
        return kills | {
            "broker": self.restart_broker,
            "database": self.restart_database,
            "pacs": self._pacs_goes_away,
            "disk": self._disk_fills,
        }

    def _configure(self, **settings):
        self.config = write_config(
            self.folder,
            data_dir=self.disk.folder / "node",
            min_free_mb=self.disk.min_free_mb,
            listener={"port": self.port},
            dashboard={"port": self._http_port},
            destinations=[self.pacs.destination],
            work={"lease_s": 5, "quiet_s": 1},
            **settings,
        )
        self.node = open_existing_node(self.config)
        self._stack.callback(self.node.database.engine.dispose)

    def _process(self, *command, **options):
        process = Process(*command, **{"log": self.log} | options)
        self._stack.callback(process.kill)
        process.start()
        return process

    def _serve(self, *service):
        return self._process(*ISOWATCH, "serve", *service, "--config", self.config)

    def ready(self, service):
        """The pids of its processes that have come far enough to work."""
        with self.node.database.read() as db:
            beating = set(db.scalars(select(Heartbeat.process_id).filter_by(service=service)))
        return sorted(beating & self._pids())

    def _start_pacs(self):
        classes = [context.abstract_syntax for context in AllStoragePresentationContexts]
        self._pacs_is_up.enter_context(self.pacs.running(classes))

    def _pacs_goes_away(self, outage_s):
        self._pacs_is_up.close()
        time.sleep(outage_s)
        self._start_pacs()

    def _disk_fills(self, outage_s):
        with self.disk.full():
            time.sleep(outage_s)


class Embedded(Rig):
    """`isowatch serve`, whose supervisor brings back what is killed."""

    def start(self):
        self._configure()
        self._supervisor = self._serve()

    def revive(self):
        assert self._supervisor.running.poll() is None, "The supervisor has ended."

    def kill(self, service):
        os.kill(wait_until(lambda: self.ready(service), service, 600)[0], signal.SIGKILL)

    def restart_broker(self, outage_s):
        """A folder has no process: what it can do is lose its messages."""
        until_s = time.monotonic() + outage_s
        while time.monotonic() < until_s:
            for message in (self.node.settings.data_dir / "broker").glob("*.msg"):
                message.unlink(missing_ok=True)
            time.sleep(0.02)

    def restart_database(self, outage_s):
        """SQLite lives in the services, so all of them die at once, and it recovers its log."""
        pids = self._pids()
        self.node.database.engine.dispose()
        self._supervisor.kill()
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(outage_s)
        self._supervisor.start()

    def _pids(self):
        return {child.pid for child in psutil.Process(self._supervisor.running.pid).children()}


class Department(Rig):
    """PostgreSQL, Redis and a process for each service, with this class as their init system."""

    def __init__(self, *arguments, workers=2, **options):
        super().__init__(*arguments, **options)
        several = [name for name in self.services if name in ("imaging", "exchange")]
        self._names = [*self.services, *several * (workers - 1)]

    def start(self):
        database_port, broker_port = free_ports(2)
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        owner, log = {"cwd": folder}, self.folder / "servers.log"
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            shutil.chown(folder, "nobody")
            owner["user"] = "nobody"
        run(program("initdb"), "-D", folder, "-U", "test", "-E", "UTF8", "--no-sync", **owner)
        self._address = "-h", "127.0.0.1", "-p", database_port
        server = program("postgres"), "-D", folder, "-k", folder, *self._address
        # Its immediate shutdown: no checkpoint, and crash recovery at the next start.
        self._database = self._process(*server, log=log, death=signal.SIGQUIT, **owner)
        server = program("redis-server"), "--bind", "127.0.0.1", "--port", broker_port
        self._broker = self._process(*server, "--save", "", log=log)
        self._await_database()
        self._configure(
            database_url=f"postgresql://test@127.0.0.1:{database_port}/postgres",
            broker_url=f"redis://127.0.0.1:{broker_port}/0",
        )
        self._services = [self._serve(name) for name in self._names]

    def revive(self):
        for process in self._services:
            if process.running.poll() is not None:
                process.start()

    def kill(self, service):
        pid = wait_until(lambda: self.revive() or self.ready(service), service, 600)[0]
        next(process for process in self._services if process.running.pid == pid).kill()

    def restart_broker(self, outage_s):
        self._broker.kill()
        time.sleep(outage_s)
        self._broker.start()

    def restart_database(self, outage_s):
        self._database.kill()
        time.sleep(outage_s)
        self._database.start()
        self._await_database()

    def _await_database(self):
        ready = program("pg_isready"), *self._address, "-U", "test"
        wait_until(lambda: run(*ready, check=False).returncode == 0, "PostgreSQL")

    def _pids(self):
        return {process.running.pid for process in self._services if process.running.poll() is None}
