import pytest

from isowatch.formats.frames import FrameSeries
from isowatch.formats.header import Role
from isowatch_services.core.objects import series_files
from isowatch_services.core.tables import Series, StoredObject
from isowatch_services.listener.folders import FolderWatcher
from tests.support import vendor_files as vendor
from tests.support.nodes import rows
from tests.support.vendor_files import write


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "watched").mkdir()
    return tmp_path / "watched"


@pytest.fixture
def watch(make_node, folder):
    """Returns each series' patient or fault, with its count of objects."""
    node = make_node(watched_folders=[folder])

    def poll(files, **options):
        write(folder, files)
        watcher = FolderWatcher(node, **options)
        watcher.poll()
        watcher.poll()
        return [
            (
                s.header.fault or s.header.patient_id,
                len(rows(node, StoredObject, StoredObject.series_id == s.id)),
            )
            for s in rows(node, Series)
        ]

    poll.node = node
    return poll


def test_xvi_frames_wait_for_their_side_file(watch):
    assert watch(vendor.xvi_frames()) == []
    assert watch({"_Frames.xml": vendor.frames_xml([1, 2, 3])[:-40]}) == []

    side = {"_Frames.xml": vendor.frames_xml([1, 2, 3]), "Reconstruction/a.INI": "[XVI]"}
    assert watch(side) == watch({}) == [("E1", 3)]

    with watch.node.database.read() as db:
        found = FrameSeries(series_files(db, watch.node.store, 1))
    assert [frame.angle_deg for _, frame in found] == [1, 2, 3]


def test_frames_without_a_patient_fail_once_and_go_in_when_one_is_given(watch):
    air = {"Scan.xml": vendor.SCAN_XML, "Calibrations/AIR/a.xim": "", "Calibrations/b.bin": ""}
    air["Acquisitions/7/Proj_00003.xim"] = b"\0VMS.XI\0".ljust(40, b"\0")  # the end of the scan

    assert watch(vendor.truebeam_frames() | air) == []
    ((fault, count),) = watch({}, patience_s=0)

    assert ("names no patient" in fault, count) == (True, 1)
    assert watch({"patient.toml": 'patient_id = "T1"'})[1:] == [("T1", 3)]


def test_a_truncated_frame_fails_by_name_and_joins_its_series_when_whole(watch):
    frames, name = vendor.truebeam_frames(), "Acquisitions/7/Proj_00002.xim"

    sound, (fault, _) = watch(frames | {name: frames[name][:99], "patient.toml": "patient_id='T1'"})

    assert sound == ("T1", 2)
    assert "Proj_00002.xim: It is truncated" in fault
    assert watch({name: frames[name]})[0] == ("T1", 3)


NEXT = {
    "frames": vendor.truebeam_frames(seed=5, AcquisitionId=8),
    "description": {"patient.toml": 'patient_id = "SECOND"'},
}


@pytest.mark.parametrize("order", [("frames", "description"), ("description", "frames")])
def test_a_reused_folder_never_gives_one_patients_frames_to_another(watch, order):
    watch(vendor.truebeam_frames() | {"patient.toml": 'patient_id = "FIRST"'})

    assert watch(NEXT[order[0]]) == [("FIRST", 3)]
    assert watch(NEXT[order[1]]) == [("FIRST", 3), ("SECOND", 3)]


def test_a_new_scan_beside_an_old_description_fails_in_the_end(watch):
    watch(vendor.truebeam_frames() | {"patient.toml": 'patient_id = "FIRST"'})

    first, (fault, _) = watch(NEXT["frames"], patience_s=0)

    assert first == ("FIRST", 3)
    assert "the scan is new, but its description is that of the scan before" in fault


def test_a_table_of_treatments_becomes_records(watch):
    table = "patient_id,date,time,machine,plan_label,mu\nT1,2027-01-04,09:30,LINAC1,LUNG,200\n"

    assert watch({"treatments.csv": table}) == [("T1", 1)]
    assert rows(watch.node, Series)[0].header.role is Role.RECORD
