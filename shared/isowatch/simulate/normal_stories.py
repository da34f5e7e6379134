"""Courses with something unusual in them that is nonetheless right. None should be flagged.

Each story takes the times of the course's fractions, of which it needs three.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np

from isowatch.checks.verdict import Check
from isowatch.formats.attributes import COUCH_KEYWORDS
from isowatch.formats.plan import SETUP_MOVE
from isowatch.formats.record import item_of
from isowatch.geometry.couch import Couch, couch_axes
from isowatch.geometry.rigid import as_vector, carry, invert
from isowatch.simulate import rt_objects
from isowatch.simulate.breathing import Breathing
from isowatch.simulate.qa_phantoms import make_qa_phantom
from isowatch.simulate.treatment import MINUTE, Planned, Treatment
from isowatch.simulate.treatment_kv import KvImager

Times = Sequence[datetime]
TEMPORARY_PREFIX = "TEMP-"
WEEKLY_LABEL = "Weekly"  # the config is to give plans of this label weekly imaging


def begin(t: Treatment, times: Times, label: str = "Plan") -> Planned:
    """All but the last fraction, as ordinary ones."""
    plan = t.plan(label, len(times))
    t.ordinary(plan, times[:-1])
    return plan


def ordinary(t: Treatment, times: Times) -> None:
    t.ordinary(t.plan("Plan", len(times)), times)


def offline_review(t: Treatment, times: Times) -> None:
    """That evening, a doctor tries another match."""
    plan, at = begin(t, times), times[-1]
    taken = t.scan(plan, at)
    t.treat(t.beams(plan, at + 10 * MINUTE, taken, t.match(taken, plan, at + 3 * MINUTE)))
    t.match(taken, plan, at + 40 * MINUTE, (0, 0, 25), label="REGISTRATION")


def corrected_before_the_beam(t: Treatment, times: Times) -> None:
    plan, at = begin(t, times), times[-1]
    t.match(t.scan(plan, at, t.usual_day(setup_mm=(4, 3, 24))), plan, at + 3 * MINUTE, (0, 0, 25))
    t.treat(t.set_up(plan, at + 12 * MINUTE))


def verified(t: Treatment, times: Times) -> None:
    """Scanned again after the couch has moved, between the beams, and at the end."""
    plan, at, day = begin(t, times), times[-1], t.usual_day()
    first, *rest = t.set_up(plan, at, day)
    in_place = replace(
        day, setup_mm=as_vector(np.negative(day.soft_tissue_mm)), setup_deg=(0, 0, 0)
    )
    for minutes in (6, 11, 16):
        t.scan(plan, at + minutes * MINUTE, in_place, couch=first.couch)
    t.treat([first, *rest])


def four_dimensional(t: Treatment, times: Times) -> None:
    plan, at = begin(t, times), times[-1]
    taken = t.scan(plan, at)
    t.treat(t.beams(plan, at + 10 * MINUTE, taken, t.match(taken, plan, at + 5 * MINUTE)))
    phases, frame_uid = [taken.images], taken.images[0].FrameOfReferenceUID
    for phase in range(1, 4):  # each is stamped when it has been reconstructed
        volume = taken.simulated.volume
        phases.append(t.cbct(volume, plan, at + phase * MINUTE, taken.couch, frame_uid=frame_uid))
    for phase, images in enumerate(phases):
        for image in images:
            image.SeriesDescription = f"4D CBCT {25 * phase}%"


def breathing(
    t: Treatment,
    times: Times,
    usual: Breathing,
    last: Breathing,
    raised_mm: float = 0,
    error: Check | None = None,
) -> None:
    imager = KvImager(t)
    level_mm = imager.patient.dome_level_mm or 0.0
    middle_mm = imager.patient.section_mm(level_mm).mean(axis=0)
    plan = t.plan(
        "Liver", len(times), t.aim(target_mm=(middle_mm[0] - 25, middle_mm[1] - 10, level_mm - 25))
    )
    for at in times:
        day, is_last = t.usual_day(), at is times[-1]
        isocentre_mm = as_vector(np.subtract(plan.anatomy.reference.isocentre_mm, day.setup_mm))
        imager.projections(at, isocentre_mm, last if is_last else usual, raised_mm * is_last)
        t.treat(t.set_up(plan, at, day), error if is_last else None)


def free_breathing(t: Treatment, times: Times) -> None:
    breathing(t, times, Breathing(14), Breathing(16))


def breath_hold(t: Treatment, times: Times) -> None:
    breathing(t, times, Breathing(0), Breathing(0), raised_mm=1.5)


def twice_a_day(t: Treatment, times: Times) -> None:
    both = [*times, times[-1] + timedelta(hours=6)]
    t.ordinary(t.plan("Plan", len(both)), both)


def over_midnight(t: Treatment, times: Times) -> None:
    t.ordinary(begin(t, times), [times[-1].replace(hour=0, minute=0) - 6 * MINUTE])


def two_plans(t: Treatment, times: Times) -> None:
    """One scan and one match serve both, and the couch moves on to the second isocentre."""
    plan = t.plan("Plan", len(times))
    second_mm = as_vector(np.add(plan.anatomy.reference.isocentre_mm, (10, 0, 35)))
    boost = t.another_plan(plan, "Boost", len(times), isocentres_mm=[second_mm])
    for at in times:
        taken = t.scan(plan, at)
        matrix = t.match(taken, plan, at + 3 * MINUTE)
        t.treat(t.beams(plan, at + 10 * MINUTE, taken, matrix))
        t.treat(t.beams(boost, at + 16 * MINUTE, taken, matrix))


def two_isocentres(t: Treatment, times: Times) -> None:
    first = t.plan("Draft", len(times))
    near_mm = first.anatomy.reference.isocentre_mm
    points_mm = [near_mm, as_vector(np.add(near_mm, (0, 0, 80)))]
    t.ordinary(t.another_plan(first, "Plan", len(times), isocentres_mm=points_mm), times)


def interrupted(t: Treatment, times: Times) -> None:
    """The machine stops in the second arc, and the rest is given that afternoon."""
    plan = t.plan("Plan", len(times))
    first, second = t.set_up(plan, times[0])
    half_mu = (second.mu or 0) / 2
    t.treat([first, replace(second, mu=half_mu, termination="MACHINE")])
    at = times[0] + timedelta(hours=4)
    taken = t.scan(plan, at)
    couch = t.couch_at(taken, t.match(taken, plan, at + 3 * MINUTE), plan.beams[1].isocentre_mm)
    rest = replace(
        second,
        at=at + 9 * MINUTE,
        mu=half_mu,
        delivery="CONTINUATION",
        couch=couch,
        overrides=("Partial treatment",),
    )
    t.send(rt_objects.record(t.patient, [rest]))
    t.ordinary(plan, times[1:])


def replan(t: Treatment, times: Times, spare_fractions: int = 0) -> Planned:
    """On a new CT, for the fractions that are left. Returns the first plan."""
    first, half = t.plan("Plan", len(times) + spare_fractions), len(times) // 2
    t.ordinary(first, times[:half])
    left, at = len(times) + spare_fractions - half, times[half] - timedelta(hours=20)
    t.ordinary(t.plan("Replan", left, first.anatomy, at, predecessor=first.dataset), times[half:])
    return first


def adapted_daily(t: Treatment, times: Times) -> None:
    """Each day's plan is drawn on that day's scan. On the last, the scheduled one will do."""
    scheduled = t.plan("Scheduled", len(times))
    reference = scheduled.anatomy.reference
    for number, at in enumerate(times[:-1], 1):
        taken = t.scan(scheduled, at, t.usual_day(setup_deg=(0, 0, 0)))
        to_scan = invert(taken.simulated.match)
        rois = {
            (r.name, "PTV"): [carry(to_scan, c) for c in r.contours_mm] for r in reference.targets
        }
        structures = t.send(
            rt_objects.structure_set(t.patient, taken.images[0], rois, at + 8 * MINUTE)
        )
        plan = t.another_plan(
            replace(scheduled, ct=taken.images[0], structures=structures),
            f"Adapted {number}",
            1,
            isocentres_mm=[taken.simulated.isocentre_mm],
            at=at + 15 * MINUTE,
            predecessor=scheduled.dataset,
        )
        t.treat(t.beams(plan, at + 25 * MINUTE, taken, np.eye(4)))
    t.ordinary(scheduled, times[-1:])


def kv_pair(t: Treatment, times: Times) -> None:
    plan = begin(t, times)
    KvImager(t).pair(plan, times[-1])
    t.treat(t.beams(plan, times[-1] + 6 * MINUTE))


def private_registration(t: Treatment, times: Times) -> None:
    plan, at = begin(t, times), times[-1]
    taken = t.scan(plan, at)
    t.send(rt_objects.private_registration(t.patient, at + 3 * MINUTE))
    t.treat(t.beams(plan, at + 10 * MINUTE, taken, taken.simulated.match))


def no_records(t: Treatment, times: Times) -> None:
    """The treatments come as rows of a table, which name the plan by its label."""
    plan = t.plan("Plan", len(times))
    for at in times:
        beams = t.set_up(plan, at)
        t.table_rows += [replace(beam, plan_uid="", plan_label="Plan") for beam in beams]
        t.note(beams)


def centred_couch(t: Treatment, times: Times) -> None:
    """The couch is moved 60 mm sideways for the panel's sake. OBI records where it came from."""
    plan, at, day = begin(t, times), times[-1], t.usual_day()
    day = replace(day, setup_mm=as_vector(np.add(day.setup_mm, (60, 0, 0))))
    taken = t.scan(plan, at, day, couch=Couch((0, 950, -130), (0, 0, 0)))
    points = {
        ("InitLaserIso", "INITLASERISO"): (60, 0, 0),
        ("AcqIsocenter", "ACQ_ISOCENTER"): (0, 0, 0),
    }
    rois = {roi: [np.array([point_mm], float)] for roi, point_mm in points.items()}
    t.send(rt_objects.structure_set(t.patient, taken.images[0], rois, at + MINUTE))
    t.treat(t.beams(plan, at + 10 * MINUTE, taken, t.match(taken, plan, at + 3 * MINUTE)))


