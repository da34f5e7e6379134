from dataclasses import replace

import numpy as np
import pytest
from pydantic import TypeAdapter

from isowatch.checks.images import (
    ImageMeasurement,
    Reference,
    SiteFacts,
    Target,
    judge_alignment,
    judge_anatomy,
    judge_identity,
    judge_site,
    measure_images,
)
from isowatch.checks.protocol import Matched, Technique
from isowatch.geometry.anatomy import Region
from isowatch.geometry.rigid import as_vector, carry, rigid
from isowatch.geometry.volume import AIR_HU, Volume
from isowatch.matching.grids import blank, extent_mm
from isowatch.simulate.qa_phantoms import make_qa_phantom
from tests.support.images import USUAL_DAY, body, comparison, plan, protocol, scan, spine_plan

BONE, RADIOSURGERY = protocol(), protocol(technique=Technique.STEREOTACTIC)


def on_spine(error=None, rules=BONE):
    taken = scan(spine_plan())
    match = taken.match if error is None else error @ taken.match
    return comparison(spine_plan(), taken).measure(match, rules)


def verdicts(measured):
    return {
        "alignment": judge_alignment(measured, BONE).verdict,
        "identity": judge_identity(measured).verdict,
        "anatomy": judge_anatomy(measured, [], BONE).verdict,
        "site": judge_site(measured, SiteFacts()).verdict,
    }


def test_a_correct_fraction_passes_and_its_measurement_can_be_stored():
    measured = on_spine()
    adapter = TypeAdapter(ImageMeasurement)

    assert set(verdicts(measured).values()) == {"pass"}
    assert measured.residual.worst_mm < 1
    assert adapter.validate_json(adapter.dump_json(measured)) == measured


def test_our_match_owes_nothing_to_the_online_one():
    unaided = comparison(spine_plan(), scan(spine_plan())).measure(None, BONE)

    assert on_spine(rigid((0, 0, 30))).found == unaided.found == on_spine().found
    assert verdicts(unaided)["alignment"] == "not_checked"
    assert verdicts(unaided)["identity"] == "pass"


@pytest.mark.parametrize(
    ("shift_mm", "direction"),
    [((10, 0, 0), "left"), ((0, -10, 0), "anterior"), ((3, 0, -9), "inferior")],
)
def test_an_offset_is_measured_with_its_direction(shift_mm, direction):
    judgement = judge_alignment(on_spine(rigid(shift_mm)), BONE)

    assert judgement.findings == ("offset",)
    assert judgement.numbers["shift_mm"] == pytest.approx(shift_mm, abs=1)
    assert direction in judgement.reason


def test_three_millimetres_are_an_error_only_in_radiosurgery():
    measured = on_spine(rigid((0, 3, 0)))

    assert judge_alignment(measured, RADIOSURGERY).verdict == "flag"
    assert judge_alignment(measured, BONE).verdict == "pass"


@pytest.mark.parametrize("side", [-1, 1])
def test_a_match_on_the_next_vertebra_is_called_that(side):
    judgement = judge_alignment(on_spine(rigid((0, 0, side * 29))), BONE)

    assert "vertebra_off" in judgement.findings
    assert "one vertebra off" in judgement.reason


def test_half_a_vertebra_is_only_an_offset():
    assert judge_alignment(on_spine(rigid((0, 0, 15))), BONE).findings == ("offset",)


def test_a_rotation_about_the_target_is_flagged():
    turned = rigid(rotation_deg=(0, 0, 6), centre_mm=spine_plan().target_mm)
    judgement = judge_alignment(on_spine(turned), BONE)

    assert judgement.findings == ("rotation",)
    assert judgement.numbers["rotation_deg"] == pytest.approx((0, 0, 6), abs=0.7)


