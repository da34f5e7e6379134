import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from click.testing import CliRunner

from isowatch.geometry.volume import Volume
from isowatch.learning.patients import patient_digest
from isowatch.models import shipped_model_path
from isowatch.simulate.cbct import simulate_cbct
from isowatch.simulate.folders import write_phantoms
from isowatch.simulate.phantom import make_patient
from isowatch_services.cli.main import main

MARKUP = "<img src=x onerror=alert(1)>"


def evaluate(*arguments):
    return CliRunner().invoke(main, ["evaluate", "region", *map(str, arguments)])


@pytest.fixture(scope="module")
def patient():
    return make_patient(np.random.default_rng(1), 3.0)


@pytest.fixture(scope="module")
def labels(patient, tmp_path_factory):
    """A chest labelled rightly, a head labelled as a pelvis, air, and a damaged file."""
    folder = tmp_path_factory.mktemp("scans")
    for name, z_mm in {"chest": 450, "head": 780}.items():
        scan = simulate_cbct(
            patient,
            np.random.default_rng(0),
            geometry="varian_half_fan",
            isocentre_mm=(0, 0, z_mm),
            voxel_mm=4,
            vary_body=False,
        )
        sitk.WriteImage(scan.volume.to_image(), folder / f"{name}.nii")
    air = Volume(np.full((30, 40, 40), -1000, np.int16), (4, 4, 4), (0, 0, 0))
    sitk.WriteImage(air.to_image(), folder / "air.nii")
    (folder / "damaged.nii").write_bytes(b"not an image")
    (folder / "labels.csv").write_text(
        "path,region,patient_id\nchest.nii,thorax_abdomen,A\n"
        f"head.nii,pelvis,{MARKUP}\nair.nii,pelvis,C\ndamaged.nii,extremity,D\n"
    )
    return folder / "labels.csv"


@pytest.fixture(scope="module")
def report(labels):
    out = labels.with_name("report.html")
    result = evaluate(labels, "--out", out, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout), out.read_text()


def test_uncertain_and_unreadable_scans_count_as_wrong(report):
    figures, _ = report

    assert figures["answers"] == {"right": 1, "wrong": 1, "uncertain": 1, "unreadable": 1}
    assert figures["accuracy"]["value"] == 0.25
    assert figures["confusion"]["pelvis"]["head_neck"] == 1
    assert figures["regions"]["pelvis"]["recall"]["value"] == 0


def test_the_page_shows_the_sure_mistake_first_and_lists_the_damaged_file(report):
    worst = report[1].partition("Worst cases")[2]

    assert worst.index("head.nii") < worst.index("air.nii") < worst.index("chest.nii")
    assert "damaged.nii cannot be read" in worst


def test_the_page_names_a_region_that_had_no_scans(report):
    assert "for want of scans:</strong> Head and neck." in report[1]


def test_the_page_stands_alone_and_keeps_text_as_text(report):
    page = report[1]

    assert MARKUP not in page
    assert "&lt;img src=x" in page
    assert page.count('src="') == page.count('src="data:image/png') == 4


def test_patients_that_the_model_was_fine_tuned_on_are_named(labels, tmp_path):
    model = shutil.copytree(shipped_model_path("region"), tmp_path / "model")
    description = json.loads((model / "model.json").read_text())
    description["fine_tuned_on"] = [patient_digest("A"), patient_digest("someone else")]
    (model / "model.json").write_text(json.dumps(description))

    result = evaluate(labels, "--model", model, "--out", tmp_path / "report.html")

    assert "the model has seen 1 of these patients" in result.stdout
    assert "1 of these patients:\nA." in (tmp_path / "report.html").read_text()


def test_a_collection_is_scored_without_tensorflow(patient, tmp_path):
    write_phantoms([("one", patient)], tmp_path / "cts", dicom=False)
    program = (
        "import sys; sys.modules.update(keras=None, tensorflow=None);"
        "from isowatch_services.cli.main import main; main()"
    )
    arguments = ["evaluate", "region", "--ct-folder", "cts", "--scans-per-ct", "3", "--json"]

    printed = subprocess.check_output([sys.executable, "-c", program, *arguments], cwd=tmp_path)

    unseen = json.loads(printed)["groups"]["Unseen: procedural phantom"]
    assert (unseen["cases"], unseen["patients"]) == (3, 1)


def test_labels_without_one_readable_scan_give_no_report(tmp_path):
    (tmp_path / "labels.csv").write_text("path,region\ngone,pelvis\n")

    result = evaluate(tmp_path, "--out", tmp_path / "report.html")

    assert result.exit_code == 1
    assert "gone: It is missing" in result.stderr
    assert not (tmp_path / "report.html").exists()


def test_the_report_does_not_overwrite_the_labels(labels):
    assert evaluate(labels, "--out", labels).exit_code == 1
    assert labels.read_text().startswith("path,region")