def imaged_at_the_skin_marks(t: Treatment, times: Times) -> None:
    """The planned move to the isocentre is made together with the correction."""
    plan, axes = t.plan("Plan", len(times)), couch_axes(t.position)
    assert axes is not None
    move_mm = np.array([-20.0, 10.0, -25.0])
    setup = dict(zip(SETUP_MOVE, (axes @ move_mm).tolist(), strict=True))
    plan.dataset.PatientSetupSequence[0].update(item_of(**setup))
    for at in times:
        day = t.usual_day()
        t.treat(t.set_up(plan, at, replace(day, setup_mm=as_vector(day.setup_mm - move_mm))))


def in_the_planning_frame(t: Treatment, times: Times) -> None:
    """The scan is exported as it was matched, with no registration and no couch values."""
    plan, at = begin(t, times), times[-1]
    taken = t.scan(plan, at, t.usual_day(setup_deg=(0, 0, 0)))
    t.lose(taken.images)
    volume, matrix = taken.simulated.volume, taken.simulated.match
    aligned = replace(volume, origin_mm=as_vector(carry(matrix, volume.origin_mm)))
    for image in t.cbct(aligned, plan, at, taken.couch, frame_uid=plan.ct.FrameOfReferenceUID):
        delattr(image, COUCH_KEYWORDS[0])
    t.treat(t.beams(plan, at + 10 * MINUTE, taken, matrix))


