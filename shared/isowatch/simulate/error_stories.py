"""Courses with an error planted in them, mostly in the last fraction."""

from dataclasses import replace
from datetime import timedelta

import numpy as np

from isowatch.checks.protocol import Matched
from isowatch.checks.verdict import Check
from isowatch.geometry.anatomy import Landmarks, Region
from isowatch.geometry.rigid import as_vector
from isowatch.simulate import normal_stories
from isowatch.simulate.breathing import Breathing
from isowatch.simulate.fraction_images import Body
from isowatch.simulate.normal_stories import Times, begin
from isowatch.simulate.phantom import make_patient
from isowatch.simulate.phantom.physique import DISC_Z_MM, disc_below_mm
from isowatch.simulate.treatment import MINUTE, Treatment


def one_vertebra_off(t: Treatment, times: Times) -> None:
    spine = t.aim(matched=Matched.BONE, on_spine=True)
    plan = t.plan("Spine", len(times), spine)
    t.ordinary(plan, times[:-1])
    level_mm = _vertebra_mm(t.anatomy.landmarks, spine.target_mm[2])
    day = t.usual_day(setup_mm=(2, -1, 2 + level_mm))
    t.treat(t.set_up(plan, times[-1], day, off_mm=(0, 0, level_mm)), Check.ALIGNMENT)


def _vertebra_mm(landmarks: Landmarks, z_mm: float) -> float:
    """The phantom's own height of a vertebra there."""
    assert landmarks.l2_l3_mm is not None
    assert landmarks.c7_t1_mm is not None
    low_mm, high_mm = disc_below_mm("L2"), disc_below_mm("C7")
    scale = (landmarks.c7_t1_mm - landmarks.l2_l3_mm) / (high_mm - low_mm)
    discs_mm = landmarks.l2_l3_mm + scale * (DISC_Z_MM - low_mm)
    return float(np.interp(z_mm, (discs_mm[1:] + discs_mm[:-1]) / 2, np.diff(discs_mm)))


def poor_match(t: Treatment, times: Times) -> None:
    t.treat(t.set_up(begin(t, times), times[-1], off_mm=(9, -7, 4)), Check.ALIGNMENT)


def moved_before_the_beam(t: Treatment, times: Times) -> None:
    """The verification scan shows it, and nobody acts."""
    plan, at = begin(t, times), times[-1]
    beams = t.set_up(plan, at)
    t.scan(plan, at + 6 * MINUTE, t.usual_day(setup_mm=(12, 0, 8)), couch=beams[0].couch)
    t.treat(beams, Check.ALIGNMENT)


def couch_not_moved(t: Treatment, times: Times) -> None:
    plan, at = begin(t, times), times[-1]
    taken = t.scan(plan, at, t.usual_day(setup_mm=(6, -4, 7)))
    t.match(taken, plan, at + 3 * MINUTE)
    beams = [replace(beam, couch=taken.couch) for beam in t.beams(plan, at + 10 * MINUTE)]
    t.treat(beams, Check.APPLIED)


def other_plan_treated(t: Treatment, times: Times) -> None:
    plan, at = begin(t, times), times[-1]
    boost, taken = t.another_plan(plan, "Boost", 5), t.scan(plan, at)
    t.treat(
        t.beams(boost, at + 10 * MINUTE, taken, t.match(taken, plan, at + 3 * MINUTE)),
        Check.APPLIED,
    )


def superseded_plan(t: Treatment, times: Times) -> None:
    first = normal_stories.replan(t, times[:-1], spare_fractions=1)
    t.treat(t.set_up(first, times[-1]), Check.APPLIED)


def wrong_patient(t: Treatment, times: Times) -> None:
    plan, other = begin(t, times), Body(make_patient(t.rng, t.voxel_mm))
    t.treat(t.set_up(plan, times[-1], of=t.aim(other)), Check.IDENTITY)


def wrong_birth_date(t: Treatment, times: Times) -> None:
    plan = begin(t, times)
    t.patient = replace(t.patient, birth_date=t.patient.birth_date + timedelta(days=400))
    t.treat(t.set_up(plan, times[-1]), Check.IDENTITY)


