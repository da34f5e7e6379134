"""Prompt gamma timing deliveries through the node: plan, reference, `range` check and SR."""

import shutil

import numpy as np
import pandas as pd
import pytest
from pydicom import uid

from isowatch.formats.list_mode import unwrap
from isowatch.formats.pgt_model import write_model
from isowatch.formats.table_sets import TableSet
from isowatch.models import open_model
from isowatch.pgt.data import Spectra
from isowatch.pgt.model import fit_model
from isowatch.pgt.spectra import Acquisition
from isowatch.pipeline.offline import Site, analyse_paths
from isowatch.simulate.pgt import Setup, calibration_fields, scanned_field, simulate_spectra
from isowatch.simulate.pgt_events import write_deliveries
from isowatch_services.core.intake import analyse_again
from isowatch_services.core.models import activate
from isowatch_services.core.tables import Delivery, Job, Series
from tests.support import deliveries, scans
from tests.support.charts import checked
from tests.support.deliveries import COMMISSIONED
from tests.support.nodes import analysed, current_results, document, rows, run_analyses
from tests.support.programs import dciodvfy_errors
from tests.support.servers import Archive


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    return deliveries.TimingCourse(tmp_path_factory.mktemp("course"))


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture
def clinic(make_node, course):
    def make(detector=COMMISSIONED, **settings):
        node = make_node(detectors=[detector], **settings)
        activate(node, open_model(course.model), "PGT1", "test")
        return node

    return make


def damaged(dataset):
    dataset[0x7FE11001].value = dataset[0x7FE11001].value[:5000]
    return dataset


def checks(results):
    found = [result.body for result in results if result.kind == "check"]
    return sorted(found, key=lambda body: body["fraction"] or 0)


def test_a_course_is_checked_against_its_first_fraction_in_any_order(clinic, course, tmp_path):
    node = clinic(destinations=[Archive().destination])
    first, same, deeper = (course.wrapped(n, name) for n, name in enumerate(course.NAMES, start=1))

    early = checks(analysed(node, [deeper, same]))
    assert [check["verdict"] for check in early] == ["not_checked", "flag"]
    assert "plan that the delivery names has not come" in early[0]["reason"]
    assert rows(node, Delivery) == []
    results = analysed(node, [course.plan, first])

    assert [check["verdict"] for check in checks(results)] == ["not_checked", "pass", "flag"]
    flag = checks(results)[2]
    assert (flag["check"], flag["machine"], flag["patient_id"]) == ("range", "GANTRY1", "P1")
    assert flag["fraction_id"] == f"{course.plan.SOPInstanceUID}/3"
    assert flag["reference_uid"] == first.SOPInstanceUID
    assert flag["shifts"][1]["shift_mm"] == pytest.approx(15, abs=4)
    assert {job.queue for job in rows(node, Job, Job.task != "chart")} == {"pg", "exchange"}
    (measured,) = [r for r in results if r.kind == "pgt" and r.body["fraction"] == 3]
    report = document(node, measured, "sr")
    assert report.StudyInstanceUID == course.plan.StudyInstanceUID
    assert "FLAG" in str(report)
    assert [dciodvfy_errors(path) for path in scans.save([report, first], tmp_path)] == [[], []]
    joined = {(f.name, f.machine, f.checks["range"]["verdict"]) for f in checked(node, [])}
    assert joined == {(c["fraction_id"], "GANTRY1", c["verdict"]) for c in checks(results)}


@pytest.mark.parametrize(
    "detector", [{"name": "PGT1"}, COMMISSIONED | {"commissioned_on": "2999-01-01"}]
)
def test_nothing_passes_or_flags_until_the_detector_is_commissioned(clinic, course, detector):
    node = clinic(detector)
    objects = [course.wrapped(n, name) for n, name in enumerate(course.NAMES, start=1)]

    results = analysed(node, [course.plan, *objects])

    assert {check["verdict"] for check in checks(results)} == {"not_checked"}
    assert [check["research_verdict"] for check in checks(results)] == [
        "not_checked",
        "pass",
        "flag",
    ]
    assert all(result.body["research"] for result in results)
    assert "research" in document(node, results[0], "sr").SeriesDescription


