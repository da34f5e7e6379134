import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

from isowatch.formats.ion_plan import read_ion_plan
from isowatch.pipeline.pgt_field import plan_spots
from isowatch.simulate.pgt import Setup, planned_field, scanned_field, static_field
from isowatch.simulate.pgt_events import write_deliveries
from isowatch_services.cli.main import main


def run(*words, status=0):
    result = CliRunner().invoke(main, ["pgt", *map(str, words)], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def result_of(*words):
    (result,) = json.loads(run(*words, "--json").stdout)["results"]
    return result


def calibrated(folder, *simulation, fitting=()):
    run("simulate", "--out", folder, "--spots", 25, "--shift", 0, "--shift", 20, *simulation)
    tables = folder / "static_events.parquet", folder / "static_spots.csv"
    assert result_of("fit", *tables, "--out", folder / "model.json", *fitting)["status"] == "ok"
    return folder / "model.json"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return calibrated(tmp_path_factory.mktemp("pgt"), "--energy", 227)


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """Two small fields, 10 mm apart, with only the required columns."""
    fields = [static_field(name, 227, mm, 8, 3000) for name, mm in (("ref", 5), ("day", 15))]
    stem = tmp_path_factory.mktemp("pgt") / "two"
    tables = write_deliveries(stem, Setup(), fields, np.random.default_rng(0))
    spots = pd.read_csv(tables.spots).drop(columns=["range_shift_mm", "layer"])
    return pd.read_parquet(tables.events), spots


@pytest.fixture
def call(model, frames, tmp_path):
    def words(events=frames[0], spots=frames[1], name="", **saving):
        paths = tmp_path / f"{name}events.csv", tmp_path / f"{name}spots.csv"
        events.to_csv(paths[0], index=False, **saving)
        spots.to_csv(paths[1], index=False, **saving)
        return "predict", *paths, "--model", model

    return words


def test_each_spot_gets_a_shift_and_a_reference_is_subtracted(call):
    alone, compared = result_of(*call()), result_of(*call(), "--reference", "ref")

    shifts = pd.DataFrame(alone["spots"]).set_index(["field", "spot"]).range_shift_mm
    assert (alone["kind"], alone["status"], alone["patient_id"]) == ("pgt", "ok", None)
    assert [shifts["ref"].mean(), shifts["day"].mean()] == pytest.approx([5, 15], abs=4)
    differences = [spot["range_shift_mm"] for spot in compared["spots"]]
    assert differences == pytest.approx(list(shifts["day"] - shifts["ref"]), abs=1.5)
    assert compared["spots"][0]["uncertainty_mm"] > alone["spots"][8]["uncertainty_mm"]


def test_a_reference_may_lie_in_other_tables_under_the_same_name(call, frames):
    reference = call(*(t[t.field == "ref"].assign(field="day") for t in frames), name="old")[1:3]
    today = call(*(t[t.field == "day"] for t in frames), name="new")

    apart = result_of(*today, "--reference-tables", *reference)

    assert apart["spots"] == result_of(*call(), "--reference", "ref")["spots"]


def test_order_separator_case_and_known_shifts_change_nothing(call, frames):
    events = frames[0].sample(frac=1, random_state=0).rename(columns=str.upper)
    spots = frames[1].sort_values("spot", ascending=False, kind="stable").assign(range_shift_mm=9)

    assert result_of(*call(events, spots, sep=";", decimal=",")) == result_of(*call())


def test_ready_made_spectra_give_the_same_shifts(call, frames):
    events, width_ns = frames[0].query("3 <= energy_mev <= 5"), 1000 / 106.3 / 512
    binned = events.assign(time_ns=events.time_ns // width_ns * width_ns)
    spectra = binned.groupby(["field", "spot", "time_ns"]).size().reset_index(name="counts")

    ready, listed = (pd.DataFrame(result_of(*call(t))["spots"]) for t in (spectra, events))

    np.testing.assert_allclose(ready.range_shift_mm, listed.range_shift_mm, atol=0.5)


def test_missing_spots_are_named_and_get_no_number(call, frames):
    events, spots = frames

    result = result_of(*call(events.query("spot != 2 or field == 'ref'"), spots.drop(index=13)))

    assert result["missing"] == {"day": {"not_in_spots": [5], "not_in_events": [2]}}
    assert result["status"] == "uncertain"
    assert "The spots table lacks spot 5. The events table lacks spot 2." in result["reason"]
    assert result["spots"][10]["range_shift_mm"] is result["spots"][10]["uncertainty_mm"] is None


def test_an_energy_that_was_not_fitted_is_uncertain(call, frames, tmp_path):
    result = result_of(*call(spots=frames[1].assign(beam_energy_mev=200)), "--out", tmp_path / "o")

    assert result["status"] == "uncertain"
    assert "fitted for 227 MeV, and does not cover 200 MeV" in result["reason"]
    assert {spot["range_shift_mm"] for spot in result["spots"]} == {None}


@pytest.mark.parametrize(
    ("table", "change", "message"),
    [
        (0, lambda t: t.assign(energy_mev=t.energy_mev * 1000), "Is energy_mev in MeV"),
        (0, lambda t: t.assign(time_ns=t.time_ns * 1e-9), "Is time_ns in ns"),
        (0, lambda t: t.assign(time_ns=t.time_ns * 1000), "Is time_ns in ns"),
        (0, lambda t: t.drop(columns="energy_mev"), "lacks the column energy_mev"),
        (0, lambda t: t.assign(field="other"), "belongs to a listed spot"),
        (1, lambda t: t.assign(spot=0), "line 3: spot is 0. Its field already has"),
        (1, lambda t: t.assign(beam_energy_mev=0.227), "line 2: beam_energy_mev is 0.227"),
    ],
)
def test_bad_tables_get_a_message_that_names_the_cause(call, frames, table, change, message):
    changed = [change(t) if index == table else t for index, t in enumerate(frames)]

    assert message in run(*call(*changed), status=1).stderr


def test_an_unknown_reference_lists_the_fields(call):
    assert "only ['ref', 'day']" in run(*call(), "--reference", "x", status=1).stderr


@pytest.mark.parametrize("bunch_ns", [float("nan"), -1, "wide"])
def test_a_damaged_model_is_refused(call, model, tmp_path, bunch_ns):
    description = json.loads(model.read_text())
    description["calibration"]["energies"][0]["template"]["bunch_ns"] = bunch_ns
    (tmp_path / "bad.json").write_text(json.dumps(description))

    stderr = run(*call()[:-1], tmp_path / "bad.json", status=1).stderr

    assert "is damaged at calibration.energies.0.template" in stderr


def test_no_command_overwrites_what_it_did_not_make(call, tmp_path):
    _, events, spots, *_ = call()
    before = spots.read_bytes()

    assert "no pgt model" in run("fit", events, spots, "--out", spots, status=1).stderr
    assert "not empty" in run("simulate", "--out", tmp_path, status=1).stderr
    assert spots.read_bytes() == before


def test_the_map_is_red_in_the_cavity_and_a_fields_name_stays_text(model, tmp_path):
    field = scanned_field(Setup(), "=../a", 227, 20, centre_mm=(20, 20))
    tables = write_deliveries(tmp_path / "scan", Setup(), [field], np.random.default_rng(0))

    shown = run("predict", tables.events, tables.spots, "--model", model, "--out", tmp_path / "o")

    assert "Deviating area 1: +" in shown.stdout
    assert pd.read_csv(tmp_path / "o/range_shifts.csv").field[0] == "'=../a"
    picture = Image.open(io.BytesIO((tmp_path / "o/map_1__.._a.png").read_bytes()))
    upper_right, lower_left = picture.getpixel((326, 174)), picture.getpixel((146, 354))
    assert upper_right[0] > upper_right[2] + 50
    assert min(lower_left) > 140


def test_raw_events_of_two_detectors_and_layers_are_corrected_and_added(tmp_path):
    raw = "--raw", "--detectors", 2, "--layers", 2, "--energy", 227, "--events", 2500
    model = calibrated(tmp_path, *raw, fitting=["--beam-off", tmp_path / "beam_off.parquet"])
    tables = tmp_path / "scanned_events.parquet", tmp_path / "scanned_spots.csv"

    result = result_of("predict", *tables, "--model", model, "--accumulate")

    unchanged, changed = result["fields"]
    assert (result["status"], len(result["spots"]), unchanged["areas"]) == ("ok", 450, [])
    assert result["spots"][112]["events"] == pytest.approx(2000, rel=0.1)
    assert changed["areas"][0]["range_shift_mm"] == pytest.approx(20, abs=2.5)


def test_spots_are_tied_to_a_real_plan(public_data, tmp_path):
    path = public_data / "vendor/plans/ion.dcm"
    beam = read_ion_plan(path).beam(1)
    model = calibrated(tmp_path, "--energy", 176, "--energy", 181, "--energy", 187)
    distal = plan_spots(beam)[beam.energy_mev > 176]
    field = planned_field(Setup(), "day", distal, np.ones(len(distal)), 20)
    tables = write_deliveries(tmp_path / "day", Setup(), [field], np.random.default_rng(0))
    words = "predict", tables.events, tables.spots, "--model", model, "--plan", path, "--beam"

    assert "Are the plan and the beam the right ones" in run(*words, 2, status=1).stderr
    with_places = result_of(*words, "Field 1")
    pd.read_csv(tables.spots)[["field", "spot"]].to_csv(tables.spots, index=False)
    result = result_of(*words, 1)

    assert result == with_places
    assert (result["patient_id"], result["status"]) == ("E2E_test_PG1_1", "uncertain")
    assert f"The tables lack the plan's spots 101 to {len(beam.x_mm) - 1}." in result["reason"]
    assert [spot["plan_spot"] for spot in result["spots"]] == list(range(101))
    assert result["fields"][0]["areas"][0]["patient_mm"] == pytest.approx([0, -170.2, -2.1], abs=11)


def test_predicting_imports_nothing_that_only_fitting_needs():
    heavy = {"sklearn", "statsmodels", "matplotlib", "pydicom", "scipy.stats", "scipy.optimize"}
    code = f"import sys, isowatch.pipeline.pgt_field; print({heavy} & set(sys.modules))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_model_is_scored_on_other_deliveries_of_known_shift(call, frames):
    claimed = frames[1].assign(range_shift_mm=frames[1].field.map({"ref": 25}))

    result = result_of("evaluate", *call(spots=claimed)[1:])

    (scored,) = result["energies"]
    assert (scored["spots"], result["unscored"], scored["interval_holds"]) == (8, 8, 0)
    assert scored["bias_mm"] == pytest.approx(5 - 25, abs=4)


def test_nan_is_a_wrong_call(call):
    assert "not a number" in run(*call(), "--false-alarms", "nan", status=2).stderr
