"""What must hold of transforms, the couch, contours and registrations for any numbers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from isowatch.errors import InputError
from isowatch.formats.registration import matrix_between
from isowatch.geometry.contours import INSIDE, NOT_DRAWN, fill_contours
from isowatch.geometry.couch import Couch, couch_axes, moved, signed_deg
from isowatch.geometry.rigid import apart_mm, carry, invert, rigid, rotation_deg
from isowatch.geometry.volume import Volume
from tests.support import scans
from tests.support.seeded import seeded


def vectors(most):
    return st.tuples(*[st.floats(-most, most, allow_subnormal=False)] * 3).map(np.array)


points, turns = vectors(1000), vectors(100)
transforms = st.builds(rigid, points, turns, points)
positions = st.sampled_from(["HFS", "HFP", "FFS", "FFP", "HFDL", "HFDR", "FFDL", "FFDR"])
# The patient's own directions in LPS, by the letters that say which of them lies which way.
TO_THE_GANTRY = {"HF": (0, 0, 1), "FF": (0, 0, -1)}
TO_THE_FLOOR = {"S": (0, 1, 0), "P": (0, -1, 0), "DL": (1, 0, 0), "DR": (-1, 0, 0)}


@seeded(40)
@given(points, turns, points, points)
def test_a_transform_turns_about_its_centre_by_the_right_hand_and_then_shifts(
    shift, turn, centre, point
):
    angle = np.radians(np.linalg.norm(turn))
    axis, arm = turn / (np.linalg.norm(turn) or 1), point - centre
    turned = (  # Rodrigues
        arm * np.cos(angle)
        + np.cross(axis, arm) * np.sin(angle)
        + axis * (axis @ arm) * (1 - np.cos(angle))
    )

    matrix = rigid(shift, turn, centre)

    assert_allclose(carry(matrix, point), centre + turned + shift, atol=1e-6)
    assert_allclose(rotation_deg(matrix), turn, atol=1e-6)


@seeded(40)
@given(transforms, transforms, points, points)
def test_transforms_compose_invert_and_keep_distances(first, second, point, shift):
    assert_allclose(carry(second @ first, point), carry(second, carry(first, point)), atol=1e-6)
    assert_allclose(carry(invert(first), carry(first, point)), point, atol=1e-6)
    distance_mm = apart_mm(first, first @ rigid(shift), point)
    assert distance_mm == pytest.approx(np.linalg.norm(shift), abs=1e-6)


@seeded(60)
@given(positions, points, vectors(50), vectors(3))
def test_the_couch_moves_as_iec_61217_has_it_however_the_patient_lies(position, at, move, turn):
    longitudinal = np.array(TO_THE_GANTRY[position[:2]])
    vertical = -np.array(TO_THE_FLOOR[position[2:]])
    directions = np.array([np.cross(longitudinal, vertical), longitudinal, vertical])
    couch, axes = Couch(tuple(at), (1.0, None, -2.0)), couch_axes(position.lower())

    after = moved(couch, axes, move, turn)

    assert_allclose(after.position_mm, at + directions @ move, atol=1e-5)
    pitch, _, rotation = directions @ turn
    assert after.angles_deg == pytest.approx((1 + pitch, None, rotation - 2))


@seeded(40)
@given(st.floats(-179.999, 179.999), st.integers(-3, 3))
def test_whole_turns_leave_an_angle_as_it_is(angle_deg, whole_turns):
    assert signed_deg(angle_deg + 360 * whole_turns) == pytest.approx(angle_deg, abs=1e-9)


@seeded(40)
@given(transforms, transforms, st.booleans(), st.booleans())
def test_a_match_leads_from_scan_to_plan_whichever_way_it_is_written(
    match, first_step, is_reversed, lacks_own_item
):
    written = invert(match) if is_reversed else match
    frames = ("1.2", "1.1") if is_reversed else ("1.1", "1.2")
    registration = scans.registration(*frames, written)
    steps = [first_step, written @ invert(first_step)]
    registration.RegistrationSequence[1].MatrixRegistrationSequence[0].MatrixSequence = [
        scans.item(FrameOfReferenceTransformationMatrix=[f"{v:.9f}" for v in step.flat])
        for step in steps
    ]
    if lacks_own_item:
        del registration.RegistrationSequence[0]

    assert_allclose(matrix_between(registration, "1.1", "1.2"), match, atol=1e-3)
    assert_allclose(matrix_between(registration, "1.2", "1.1"), invert(match), atol=1e-3)


@seeded(20)
@given(transforms, st.integers(0, 2), st.sampled_from([-1, 0, 0.9, 10]))
def test_a_match_that_mirrors_or_stretches_is_refused(match, axis, factor):
    match[:3, axis] *= factor

    with pytest.raises(InputError, match="not rigid"):
        matrix_between(scans.registration("1.1", "1.2", match), "1.1", "1.2")


@seeded(15)
@given(points, turns, vectors(10), st.booleans())
def test_contours_fill_the_voxels_that_lie_in_them(centre, turn, offset, is_clockwise):
    radii, angles = np.array([45.0, 25.0]), np.linspace(0, 2 * np.pi, 60, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])[:: -1 if is_clockwise else 1] * radii
    contours = [np.column_stack([ring, np.full(60, z)]) + centre for z in (20, -20, 0, 10, -10)]
    volume = Volume(np.zeros((20, 24, 30), np.int16), (4.0, 5.0, 6.0), (-58.0, -57.0, -57.0))
    to_contours = rigid(centre + offset, turn)

    filled = fill_contours(contours, volume, to_contours)

    grid = np.stack(np.meshgrid(volume.z_mm, volume.y_mm, volume.x_mm, indexing="ij")[::-1], -1)
    local = carry(to_contours, grid) - centre
    reach, height = np.linalg.norm(local[..., :2] / radii, axis=-1), np.abs(local[..., 2])
    assert (filled[(reach < 0.93) & (height < 24)] == INSIDE).all()
    assert not (filled[reach > 1.07] == INSIDE).any()
    assert (filled[height > 26] == NOT_DRAWN).all()