def phantom_under_a_clinical_plan(t: Treatment, times: Times) -> None:
    normal_stories.phantom_run(t, begin(t, times), times[-1], Check.IDENTITY)


def wrong_site(t: Treatment, times: Times) -> None:
    elsewhere = Region.PELVIS if t.region is Region.HEAD_NECK else Region.HEAD_NECK
    t.treat(t.set_up(begin(t, times), times[-1], of=t.aim(region=elsewhere)), Check.SITE)


def wrong_side(t: Treatment, times: Times) -> None:
    plan = t.plan("Left side", len(times), t.aim(side="left"))
    t.ordinary(plan, times[:-1])
    x_mm, y_mm, z_mm = plan.anatomy.reference.isocentre_mm
    t.treat(t.set_up(plan, times[-1], of=t.aim(isocentre_mm=(-x_mm, y_mm, z_mm))), Check.SITE)


def large_correction(t: Treatment, times: Times) -> None:
    t.treat(t.set_up(begin(t, times), times[-1], t.usual_day(setup_mm=(3, -2, 27))), Check.SHIFT)


def wrong_skin_marks(t: Treatment, times: Times) -> None:
    """No one correction is over tolerance; from the fourth, their trend is."""
    plan = t.plan("Plan", len(times))
    for number, at in enumerate(times, 1):
        day = t.usual_day(
            setup_mm=as_vector(t.rng.normal((0, 0, 11), 0.7)), soft_tissue_mm=(0, 0, 0)
        )
        t.treat(t.set_up(plan, at, day), Check.SHIFT if number >= 4 else None)


def weight_loss(t: Treatment, times: Times) -> None:
    day = t.usual_day(weight_loss_mm=13.0)
    t.treat(t.set_up(begin(t, times), times[-1], day), Check.ANATOMY)


def worsening_weight_loss(t: Treatment, times: Times) -> None:
    """If the first is acknowledged, the second is known, and the third should return."""
    plan = t.plan("Plan", len(times))
    t.ordinary(plan, times[:-3])
    for at, loss_mm in zip(times[-3:], (11.0, 11.0, 19.0), strict=True):
        t.treat(t.set_up(plan, at, t.usual_day(weight_loss_mm=loss_mm)), Check.ANATOMY)


def deeper_breathing(t: Treatment, times: Times) -> None:
    normal_stories.breathing(t, times, Breathing(11), Breathing(26), error=Check.MOTION)


def shallow_breath_hold(t: Treatment, times: Times) -> None:
    normal_stories.breathing(t, times, Breathing(0), Breathing(0), 13, Check.MOTION)


def not_imaged(t: Treatment, times: Times) -> None:
    t.treat(t.beams(begin(t, times), times[-1]), Check.COMPLETENESS)


def not_matched(t: Treatment, times: Times) -> None:
    plan = begin(t, times)
    t.scan(plan, times[-1])
    t.treat(t.beams(plan, times[-1] + 8 * MINUTE), Check.COMPLETENESS)


def slices_lost(t: Treatment, times: Times) -> None:
    plan, at = begin(t, times), times[-1]
    taken = t.scan(plan, at)
    t.lose(taken.images[10:14])
    t.treat(
        t.beams(plan, at + 10 * MINUTE, taken, t.match(taken, plan, at + 3 * MINUTE)),
        Check.COMPLETENESS,
    )


def one_fraction_too_many(t: Treatment, times: Times) -> None:
    plan = t.plan("Plan", len(times) - 1)
    t.ordinary(plan, times[:-1])
    t.treat(t.set_up(plan, times[-1]), Check.COMPLETENESS)


def never_continued(t: Treatment, times: Times) -> None:
    plan = t.plan("Plan", len(times))
    first, second = t.set_up(plan, times[0])
    t.treat([first, replace(second, mu=20.0, termination="OPERATOR")], Check.COMPLETENESS)
    t.ordinary(plan, times[1:])
