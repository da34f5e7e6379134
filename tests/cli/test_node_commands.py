import json
import shutil
import sys
from unittest.mock import Mock

import pytest
from click.testing import CliRunner
from pydicom import uid

from isowatch.checks.verdict import Check
from isowatch.geometry.anatomy import Region
from isowatch.models import shipped_model_path
from isowatch_services.cli import demo
from isowatch_services.cli.main import main
from isowatch_services.core.node import open_existing_node
from isowatch_services.core.tables import Chart
from isowatch_services.core.upkeep import heartbeats
from tests.support import scans
from tests.support.nodes import analysed, current_results, run_analyses
from tests.support.programs import run
from tests.support.servers import Archive, write_config


@pytest.fixture
def isowatch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0, **options):
        done = CliRunner().invoke(
            main, list(map(str, arguments)), catch_exceptions=False, **options
        )
        assert done.exit_code == status, done.output
        if "--json" in arguments:
            return json.loads(done.stdout)
        return done.output if status else done.stdout

    return call


def test_help_loads_no_heavy_library():
    probe = """
import sys
from isowatch_services.cli.main import main
main(["--help"], standalone_mode=False)
print(sorted({"numpy", "pydicom", "pydantic", "sqlalchemy", "flask", "celery"} & set(sys.modules)))
"""
    output = run(sys.executable, "-c", probe).stdout

    assert all(f"\n  {name} " in output for name in ("demo", "init", "serve", "analyze", "import"))
    assert output.endswith("[]\n")


def test_a_mistyped_command_gets_a_suggestion(isowatch):
    assert "Did you mean 'analyze'" in isowatch("analyse", status=2)


def test_the_demo_sends_nothing_to_another_node_on_its_port(isowatch, tmp_path):
    other = Archive("clinical")
    with other.running([uid.CTImageStorage]):
        address = {key: other.destination[key] for key in ("port", "ae_title")}
        said = isowatch("demo", "--config", write_config(tmp_path, listener=address), status=1)

    assert "is not the node in" in said
    assert other.received == []


def test_a_second_demo_numbers_its_patients_on(isowatch, tmp_path, monkeypatch):
    node, days = open_existing_node(write_config(tmp_path)), Mock(return_value=[])
    with node.database.write() as db:
        for name in ("DEMO-009", "DEMO-015", "DEMO-X", "99"):
            db.add(Chart(key=name, patient_key=name, patient_id=name, issuer="", patient_name=""))
    heartbeats.beat(node, "listener")
    monkeypatch.setattr(demo, "_answers", lambda *_: True)
    monkeypatch.setattr(demo, "recent_days", days)

    isowatch("demo")

    assert days.call_args.args[-1] == 16


def test_init_never_overwrites(isowatch, tmp_path):
    isowatch("init")
    (tmp_path / "isowatch.toml").write_text("# mine")

    assert "exists already" in isowatch("init", status=1)
    assert (tmp_path / "isowatch.toml").read_text() == "# mine"


def test_analyze_reports_each_series_and_each_file_that_it_skips(isowatch, tmp_path):
    broken = scans.cbct(patient_id="BROKEN")[:1]
    del broken[0].PixelData
    planning_ct = scans.cbct(Region.HEAD_NECK, patient_id="../P2", scanner="planning_ct")
    scans.save(scans.cbct() + planning_ct + broken, tmp_path / "in")
    (tmp_path / "in" / "notes.txt").write_text("not DICOM")

    report = isowatch("analyze", "in", "--out", "out", "--json")

    assert [(r["patient_id"], r["status"], r.get("region")) for r in report["results"]] == [
        ("P1", "ok", "pelvis"),
        ("../P2", "ok", "head_neck"),
        ("BROKEN", "failed", None),
    ]
    assert [item["path"] for item in report["skipped"]] == ["in/notes.txt"]
    assert len(list((tmp_path / "out").iterdir())) == 6
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]
    assert "pelvis" in isowatch("analyze", "in")


