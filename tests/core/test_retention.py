"""Old pixel data goes, and nothing that is still needed."""

import json
from copy import deepcopy
from datetime import timedelta
from pathlib import Path

import pytest
from click.testing import CliRunner
from pydicom import uid
from sqlalchemy import update

from isowatch.formats.dicom import read_dicom
from isowatch.formats.header import Role
from isowatch.pipeline import scan_comparison
from isowatch_services.cli.main import main
from isowatch_services.core import intake
from isowatch_services.core.peers import commitments
from isowatch_services.core.peers.holdings import held
from isowatch_services.core.tables import (
    AuditEvent,
    Course,
    Delivery,
    Fraction,
    Job,
    JobState,
    Measurement,
    Result,
    Series,
    StoredObject,
    now,
)
from isowatch_services.core.tables.exchange import Commitment
from isowatch_services.core.tables.upkeep import Removal
from isowatch_services.core.upkeep import holds, retention
from isowatch_services.scheduler import retention as chore
from tests.support import scans
from tests.support.charts import MONDAY, checked, fractions, played, run_checks
from tests.support.nodes import receive, rows
from tests.support.review_rows import Patient, change, flag, give_scans, not_checked
from tests.support.servers import write_config
from tests.support.upkeep import RETENTION, grow_old, set_all

sqlite_only = pytest.mark.parametrize("backend", ["sqlite"])


@pytest.fixture
def node(make_node):
    return make_node(retention=RETENTION)


@pytest.fixture
def treated(node):
    """A complete course of one fraction, long ago. Series 1 is its CBCT and 2 its planning CT."""
    patient = Patient(node, "P1", planned=1)
    give_scans(node, patient.fraction(days_ago=100), "P1")
    grow_old(node)
    return patient


def present(node):
    """The ids of the series that have all their files."""
    objects = rows(node, StoredObject)
    return {o.series_id for o in objects} - {
        o.series_id for o in objects if not node.store.path(o.digest).exists()
    }


def datasets_of(node, series_id):
    objects = rows(node, StoredObject, StoredObject.series_id == series_id)
    return [read_dicom(node.store.path(one.digest)) for one in objects]


def is_committed(node, dataset):
    request = Commitment(
        transaction_uid="1", objects=[[dataset.SOPClassUID, dataset.SOPInstanceUID]]
    )
    return commitments.report_on(node, request)[0] == commitments.ALL_COMMITTED


def hold(node, patient):
    with node.database.write() as db:
        return holds.place(db, node, patient.id, "auditor", "An incident.")


def test_old_images_go_only_when_configured_and_the_trail_says_so(node, make_node, treated):
    chore.tick(make_node())
    assert present(node) == {1, 2, 3}

    chore.tick(node)
    chore.tick(node)

    assert present(node) == {3}  # the structure set
    entries = rows(node, AuditEvent, AuditEvent.action == retention.REMOVED)
    assert [(e.details["series"], e.patient_id) for e in entries] == [(1, "P1"), (2, "P1")]
    headers = [read_dicom(path) for path in node.store.root.glob("*/*.header")]
    assert 2 <= len(headers) <= 4
    assert all(header.PatientID == "P1" and "PixelData" not in header for header in headers)


def test_each_need_keeps_the_images_until_it_ends(node, treated):
    def need():
        found = retention.survey(node, 30)
        assert (retention.remove_old(node, "test")[0], present(node)) == (0, {1, 2, 3})
        return next(iter(found.needed))

    set_all(node, Course, planned_fractions=2)
    assert need() == "an open course"
    set_all(node, Course, planned_fractions=None)
    assert need() == "an open course"
    set_all(node, Course, review_due_on=None)  # its final review is signed
    assert retention.survey(node, 30).removable == [1, 2]
    assert retention.survey(node, 101).removable == []

    for judgement in (flag(), not_checked()):
        treated.judge(1, alignment=judgement)
        set_all(node, Course, review_due_on=None)
        assert "not settled" in need()
    change(node, 1, verdict="pass", review_state="escalated")
    assert "not settled" in need()
    change(node, 1, verdict="flag", review_state="accepted")

    with node.database.write() as db:
        db.add(Delivery(destination="pacs", digest="0", document="sr", result_id=1))
    assert need() == "an undelivered result"
    set_all(node, Delivery, sent_at=now())

    for state in (JobState.WAITING, JobState.SET_ASIDE):
        set_all(node, Job, state=state)
        assert need() == "a job that is not done"
    set_all(node, Job, state=JobState.DONE)

    placed = hold(node, treated)
    assert need() == "an incident hold"
    with node.database.write() as db:
        holds.release(db, placed.id, "auditor", "Closed.")

    assert retention.remove_old(node, "test")[0] == 2


@sqlite_only
def test_an_old_fraction_stays_while_its_course_has_a_recent_one(node, treated):
    treated.fraction(days_ago=3)

    assert retention.survey(node, 30).needed == {"an open course": 2}


@sqlite_only
def test_a_planning_ct_waits_for_its_course_and_a_lone_image_does_not(node):
    ct = scans.cbct(patient_id="P2")[:2]
    for image in ct:
        image.ScanOptions = "HELICAL"
    others = [scans.dicom_object(kind) for kind in (uid.MRImageStorage, uid.BasicTextSRStorage)]
    others[0].file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    others[0].add_new("PixelData", "OW", bytes(8))
    receive(node, [*ct, *others])
    grow_old(node)

    retention.remove_old(node, "test")

    assert present(node) == {1, 3}
    [header] = node.store.root.glob("*/*.header")
    assert "PixelData" not in read_dicom(header)


