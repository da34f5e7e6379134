import json
from copy import deepcopy
from datetime import datetime

import numpy as np
import pytest
from click.testing import CliRunner
from pydicom import uid

from isowatch.errors import InputError
from isowatch.formats.dicom import read_dicom
from isowatch.formats.list_mode import Delivery as Description
from isowatch.formats.list_mode import unwrap, wrap
from isowatch_services.cli.main import main
from isowatch_services.core import intake
from isowatch_services.core.charting import patients, reassignment
from isowatch_services.core.objects import series_files
from isowatch_services.core.tables import AuditEvent, Delivery, Result, StoredObject
from isowatch_services.core.tables.courses import Reassignment
from tests.support.nodes import current_results, document, receive, rows, run_analyses
from tests.support.scans import cbct, dicom_object

both_databases = pytest.mark.parametrize("backend", ["sqlite", "postgresql"])


@pytest.fixture
def backend():
    return "sqlite"


def record(patient_id, number, series=1, **more):
    """Numbered objects, which a test can tell apart wherever they go."""
    uids = {"SOPInstanceUID": f"1.2.{number}", "SeriesInstanceUID": f"1.3.{series}"}
    more = {"PatientName": f"Name^{patient_id}"} | more
    dataset = dicom_object(uid.RTBeamsTreatmentRecordStorage, patient_id)
    dataset.update(uids | more)
    return dataset


@pytest.fixture
def three(node):
    receive(node, [record("A", 1), record("A", 2, 2), record("B", 8, 8), record("C", 9, 9)])
    return node


def files_of(node, patient_id):
    with node.database.read() as db:
        series = patients.series_of(db, patients.named(db, patient_id))
        return [file for one in series for file in series_files(db, node.store, one.id)]


def held(node, *patient_ids):
    return [sorted(int(f.header.sop_uid[4:]) for f in files_of(node, p)) for p in patient_ids]


def begin(node, source_id, target_id, *series_uids, **options):
    options |= {"actor": "physicist", "reason": "Registered twice."}
    with node.database.write() as db:
        source, target = patients.named(db, source_id), patients.named(db, target_id)
        if not series_uids:
            return reassignment.merge(db, node, source, target, **options)
        series_ids = patients.series_named(db, source, series_uids)
        return reassignment.move(db, node, source, target, series_ids, **options)


def correct(node, *who_and_what, **options):
    change = begin(node, *who_and_what, **options)
    reassignment.follow(node, change.source_id)
    return change


def undo(node, change):
    with node.database.write() as db:
        reassignment.undo(db, node, db.get(Reassignment, change.id), "chief")


@both_databases
def test_a_merge_takes_later_arrivals_too_and_undoes_whole(three):
    node = three
    change = correct(node, "A", "B")
    receive(node, [record("A", 3), record("A", 4, 4)])
    reassignment.follow(node, change.source_id)
    assert held(node, "A", "B") == [[], [1, 2, 3, 4, 8]]

    undo(node, change)
    reassignment.follow(node, change.source_id)

    assert held(node, "A", "B") == [[1, 2, 3, 4], [8]]
    assert [(e.actor, e.action, e.details["reason"]) for e in rows(node, AuditEvent)] == [
        *[("physicist", "patients merged", "Registered twice.")] * 2,
        *[("chief", "merge undone", "Registered twice.")] * 2,
    ]
    correct(node, "A", "B")
    assert held(node, "A", "B") == [[], [1, 2, 3, 4, 8]]


def test_a_copy_has_the_right_patient_alone_and_says_whose_it_was(node):
    latin = {"SpecificCharacterSet": "ISO_IR 100", "SeriesDescription": "Schädel"}
    wrong = record("A", 1, PatientName="Müller", PatientWeight=80, IssuerOfPatientID="X", **latin)
    right = record("B", 2, 2, SpecificCharacterSet="ISO_IR 192", PatientName="山田", PatientSex="F")
    receive(node, [wrong, right])
    [original] = files_of(node, "A")
    received = original.path.read_bytes()

    correct(node, "A", "B", "1.3.1")

    copy = read_dicom(next(f.path for f in files_of(node, "B") if f.header.sop_uid == "1.2.1"))
    assert (copy.PatientName, copy.PatientSex, copy.SeriesDescription) == ("山田", "F", "Schädel")
    assert "PatientWeight" not in copy
    assert "IssuerOfPatientID" not in copy
    [former] = copy.OriginalAttributesSequence[0].ModifiedAttributesSequence
    assert (former.PatientID, former.PatientName) == ("A", "Müller")
    assert former.StudyInstanceUID == wrong.StudyInstanceUID != copy.StudyInstanceUID
    assert original.path.read_bytes() == received