@pytest.mark.parametrize("other", [{"detector": "PGT2"}, {"patient_id": "P2"}, {"beam": 2}])
def test_another_detectors_patients_or_beams_delivery_is_no_reference(clinic, course, other):
    objects = [course.plan, course.wrapped(1, "first", **other), course.wrapped(2, "same")]

    check = checks(analysed(clinic(), objects))[1]

    assert (check["verdict"], check["reference_uid"]) == ("not_checked", None)


def test_a_delivery_can_name_its_reference(clinic, course):
    second = course.wrapped(2, "first")
    third = course.wrapped(3, "same", reference_uid=second.SOPInstanceUID)

    results = analysed(clinic(), [course.plan, course.wrapped(1, "deeper"), second, third])

    assert checks(results)[2]["verdict"] == "pass"


def test_without_a_calibration_it_fails_and_the_check_says_why(node, course):
    measured, check = analysed(node, [course.wrapped(1, "first")])

    assert (measured.body["status"], check.body["verdict"]) == ("failed", "not_checked")
    assert "model activate pgt" in check.body["reason"]


def test_a_table_without_a_patient_is_measured_but_goes_to_no_archive(clinic, course):
    node = clinic(destinations=[Archive().destination])
    tables = course.tables["first"]

    (result,) = analysed(
        node, [TableSet(tables.events, tables.spots, None).wrapped({"detector": "PGT1"})]
    )

    assert (result.body["status"], len(result.body["spots"])) == ("ok", 225)
    assert rows(node, Delivery) == []


def test_tables_survive_implicit_vr_byte_for_byte(course, tmp_path):
    dataset = course.wrapped(1, "first")
    dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian

    tables = unwrap(scans.save([dataset], tmp_path)[0], tmp_path / "tables")

    assert tables["events"].read_bytes() == course.tables["first"].events.read_bytes()
    assert tables["spots"].read_bytes() == course.tables["first"].spots.read_bytes()


def test_damaged_tables_fail_and_another_makers_raw_data_is_only_stored(clinic, course):
    foreign = course.wrapped(2, "same")
    foreign.CreatorVersionUID = "1.2.3"

    measured, _ = analysed(clinic(), [damaged(course.wrapped(1, "first")), foreign])

    assert "missing or damaged" in measured.body["reason"]


def test_a_stale_export_does_not_pass(clinic, course):
    objects = [course.wrapped(1, "first"), course.wrapped(2, "same"), course.wrapped(3, "same")]

    *_, genuine, copy = checks(analysed(clinic(), [course.plan, *objects]))

    assert (genuine["verdict"], copy["verdict"]) == ("pass", "not_checked")
    assert "those of an earlier delivery" in copy["reason"]


def test_a_damaged_first_fraction_gives_way_to_the_second_as_reference(clinic, course):
    objects = [
        damaged(course.wrapped(1, "first")),
        course.wrapped(2, "same"),
        course.wrapped(3, "deeper"),
    ]

    results = analysed(clinic(), [course.plan, *objects])

    assert [check["verdict"] for check in checks(results)] == ["not_checked", "not_checked", "flag"]
    assert "The reference is fraction 2." in checks(results)[2]["reason"]
    assert "Fraction 1 is no usable reference" in results[2].body["notes"][-1]


