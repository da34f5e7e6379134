"""A Compton camera's deliveries through `wrap` and `analyze`, and through a running node."""

import json

import highdicom as hd
import numpy as np
import pydicom
import pytest
from click.testing import CliRunner

from isowatch_services.cli.main import main
from tests.support import scans
from tests.support.deliveries import COMMISSIONED, ion_plan
from tests.support.programs import dciodvfy_errors, storescu, wait_until
from tests.support.servers import Orthanc, Served, http, write_config

DETECTOR = COMMISSIONED | {"name": "CC1", "camera": "camera.toml"}


def isowatch(*arguments, status=0):
    done = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    folder = tmp_path_factory.mktemp("course")
    (folder / "camera.toml").write_text("[room]\nturns_with_gantry = true\n")
    (plan,) = scans.save([ion_plan([0.0], [0.0], 150.0)], folder / "dicom")
    for fraction, shift_mm in ((1, 0), (2, 30)):
        events = folder / f"{fraction}.parquet"
        beam = "--protons", 3e8, "--shift", shift_mm, "--seed", fraction
        isowatch("compton", "simulate", "--out", events, *beam)
        tie = "--plan", plan, "--beam", 1, "--fraction", fraction, "--detector", "CC1"
        isowatch("wrap", events, "--out", folder / "dicom" / f"fraction{fraction}.dcm", *tie)
    return folder


def test_a_shifted_range_is_flagged_and_its_image_lies_in_the_patient(course, tmp_path):
    config = write_config(course, detectors=[DETECTOR])

    done = isowatch("analyze", course / "dicom", "--config", config, "--out", tmp_path, "--json")

    report = json.loads(done.stdout)
    _, first_check, measured, check = report["results"]
    assert (first_check["verdict"], check["verdict"], report["skipped"]) == (
        "not_checked",
        "flag",
        [],
    )
    assert measured["range_shift_mm"] == pytest.approx(
        30, abs=3 * check["shifts"][0]["uncertainty_mm"]
    )
    sr_path, _, image_path = measured["files"]
    assert [dciodvfy_errors(path) for path in (sr_path, image_path)] == [[], []]
    group = hd.sr.srread(sr_path).content.get_image_measurement_groups()[0]
    assert group.get_measurements()[0].value == measured["range_mm"]
    image, plan = hd.imread(image_path), pydicom.dcmread(course / "dicom" / "0000.dcm")
    assert image.FrameOfReferenceUID == plan.FrameOfReferenceUID
    volume = image.get_volume()
    bright_mm = volume.map_indices_to_reference(np.argwhere(volume.array > 0.8)).mean(axis=0)
    # At gantry 90° the beam comes from the patient's left, through the isocentre (10, 20, 30).
    assert bright_mm[0] > measured["falloff_patient_mm"][0]
    assert bright_mm[1] == pytest.approx(20, abs=6)


def test_wrap_refuses_what_would_tie_a_table_to_the_wrong_record(course, tmp_path):
    wrap = "wrap", course / "1.parquet", "--plan", course / "dicom" / "0000.dcm", "--out"

    def refusal(*options, out=tmp_path / "new.dcm"):
        return isowatch(*wrap, out, *options, status=1).output

    assert "Name the beam" in refusal("--fraction", 1)
    assert "fraction" in refusal("--beam", 1)
    assert "another patient" in refusal("--beam", 1, "--fraction", 1, "--patient-id", "P2")
    assert "exists already" in refusal("--beam", 1, "--fraction", 1, out=course / "1.parquet")


def test_each_way_in_reaches_the_worker_and_the_results_reach_the_pacs(course, tmp_path):
    (tmp_path / "watched").mkdir()
    pacs = Orthanc(tmp_path)
    node = Served(
        tmp_path,
        watched_folders=["watched"],
        detectors=[DETECTOR | {"camera": course / "camera.toml"}],
        destinations=[pacs.destination | {"send": ["sr", "image"]}],
    )
    events = (course / "1.parquet").read_bytes()
    with pacs.running(), node.running():
        storescu(node.port, "--required", *(course / "dicom").glob("*[01].dcm"))
        (tmp_path / "watched" / "bare.parquet").write_bytes(events)
        url, form = f"{node.url}/api/v1/prompt-gamma", {"detector": "CC2"}
        answer = http.post(url, form, files={"events": events}, headers=node.authorization)
        assert answer.status_code == 202

        wait_until(lambda: len(node.results(kind="compton")) == 3, "the three results")
        wait_until(lambda: len(pacs.datasets()) >= 2, "the SR and the image")
        results = node.results(kind="compton")

    assert {(r["detector"], r["research"]) for r in results} == {
        ("CC1", False),
        ("CC2", True),
        (None, True),
    }
    assert len({result["range_mm"] for result in results}) == 1
