"""A real TrueBeam scan, matched on its markers, whose spine lies 16 mm from the plan's."""

import zipfile
from datetime import datetime

import numpy as np
import pytest

from isowatch.checks.comparison import Comparison
from isowatch.checks.images import Reference, judge_alignment, judge_anatomy, judge_identity
from isowatch.checks.protocol import Matched, Technique
from isowatch.formats.dicom import read_dicom
from isowatch.formats.volumes import read_volumes
from isowatch.geometry.rigid import rigid
from isowatch.matching.bone import Planned
from isowatch.simulate import rt_objects
from tests.support.charts import checked_offline, saved
from tests.support.images import protocol

ISOCENTRE_MM = (1.5, 68.0, 300.0)  # the middle of the structure set's ROI
MARKERS = protocol(Matched.MARKERS, Technique.STEREOTACTIC)


@pytest.fixture(scope="module")
def folder(public_data):
    return public_data / "vendor" / "pancreas_patient"


@pytest.fixture(scope="module")
def real(folder):
    (ct,), (scan,) = (read_volumes(folder / name) for name in ("planning_ct.zip", "cbct1.zip"))
    return Comparison(Planned(Reference(ct, ISOCENTRE_MM)), scan)


def test_the_treatment_was_right(real):
    measured = real.measure(np.eye(4), MARKERS)

    assert judge_identity(measured).verdict == "pass"
    assert judge_alignment(measured, MARKERS).verdict == "pass"
    assert judge_alignment(measured, MARKERS).value < 2
    assert judge_anatomy(measured, [], MARKERS).verdict == "pass"


@pytest.mark.parametrize("shift_mm", [*(10 * np.eye(3)), *(-10 * np.eye(3))], ids=str)
def test_ten_millimetres_are_flagged(real, shift_mm):
    rules = protocol(Matched.MARKERS)

    assert judge_alignment(real.measure(rigid(shift_mm), rules), rules).verdict == "flag"


def test_on_bone_it_is_16_mm_off_which_is_no_vertebra(real):
    judgement = judge_alignment(real.measure(np.eye(4), protocol()), protocol())

    assert judgement.findings == ("offset",)
    assert judgement.value == pytest.approx(16, abs=1.5)


def test_the_next_vertebra_is_called_that(real):
    # The spine's own match is 16.8 mm down, and its levels are 31 mm apart.
    judgement = judge_alignment(real.measure(rigid((0, 4, 15)), protocol()), protocol())

    assert "vertebra_off" in judgement.findings


def test_its_files_with_a_plan_pass_with_no_config(folder, tmp_path):
    for name in ("planning_ct", "cbct1"):
        zipfile.ZipFile(folder / f"{name}.zip").extractall(tmp_path / name)
    structures, at = read_dicom(folder / "rtstruct_planning_ct.dcm"), datetime(2012, 7, 1)
    patient = rt_objects.SimulatedPatient(
        structures.PatientID, structures.PatientName, at.date(), structures.StudyInstanceUID, at
    )
    beams = [rt_objects.BeamDesign(1, ISOCENTRE_MM, 900)]
    made = rt_objects.plan(
        patient,
        structures,
        beams,
        label="Pancreas",
        machine="LINAC1",
        fractions=5,
        dose_per_fraction_gy=7,
        at=at,
    )
    made.PatientBirthDate = ""

    (fraction,) = checked_offline(saved([made, structures], tmp_path))

    for check in ("alignment", "identity", "site", "anatomy"):
        assert fraction[check]["verdict"] == "pass", fraction[check]["reason"]