def test_a_pass_is_withdrawn_from_the_archive_when_its_rerun_fails(clinic, course, tmp_path):
    node = clinic(destinations=[Archive().destination])
    second = course.wrapped(2, "same")
    passed = analysed(node, [course.plan, course.wrapped(1, "first"), second])[2]

    *_, failed, check = analysed(node, [damaged(second)])

    assert (failed.body["status"], check.body["verdict"]) == ("failed", "not_checked")
    assert rows(node, Delivery)[-1].result_id == failed.id
    report = document(node, failed, "sr")
    assert document(node, passed, "sr").SOPInstanceUID in str(report.PredecessorDocumentsSequence)
    assert dciodvfy_errors(scans.save([report], tmp_path)[0]) == []


def test_a_flag_outlasts_a_model_that_is_away_and_a_crash_leaves_it_not_checked(clinic, course):
    node = clinic()
    flag = analysed(node, [course.plan, course.wrapped(1, "first"), course.wrapped(2, "deeper")])[
        -1
    ]
    (node.settings.data_dir / "models").rename(node.settings.data_dir / "away")
    with node.database.write() as db:
        analyse_again(db, db.get(Series, flag.series_id))

    for _ in range(node.settings.work.attempts + 1):
        run_analyses(node)
    assert current_results(node)[-1].id == flag.id
    for _ in range(node.settings.work.attempts):  # the waits above were no crashes
        run_analyses(node, lambda *_: 1 / 0)
    assert checks(current_results(node))[1]["verdict"] == "not_checked"


def test_analyze_reads_plain_tables_with_their_description(course, tmp_path):
    shutil.copy(course.tables["first"].events, tmp_path / "a.events.parquet")
    shutil.copy(course.tables["first"].spots, tmp_path / "a.spots.csv")
    (tmp_path / "a.events.toml").write_text('patient_id = "P1"')
    (tmp_path / "other.csv").write_text("x,y\n1,2\n")

    skipped, measured, check = analyse_paths([tmp_path], Site().with_models([course.model]))

    assert "other.csv is no table of prompt-gamma events" in skipped.reason
    assert (measured.result["patient_id"], len(measured.result["spots"])) == ("P1", 225)
    assert check.result["verdict"] == "not_checked"


def second_check(node, course, events, spots):
    second = TableSet(events, spots, None).wrapped(course.description(2))
    return checks(analysed(node, [course.plan, course.wrapped(1, "first"), second]))[1]


def test_the_references_events_saved_anew_do_not_pass(clinic, course, tmp_path):
    first = course.tables["first"]
    pd.read_parquet(first.events).to_parquet(tmp_path / "again.parquet", compression=None)

    check = second_check(clinic(), course, tmp_path / "again.parquet", first.spots)

    assert (check["verdict"], "those of the reference" in check["reason"]) == ("not_checked", True)


def test_one_spot_far_beyond_the_tolerance_is_not_averaged_away(clinic, course, tmp_path):
    field = scanned_field(Setup(), "a", 227, 35, inner_events=5000)
    field.share_through_cavity[:] = field.spots.spot == 112
    tables = write_deliveries(tmp_path / "a", Setup(), [field], np.random.default_rng(1))

    check = second_check(clinic(), course, tables.events, tables.spots)

    assert (check["verdict"], "in spot 112 of field a" in check["reason"]) == ("flag", True)


def test_a_regression_which_understates_shifts_proves_no_pass(clinic, course, tmp_path):
    rng, node = np.random.default_rng(1), clinic()
    static = Spectra.join([simulate_spectra(Setup(), f, rng) for f in calibration_fields((227,))])
    model, _ = fit_model(static, Acquisition(), "mean", settling_spots=0)
    write_model(tmp_path / "mean.json", model, "mean")
    activate(node, open_model(tmp_path / "mean.json"), "PGT1", "test")
    field = scanned_field(Setup(), "a", 227, 8, diameter_mm=500, inner_events=5000)
    tables = write_deliveries(tmp_path / "a", Setup(), [field], rng)

    check = second_check(node, course, tables.events, tables.spots)

    assert check["shifts"][0]["shift_mm"] < 2  # of a true 8 mm
    assert (check["verdict"], "A regression" in check["reason"]) == ("not_checked", True)
