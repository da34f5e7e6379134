"""Prompt gamma timing deliveries through the node: plan, reference, `range` check and SR."""

import pytest
from pydicom import uid

from isowatch.formats.list_mode import unwrap
from isowatch.formats.table_sets import TableSet
from isowatch.models import open_model
from isowatch_services.core.models import activate
from isowatch_services.core.tables import Delivery, Job
from tests.support import deliveries, scans
from tests.support.deliveries import COMMISSIONED
from tests.support.nodes import analysed, document, rows
from tests.support.programs import dciodvfy_errors
from tests.support.servers import Archive


@pytest.fixture(scope="module")
def course(tmp_path_factory):
    return deliveries.TimingCourse(tmp_path_factory.mktemp("course"))


@pytest.fixture
def clinic(make_node, course):
    def make(detector=COMMISSIONED, **settings):
        node = make_node(detectors=[detector], **settings)
        activate(node, open_model(course.model), "PGT1", "test")
        return node

    return make


def checks(results):
    found = [result.body for result in results if result.kind == "check"]
    return sorted(found, key=lambda body: body["fraction"] or 0)


def test_a_course_is_checked_against_its_first_fraction_in_any_order(clinic, course, tmp_path):
    node = clinic()
    first, same, deeper = (course.wrapped(n, name) for n, name in enumerate(course.NAMES, start=1))

    early = checks(analysed(node, [deeper, same]))
    assert [check["verdict"] for check in early] == ["not_checked", "flag"]
    assert "plan that the delivery names has not come" in early[0]["reason"]
    results = analysed(node, [course.plan, first])

    assert [check["verdict"] for check in checks(results)] == ["not_checked", "pass", "flag"]
    flag = checks(results)[2]
    assert (flag["check"], flag["machine"], flag["patient_id"]) == ("range", "GANTRY1", "P1")
    assert flag["fraction_id"] == f"{course.plan.SOPInstanceUID}/3"
    assert flag["reference_uid"] == first.SOPInstanceUID
    assert flag["shifts"][1]["shift_mm"] == pytest.approx(15, abs=4)
    assert {job.queue for job in rows(node, Job)} == {"pg"}
    (measured,) = [r for r in results if r.kind == "pgt" and r.body["fraction"] == 3]
    report = document(node, measured, "sr")
    assert report.StudyInstanceUID == course.plan.StudyInstanceUID
    assert "FLAG" in str(report)
    assert [dciodvfy_errors(path) for path in scans.save([report, first], tmp_path)] == [[], []]


def test_nothing_passes_or_flags_until_the_detector_is_commissioned(clinic, course):
    node = clinic({"name": "PGT1"})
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
    damaged, foreign = course.wrapped(1, "first"), course.wrapped(2, "same")
    damaged[0x7FE11001].value = damaged[0x7FE11001].value[:5000]
    foreign.CreatorVersionUID = "1.2.3"

    measured, _ = analysed(clinic(), [damaged, foreign])

    assert "missing or damaged" in measured.body["reason"]
