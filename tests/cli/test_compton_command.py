import gzip
import json
import struct

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from click.testing import CliRunner
from PIL import Image

from isowatch.compton.events import CLASS_SLOTS, CLASSES, is_double
from isowatch.formats.compton_events import event_rows
from isowatch.formats.outputs import encode
from isowatch_services.cli.main import main
from tests.support.compton_events import ideal_doubles, saved, simulated
from tests.support.deliveries import ion_plan

COARSE = "[grid]\nvoxels = [5, 7, 64]\nspacing_mm = [6, 6, 8]\n"


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "camera.toml").write_text(COARSE)


def compton(line, status=0):
    done = CliRunner().invoke(main, f"compton {line}", catch_exceptions=False)
    assert done.exit_code == status, done.output
    return done


def answer(line):
    return json.loads(compton(f"{line} --json").stdout)["results"][0]


def reconstructed(options=""):
    return answer(f"reconstruct events.csv --out image.nii.gz --camera camera.toml {options}")


def test_classify_keeps_every_row_and_column_in_order(tmp_path):
    hits, labels = (column[:3000] for column in simulated())
    rows = event_rows(hits, labels).assign(note="=1+1")
    rows.loc[7, "e1"] = -1
    rows.to_csv("events.csv", index=False)

    result = answer("classify events.csv --out out/classes.csv")

    out = pd.read_csv("out/classes.csv")
    assert list(out) == [*rows, "class", "probability"]
    np.testing.assert_allclose(out.x1, rows.x1, rtol=1e-6)
    assert np.flatnonzero(out["class"].isna()).tolist() == [7]
    assert (out["class"] == out.label).mean() == pytest.approx(out.probability.mean(), abs=0.04)
    assert (result["left_out"]["impossible_energy"], out.note[0]) == (1, "'=1+1")


def test_an_input_is_never_overwritten(tmp_path):
    before = saved(tmp_path / "events.csv", ideal_doubles(10, 0)).read_bytes()

    assert "is an input too" in compton("classify events.csv --out ./events.csv", 2).output
    assert "neither empty" in compton("train events.csv --out .", 1).output
    assert (tmp_path / "events.csv").read_bytes() == before


def test_reconstruct_gives_the_range_the_image_and_its_profile(tmp_path):
    saved(tmp_path / "events.csv", *simulated())

    result = reconstructed()

    assert (result["kind"], result["status"]) == ("compton", "ok")
    assert abs(result["range_mm"] - 155) < 3 * result["range_uncertainty_mm"] < 20
    header = gzip.decompress((tmp_path / "image.nii.gz").read_bytes())
    affine = np.reshape(struct.unpack_from("<12f", header, 280), (3, 4))
    np.testing.assert_allclose(affine, [[6, 0, 0, -12], [0, 6, 0, -18], [0, 0, 8, -252]])
    profile = pd.read_csv("image.profile.csv")
    assert 0 < profile.depth_mm[profile.back_projection.idxmax()] < 155
    assert Image.open("image.png").width > 800


def test_a_deeper_beam_has_a_positive_shift(tmp_path):
    saved(tmp_path / "events.csv", ideal_doubles(10_000, -15))
    saved(tmp_path / "first.csv", ideal_doubles(10_000, -5, seed=1))

    result = reconstructed("--reference first.csv")

    assert abs(result["range_shift_mm"] - 10) < 3 * result["range_shift_uncertainty_mm"] < 6


@pytest.mark.parametrize("events", [1, 60])
def test_too_few_cones_give_no_range_and_no_shift(tmp_path, events):
    saved(tmp_path / "few.csv", ideal_doubles(200, -5)[:events])
    saved(tmp_path / "events.csv", ideal_doubles(2000, -5))

    alone = answer("reconstruct few.csv --out image.nii --camera camera.toml")
    compared = reconstructed("--reference few.csv")

    assert (alone["status"], alone["range_mm"]) == ("uncertain", None)
    assert (compared["status"], compared["range_shift_mm"]) == ("uncertain", None)
    assert compared["reason"].startswith("In the reference: Too few cones")


@pytest.mark.parametrize(
    "room", ["turns_with_gantry = true", "x_axis = [0, 0, -1]\nz_axis = [1, 0, 0]"]
)
def test_a_plan_and_a_room_put_the_result_in_the_patient(tmp_path, room):
    saved(tmp_path / "events.csv", ideal_doubles(10_000, -30))
    (tmp_path / "plan.dcm").write_bytes(encode(ion_plan([0], [0], 150)))
    (tmp_path / "camera.toml").write_text(f"{COARSE}[room]\n{room}")

    result = reconstructed("--plan plan.dcm --beam 2")

    # From gantry 90 the beam enters the patient's left, and ends 30 mm past the isocentre.
    assert result["falloff_patient_mm"] == pytest.approx([10 - 30, 20, 30], abs=4)
    assert (result["patient_id"], result["plan"]["beam"]) == ("P1", 2)
    last_along_beam = sitk.ReadImage("image.nii.gz").TransformIndexToPhysicalPoint((2, 3, 63))
    assert last_along_beam == pytest.approx((10 + 252, 20, 30), abs=1e-3)


@pytest.mark.parametrize(
    ("room", "x_mm", "cause"), [("", 0, "90° off"), ("turns_with_gantry = true", 50, "50 mm from")]
)
def test_a_planned_beam_that_runs_elsewhere_gives_no_range(tmp_path, room, x_mm, cause):
    saved(tmp_path / "events.csv", ideal_doubles(2000, -5))
    (tmp_path / "plan.dcm").write_bytes(encode(ion_plan([x_mm], [0], 150)))
    (tmp_path / "camera.toml").write_text(f"{COARSE}[room]\n{room}")

    result = reconstructed("--plan plan.dcm --beam 1")

    assert (result["status"], result["range_mm"]) == ("uncertain", None)
    assert cause in result["reason"]


def test_simulated_events_can_be_evaluated():
    made = answer("simulate --out events.parquet --protons 3e7 --shift -5")

    report = answer("evaluate events.parquet")

    assert made["true_range_mm"] == pytest.approx(150)
    assert report["triples"]["events"] + report["doubles"]["events"] == made["events"]
    assert report["triples"]["usable_after"] > 3 * report["triples"]["usable_before"]
    assert "true \\ answer" in compton("evaluate events.parquet").output


def test_training_learns_a_camera_that_the_shipped_model_gets_wrong(tmp_path):
    hits, labels = (column[:12_000] for column in simulated())
    backwards = np.arange(len(CLASSES))
    backwards[:6] = [CLASSES.index(name[::-1]) for name in CLASSES[:6]]
    assert (CLASS_SLOTS[backwards[0]] == [2, 1, 0]).all()
    triples = ~is_double(hits)
    saved(tmp_path / "events.csv", hits[triples], backwards[labels[triples]])

    trained = answer("train events.csv --out model --steps 120")

    shipped = answer("evaluate events.csv")["triples"]["accuracy"]
    assert trained["held_out"]["triples"]["accuracy"] > shipped + 0.15
    assert answer("evaluate events.csv --model model")["triples"]["accuracy"] > shipped + 0.15
