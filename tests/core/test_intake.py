"""Success means stored; start at once, correct later; twice is once."""

import copy
import errno
import os
import shutil
import stat
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydicom import uid

from isowatch.geometry.anatomy import Region
from isowatch.pipeline.offline import analyse_paths
from isowatch_services.core.importing import import_paths
from isowatch_services.core.intake import take_in_copy
from isowatch_services.core.tables import Job, JobState, Result, Series, StoredObject
from tests.support import scans
from tests.support.nodes import analysed, current_results, document, receive, rows, run_analyses

sqlite_only = pytest.mark.parametrize("backend", ["sqlite"])


def test_an_object_is_kept_byte_for_byte_and_privately(node, tmp_path):
    (path,) = scans.save(scans.cbct()[:1], tmp_path / "in")

    take_in_copy(node, path, "LINAC")

    (stored,) = rows(node, StoredObject)
    assert node.store.path(stored.digest).read_bytes() == path.read_bytes()
    assert stat.S_IMODE(node.store.path(stored.digest).stat().st_mode) == 0o600
    assert not list(node.store.incoming.iterdir())


@sqlite_only
@pytest.mark.parametrize("failing", [stat.S_ISREG, stat.S_ISDIR])
def test_an_object_is_not_indexed_unless_its_file_and_its_folder_are_synced(
    node, monkeypatch, failing
):
    def fsync(descriptor):
        if failing(os.fstat(descriptor).st_mode):
            raise OSError(errno.EIO, "The disk has failed")

    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(OSError, match="has failed"):
        receive(node, scans.cbct()[:1])

    assert rows(node, StoredObject) == []


@sqlite_only
def test_an_object_that_is_sent_again_mends_a_damaged_copy_and_leaves_a_sound_one(node):
    images = copy.deepcopy(scans.cbct()[:2])
    receive(node, images)
    damaged, sound = (node.store.path(one.digest) for one in rows(node, StoredObject))
    before = damaged.read_bytes(), sound.read_bytes()
    damaged.write_bytes(before[0][:-2] + b"xx")
    images[1].file_meta.SourceApplicationEntityTitle = "ANOTHER"

    receive(node, images)

    assert (damaged.read_bytes(), sound.read_bytes()) == before