def test_a_small_rotation_counts_by_the_furthest_lesion():
    of, taken = spine_plan(), scan(spine_plan())
    centre_mm, z_mm = of.target_mm, of.reference.volume.z_mm
    balls = [
        Target.ellipsoid("", as_vector(centre_mm + offset_mm), (8, 8, 8), z_mm).contours_mm
        for offset_mm in ((0, 0, 0), (0, -90, 0))
    ]
    reference = replace(of.reference, targets=[Target("Mets", balls[0] + balls[1])])
    match = rigid(rotation_deg=(0, 0, 2), centre_mm=centre_mm) @ taken.match

    judgement = judge_alignment(
        measure_images(reference, taken.volume, match, RADIOSURGERY), RADIOSURGERY
    )

    assert judgement.findings == ("offset",)
    assert judgement.value == pytest.approx(90 * np.radians(2), abs=1)


@pytest.mark.parametrize(
    ("matched", "moved_mm"), [(Matched.SOFT_TISSUE, (0, 3, -6)), (Matched.MARKERS, (3, -4, 13))]
)
def test_a_target_that_moved_against_the_bone_is_followed(matched, moved_mm):
    of, rules = plan(Region.PELVIS, matched), protocol(matched)
    taken = scan(of, replace(USUAL_DAY, soft_tissue_mm=moved_mm))
    right = comparison(of, taken).measure(taken.match, rules)
    # Ten millimetres back towards the bone, where a check on bone would see nothing.
    back = rigid(10 * np.array(moved_mm) / np.linalg.norm(moved_mm))
    wrong = comparison(of, taken).measure(back @ taken.match, rules)

    assert (right.found_on, judge_alignment(right, rules).verdict) == (matched, "pass")
    assert right.residual.worst_mm < 3
    assert wrong.bone_residual.worst_mm < 7
    assert judge_alignment(wrong, rules).verdict == "flag"


def test_markers_that_the_structure_set_lacks_are_found_in_the_ct():
    of, rules = plan(Region.PELVIS, Matched.MARKERS), protocol(Matched.MARKERS)
    taken = scan(of, replace(USUAL_DAY, soft_tissue_mm=(3, -4, 13)))

    measured = measure_images(
        replace(of.reference, markers_mm=()), taken.volume, taken.match, rules
    )

    assert measured.found_on is Matched.MARKERS
    assert measured.residual.worst_mm < 2.5


def test_bone_alone_cannot_pass_a_marker_match():
    rules = protocol(Matched.MARKERS)
    judgement = judge_alignment(replace(on_spine(), markers_planned=3), rules)

    assert judgement.verdict == "not_checked"
    assert judgement.notes == ("No markers could be picked out in the scan.",)


def test_a_fit_that_could_as_well_be_elsewhere_is_no_pass():
    assert judge_alignment(replace(on_spine(), sharpness=0.002), BONE).verdict == "not_checked"


def test_a_small_off_centre_field_with_a_bright_rim_passes():
    taken = scan(
        spine_plan(),
        replace(USUAL_DAY, bright_rim=True, prone=True),
        geometry="varian_spotlight",
        isocentre_mm=(-225, -225, 80),
        off_centre_mm=(30, -40, 20),
    )
    measured = comparison(spine_plan(), taken).measure(taken.match, RADIOSURGERY)

    assert judge_alignment(measured, RADIOSURGERY).verdict == "pass"
    assert judge_anatomy(measured, [], BONE).verdict != "flag"  # the rim is not skin


@pytest.mark.parametrize("turn_deg", [0, 25])
def test_a_rigid_copy_of_the_ct_is_found_in_any_frame(turn_deg):
    reference = plan(Region.HEAD_NECK).reference
    match = rigid((40, -300, 700), (0, turn_deg, 0))
    middle_mm = carry(np.linalg.inv(match), reference.isocentre_mm)
    grid = blank(middle_mm - np.r_[130, 130, 80], middle_mm + np.r_[130, 130, 80], 3.0)
    points_mm = grid.positions_mm(np.moveaxis(np.indices(grid.values.shape), 0, -1))
    hu = reference.volume.at(carry(match, points_mm), AIR_HU).astype(np.int16)

    measured = measure_images(
        reference, Volume(hu, (3, 3, 3), as_vector(grid.origin_mm)), match, BONE
    )

    assert set(verdicts(measured).values()) == {"pass"}
    assert measured.residual.worst_mm < 0.6
    assert abs(measured.outline_mm) < 1.5