def test_a_crash_while_unlinking_is_made_good_and_nothing_marked_is_vouched_for(
    node, treated, monkeypatch
):
    last = datasets_of(node, 1)[-1]
    assert is_committed(node, last)
    unlink, calls = Path.unlink, iter(range(3))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", lambda path, **_: (next(calls), unlink(path)))
        with pytest.raises(StopIteration):
            retention.remove_old(node, "test")

    assert node.store.path(rows(node, StoredObject)[5].digest).exists()
    assert not is_committed(node, last)
    retention.remove_old(node, "test")
    assert sum(node.store.path(o.digest).exists() for o in rows(node, StoredObject)) == 1
    assert len(rows(node, AuditEvent, AuditEvent.action == retention.REMOVED)) == 2


@sqlite_only
@pytest.mark.parametrize("event", ["hold", "resend"])
def test_what_comes_between_the_mark_and_the_unlinking_saves_the_series(node, treated, event):
    image = datasets_of(node, 1)[0]
    retention._mark(node, 1, 30, "test")

    hold(node, treated) if event == "hold" else receive(node, [image])
    retention.remove_old(node, "test")

    assert 1 in present(node)
    assert not rows(node, Removal, Removal.series_id == 1)
    assert is_committed(node, image)


@sqlite_only
def test_an_object_that_is_removed_as_it_comes_again_is_not_acknowledged(node, treated):
    stored = rows(node, StoredObject)[0]
    retention.remove_old(node, "test")  # after intake has found the file there

    with pytest.raises(OSError, match="Send it again"), node.database.write() as db:
        intake.index(db, node, stored.header, stored.digest, "LINAC")


def test_a_pull_skips_removed_scans_and_a_resent_slice_stays_for_one_more_period(node, treated):
    cbct, ct = datasets_of(node, 1), datasets_of(node, 2)
    retention.remove_old(node, "test")
    assert set(held(node, [cbct[0].SOPInstanceUID, ct[0].SOPInstanceUID])) == {
        cbct[0].SOPInstanceUID
    }
    assert not is_committed(node, cbct[0])

    receive(node, cbct[:1])
    retention.remove_old(node, "test")
    assert [is_committed(node, image) for image in cbct[:2]] == [True, False]

    set_all(node, Removal, returned_at=now() - timedelta(31))
    retention.remove_old(node, "test")
    assert not node.store.path(rows(node, StoredObject)[0].digest).exists()


@sqlite_only
def test_a_returning_patients_old_fraction_stands_and_a_new_one_gets_its_ct_back(node):
    course = played("ordinary", fractions=2).objects
    second_day = f"{MONDAY + timedelta(1):%Y%m%d}"
    dates = ("AcquisitionDate", "TreatmentDate", "ContentDate", "StructureSetDate")
    later = [one for one in course if second_day in map(one.get, dates)]
    [old] = checked(node, [one for one in course if not any(one is new for new in later)])
    assert old.checks["alignment"]["verdict"] == "pass"
    [ct_row] = rows(node, Series, Series.role == Role.PLANNING_CT)
    ct = datasets_of(node, ct_row.id)
    set_all(node, Course, review_due_on=None)
    set_all(node, Fraction, review_state="accepted", at=now() - timedelta(400))
    grow_old(node)
    assert retention.remove_old(node, "test")[0] >= 2
    before = [(r.id, r.body) for r in rows(node, Result)]
    with node.database.write() as db:  # as after an upgrade, and a request to check it all again
        db.execute(update(Measurement).values(fingerprint=Measurement.fingerprint + "-old"))
        db.execute(update(Fraction).values(details=old.details | {"basis": None}))
    scan_comparison._reference.cache_clear()
    [cbct_row] = rows(node, Series, Series.role == Role.CBCT)
    outline = scans.outlines_of(scans.scan_of("pelvis"))
    late = scans.structure_set(outline, cbct_row.header.frame_uids[0], cbct_row.header.patient_id)

    _, new = checked(node, [late, *deepcopy(later)])

    assert new.checks["alignment"]["verdict"] == "not_checked"
    assert "planning CT" in new.checks["alignment"]["reason"], new.checks["alignment"]["reason"]
    receive(node, ct)
    run_checks(node)
    assert fractions(node)[1].checks["alignment"]["verdict"] == "pass"
    standing = rows(node, Result, Result.id <= before[-1][0], Result.superseded_at.is_(None))
    assert [(r.id, r.body) for r in standing] == before
    assert fractions(node)[0].review_state == "accepted"


@sqlite_only
def test_the_command_previews_and_removes_only_by_the_settings(node, treated, tmp_path):
    def command(*arguments, **settings):
        config = write_config(tmp_path, data_dir="node", **settings)
        return CliRunner().invoke(main, ["retention", "--config", str(config), *arguments])

    assert "pixel_days is not set" in command("--remove").output
    assert "pixel_days" in command(retention={"pixel_days": 7}).output
    assert command("--days", "1", "--remove").exit_code == 2
    assert "2 can go" in command("--days", "60").output
    assert present(node) == {1, 2, 3}
    report = json.loads(command("--remove", "--json", retention=RETENTION).stdout)
    assert (report["removed"], report["removable"]) == (2, 0)
    assert report["freed_bytes"] > 60 * 31 * 31 * 2
