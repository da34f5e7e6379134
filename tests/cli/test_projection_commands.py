import json
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from click.testing import CliRunner

from isowatch.learning.projection_cases import Case, KnownFrame
from isowatch.learning.projection_evaluation import evaluate as score
from isowatch.models import open_model
from isowatch.projection import ProjectionClassifier
from isowatch.projection.classifier import label_of
from isowatch.projection.regions import OUTPUTS
from isowatch.simulate.collection import LANDMARK_COLUMNS, read_collection
from isowatch.simulate.phantom import make_patient
from isowatch_services.cli.main import main
from isowatch_services.cli.projection_models import evaluate, train
from isowatch_services.core.tables import Review
from tests.support import scans
from tests.support import vendor_files as vendor
from tests.support.nodes import analysed
from tests.support.projections import rt_images, scan_of


@pytest.fixture
def call(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(command, *arguments):
        done = CliRunner().invoke(command, [*map(str, arguments), "--json"], catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return json.loads(done.stdout)

    return run


@pytest.fixture(scope="module")
def ct_folder(tmp_path_factory):
    folder, patient = tmp_path_factory.mktemp("cts"), make_patient(np.random.default_rng(5), 8.0)
    lines = [",".join(["id,subject,split,dataset,licence,credit", *LANDMARK_COLUMNS])]
    for split in ("train", "validation", "test"):
        sitk.WriteImage(patient.volume.to_image(), folder / f"{split}.nii.gz")
        cells = [split, split, split, "made", "MIT", "isowatch", *astuple(patient.landmarks)]
        lines.append(",".join(map(str, cells)))
    (folder / "manifest.csv").write_text("\n".join(lines))
    return folder


@pytest.fixture
def labelled(tmp_path):
    for number, region in enumerate(["head", "thorax", "pelvis", "pelvis"]):
        folder = tmp_path / "labelled" / region.capitalize() / f"scan{number}"
        scans.save(rt_images(scan_of(region), f"<b>{number}"), folder)
    (folder / "broken.xim").write_text("cut short")
    return tmp_path / "labelled"


def test_import_needs_a_patient_for_files_that_name_none(call, tmp_path):
    CliRunner().invoke(main, ["init"])
    folder = vendor.write(tmp_path / "scan", vendor.truebeam_frames())

    refused = CliRunner().invoke(main, ["import", str(folder)])
    counts = [call(main, "import", folder, "--patient-id", "P1") for _ in range(2)]

    assert (refused.exit_code, "--patient-id" in refused.stderr) == (1, True)
    assert [(c["stored"], c["known"], c["series"]) for c in counts] == [(3, 0, 1), (0, 3, 1)]


def test_only_frames_near_a_limit_are_left_out_and_uncertain_is_wrong():
    frames = scan_of("head", position="FFS")
    known = [KnownFrame(frame, "head", near_limit=at == 5) for at, frame in enumerate(frames)]
    answers = iter([0, 0, 0, 1, 6, 1])  # head, neck, no patient

    def classify(_):
        return label_of(20 * np.eye(OUTPUTS, dtype="f4")[next(answers)] - 10)

    figures = score(classify, [Case("a", "a", "made", known)]).figures

    assert (figures.regions["head"].recall.value, figures.frames_near_a_limit) == (0.6, 1)
    assert figures.confusion["head"]["uncertain"] == 1
    first_sector = round(frames[0].head_up().angle_deg / 45) * 45 % 360
    assert figures.sectors["head"][first_sector].recall.value == 1


def test_a_model_trained_from_cts_runs_and_its_report_has_both_plots(call, ct_folder, monkeypatch):
    monkeypatch.setattr("isowatch.learning.projection_training.CURVE_SHARES", (1.0,))

    call(train, "--ct-folder", ct_folder, "--out", "new", "--steps", 2, "--curve-steps", 2)
    report = call(evaluate, "--ct-folder", ct_folder, "--model", "new", "--density", 0.05)

    assert report["frames"]["cases"] > 0
    assert (report["patients_seen_in_training"], report["learning_curve"][0]["cts"]) == ([], 1)
    assert Path(report["report"]).read_text().count("data:image/png") == 2
    again = CliRunner().invoke(train, ["--ct-folder", str(ct_folder), "--out", "new"])
    assert (again.exit_code, "new one" in again.stderr) == (2, True)


def test_fine_tuning_keeps_what_was_known_and_remembers_its_patients(call, labelled, tmp_path):
    tuned = call(train, labelled, "--out", "site", "--steps", 2)
    report = call(evaluate, labelled, "--model", "site")

    assert tuned["held_out_frames"]["frames"] == 6
    assert (report["series"]["value"], len(report["patients_seen_in_training"])) == (1, 4)
    assert [item["path"][-10:] for item in report["skipped"]] == ["broken.xim"]
    assert "<b>" not in (tmp_path / "projection-report.html").read_text()
    classifier = ProjectionClassifier(open_model(tmp_path / "site"))
    assert classifier.classify_series(scan_of("neck")).region == "neck"


def test_a_baseline_learns_in_the_papers_two_stages(call, ct_folder, monkeypatch):
    import keras

    from isowatch.learning import projection_baselines
    from isowatch.learning.projection_cases import simulated_cases

    def small_in_place_of_vgg(weights):
        given = keras.Input((16, 16, 3))
        features = keras.layers.Flatten()(given) / 50
        return keras.Model(given, keras.layers.Dense(1000)(features))

    monkeypatch.setattr(keras.applications, "VGG16", small_in_place_of_vgg)
    monkeypatch.setattr(
        projection_baselines,
        "simulated_cases",
        lambda subjects, angle_deg: simulated_cases(subjects, 0.5, angle_deg),
    )
    options = "--ct-folder", ct_folder

    call(train, *options, "--out", "vgg", "--architecture", "vgg16", "--angle", 0, "--steps", 2)
    report = call(evaluate, *options, "--model", "vgg", "--density", 0.5)

    assert "from 0° only" in report["source"]
    learnt = simulated_cases(read_collection(ct_folder)[:1], 0.5, 0)
    reloaded = projection_baselines.Baseline.load(open_model(Path("vgg")))
    assert score(reloaded.classify, learnt).figures.frames.value > 0.6  # 0.2 by chance


@pytest.mark.parametrize("backend", ["sqlite"])
def test_the_reviewers_corrections_serve_as_labels(call, node, tmp_path):
    results = analysed(node, rt_images(scan_of("head"), "P1"))
    (label,) = [result for result in results if result.kind == "projection"]
    with node.database.write() as db:
        db.add(
            Review(result_id=label.id, reviewer="physicist", comment="", corrected_region="neck")
        )
    (tmp_path / "isowatch.toml").write_text('data_dir = "node"\n')

    report = call(evaluate)

    assert report["confusion"]["neck"]["head"] == 6
