"""Programs outside Python, and waiting for them."""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

ISOWATCH = [sys.executable, "-m", "isowatch_services.cli"]
REPOSITORY = Path(__file__).parents[2]


def unavailable(reason):
    """Skip on a developer's machine; in CI, where everything is installed, fail."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    postgresql = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [*postgresql, *map(Path, os.get_exec_path()), Path("/usr/sbin")]
    # pynetdicom installs scripts named like dcmtk's beside Python; the tests want dcmtk's.
    folders = [folder for folder in folders if not (folder / "qrscp").exists()]
    found = shutil.which(name, path=os.pathsep.join(map(str, folders)))
    return found or unavailable(f"{name} is not installed")


def run(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def free_ports(count):
    """Below the range that outgoing connections draw on, and apart for each test process."""
    ports = []
    while len(ports) < count:
        port = next(_CANDIDATES)
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)):
                ports.append(port)
    return ports


_CANDIDATES = iter(range(12000 + os.getpid() % 50 * 400, 32000))


def is_open(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def wait_until(condition, what, timeout_s=240, every_s=0.1):
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"Gave up waiting for {what}"
        time.sleep(every_s)
    return value


def dciodvfy_errors(path):
    report = run(program("dciodvfy"), path, check=False, errors="replace").stderr
    assert report
    return [line for line in report.splitlines() if line.startswith("Error")]


def storescu(port, *arguments, check=True):
    command = program("storescu"), "-aec", "ISOWATCH", "--scan-directories", "127.0.0.1", port
    return run(*command, *arguments, check=check, env=os.environ | {"TCP_NODELAY": "1"})