@sqlite_only
def test_a_zip_is_not_unpacked_into_the_room_that_is_kept_free(make_node, tmp_path):
    free_mb = shutil.disk_usage(tmp_path).free >> 20
    with zipfile.ZipFile(tmp_path / "large.zip", "w") as archive:
        archive.writestr("frames", b"0")
        archive.filelist[0].file_size = min(free_mb // 2, 2**15) << 20
    node = make_node(min_free_mb=free_mb - min(free_mb // 4, 2**14))

    with pytest.raises(OSError, match="no room"):
        list(import_paths(node, [tmp_path / "large.zip"], "import"))


def test_a_known_uid_with_other_content_is_kept_beside_the_first_and_the_last_is_used(node):
    images = scans.cbct()
    changed = copy.deepcopy(images[5])
    changed.RescaleIntercept = -999
    (first,) = analysed(node, images)
    (second,) = analysed(node, [changed])
    (third,) = analysed(node, [images[5]])

    assert len(rows(node, StoredObject)) == len(images) + 1
    assert len(set(first.inputs) ^ set(second.inputs)) == 2
    assert third.inputs == first.inputs
    assert len({document(node, r, "sr").SOPInstanceUID for r in (first, second, third)}) == 3


def test_a_series_sent_again_starts_no_work(node):
    images = scans.cbct()
    analysed(node, images)

    receipts = receive(node, images)

    assert not any(receipt.is_new for receipt in receipts)
    assert [job.state for job in rows(node, Job, Job.task == "region")] == [JobState.DONE]


def test_our_own_output_routed_back_starts_no_work(make_node):
    peer = {"name": "aria", "host": "localhost", "port": 1, "ae_title": "A", "send": ["capture"]}
    node = make_node(destinations=[peer])
    (result,) = analysed(node, scans.cbct())
    revisions = [job.revision for job in rows(node, Job, Job.task == "region")]

    receipts = receive(node, [document(node, result, kind) for kind in ("sr", "seg", "capture")])

    assert {receipt.header.role for receipt in receipts} == {"own_output"}
    assert [job.revision for job in rows(node, Job, Job.task == "region")] == revisions


def test_a_late_slice_supersedes_the_result_and_the_new_sr_names_the_old(node):
    images = scans.cbct()
    (first,) = analysed(node, images[:20] + images[21:])
    (second,) = analysed(node, images[20:21])

    assert (first.body["complete"], second.body["complete"]) == (False, True)
    assert second.predecessor_id == first.id
    assert rows(node, Result)[0].body == first.body
    (study,) = document(node, second, "sr").PredecessorDocumentsSequence
    named = study.ReferencedSeriesSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID
    assert named == document(node, first, "sr").SOPInstanceUID


def test_a_late_contour_and_registration_rerun_only_the_scan_that_they_concern(node):
    images, other_day = scans.cbct(), scans.cbct()
    planning_frame, shift_mm = uid.generate_uid(), (20, -35, 150)
    outlines = scans.outlines_of(scans.scan_of(Region.PELVIS), shift_mm)
    analysed(node, images + other_day)

    analysed(node, [scans.structure_set(outlines, planning_frame)])
    assert len(rows(node, Result)) == 2
    match = scans.translation(shift_mm)
    results = analysed(
        node, [scans.registration(images[0].FrameOfReferenceUID, planning_frame, match)]
    )

    assert [(r.body["series_uid"], r.body["body_source"]) for r in results] == [
        (other_day[0].SeriesInstanceUID, "threshold"),
        (images[0].SeriesInstanceUID, "contour"),
    ]
    assert len(rows(node, Result)) == 3


@pytest.mark.parametrize("other", [{"PatientID": "P2"}, {"IssuerOfPatientID": "Elsewhere"}])
def test_another_patients_objects_are_never_joined_to_a_scan(node, other):
    images = scans.cbct()
    outlines = scans.outlines_of(scans.scan_of(Region.PELVIS))
    strangers = [
        copy.deepcopy(images[0]),
        scans.structure_set(outlines, images[0].FrameOfReferenceUID),
    ]
    for stranger in strangers:
        stranger.update(other)

    own, strange = analysed(node, images + strangers)

    assert (own.body["slices"], own.body["body_source"]) == (len(images), "threshold")
    assert strange.body["status"] == "uncertain"


def test_output_uids_follow_from_the_content_whatever_the_order(make_node, tmp_path):
    images = scans.cbct()
    node = make_node()
    (result,) = analysed(node, images[::-1])
    (offline,) = analyse_paths(scans.save(images, tmp_path / "in"))

    assert offline.result == result.body
    for kind in ("sr", "seg"):
        assert (
            document(node, result, kind).SOPInstanceUID.encode() in offline.finding.documents[kind]
        )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_no_uid_or_name_becomes_a_path_and_none_is_too_long_to_index(node, tmp_path):
    image = scans.cbct()[0]
    image.SeriesInstanceUID = image.SOPInstanceUID = "../../../escaped"
    image.PatientID = "'; DROP TABLE series; --" + "".join(uid.generate_uid() for _ in range(200))
    before = set(tmp_path.rglob("*"))

    receive(node, [image])

    (stored,) = rows(node, StoredObject)
    new = {path for path in set(tmp_path.rglob("*")) - before if path.parent.name != "database"}
    assert new == {node.store.path(stored.digest)}
    assert stored.header.patient_id == image.PatientID


def test_an_unreadable_object_is_kept_and_fails_without_harm_to_the_next_patient(node, tmp_path):
    (tmp_path / "junk").write_bytes(b"\x08\x00" * 500)
    take_in_copy(node, tmp_path / "junk", "LINAC")
    broken = scans.cbct(patient_id="BROKEN")
    for image in broken:
        image.PixelData = b"\0" * 10

    junk, undecodable, good = analysed(node, broken + scans.cbct())

    assert node.store.path(junk.inputs[0]).read_bytes() == b"\x08\x00" * 500
    assert (junk.body["status"], undecodable.body["status"]) == ("failed", "failed")
    assert "DICOM" in junk.body["reason"]
    assert "pixel data cannot be decoded" in undecodable.body["reason"]
    assert good.body["region"] == "pelvis"


def test_senders_that_race_make_one_series_and_one_job(node):
    images = scans.cbct()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: receive(node, copy.deepcopy(images)), range(4)))
    run_analyses(node)

    assert [len(rows(node, table)) for table in (Series, Job, StoredObject)] == [1, 2, len(images)]
    assert current_results(node)[0].body["slices"] == len(images)


def test_a_planning_ct_is_stored_and_not_labelled(node):
    assert analysed(node, scans.cbct(scanner="planning_ct")) == []
    assert [series.role for series in rows(node, Series)] == ["planning_ct"]
