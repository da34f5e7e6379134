import json

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from click.testing import CliRunner
from PIL import Image

from isowatch.diaphragm.segmenter import Segmenter
from isowatch.learning import diaphragm_examples
from isowatch.models import open_model
from isowatch.simulate.collection import LANDMARK_COLUMNS
from isowatch.simulate.projections import MACHINES
from isowatch_services.cli import diaphragm_commands
from isowatch_services.cli.commands import track
from tests.support import domes


def invoke(command, *arguments, exit_code=0):
    done = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert done.exit_code == exit_code, done.output
    return json.loads(done.stdout) if "--json" in arguments else done.output


@pytest.fixture(scope="module")
def cts(tmp_path_factory):
    folder, anatomy = tmp_path_factory.mktemp("cts"), domes.anatomy()
    image, marks = anatomy.volume.to_image(), anatomy.landmarks
    level = image.TransformPhysicalPointToIndex((0, 0, marks.right_dome_mm))[2]
    rows = []
    for split in ("train", "test"):
        sitk.WriteImage(image[:, :, level - 50 : level + 45], folder / f"{split}.nii.gz")
        row = dict.fromkeys(("id", "subject", "split", "dataset", "licence", "credit"), split)
        row |= dict.fromkeys(LANDMARK_COLUMNS)
        rows.append(row | {"right_dome": marks.right_dome_mm, "left_dome": marks.left_dome_mm})
    pd.DataFrame(rows).to_csv(folder / "manifest.csv", index=False)
    return folder


def test_simulated_frames_are_tracked_to_their_truth(cts, tmp_path):
    centre_mm = domes.scan().placement.isocentre_mm
    options = "--frames", 4, "--columns", 128, "--arc-deg", 4, "--start-deg", 0, "--masks"
    out = tmp_path / "scan"
    invoke(
        diaphragm_commands.simulate,
        cts / "test.nii.gz",
        "--out",
        out,
        "--isocentre",
        *centre_mm,
        *options,
    )
    surrogate = "--side", "Right", "--slope", 0, 0, 2, "--intercept-mm", 0, 0, -5
    region = "--columns", 0, 64

    report = invoke(
        track.command, out / "frames", "--out", tmp_path / "found", *surrogate, *region, "--json"
    )

    truth = pd.read_csv(out / "truth.csv")
    found = pd.read_csv(
        next(name for name in report["results"][0]["files"] if name.endswith(".csv"))
    )
    assert np.abs(found.right_row - truth.right_row).max() < 1.5
    assert found.tumour_z_mm.tolist() == pytest.approx(2 * found.right_patient_z_mm - 5, abs=0.01)
    assert found.left_row.isna().all()
    assert truth.left_in_view.all()
    mask = np.asarray(Image.open(out / "masks" / "00000.png"))[:, round(truth.right_column[0])]
    assert mask.argmax() == pytest.approx(truth.right_row[0], abs=1.5)
    with pytest.raises(ValueError, match="is not empty"):
        invoke(diaphragm_commands.simulate, "--out", out)
    assert tuple(MACHINES) == diaphragm_commands.MACHINE_NAMES


def test_half_a_surrogate_is_a_wrong_call(tmp_path):
    assert "needs all of" in invoke(track.command, tmp_path, "--slope", 0, 0, 1, exit_code=2)


def test_evaluation_reports_by_angle_beside_the_shroud(cts, tmp_path):
    options = "--scans-per-ct", 1, "--frames", 48, "--out", tmp_path / "report.html", "--json"

    figures = invoke(diaphragm_commands.evaluate, "--ct-folder", cts, *options)

    assert figures["cranio_caudal_error_mm"] < figures["error_mm"] < 20
    assert (
        sum(part["domes_in_view"] for part in figures["by_angle"].values())
        == figures["domes_in_view"]
    )
    assert figures["traces"]["error_mm"] < figures["traces"]["shroud_error_mm"]
    assert "By angle" in (tmp_path / "report.html").read_text()


def test_training_writes_a_model_that_serves_frames_of_any_size(cts, tmp_path, monkeypatch):
    monkeypatch.setattr(diaphragm_examples, "make_patient", lambda *_: domes.anatomy())

    report = invoke(
        diaphragm_commands.train, "--ct-folder", cts, "--out", tmp_path, "--steps", 2, "--json"
    )

    assert report["training"]["subjects"] == ["train"]
    (simulated,) = domes.scan(1, "varian-half-fan")
    assert Segmenter(open_model(tmp_path)).segment(simulated.frame).open_share.shape == (20, 26)
    assert (tmp_path / "CARD.md").is_file()
