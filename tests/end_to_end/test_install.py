"""The product outside its checkout, without TensorFlow; and the container files."""

import json
import re
import shutil
import sys
import tomllib

import pytest

from isowatch_services.core import SERVICES
from isowatch_services.core.settings import Settings
from tests.support import scans
from tests.support.programs import REPOSITORY, program, run, storescu, wait_until
from tests.support.servers import Served, http

UV = [sys.executable, "-m", "uv"]


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """What git would hold if the working tree were committed."""
    folder, git = tmp_path_factory.mktemp("clone"), program("git")
    for name in run(git, "ls-files", "-co", "--exclude-standard", cwd=REPOSITORY).stdout.split(
        "\n"
    ):
        if (REPOSITORY / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    author = "-c", "user.name=test", "-c", "user.email=test@localhost"
    for step in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
        run(git, *step, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def install(clone, tmp_path_factory):
    """Installs into one new environment, at the versions in uv.lock."""
    folder = tmp_path_factory.mktemp("installed")
    python, pins = folder / "venv" / "bin" / "python", folder / "pins.txt"
    run(*UV, "venv", "--python", sys.executable, folder / "venv")
    run(*UV, "export", "--locked", "--no-hashes", "--no-emit-project", "-o", pins, cwd=clone)

    def install(source):
        options = "--python", python, "--constraint", pins, "--reinstall-package", "isowatch"
        run(*UV, "pip", "install", *options, source, cwd=folder)
        assert run(python, "-c", "import tensorflow", check=False, cwd=folder).returncode == 1
        return python.with_name("isowatch")

    return install


def test_the_wheel_serves_a_scan(clone, install, tmp_path):
    run(*UV, "build", "--wheel", "--out-dir", tmp_path, cwd=clone)
    (wheel,) = tmp_path.glob("*.whl")
    scans.save(scans.cbct(), tmp_path / "scan")

    with Served(tmp_path, [install(wheel)]).running() as node:
        storescu(node.port, tmp_path / "scan")
        (result,) = wait_until(lambda: node.results(kind="region"), "the result")
        assert http.get(f"{node.url}/login").ok
        assert http.get(f"{node.url}/static/style.css").ok

    assert result["region"] == "pelvis"
    assert wheel.stat().st_size < 30e6


def test_an_install_from_git_analyses_a_scan_and_says_what_training_needs(clone, install, tmp_path):
    isowatch = install(f"git+file://{clone}")
    scans.save(scans.cbct(), tmp_path / "scans" / "pelvis" / "one")

    analysed = run(isowatch, "analyze", "scans", "--out", "out", "--json", cwd=tmp_path)
    trained = run(isowatch, "train", "region", "scans", "--out", "new", cwd=tmp_path, check=False)

    assert json.loads(analysed.stdout)["results"][0]["region"] == "pelvis"
    assert (trained.returncode, "`train` extra" in trained.stderr) == (1, True)
    assert run(isowatch, "init", cwd=tmp_path).stdout.startswith("Wrote")


def test_the_compose_file_is_valid_and_publishes_on_loopback_alone(clone):
    has_plugin = (
        shutil.which("docker") and not run("docker", "compose", "version", check=False).returncode
    )
    compose = ["docker", "compose"] if has_plugin else [program("docker-compose")]
    (clone / ".env").write_text("POSTGRES_PASSWORD=test\n")

    config = run(*compose, "--profile", "demo", "config", "--format", "json", cwd=clone).stdout

    services = json.loads(config)["services"]
    assert {name: services[name]["command"] for name in SERVICES} == {
        name: ["serve", name] for name in SERVICES
    }
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert {port["host_ip"] for port in ports} == {"127.0.0.1"}
    assert Settings(**tomllib.loads((clone / "ops" / "compose.toml").read_text())).listener.callers


def test_the_dockerfiles_steps_install_the_product_from_what_it_copies(clone, tmp_path):
    dockerfile = (clone / "ops" / "Dockerfile").read_text()
    for sources, target in re.findall(r"^COPY (?!--from)(.+) (\S+)$", dockerfile, re.M):
        for source in map(clone.joinpath, sources.split()):
            (shutil.copytree if source.is_dir() else shutil.copy)(source, tmp_path / target)
    (step,) = re.findall(r"^RUN uv (.+)$", dockerfile, re.M)

    run(*UV, *step.split(), "--python", sys.executable, cwd=tmp_path)

    assert (
        "region"
        in run(tmp_path / ".venv" / "bin" / "isowatch", "model", "list", cwd=tmp_path).stdout
    )
