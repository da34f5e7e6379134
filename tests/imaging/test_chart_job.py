from copy import deepcopy

import pytest
from click.testing import CliRunner
from sqlalchemy import update

from isowatch.formats.header import header_of
from isowatch.pipeline import scan_comparison
from isowatch_services.cli.main import main
from isowatch_services.core.charting.chart_inputs import load_chart
from isowatch_services.core.charting.rechecking import check_again
from isowatch_services.core.node import open_existing_node
from isowatch_services.core.tables import Course, Delivery, Fraction, Result, now
from isowatch_services.imaging import chart_job
from tests.support.charts import checked, checked_offline, fractions, played, run_checks, saved
from tests.support.nodes import document, receive, rows, run_analyses
from tests.support.paper_chart import PaperChart, at, matrix_for
from tests.support.programs import run
from tests.support.servers import write_config

PACS = [{"name": "pacs", "host": "127.0.0.1", "port": 1, "ae_title": "PACS"}]
only_sqlite = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture
def chart(tmp_path):
    return PaperChart(tmp_path)


@pytest.fixture
def registrations(monkeypatch):
    calls, measure = [], scan_comparison.measure_images
    monkeypatch.setattr(
        scan_comparison, "measure_images", lambda *given: calls.append(1) or measure(*given)
    )
    return calls


def of_role(datasets, *roles):
    return [dataset for dataset in datasets if header_of(dataset).role in roles]


def reports(node):
    return rows(node, Result, Result.kind == "fraction")


@only_sqlite
def test_late_objects_complete_one_fraction_as_analyze_finds_it(
    make_node, tmp_path, program, registrations
):
    node, objects = make_node(destinations=PACS), played("couch_not_moved", 1).objects
    steps = [("cbct",), ("registration", "plan"), ("planning_ct", "structure_set"), ("record",)]

    found = [checked(node, of_role(objects, *roles))[0] for roles in steps]

    assert len(rows(node, Fraction)) == len(rows(node, Course)) == 1
    assert [(f.checks["alignment"]["verdict"], f.verdict) for f in found[1:]] == [
        ("not_checked", "not_checked"),
        ("pass", "not_checked"),
        ("pass", "flag"),
    ]
    assert len(registrations) == 1
    (offline,) = checked_offline(saved(objects, tmp_path / "files"))
    assert found[-1].checks["applied"] == offline["applied"]
    assert found[-1].checks["fraction"]["fingerprint"] == offline["fingerprint"]

    *_, before, last = reports(node)
    report = document(node, last, "sr")
    predecessor = report.PredecessorDocumentsSequence[0].ReferencedSeriesSequence[0]
    assert predecessor.SeriesInstanceUID == document(node, before, "sr").SeriesInstanceUID
    assert [d.document for d in rows(node, Delivery, Delivery.result_id == last.id)] == ["sr"]
    report.save_as(path := tmp_path / "report.dcm")
    assert "Error" not in run(program("dciodvfy"), path, check=False).stderr
    words = run(program("dsrdump"), "+Pl", path).stdout
    assert "not recorded as commissioned" in words
    assert found[-1].checks["applied"]["reason"] in words
    with node.database.read() as db:
        results = db.get(Fraction, found[-1].id).results
        drawn = {r.part for r in results if not r.superseded_at and r.digest_of("picture")}
    assert drawn == {"alignment", "applied", "identity", "site", "shift", "anatomy", "completeness"}


def test_objects_sent_again_and_new_fractions_leave_earlier_results_alone(node, chart):
    plan = chart.plan()
    chart.fraction(plan, 0, 1)
    (first,) = checked(node, chart.objects)
    own = Result.fraction_id == first.id
    before = [result.id for result in rows(node, Result, own)]

    chart.fraction(plan, 1, 2)

    assert [fraction.number for fraction in checked(node, chart.objects)] == [1, 2]
    assert [result.id for result in rows(node, Result, own)] == before
    assert rows(node, Course)[0].treated_fractions == 2


def test_a_record_that_joins_two_fractions_takes_back_the_report_of_one(make_node, chart):
    node, plan = make_node(destinations=PACS), chart.plan()
    chart.record(chart.beams(plan, at(0, 10), 1)[:1])
    chart.match(chart.scan(at(0, 300), plan), at(0, 303))
    assert len(checked(node, chart.objects)) == 2
    with node.database.write() as db:
        db.execute(update(Delivery).values(sent_at=now()))

    rest = chart.record(chart.beams(plan, at(0, 310), 1)[1:], delivery="CONTINUATION")

    assert len(checked(node, [rest])) == 1
    (gone,) = rows(node, Fraction, Fraction.withdrawn_at.is_not(None))
    results = rows(node, Result, Result.fraction_id == gone.id)
    assert all(result.superseded_at for result in results)
    (delivery,) = rows(
        node, Delivery, Delivery.result_id.in_([r.id for r in results]), Delivery.sent_at.is_(None)
    )
    assert delivery.result_id == results[-1].id
    assert "withdrawn" in document(node, results[-1], "sr").SeriesDescription


@pytest.mark.parametrize("scan_first", [True, False])
def test_a_scan_under_another_id_is_flagged_whichever_comes_first(node, chart, scan_first):
    scan = chart.fraction(chart.plan(), 0, 1)
    scan.PatientID = "P2"
    waves = [[scan], [dataset for dataset in chart.objects if dataset is not scan]]

    for wave in waves if scan_first else waves[::-1]:
        receive(node, wave)
        for _ in range(2):
            run_checks(node)

    assert [f.checks["identity"]["findings"] for f in fractions(node)] == [["patient_id"]] * 2


