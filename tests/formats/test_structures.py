from datetime import date, datetime

import numpy as np
import pytest

from isowatch.formats.dicom import read_dicom
from isowatch.formats.structures import read_isocentres, read_markers, read_targets
from isowatch.geometry.targets import Reference, Target
from isowatch.geometry.volume import Volume
from isowatch.simulate import rt_objects
from isowatch.simulate.dicom_series import ct_series

AT = datetime(2026, 6, 1)
VOLUME = Volume(np.zeros((2, 4, 4), np.int16), (2, 2, 2), (0, 0, 0))


def ball(x_mm, radius_mm=10):
    z_mm = np.arange(-40.0, 40, 2)
    return Target.ellipsoid("", (x_mm, 0, 0), (radius_mm,) * 3, z_mm).contours_mm


def point(x_mm):
    return (np.array([[x_mm, 0.0, 0.0]]),)


def structures(rois):
    patient = rt_objects.SimulatedPatient("1", "A^B", date(1950, 1, 1), "1.2.3", AT)
    image = ct_series(VOLUME, patient_id="1", patient_name="A^B", acquired_at=AT)[0]
    return rt_objects.structure_set(patient, image, rois, AT)


@pytest.mark.parametrize(
    ("rois", "expected"),
    [
        ([("Tumour", "PTV"), ("GTV", "GTV"), ("BODY", "EXTERNAL")], ["Tumour"]),
        ([("ptv_70", ""), ("2 PTV low", "ORGAN"), ("Lung-PTV", "")], ["ptv_70", "2 PTV low"]),
        ([("zPTV_opt", "PTV"), ("PTV ring", "PTV"), ("CTVn", "")], ["CTVn"]),
        ([("Heart", "ORGAN")], []),
    ],
)
def test_targets_by_type_or_name_without_the_planners_helpers(rois, expected):
    found = read_targets(structures({roi: ball(0) for roi in rois}))

    assert [target.name for target in found] == expected


def test_the_plans_own_target_comes_first():
    dataset = structures({("PTV", "PTV"): ball(0), ("Boost", ""): ball(5)})
    number = dataset.StructureSetROISequence[1].ROINumber

    assert [target.name for target in read_targets(dataset, [number])] == ["Boost"]


def test_a_target_is_split_into_lesions_and_another_isocentres_are_left_out():
    targets = read_targets(structures({("PTV", "PTV"): ball(0) + ball(60) + ball(300)}))
    lesions = Reference(VOLUME, (0, 0, 0), targets).lesions

    assert [lesion.centre_mm[0] for lesion in lesions] == pytest.approx([0, 60], abs=0.1)


def test_markers_are_the_implanted_ones():
    dataset = structures(
        {
            ("Fiducials", ""): ball(0, 2) + ball(15, 2),
            ("Apex", "MARKER"): point(30),
            ("User origin", "MARKER"): point(40),
            ("Iso", "ISOCENTER"): point(50),
            ("Seed region", ""): ball(0, 30),
        }
    )

    assert [marker[0] for marker in read_markers(dataset)] == pytest.approx([0, 15, 30], abs=0.1)


def test_obi_isocentres(public_data):
    dataset = read_dicom(public_data / "vendor/varian_daily_qa/obi_isocentres.dcm")
    points = {point.kind: point.position_mm for point in read_isocentres(dataset)}

    assert points["ACQ_ISOCENTER"] == pytest.approx((-225.33, -225.58, -2.83))
    assert read_markers(dataset) == read_targets(dataset) == []
