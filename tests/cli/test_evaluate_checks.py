import json

import numpy as np
import pytest
from click.testing import CliRunner

from isowatch.checks.injection import Trial
from isowatch.checks.known_fractions import Error
from isowatch.checks.verdict import Check
from isowatch.geometry.anatomy import Region
from isowatch.learning.checks_report import ChecksReport
from isowatch.models import open_shipped_model
from isowatch.simulate.department import ORDINARY
from isowatch.simulate.folders import write_phantoms
from isowatch.simulate.phantom import make_patient
from isowatch_services.cli.main import main
from tests.support.charts import MONDAY, played, saved
from tests.support.nodes import receive


def evaluate(folder, *arguments):
    arguments = ["evaluate", "checks", "--out", folder / "report.html", *arguments]
    return CliRunner().invoke(main, list(map(str, arguments)))


def two_patients():
    chest = next(story for story in ORDINARY if story.region is Region.THORAX_ABDOMEN)
    return [d for n in (1, 2) for d in chest.play(f"SIM-{n}", "LINAC1", [MONDAY], n, 4.0).objects]


def test_errors_are_injected_into_fractions_from_files(tmp_path):
    result = evaluate(tmp_path, saved(two_patients(), tmp_path / "in"), "--json")
    report = json.loads(result.stdout)
    flagged = {name: rate["flagged"]["value"] for name, rate in report["rates"].items()}

    assert report["fractions"] == 2
    assert flagged["correct"] == 0
    assert flagged["one_vertebra"] == flagged["offset_10_mm_or_more"] == 1
    assert report["rates"]["wrong_patient"]["flagged"]["cases"] == 2
    assert "data:image/png" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("backend", ["sqlite"])
def test_the_nodes_fractions_by_machine_and_a_real_error_among_them(node, tmp_path):
    receive(node, played("poor_match", 1).objects)
    config = tmp_path / "isowatch.toml"
    config.write_text('data_dir = "node"\n')

    result = evaluate(tmp_path, "--config", config, "--machine", "linac1")
    elsewhere = evaluate(tmp_path, "--config", config, "--machine", "LINAC9")

    assert "Correct: 100%" in result.stdout
    assert "the aim is at most 2%" in result.stdout
    assert elsewhere.exit_code == 1
    assert "No fraction has a CBCT" in elsewhere.stderr


def test_fractions_are_simulated_from_a_folder_of_cts(tmp_path):
    patients = [(f"p{seed}", make_patient(np.random.default_rng(seed), 6.0)) for seed in (1, 2)]
    write_phantoms(patients, tmp_path / "ct", dicom=False)

    result = evaluate(tmp_path, "--ct-folder", tmp_path / "ct", "--fractions", 1, "--json")

    assert json.loads(result.stdout)["rates"]["wrong_patient"]["flagged"]["cases"] == 1


def test_rates_and_curves_follow_from_the_trials():
    def trial(error, score):
        flagged_by = (Check.ALIGNMENT,) * (score > 1)
        return Trial("<b>", f"p{score}", "", error, flagged_by, score, None, (), "")

    correct = [trial(Error.NONE, score) for score in (0.2, 0.4, 0.6, 1.2)]
    report = ChecksReport(
        "",
        open_shipped_model("region"),
        [*correct, trial(Error.OFFSET, 0.9), trial(Error.OFFSET, 2)],
    )

    assert [(rate.flagged.value, rate.is_met) for rate in report.rates] == [
        (0.25, False),
        (0.5, False),
    ]
    assert report.curves[Error.OFFSET].area == 7 / 8
    assert [mistake.score for mistake in report.mistakes] == [1.2, 0.9]
    assert "<b>" not in report.as_html()


def test_an_aim_that_one_patient_meets_is_not_shown_green():
    alone = Trial("f", "p", "", Error.NONE, (), 0.2, None, (), "")

    page = ChecksReport("", open_shipped_model("region"), [alone]).as_html()

    assert "met, by too few patients" in page
    assert 'class="right"' not in page