def test_a_scan_is_analysed_under_its_patient_and_the_old_report_taken_back(make_node):
    pacs = {"name": "pacs", "host": "127.0.0.1", "port": 1, "ae_title": "PACS", "send": ["sr"]}
    node = make_node(destinations=[pacs])
    images = cbct(patient_id="A")
    receive(node, [*images, record("B", 8)])
    run_analyses(node)
    [first] = current_results(node)
    with node.database.write() as db:
        db.get(Delivery, 1).sent_at = first.created_at

    change = correct(node, "A", "B", images[0].SeriesInstanceUID)
    run_analyses(node)

    [moved] = current_results(node)
    assert (moved.body["patient_id"], moved.body["region"]) == ("B", first.body["region"])
    queued = rows(node, Result, Result.id.in_([d.result_id for d in rows(node, Delivery)][1:]))
    reports = {report.PatientID: report for report in (document(node, r, "sr") for r in queued)}
    assert "withdrawn" in reports["A"].SeriesDescription
    assert "withdrawn" not in reports["B"].SeriesDescription
    copy = next(f for f in files_of(node, "B") if f.header.sop_uid == images[0].SOPInstanceUID)
    assert np.array_equal(read_dicom(copy.path).pixel_array, images[0].pixel_array)

    undo(node, change)
    run_analyses(node)
    assert [result.body["patient_id"] for result in current_results(node)] == ["A"]


def test_a_prompt_gamma_table_without_an_id_finds_its_patient(node, tmp_path):
    events = tmp_path / "events.csv"
    events.write_text("field,spot,time_ns,energy_mev\nA,0,1.5,4.4\n")
    table = wrap({"events": events}, Description(), "table", datetime(2025, 3, 3))
    receive(node, [table, record("B", 8)])

    correct(node, "", "B", table.SeriesInstanceUID)

    assert files_of(node, "") == []
    [copy] = [file for file in files_of(node, "B") if file.header.role == "pgt"]
    assert unwrap(copy.path, tmp_path / "out")["events"].read_text() == events.read_text()


