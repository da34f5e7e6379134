import zipfile
from datetime import datetime

import pytest

from isowatch.formats import files
from isowatch.formats.files import Skipped
from isowatch.formats.header import read_header
from isowatch.formats.inputs import find_inputs
from isowatch.formats.inventory import DicomFile, find_objects
from tests.support import scans


@pytest.mark.parametrize(
    ("changes", "role"),
    [
        ({}, "cbct"),
        ({"Manufacturer": "Varian Medical Systems / MIM Software"}, "cbct"),
        ({"ManufacturerModelName": "PVACalibration"}, "cbct"),
        ({"Manufacturer": "A new maker", "ManufacturerModelName": "Unknown"}, "cbct"),
        ({"ManufacturerModelName": "ARIA RadOnc", "DistanceSourceToDetector": None}, "planning_ct"),
        ({"ManufacturerModelName": "Any", "ScanOptions": "HELIX"}, "planning_ct"),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "LOCALIZER"]}, "other"),
    ],
)
def test_a_cbct_is_told_from_a_planning_ct(tmp_path, changes, role):
    image = scans.cbct()[0]
    image.update(changes)

    assert read_header(scans.save([image], tmp_path)[0]).role == role


def test_an_old_study_does_not_date_the_scan(tmp_path):
    image = scans.cbct(scanner="obi")[0]
    image.StudyDate = "20190101"

    assert read_header(scans.save([image], tmp_path)[0]).acquired_at == datetime(2027, 1, 4, 9, 30)


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("xvi_catphan/slices.zip", "cbct"),
        ("varian_daily_qa/truebeam_slice.dcm", "cbct"),
        ("varian_daily_qa/reg_online.dcm", "registration"),
        ("varian_daily_qa/record.dcm", "record"),
        ("plans/halcyon.dcm", "plan"),
        ("plans/ion.dcm", "plan"),
        ("rt_images/mosaiq_kv.dcm", "projection"),
        ("pancreas_patient/planning_ct.zip", "planning_ct"),
    ],
)
def test_real_files_get_their_roles(public_data, tmp_path, name, role):
    found = list(find_objects([public_data / "vendor" / name], tmp_path))

    assert {file.header.role for file in found} == {role}


def test_a_zips_names_never_become_paths(tmp_path):
    (path,) = scans.save(scans.cbct()[:1], tmp_path / "in")
    (tmp_path / "scratch").mkdir()
    with zipfile.ZipFile(tmp_path / "scan.ZIP", "w") as archive:
        archive.writestr("../../escaped.dcm", path.read_bytes())
        archive.writestr("notes.txt", "not DICOM")

    image, notes = find_objects([tmp_path / "scan.ZIP"], tmp_path / "scratch")

    assert isinstance(image, DicomFile)
    assert image.path.resolve().is_relative_to(tmp_path / "scratch")
    assert isinstance(notes, Skipped)


def test_the_tables_in_a_zip_are_read_with_their_companions(tmp_path):
    with zipfile.ZipFile(tmp_path / "day.zip", "w") as archive:
        archive.writestr(
            "../../t.csv", "patient_id,date,machine,plan_label\nP1,2027-01-14 9:30,L1,A"
        )
        archive.writestr("a/x.events.csv", "field,spot,time_ns,energy_mev\nA,0,1.5,4.4")
        archive.writestr("a/x.spots.csv", "field,spot,x_mm,y_mm,beam_energy_mev\nA,0,0,0,100")
        archive.writestr("a/x.events.toml", 'patient_id = "P2"')
    (scratch := tmp_path / "a/b/scratch").mkdir(parents=True)

    found, again = (list(find_inputs([tmp_path / "day.zip"], scratch)) for _ in range(2))

    assert [(f.header.role, f.header.patient_id) for f in found] == [
        ("record", "P1"),
        ("pgt", "P2"),
    ]
    assert [file.digest for file in found] == [file.digest for file in again]
    assert all(path.is_relative_to(scratch) for path in tmp_path.rglob("*.csv"))


def test_a_lack_of_room_is_not_blamed_on_the_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a", "a")

    with pytest.raises(OSError, match="no room"):
        list(find_inputs([tmp_path / "a.zip"], tmp_path, keep_free_bytes=2**62))


def test_a_zip_past_the_limit_is_not_unpacked(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_ZIP_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "large.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("zeros", bytes(1001))

    (refusal,) = find_objects([tmp_path / "large.zip"], tmp_path)

    assert "more than the limit" in refusal.reason


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_two_tables_of_one_name_in_a_zip_are_both_read(tmp_path):
    with zipfile.ZipFile(tmp_path / "day.zip", "w") as archive:
        for patient_id in ("P1", "P2"):
            header = "patient_id,date,machine,plan_label"
            archive.writestr("t.csv", f"{header}\n{patient_id},2027-01-14 9:30,L1,A")

    found = find_inputs([tmp_path / "day.zip"], tmp_path)

    assert [file.header.patient_id for file in found] == ["P1", "P2"]
