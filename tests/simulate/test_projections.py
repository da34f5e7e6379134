from dataclasses import replace

import numpy as np
import pytest

from isowatch.diaphragm.dome import SIDES
from isowatch.geometry.anatomy import Anatomy, Landmarks
from isowatch.geometry.projection import PATIENT_POSITIONS, Frame, PanelGeometry
from isowatch.geometry.volume import Volume
from isowatch.simulate.breathing import Breathing
from isowatch.simulate.detector import FULL_SCALE, Beam, Couch, expose
from isowatch.simulate.domes import find_domes
from isowatch.simulate.projector import WATER_PER_MM, Body, Placement, line_integrals
from tests.support import domes

PANEL = PanelGeometry(0, 1000, 1500, (3.0, 3.0))
# The patient's left, back and head as axes of the room: IEC X, Y (to the gantry) and Z (up).
X, Y, Z = np.eye(3)
AXES = {
    "HFS": (X, -Z, Y), "HFP": (-X, Z, Y), "HFDR": (Z, X, Y), "HFDL": (-Z, -X, Y),
    "FFS": (-X, -Z, -Y), "FFP": (X, Z, -Y), "FFDR": (Z, -X, -Y), "FFDL": (-Z, X, -Y),
}  # fmt: skip


def ball(centre_mm, radius_mm):
    z, y, x = np.mgrid[-90:91:2, -90:91:2, -90:91:2] - np.reshape(centre_mm[::-1], (3, 1, 1, 1))
    share = (0.5 + (radius_mm - np.sqrt(x**2 + y**2 + z**2)) / 2).clip(0, 1)
    return Body.of(Volume((1000 * share - 1000).astype(np.int16), (2.0,) * 3, (-90.0,) * 3))


def centroid(image):
    rows, columns = np.indices(image.shape)
    return np.average(columns, weights=image), np.average(rows, weights=image)


@pytest.mark.parametrize("position", PATIENT_POSITIONS)
def test_a_ball_falls_where_the_rooms_geometry_puts_it(position):
    centre_mm, angle = np.array([30.0, -50, 40]), np.radians(25)
    geometry = replace(PANEL, angle_deg=25, offset_mm=(-40, 10), patient_position=position)
    x_mm, y_mm, z_mm = centre_mm @ AXES[position]
    scale = 1500 / (1000 - x_mm * np.sin(angle) - z_mm * np.cos(angle))
    u_mm, v_mm = scale * (x_mm * np.cos(angle) - z_mm * np.sin(angle)), scale * y_mm
    expected = 59.5 + (u_mm + 40) / 3, 49.5 - (v_mm - 10) / 3

    image = line_integrals(ball(centre_mm, 20), Placement((0, 0, 0)), geometry, (100, 120))

    assert centroid(image) == pytest.approx(expected, abs=0.1)
    assert Frame(image, geometry).project(centre_mm) == pytest.approx(expected)
    assert image.max() == pytest.approx(40 * WATER_PER_MM, rel=0.02)


def test_points_follow_a_reshaped_and_lifted_body():
    centre_mm = np.array([[20.0, -30, 50]])
    body = ball(centre_mm[0], 10)
    lifted = Placement((5, 0, 10), lift_mm=np.full((91, 91), 18, np.float32), lift_level_mm=-60)
    placement, geometry = lifted.varied(np.random.default_rng(3)), replace(PANEL, angle_deg=70)

    image = line_integrals(body, placement, geometry, (100, 100))

    expected = Frame(image, geometry).project(placement.from_ct(body, centre_mm)[0])
    assert centroid(image) == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("marked", [True, False])
def test_the_domes_are_found_at_the_phantoms_own_heights(marked):
    anatomy = domes.anatomy()

    found = find_domes(anatomy if marked else Anatomy(anatomy.volume, Landmarks()))

    assert found["right"].top_mm[2] == pytest.approx(anatomy.landmarks.right_dome_mm, abs=3)
    assert found["left"].top_mm[2] == pytest.approx(anatomy.landmarks.left_dome_mm, abs=3)
    assert found["right"].top_mm[0] < found["left"].top_mm[0] - 80


def test_bowel_gas_is_no_lung():
    volume = domes.anatomy().volume
    belly = volume.hu[volume.z_mm < domes.anatomy().landmarks.iliac_crest_mm + 60]

    assert not find_domes(Anatomy(replace(volume, hu=belly), Landmarks()))


def test_each_dome_moves_on_its_own_and_its_edge_is_where_the_truth_says():
    one_sided = Breathing(amplitude_mm=20, period_s=3, irregularity=0, left_share=0)
    frames = list(domes.scan(15, arc_deg=0, start_deg=0, beam=Beam(), breathing=one_sided))

    travel_mm = [np.ptp([f.domes[side].dome.patient_z_mm for f in frames]) for side in SIDES]
    assert travel_mm == pytest.approx([20, 0], abs=1)
    for each in frames:
        true = each.domes["right"]
        column = round(true.dome.column)
        edge = int(true.mask((160, 160))[:, column].argmax())
        steps = -np.diff(np.log(each.frame.intensity[edge - 6 : edge + 7, column] + 1.0))
        assert abs(steps.argmax() - 5.5) <= 1.5


def test_irregular_breaths_differ_in_depth():
    times_s, rng = np.arange(1200) / 10, np.random.default_rng(0)

    def spread_of_depths_mm(irregularity):
        lifts_mm = Breathing(irregularity=irregularity).lifts_mm(times_s, rng)[:, 0]
        return lifts_mm.reshape(-1, 60).min(axis=1).std()

    assert spread_of_depths_mm(0) < 0.1
    assert spread_of_depths_mm(0.3) > 2


def test_a_half_fan_and_the_blades_put_domes_out_of_view():
    (half,) = domes.scan(1, "varian-half-fan", start_deg=0)
    (narrow,) = domes.scan(1, start_deg=0, beam=Beam(blades=(0, 0, 0.8, 0)))

    assert [half.domes[side].in_view for side in SIDES] == [True, False]
    assert not any(dome.in_view for dome in narrow.domes.values())


def test_each_effect_of_the_beam():
    def reading(integral, angle_deg=0, **effects):
        flat, geometry = (
            np.full((100, 100), integral, np.float32),
            replace(PANEL, angle_deg=angle_deg),
        )
        return expose(flat, geometry, Beam(**effects), np.random.default_rng(0)) / FULL_SCALE

    assert reading(2) == pytest.approx(np.exp(-2))
    assert reading(2, scatter=0.25) == pytest.approx(1.5 * np.exp(-2), rel=1e-3)
    assert reading(2, photons_per_mm2=1e4).std() == pytest.approx(
        np.sqrt(np.exp(-2) / 9e4), rel=0.05
    )
    assert reading(0, bow_tie=2)[50, [0, 50]] == pytest.approx([np.exp(-1.25), 1], rel=0.02)
    assert reading(0, couch=Couch(100))[50, 50] == pytest.approx(
        np.exp(-7 * WATER_PER_MM), rel=0.01
    )
    assert reading(0, 90, couch=Couch(100))[50, [10, 50]] == pytest.approx(1)
    assert reading(0, blades=(0, 0, 0.2, 0))[[10, 30], 50] == pytest.approx([0, 1], abs=0.01)
    assert reading(1, saturation=0.2) == pytest.approx(1)
