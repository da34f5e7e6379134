import json
from dataclasses import astuple

import numpy as np
import pytest
import SimpleITK as sitk
from click.testing import CliRunner

from isowatch.geometry.anatomy import Region
from isowatch.learning import region_fine_tuning
from isowatch.learning.patients import patient_digest
from isowatch.models import open_model, open_shipped_model
from isowatch.region.labeller import RegionLabeller
from isowatch.simulate.cbct import simulate_cbct
from isowatch.simulate.collection import LANDMARK_COLUMNS
from isowatch.simulate.phantom import make_patient
from isowatch_services.cli.main import main


def train(*arguments):
    return CliRunner().invoke(main, ["train", "region", *map(str, arguments)])


@pytest.fixture(scope="module")
def patient():
    return make_patient(np.random.default_rng(5), 5.0)


@pytest.fixture(scope="module")
def chest(patient):
    rng, isocentre_mm = np.random.default_rng(0), (0, 0, patient.landmarks.right_dome_mm)
    return simulate_cbct(patient, rng, isocentre_mm=isocentre_mm, voxel_mm=4).volume


def write_labels(folder, volume, patients):
    rows = ["path,region,patient_id", "damaged.nii,pelvis,X"]
    (folder / "damaged.nii").write_bytes(b"not an image")
    for number, name in enumerate(patients):
        sitk.WriteImage(volume.to_image(volume.hu + number), folder / f"{number}.nii")
        rows.append(f"{number}.nii,thorax_abdomen,{name}")
    (folder / "labels.csv").write_text("\n".join(rows))
    return folder / "labels.csv"


def write_collection(folder, patient, splits):
    """`splits` holds a subject and a split for each CT."""
    rows = [",".join(["id,subject,split,dataset,licence,credit", *LANDMARK_COLUMNS])]
    for number, split in enumerate(splits):
        sitk.WriteImage(patient.volume.to_image(), folder / f"ct{number}.nii.gz")
        heights = ",".join(map(str, astuple(patient.landmarks)))
        rows.append(f"ct{number},{split},Synthetic,CC0,isowatch,{heights}")
    (folder / "manifest.csv").write_text("\n".join(rows))


def test_a_short_run_from_cts_writes_a_model_that_serves(patient, chest, tmp_path):
    write_collection(tmp_path, patient, ["A,train", "B,validation", "C,test"])
    (tmp_path / "ct2.nii.gz").unlink()  # a test subject must never be opened

    result = train("--ct-folder", tmp_path, "--out", tmp_path / "model", "--steps", 2, "--json")

    assert result.exit_code == 0, result.output
    assert json.loads(result.stdout)["training"]["subjects"] == ["A"]
    label = RegionLabeller(open_model(tmp_path / "model", "region")).label(chest)
    assert sum(label.probabilities.values()) == pytest.approx(1)
    assert "Synthetic: isowatch (CC0)" in (tmp_path / "model" / "CARD.md").read_text()


def test_a_subject_in_two_splits_is_refused(patient, tmp_path):
    write_collection(tmp_path, patient, ["A,train", "A,validation"])

    result = train("--ct-folder", tmp_path, "--out", tmp_path / "model")

    assert (result.exit_code, "subject A is in two splits" in result.output) == (1, True)


def test_interrupted_fine_tuning_resumes_and_holds_out_a_patient(chest, tmp_path, monkeypatch):
    arguments = (write_labels(tmp_path, chest, "AABB"), "--out", tmp_path / "site", "--steps", 3)
    draw_batch, drawn = region_fine_tuning.draw_batch, []

    def draw_until_the_third(examples, rng):
        drawn.append(rng)
        if len(drawn) == 3:
            raise KeyboardInterrupt
        return draw_batch(examples, rng, slabs_per_batch=20)

    monkeypatch.setattr(region_fine_tuning, "draw_batch", draw_until_the_third)
    monkeypatch.setattr(region_fine_tuning, "STEPS_PER_CHECKPOINT", 1)
    assert train(*arguments).exit_code == 1

    result = train(*arguments)

    assert result.exit_code == 0, result.output
    assert len(drawn) == 4  # only the step that was interrupted is done again
    model = open_model(tmp_path / "site", "region")
    assert model.description["fine_tuned_on"] == sorted(map(patient_digest, "AB"))
    assert model.description["checks"]["held_out_patients"]["scans"] == 2
    assert model.description["fine_tuning"]["skipped"] == 1
    tuned, shipped = (RegionLabeller(m).label(chest) for m in (model, open_shipped_model("region")))
    assert tuned.region == Region.THORAX_ABDOMEN
    assert not np.array_equal(tuned.activation.heat, shipped.activation.heat)
    assert "already holds a model" in train(*arguments).output


def test_one_usable_patient_is_too_few(chest, tmp_path):
    result = train(write_labels(tmp_path, chest, "AA"), "--out", tmp_path / "site")

    assert (result.exit_code, "at least 2 patients" in result.output) == (1, True)


def test_a_folder_of_other_files_is_left_alone(chest, tmp_path):
    assert "neither empty" in train(write_labels(tmp_path, chest, "AB"), "--out", tmp_path).output
