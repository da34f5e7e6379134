import json
import re

import numpy as np
import pydicom
import pytest
from click.testing import CliRunner
from PIL import Image

from isowatch.formats.volumes import read_volumes
from isowatch.learning.labelled_scans import read_labelled_scans
from isowatch_services.cli.main import main

SMALL = ("--geometry", "elekta_small")


def simulate(*arguments):
    return CliRunner().invoke(main, ["simulate", *map(str, arguments)])


def scans(*arguments):
    result = simulate("cbct", *arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["scans"]


@pytest.fixture(scope="module")
def phantoms(tmp_path_factory):
    out = tmp_path_factory.mktemp("phantoms")
    result = simulate("phantom", "--out", out, "--spacing-mm", 8, "--dicom", "--seed", 5)
    assert result.exit_code == 0, result.output
    return out


def test_a_scan_of_the_phantom_can_be_evaluated_as_it_is(tmp_path):
    scans("--out", tmp_path, *SMALL, "--isocentre", 0, 0, -400, "--position", "ffp")

    (scan,) = read_labelled_scans(tmp_path / "labels.csv")
    header = pydicom.dcmread(tmp_path / "cbct_0001" / "CT0001.dcm")
    assert scan.region == "extremity"
    assert scan.load().z_mm.mean() == pytest.approx(-400, abs=1)
    assert (header.Manufacturer, header.PatientPosition) == ("ELEKTA", "FFP")
    assert Image.open(tmp_path / "cbct_0001.png").width > 500


def test_a_phantom_is_the_same_as_nifti_and_as_dicom(phantoms):
    nifti, dicom = read_volumes(phantoms)

    # The DICOM reader leaves out blank end slices.
    np.testing.assert_array_equal(nifti.hu[np.ptp(nifti.hu, axis=(1, 2)) > 0], dicom.hu)


def test_the_manifest_beside_a_ct_gives_its_regions(phantoms, tmp_path):
    ct = phantoms / "SIM-5-0001.nii.gz"

    (scan,) = scans(ct, "--out", tmp_path, *SMALL, "--isocentre", 0, 0, 120)

    assert (scan["region"], scan["patient_id"]) == ("pelvis", "SIM-5-0001")


def test_landmarks_give_the_regions_of_any_ct(phantoms, tmp_path):
    landmarks = ("--landmark", "c7_t1", 610, "--landmark", "l2_l3", 250)
    landmarks += ("--landmark", "pubic_symphysis_bottom", 0)

    (scan,) = scans(
        phantoms / "SIM-5-0001", "--out", tmp_path, *SMALL, "--isocentre", 0, 0, 560, *landmarks
    )

    assert (scan["region"], scan["also_shows"]) == ("thorax_abdomen", "head_neck")


def test_a_ct_without_landmarks_gets_no_made_up_label(phantoms, tmp_path):
    (scan,) = scans(phantoms / "SIM-5-0001", "--out", tmp_path, *SMALL)

    assert scan["region"] is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--region", "pelvis"), "regions of .* are unknown"),
        (("--landmark", "navel", 5), "no landmark 'navel'"),
        (("--landmark", "c7_t1", 5, "--landmark", "l2_l3", 300), "z rises towards the head"),
        (("--landmark", "c7_t1", 6100), "the CT runs from"),
        (("--landmark", "c7_t1", 610), "reaches well past l2_l3"),
        (("--isocentre", 0, 0, 5000), "misses the body"),
        (("--isocentre", 3000, 0, 100), "misses the body"),
    ],
)
def test_an_impossible_scan_is_refused(phantoms, tmp_path, options, message):
    result = simulate("cbct", phantoms / "SIM-5-0001", "--out", tmp_path, *SMALL, *options)

    assert result.exit_code == 1
    assert re.search(message, result.stderr)


def test_a_folder_in_use_is_left_alone(phantoms):
    result = simulate("cbct", "--out", phantoms)

    assert result.exit_code == 1
    assert "not empty" in result.stderr
