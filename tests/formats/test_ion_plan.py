from dataclasses import replace

import numpy as np
import pydicom
import pytest

from isowatch.errors import InputError
from isowatch.formats.ion_plan import read_ion_plan


@pytest.fixture(scope="module")
def plan_path(public_data):
    return public_data / "vendor/plans/ion.dcm"


def test_a_real_plan_gives_each_spot_once(plan_path):
    plan = read_ion_plan(plan_path)
    beam = plan.beam("field 1")

    assert (plan.patient_id, [b.number for b in plan.beams]) == ("E2E_test_PG1_1", [1, 2, 3])
    assert beam is plan.beam(1)
    assert beam.weight.sum() == pytest.approx(2888.35, abs=0.01)  # its final cumulative weight
    assert (beam.energy_mev[0], beam.energy_mev[-1], beam.layer[-1]) == (186.197, 110.297, 23)
    assert (plan.beam(3).x_mm[0], plan.beam(3).y_mm[0]) == pytest.approx((5.727, -9.631), abs=1e-3)


@pytest.mark.parametrize(
    ("position", "gantry_deg", "couch_deg", "source"),
    [
        ("HFS", 0, 0, (0, -1, 0)),  # in front
        ("HFS", 90, 0, (1, 0, 0)),  # on the left
        ("FFS", 90, 0, (-1, 0, 0)),
        ("HFP", 0, 0, (0, 1, 0)),
        ("HFS", 90, 270, (0, 0, 1)),  # a vertex field
        ("HFDL", 0, 0, (-1, 0, 0)),
    ],
)
def test_the_source_lies_where_the_angles_put_it(
    plan_path, position, gantry_deg, couch_deg, source
):
    beam = replace(
        read_ion_plan(plan_path).beam(1),
        patient_position=position,
        gantry_deg=gantry_deg,
        couch_deg=(couch_deg, 0, 0),
    )

    matrix = beam.gantry_to_patient()

    np.testing.assert_allclose(matrix[:3, 2], source, atol=1e-12)
    np.testing.assert_allclose(matrix[:3, 3], [0, -170.1585, -2.122], atol=1e-3)
    assert np.linalg.det(matrix) == pytest.approx(1)


@pytest.mark.parametrize("wanted", [None, 7, "Field"])
def test_an_unclear_beam_lists_the_choices(plan_path, wanted):
    with pytest.raises(InputError, match=r"1 \(Field 1\), 2"):
        read_ion_plan(plan_path).beam(wanted)


def test_other_and_damaged_plans_are_refused(plan_path, tmp_path):
    dataset = pydicom.dcmread(plan_path)
    del dataset.IonBeamSequence[0].IonControlPointSequence[4:]
    dataset.save_as(tmp_path / "cut.dcm")

    with pytest.raises(InputError, match="lacks some of its control points"):
        read_ion_plan(tmp_path / "cut.dcm")
    with pytest.raises(InputError, match="another kind of file"):
        read_ion_plan(plan_path.with_name("vmat.dcm"))