def under_a_temporary_id(t: Treatment, times: Times) -> None:
    """The last scan is sent under another ID, and is right once the two patients are merged."""
    plan, at = begin(t, times), times[-1]
    taken = t.scan(plan, at)
    t.treat(t.beams(plan, at + 10 * MINUTE, taken, t.match(taken, plan, at + 3 * MINUTE)))
    for image in taken.images:
        image.PatientID = TEMPORARY_PREFIX + t.patient_id


def weekly_imaging(t: Treatment, times: Times) -> None:
    plan, imaged_at = t.plan(WEEKLY_LABEL, len(times)), None
    for at in times:
        if imaged_at is None or at.date() - imaged_at.date() >= timedelta(days=5):
            imaged_at = at
            t.ordinary(plan, [at])
        else:
            t.treat(t.beams(plan, at))


def phantom_run(t: Treatment, plan: Planned, at: datetime, error: Check | None = None) -> None:
    taken = t.scan(plan, at)
    t.lose(taken.images)
    images = t.cbct(make_qa_phantom(t.rng, t.voxel_mm), plan, at, taken.couch)
    taken = replace(taken, images=images)
    t.treat(t.beams(plan, at + 10 * MINUTE, taken, t.match(taken, plan, at + 3 * MINUTE)), error)


def verification_plan(t: Treatment, times: Times) -> None:
    """The evening before, the plan is measured on a phantom under the patient's own ID."""
    plan = t.plan("Plan", len(times))
    phantom_run(
        t, t.another_plan(plan, "QA", 1, intent="VERIFICATION"), times[0] - timedelta(hours=14)
    )
    t.truths.pop()
    t.ordinary(plan, times)


def morning_qa(t: Treatment, times: Times) -> None:
    """For a patient whom the config names as QA."""
    plan = t.plan("Daily QA", 1)
    for at in times:
        phantom_run(t, plan, at)
    t.truths.clear()
