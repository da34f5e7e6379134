"""`isowatch serve` between dcmtk, Orthanc and Chromium."""

import socket
import zipfile
from contextlib import ExitStack

import psutil
import pytest
from playwright.sync_api import expect

from isowatch.geometry.anatomy import Region
from isowatch_services.core import SERVICES
from tests.support import scans
from tests.support.programs import dciodvfy_errors, free_ports, storescu, wait_until
from tests.support.servers import Orthanc, Served, redis


@pytest.fixture(params=["embedded", "postgresql and redis"])
def backends(request):
    if request.param == "embedded":
        yield {}
        return
    (port,) = free_ports(1)
    with redis(port):
        database_url = request.getfixturevalue("new_postgresql_database")()
        yield {"database_url": database_url, "broker_url": f"redis://127.0.0.1:{port}/0"}


def sign_in(page, node):
    page.goto(node.url)
    page.get_by_label("Name").fill("admin")
    password = (node.data_dir / "secrets" / "first-password.txt").read_text().strip()
    page.get_by_label("Password").fill(password)
    page.get_by_role("button", name="Sign in").click()
    assert "first-password.txt" in node.log.read_text()
    assert password not in node.log.read_text()


def wait_for_objects(pacs, count):
    wait_until(lambda: len(pacs.get("/instances").json()) >= count, "the results in the PACS")
    return pacs.datasets()


def test_a_real_cbct_comes_back_to_the_pacs_and_the_dashboard(
    public_data, backends, page, tmp_path
):
    with zipfile.ZipFile(public_data / "vendor" / "pancreas_patient" / "cbct1.zip") as archive:
        archive.extractall(tmp_path / "cbct")
    pacs = Orthanc(tmp_path)
    node = Served(tmp_path, destinations=[pacs.destination], **backends)
    with pacs.running(), node.running():
        sign_in(page, node)
        expect(page.get_by_text("No scan has come yet.")).to_be_visible()

        storescu(node.port, "--recurse", tmp_path / "cbct")

        delivered = wait_for_objects(pacs, 2)
        (result,) = node.results(kind="region")
        wait_until(lambda: node.results(kind="fraction"), "the fraction")
        page.goto(f"{node.url}/fractions/1")
        expect(page.get_by_text("thorax and abdomen").first).to_be_attached()
        page.get_by_role("link", name="Today").click()
        expect(page.locator("#unchecked tbody tr")).to_contain_text(result["patient_id"])

    assert (result["status"], result["region"]) == ("ok", "thorax_abdomen")
    assert sorted(dataset.Modality for dataset in delivered) == ["SEG", "SR"]
    assert {dataset.PatientID for dataset in delivered} == {result["patient_id"]}
    assert [dciodvfy_errors(path) for path in scans.save(delivered, tmp_path / "out")] == [[], []]
    assert result["patient_id"] not in node.log.read_text()
    assert result["series_uid"] not in node.log.read_text()


def test_nothing_acknowledged_is_lost_when_every_process_is_killed(tmp_path):
    pacs = Orthanc(tmp_path)
    node = Served(tmp_path, destinations=[pacs.destination], work={"lease_s": 3})
    series = [scans.cbct(patient_id=f"P{number}") for number in range(4)]
    for number, images in enumerate(series):
        scans.save(images, tmp_path / f"scan{number}")

    with node.running():
        storescu(node.port, tmp_path / "scan0", tmp_path / "scan1")
        services = node.services()
        node.process.kill()
        assert psutil.wait_procs(services, timeout=30)[1] == [] or all(
            service.status() == psutil.STATUS_ZOMBIE for service in services
        )
    with node.running(), ExitStack() as later:
        storescu(node.port, tmp_path / "scan2", tmp_path / "scan3")
        services = node.services()
        assert len(services) == len(SERVICES)
        for service in services:
            service.kill()
        later.enter_context(pacs.running())  # it was down until now
        delivered = wait_for_objects(pacs, 2 * len(series))
        wait_until(node.is_ready, "the restarted services")
        results = node.results(kind="region", superseded="true")

    assert sorted(result["patient_id"] for result in results) == ["P0", "P1", "P2", "P3"]
    assert {(result["region"], result["slices"]) for result in results} == {("pelvis", len(images))}
    assert len(delivered) == 2 * len(series)


def test_a_reviewer_corrects_a_label_and_a_senders_text_stays_text(page, tmp_path):
    name = "<script>alert(1)</script>^<b>Zoë"
    scans.save(scans.cbct(Region.HEAD_NECK, patient_name=name), tmp_path / "scan")
    node = Served(tmp_path)
    faults = []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    node.command("import", tmp_path / "scan")  # before the node runs
    with node.running():
        sign_in(page, node)
        expect(page.locator("tbody .badge")).to_have_text("not checked", timeout=60_000)
        page.get_by_role("link", name="<script>alert(1)</script>, <b>Zoë").click()
        page.locator("select[name=region]").select_option("extremity")
        page.get_by_label("Remark").fill("<i>an arm</i>")
        page.get_by_role("button", name="Set the label").click()
        expect(page.locator("q")).to_have_text("<i>an arm</i>")
        page.get_by_role("link", name="Today").click()
        (result,) = node.results(kind="region")
    expect(page.get_by_text("This page is out of date")).to_be_visible(timeout=60_000)

    assert faults == []
    assert (result["region"], result["review"]["corrected_region"]) == ("head_neck", "extremity")
    report = node.command("evaluate", "region", "--out", tmp_path / "report.html").stdout
    assert "corrected in the node" in report


def test_a_port_in_use_stops_the_start_with_its_cause(tmp_path):
    node = Served(tmp_path)
    with socket.create_server(("127.0.0.1", node.port)):
        done = node.command("serve", check=False, timeout=120)

    assert done.returncode == 1
    assert f"cannot use 127.0.0.1:{node.port}" in done.stderr


def test_the_demo_starts_a_node_and_then_finds_it_running(tmp_path):
    node = Served(tmp_path)
    with node.running("demo", "--scans", "1"):
        (first,) = wait_until(
            lambda: [r for r in node.results(kind="fraction") if r["treated"]], "the first fraction"
        )
        again = node.command("demo", "--scans", "1", "--seed", "1")
        wait_until(lambda: len(node.results(kind="region")) == 2, "the other scan")

    assert node.url in again.stdout
    assert (first["patient_id"], first["number"], first["commissioned"]) == ("DEMO-001", 1, False)
