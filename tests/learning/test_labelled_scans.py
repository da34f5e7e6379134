import shutil
from datetime import datetime

import numpy as np
import pytest
import SimpleITK as sitk

from isowatch.errors import InputError
from isowatch.geometry.volume import Volume
from isowatch.learning.labelled_scans import read_labelled_scans
from isowatch.simulate.dicom_series import ct_series

VOLUME = Volume(np.arange(384, dtype=np.int16).reshape(6, 8, 8), (2, 2, 2), (0, 0, 0))


def write_dicom(folder, patient_id):
    folder.mkdir(parents=True)
    when = datetime(2027, 1, 4)
    for image in ct_series(VOLUME, patient_id=patient_id, patient_name="S", acquired_at=when):
        image.save_as(folder / f"{image.InstanceNumber}.dcm")
    return folder


def write_nifti(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    sitk.WriteImage(VOLUME.to_image(), path)


def listed(path):
    return sorted((scan.name, scan.patient_id, scan.region) for scan in read_labelled_scans(path))


def test_folders_give_the_regions_and_headers_the_patients(tmp_path):
    write_dicom(tmp_path / "Head & Neck" / "monday", "007")
    write_dicom(tmp_path / "PL", "008")
    write_nifti(tmp_path / "extremity" / "knee patient" / "1.nii.gz")
    (tmp_path / "__MACOSX").mkdir()

    assert listed(tmp_path) == [
        ("Head & Neck/monday", "007", "head_neck"),
        ("PL", "008", "pelvis"),
        ("extremity/knee patient/1.nii.gz", "knee patient", "extremity"),
    ]
    for scan in read_labelled_scans(tmp_path):
        np.testing.assert_array_equal(scan.load().hu, VOLUME.hu)


def test_zips_and_links_to_an_archive_are_followed(tmp_path):
    archived = write_dicom(tmp_path / "archive" / "scan", "007")
    pelvis = tmp_path / "scans" / "pelvis"
    pelvis.mkdir(parents=True)
    (pelvis / "linked").symlink_to(archived)
    shutil.make_archive(pelvis / "zipped", "zip", write_dicom(tmp_path / "other", "008"))

    assert [patient for _, patient, _ in listed(pelvis.parent)] == ["007", "008"]


def test_damaged_scans_are_listed_and_fail_when_loaded(tmp_path):
    write_dicom(tmp_path / "pelvis" / "007" / "good", "007")
    (tmp_path / "pelvis" / "007" / "empty").mkdir()
    (tmp_path / "pelvis" / "cut.zip").write_bytes(b"PK")

    _, empty, cut = read_labelled_scans(tmp_path)

    with pytest.raises(InputError, match="empty"):
        empty.load()
    with pytest.raises(InputError, match="zip cannot be opened"):
        cut.load()


def test_a_misspelt_folder_stops_the_reading(tmp_path):
    write_dicom(tmp_path / "pelvs" / "scan", "007")

    with pytest.raises(InputError, match="pelvs is not named after a region"):
        read_labelled_scans(tmp_path)


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    write_dicom(tmp_path / "scans" / "a", "007")
    write_nifti(tmp_path / "b.nii")
    (tmp_path / "labels.csv").write_text(
        "Audit 2027\n\nPath;Region;Patient ID\nscans\\a;Thoracic-abdominal;\n;;\n"
        "b.nii; PELVIS ;0042\nb.nii;pelvis;0042\ngone;head and neck;\n"
    )

    assert listed(tmp_path) == [
        ("b.nii", "0042", "pelvis"),
        ("gone", "gone", "head_neck"),
        ("scans/a", "007", "thorax_abdomen"),
    ]


def test_a_path_is_found_in_another_letter_case_unless_two_files_fit(tmp_path):
    for name in ("Scans/knä 1.nii", "Scans/a.nii", "Scans/A.nii"):
        write_nifti(tmp_path / name)
    (tmp_path / "labels.csv").write_text(
        "path,region\nSCANS/Kna\u0308\xa01.NII,EX\nscans/A.nii,PL\nscans/a.NII,HN\n", "utf-8"
    )

    knee, exact, ambiguous = read_labelled_scans(tmp_path)

    assert (knee.name, exact.name) == ("Scans/knä 1.nii", "Scans/A.nii")
    with pytest.raises(InputError, match="missing"):
        ambiguous.load()


def test_the_table_tells_apart_patients_whose_headers_are_alike(tmp_path):
    for name in "ab":
        write_dicom(tmp_path / name, "Anonymous")
    (tmp_path / "labels.csv").write_text("path,region,patient_id\na,pelvis,1\nb,pelvis,2\n")

    assert listed(tmp_path) == [("a", "1", "pelvis"), ("b", "2", "pelvis")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("a,brain", "line 2: the region is 'brain'"),
        ("a,", "line 2: region is empty"),
        ("a,pelvis\na,extremity", "line 3: a is extremity here and pelvis above"),
    ],
)
def test_a_doubtful_label_is_refused_with_its_line(tmp_path, rows, message):
    (tmp_path / "labels.csv").write_text(f"path,region\n{rows}\n")

    with pytest.raises(InputError, match=message):
        read_labelled_scans(tmp_path / "labels.csv")


def test_an_empty_folder_is_told_the_layout(tmp_path):
    with pytest.raises(InputError, match="folders named head_neck"):
        read_labelled_scans(tmp_path)