@only_sqlite
def test_the_same_id_of_two_issuers_is_two_patients(node, chart):
    chart.fraction(chart.plan(), 0, 1)
    theirs = deepcopy(chart.objects)
    for dataset in theirs:
        dataset.IssuerOfPatientID, dataset.PatientName = "Elsewhere", "Roe^Richard"

    assert len({fraction.chart_id for fraction in checked(node, chart.objects + theirs)}) == 2


@only_sqlite
def test_a_long_backlog_is_worked_off_in_slices(node, chart, monkeypatch):
    clock = iter(range(0, 10_000, chart_job.WORK_SLICE_S - 1))
    monkeypatch.setattr(chart_job, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    plan = chart.plan()
    for day in range(3):
        chart.fraction(plan, day, day + 1)

    assert [len(fraction.checks) for fraction in checked(node, chart.objects)] == [9, 9, 9]


@only_sqlite
def test_a_scan_that_keeps_killing_the_worker_is_shown_and_costs_no_other(node, chart, monkeypatch):
    def die(*_):
        monkeypatch.setattr(type(node.database), "write", None)  # nothing is written after this
        raise SystemExit

    plan = chart.plan()
    chart.fraction(plan, 0, 1)
    receive(node, chart.objects)
    run_analyses(node)
    for _ in range(2):
        ((_, checks),) = (inputs := load_chart(node, 1)).chart.checks(inputs.context)
        monkeypatch.setattr(scan_comparison, "measure_images", die)
        with pytest.raises((SystemExit, TypeError)):
            _ = checks.images[0].matched
        monkeypatch.undo()
    chart.fraction(plan, 1, 2)

    first, second = checked(node, chart.objects)

    assert "crashed the worker" in first.checks["alignment"]["reason"]
    assert "crashed" not in second.checks["alignment"]["reason"]
    assert first.checks["applied"]["verdict"] == "pass"


@only_sqlite
def test_a_plan_that_comes_last_changes_the_verdict(node, chart):
    treated, imaged = chart.plan(), chart.plan("Other")
    chart.match(chart.scan(at()), at(0, 3)).ContentDescription = imaged.SOPInstanceUID
    chart.record(chart.beams(treated, at(0, 10), 1))

    (before,) = checked(node, [dataset for dataset in chart.objects if dataset is not imaged])
    (after,) = checked(node, [imaged])

    assert (before.checks["applied"]["findings"], after.checks["applied"]["findings"]) == (
        [],
        ["other_plan"],
    )


@only_sqlite
def test_a_scan_without_the_issuer_joins_the_patient_of_its_name(node, chart):
    scan = chart.fraction(chart.plan(), 0, 1)
    assert len(checked(node, [scan])) == 1
    others = [dataset for dataset in chart.objects if dataset is not scan]
    for dataset in others:
        dataset.IssuerOfPatientID = "Here"

    (fraction,) = checked(node, others)

    assert (fraction.is_imaged, fraction.is_treated, fraction.checks["identity"]["findings"]) == (
        True,
        True,
        [],
    )


@only_sqlite
def test_a_rule_switches_a_check_off(make_node, chart):
    chart.scan(at(), chart.plan())
    node = make_node(rules=[{"machines": ["linac1"], "kinds": ["applied"], "run": False}])

    (fraction,) = checked(node, chart.objects)

    assert fraction.checks["applied"]["verdict"] == "not_applicable"


def test_commissioning_and_new_tolerances_rewrite_the_past_only_when_asked(tmp_path, chart):
    def command(*arguments):
        return CliRunner().invoke(main, ["checks", *arguments, "--config", str(config)])

    def shifts():
        return [
            (f.checks["shift"]["verdict"], f.checks["shift"]["commissioned"])
            for f in checked(node, chart.objects)
        ]

    config, plan = write_config(tmp_path, data_dir="node"), chart.plan()
    node = open_existing_node(config)
    chart.match(chart.scan(at(), plan), at(0, 3), matrix_for((0, 0, 9)))
    assert shifts() == [("pass", False)]

    assert "Known are LINAC1" in command("commission", "LINAC7", "--by", "A physicist").output
    assert command("commission", "linac1", "--by", "A physicist").exit_code == 0
    assert "LINAC1: commissioned by A physicist" in command("machines").output
    write_config(tmp_path, data_dir="node", protocols=[{"name": "tight", "shift_mm": 5}])
    node = open_existing_node(config)
    chart.match(chart.scan(at(1), plan), at(1, 3), matrix_for((0, 0, 9)))
    assert shifts() == [("pass", False), ("flag", True)]

    assert command("again", "--patient", "P1").exit_code == 0
    assert shifts() == [("flag", True), ("flag", True)]
    command("decommission", "LINAC1", "--by", "A physicist")
    assert "LINAC1: not commissioned" in command("machines").output


@only_sqlite
def test_after_an_upgrade_series_are_analysed_again_only_when_asked(node, chart, monkeypatch):
    def revisions(**options):
        check_again(node, "P1", None, "a physicist", **options)
        run_analyses(node)
        return len(rows(node, Result, Result.kind == "region"))

    chart.fraction(chart.plan(), 0, 1)
    checked(node, chart.objects)
    monkeypatch.setattr("isowatch.pipeline.run.__version__", "99.0.0")

    assert (revisions(), revisions(analyses=True)) == (1, 2)