def test_analyze_lists_the_checks_under_their_fraction(isowatch, tmp_path):
    (tmp_path / "treated.csv").write_text(
        "patient_id,date,time,machine,plan_label,fraction\n7,2027-01-04,14:30,TB1,Lung,12\n"
    )

    heading, *checks, total = isowatch("analyze", "treated.csv").splitlines()

    assert heading.startswith("7, Lung, fraction 12, 2027-01-04 14:30, TB1: ")
    assert {line.split()[0] for line in checks} == set(Check)
    assert total.endswith(" 0 passed.")


def test_exit_statuses(isowatch, tmp_path):
    (tmp_path / "empty.dcm").touch()

    assert isowatch("analyze", "empty.dcm", "--json", status=1)["results"] == []
    assert "Nothing there" in isowatch("import", "empty.dcm", status=1)
    assert "does not exist" in isowatch("analyze", "absent", status=2)


def test_import_copies_and_twice_is_once(isowatch, tmp_path):
    paths = scans.save(scans.cbct(), tmp_path / "in")
    shutil.make_archive(tmp_path / "scan", "zip", tmp_path / "in")

    first, second = isowatch("import", "in", "--json"), isowatch("import", "scan.zip", "--json")

    assert (first["stored"], second["stored"], second["known"]) == (len(paths), 0, len(paths))
    shutil.rmtree(tmp_path / "in")
    node = open_existing_node(None)
    run_analyses(node)
    assert current_results(node)[0].body["region"] == "pelvis"


def test_accounts(isowatch):
    add = "user", "add", "Ana", "--role", "reviewer", "--password-stdin"

    assert "There is no node" in isowatch("user", "list", status=1)
    assert "at least 8" in isowatch(*add, input="short\n", status=1)
    isowatch(*add, input="long enough\n")
    assert "already a user" in isowatch(*add, input="long enough\n", status=1)
    assert isowatch("user", "token", "ana").count("\n") == 1
    assert "no user 'bo'" in isowatch("user", "token", "bo", status=1)
    isowatch("user", "password", "ana", "--password-stdin", input="another one\n")
    isowatch("user", "disable", "ana")
    users = isowatch("user", "list", "--json")["users"]
    assert users == [{"name": "ana", "role": "reviewer", "disabled": True}]


def test_a_model_is_activated_used_audited_and_rolled_back(isowatch, tmp_path):
    ours = shutil.copytree(shipped_model_path("region"), tmp_path / "ours")
    description = json.loads((ours / "model.json").read_text()) | {"name": "our own"}
    (ours / "model.json").write_text(json.dumps(description))

    assert "There is no node" in isowatch("model", "activate", "region", "ours", status=1)
    isowatch("init")
    isowatch("model", "activate", "region", "ours", "--machine", "Linac1")
    shutil.rmtree(ours)
    node = open_existing_node(None)
    analysed(node, scans.cbct(machine="LINAC1") + scans.cbct(machine="LINAC2"))
    isowatch("model", "rollback", "region", "--machine", "LINAC1")
    results = analysed(node, scans.cbct(machine="LINAC1"))

    assert [result.body["model"]["name"] == "our own" for result in results] == [True, False, False]
    models = [m for m in isowatch("model", "list", "--json")["models"] if m["kind"] == "region"]
    assert [model["state"] for model in models] == ["active", "rolled back"]
    actions = [event["action"] for event in isowatch("audit", "--json")["events"]]
    assert actions == ["model activated", "model rolled back"]
    assert "none can be undone" in isowatch("model", "rollback", "region", status=1)


def test_a_model_that_cannot_run_is_not_activated(isowatch, tmp_path):
    ours = shutil.copytree(shipped_model_path("region"), tmp_path / "ours")
    (ours / "model.onnx").write_bytes(b"cut short")

    assert "not a usable network" in isowatch("model", "activate", "region", "ours", status=1)
    assert "not a pgt model" in isowatch("model", "activate", "pgt", "ours", status=1)