def test_another_patient_is_flagged_however_well_they_are_matched():
    other = comparison(spine_plan(), scan(spine_plan(seed=2)))
    measured = other.measure(other.measure(None, BONE).bone_found, BONE)

    assert judge_identity(measured).findings == ("other_anatomy",)
    assert verdicts(measured)["alignment"] == "flag"
    assert verdicts(measured)["anatomy"] == "not_checked"


def test_the_other_side_is_the_right_patient_and_the_wrong_side():
    left, right = plan(side="left"), plan(side="right")
    taken = scan(right)
    match = rigid(left.target_mm - right.target_mm) @ taken.match
    measured = comparison(left, taken).measure(match, BONE)

    assert verdicts(measured)["identity"] == "pass"
    assert judge_site(measured, SiteFacts()).findings == ("wrong_side",)


def test_a_mirrored_scan_is_the_wrong_side():
    mirrored = scan(spine_plan()).volume.mirrored()
    measured = measure_images(spine_plan().reference, mirrored, None, BONE)

    assert judge_identity(measured).findings == ("mirrored",)
    assert judge_site(measured, SiteFacts()).findings == ("wrong_side",)


def test_a_scan_of_another_level_is_the_wrong_site_even_with_no_match():
    elsewhere = plan(isocentre_mm=as_vector(spine_plan().target_mm + np.r_[0, -40, 170]))
    measured = comparison(spine_plan(), scan(elsewhere)).measure(None, BONE)

    assert judge_site(measured, SiteFacts()).findings == ("wrong_site",)


@pytest.mark.parametrize(("loss_mm", "finding"), [(12, "weight_loss"), (-12, "swelling")])
def test_a_changed_outline_is_measured_and_moves_no_match(loss_mm, finding):
    taken = scan(spine_plan(), replace(USUAL_DAY, weight_loss_mm=loss_mm))
    measured = comparison(spine_plan(), taken).measure(taken.match, BONE)

    assert judge_anatomy(measured, [], BONE).findings == (finding,)
    assert measured.outline_mm == pytest.approx(-loss_mm, abs=3)
    assert verdicts(measured)["alignment"] == verdicts(measured)["identity"] == "pass"


def test_a_wrong_match_does_not_change_the_outline():
    assert on_spine(rigid((0, 20, 0))).outline == on_spine().outline


def _unusable():
    taken, rng = scan(spine_plan()).volume, np.random.default_rng(0)
    return {
        "air": replace(taken, hu=np.full_like(taken.hu, AIR_HU)),
        "water": replace(taken, hu=np.zeros_like(taken.hu)),
        "noise": replace(taken, hu=rng.normal(0, 400, taken.hu.shape).astype(np.int16)),
        "one slice": replace(taken, hu=taken.hu[20:21]),
        "four slices": replace(taken, hu=taken.hu[20:24]),
        "one voxel": replace(taken, hu=np.zeros((1, 1, 1), np.int16)),
        "phantom": make_qa_phantom(rng, 4.0),
    }


@pytest.mark.parametrize(
    "name", ["air", "water", "noise", "one slice", "four slices", "one voxel", "phantom"]
)
def test_what_is_no_patient_is_never_a_pass(name):
    unusable, reference = _unusable()[name], spine_plan().reference
    as_scan = measure_images(reference, unusable, scan(spine_plan()).match, BONE)
    middle_mm = as_vector(np.mean(extent_mm(unusable), axis=0))
    as_plan = measure_images(
        Reference(unusable, middle_mm), scan(spine_plan()).volume, np.eye(4), BONE
    )

    assert "pass" not in {*verdicts(as_scan).values(), *verdicts(as_plan).values()}


def test_an_isocentre_outside_the_planning_ct_is_no_pass():
    taken = scan(spine_plan())
    reference = Reference(spine_plan().reference.volume, (0, 0, body().source.volume.z_mm[0]))
    measured = measure_images(reference, taken.volume, taken.match, protocol(Matched.MARKERS))

    assert "pass" not in (verdicts(measured)[check] for check in ("alignment", "site", "anatomy"))