def test_after_a_crash_each_series_is_in_one_chart_and_the_rest_follows(three, monkeypatch):
    node, withdraw, calls = three, intake.set_withdrawn, iter([True, False])
    change = begin(node, "A", "B")
    with monkeypatch.context() as patched:
        patched.setattr(intake, "set_withdrawn", lambda *a: withdraw(*a) if next(calls) else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            reassignment.follow(node, change.source_id)
    assert held(node, "A", "B") == [[2], [1, 8]]

    for _ in range(2):
        reassignment.follow(node, change.source_id)

    assert held(node, "A", "B") == [[], [1, 2, 8]]
    assert len(rows(node, StoredObject)) == 6


@both_databases
def test_an_undo_during_the_copying_wins(three, monkeypatch):
    node, change, copy = three, begin(three, "A", "B", "1.3.1"), reassignment._copy
    monkeypatch.setattr(reassignment, "_copy", lambda *a: undo(node, change) or copy(*a))

    reassignment.follow(node, change.source_id)

    assert held(node, "A", "B") == [[1, 2], [8]]


def test_what_the_right_patient_was_sent_itself_is_neither_doubled_nor_undone(three):
    node = three
    receive(node, [record("A", 3), record("B", 1)])
    change = correct(node, "A", "B")
    receive(node, [record("B", 5, 2)])
    assert held(node, "A", "B") == [[], [1, 2, 3, 5, 8]]

    undo(node, change)

    assert held(node, "A", "B") == [[1, 2, 3], [1, 5, 8]]


def test_an_undone_move_does_not_swallow_what_is_sent_later(three):
    undo(three, correct(three, "A", "B", "1.3.1"))

    receive(three, [record("B", 1)])

    assert held(three, "A", "B") == [[1, 2], [1, 8]]


def test_a_chain_is_undone_from_its_end_and_never_closes(three):
    node = three
    first, second = correct(node, "A", "B", "1.3.1"), correct(node, "B", "C")
    receive(node, [record("A", 3)])
    for change in (first, second):
        reassignment.follow(node, change.source_id)
    assert held(node, "A", "B", "C") == [[2], [], [1, 3, 8, 9]]

    with pytest.raises(InputError, match="Undo that instead"):
        begin(node, "C", "A", "1.3.1")
    with pytest.raises(InputError, match="B is merged into C"):
        begin(node, "A", "B")
    with pytest.raises(InputError, match="Undo that first"):
        undo(node, first)
    undo(node, second)
    undo(node, first)

    assert held(node, "A", "B", "C") == [[1, 2, 3], [8], [9]]
    with pytest.raises(InputError, match="already undone"):
        undo(node, first)


def test_doubtful_corrections_are_refused(node):
    born = [record(p, n, n, PatientBirthDate=f"195{n}0101") for n, p in enumerate(["A", "B", ""])]
    receive(node, born)

    for who, why in [
        (("A", "B"), "birth dates differ"),
        (("A", "A"), "same patient"),
        (("", "A"), "one by one"),
        (("A", "", "1.3.0"), "must have an ID"),
        (("A", "Z"), "No patient has"),
        (("A", "B", "1.3.1"), "has no series"),
    ]:
        with pytest.raises(InputError, match=why):
            begin(node, *who)
    assert rows(node, Reassignment) == []

    begin(node, "A", "B", despite_differences=True)
    with pytest.raises(InputError, match="still under way"):
        begin(node, "", "B", "1.3.2")


def test_one_id_from_two_issuers_is_two_patients(node):
    other = deepcopy(ours := record("A", 1))
    ours.IssuerOfPatientID, other.IssuerOfPatientID = "SOUTH", "NORTH"
    receive(node, [ours, other])

    with node.database.read() as db:
        assert patients.named(db, "A", "NORTH").id != patients.named(db, "A", "SOUTH").id
        with pytest.raises(InputError, match="Name the issuer"):
            patients.named(db, "A")


@both_databases
def test_series_without_the_issuer_go_with_their_patient(node):
    north = {"IssuerOfPatientID": "NORTH"}
    receive(node, [record("A", 1, **north), record("A", 2, 2)])
    receive(node, [record("B", 8, 8, **north), record("B", 9, 9)])
    with node.database.read() as db:
        assert patients.search(db, "name", 9) == [patients.named(db, p).id for p in "BA"]

    change = correct(node, "A", "B")
    receive(node, [record("A", 3, 3)])
    reassignment.follow(node, change.source_id)

    assert held(node, "A", "B") == [[], [1, 2, 3, 8, 9]]
    copies = [file for file in files_of(node, "B") if file.header.sop_uid < "1.2.8"]
    assert {file.header.issuer for file in copies} == {"NORTH"}
    undo(node, change)
    assert held(node, "A", "B") == [[1, 2, 3], [8, 9]]


def test_a_merge_into_the_same_id_without_an_issuer_loses_nothing(node):
    receive(node, [record("A", 1, IssuerOfPatientID="NORTH"), record("A", 2, 2)])
    receive(node, [record("A", 3, 3, PatientName="Married^Since")])
    with node.database.write() as db:
        pair = patients.named(db, "A", "NORTH"), patients.named(db, "A", "")
        reassignment.merge(db, node, *pair, actor="physicist", reason="One person.")

    for _ in range(2):
        reassignment.follow(node, pair[0].id)

    with node.database.read() as db:
        assert [len(patients.series_of(db, chart)) for chart in pair] == [0, 3]


def run(node, *arguments):
    environment = {"ISOWATCH_DATA_DIR": str(node.settings.data_dir)}
    return CliRunner().invoke(main, ["patient", *arguments], env=environment)


def test_the_commands(three):
    node = three
    shown = json.loads(run(node, "show", "A", "--json").stdout)
    number = str(shown["series"][1]["number"])

    moved = run(node, "move", "A", number, "--to", "B", "--reason", "Typed wrongly.", "--json")
    assert json.loads(moved.stdout)["state"] == "done"
    assert held(node, "A", "B") == [[1], [2, 8]]
    assert "Correction 1, done: move of 1 series from A to B." in run(node, "show", "B").stdout
    assert "undone" in run(node, "undo", "1").stdout
    assert held(node, "A", "B") == [[1, 2], [8]]
    assert run(node, "undo", "7").exit_code == 1
    assert run(node, "due").stdout == "No chart review is due.\n"


def test_a_series_whose_files_are_gone_stays_and_says_so(three):
    files_of(three, "A")[0].path.unlink()

    merged = run(three, "merge", "A", "--into", "B", "--reason", "Registered twice.")

    assert merged.exit_code == 1
    assert "Series 1 stayed. Its files are no longer kept." in merged.stdout
    assert held(three, "A", "B") == [[1], [2, 8]]
