"""The half of `applied` that asks whether the right plan was treated."""

from collections.abc import Iterator

from isowatch.chart.fraction import Fraction, Session, Setup
from isowatch.chart.objects import PatientRecord
from isowatch.checks.verdict import Judgement, flag, not_checked


def judge_plans(fraction: Fraction, record: PatientRecord) -> Iterator[Judgement]:
    """Each doubt that the plan treated was the one to treat."""
    if fraction.replaced_by and fraction.beams:
        yield flag(
            "superseded_plan",
            f"The plan {fraction.plan_label} was treated, where {fraction.replaced_by.label} is"
            " the current one.",
        )
    for session in fraction.sessions:
        if session.qa_instead:
            yield flag(
                "other_plan",
                f"The patient was set up, and the only beams that followed are those of the QA"
                f" plan {session.qa_instead.label}.",
            )
        if session.is_plan_assumed:
            label = session.beams[0].plan_label
            lack = f"No plan called {label} has come" if label else "The record names no plan"
            yield not_checked(f"{lack}, so it is taken to be the one imaged.")
        for setup in session.setups if session.beams else ():
            imaged = _other_plan_imaged(setup, session, fraction, record)
            if imaged is not None:
                yield flag(
                    "other_plan",
                    f"The patient was imaged for {imaged} and treated with"
                    f" {fraction.plan_label or 'another'}.",
                )


def _other_plan_imaged(
    setup: Setup, session: Session, fraction: Fraction, record: PatientRecord
) -> str | None:
    registration, treated = setup.match.registration, session.plan
    imaged_uid = setup.scan.plan_uid
    if not imaged_uid and registration and registration.plan_uid in record.plans:
        imaged_uid = registration.plan_uid
    imaged = record.plans.get(imaged_uid)
    if registration and treated and setup.match.matrix is None and not registration.fault:
        is_its_own = record.frame_of(treated) in registration.frame_uids
        other_frames = () if is_its_own else registration.frame_uids
        on_its_frame = (p for p in record.plans.values() if record.frame_of(p) in other_frames)
        if other := next(on_its_frame, None):
            return f"the planning CT of plan {other.label}"
    if not (imaged_uid and session.plan_uid) or imaged_uid == session.plan_uid:
        return None
    if imaged is None:
        return "a plan that has not come"
    if imaged in (*session.visit_plans, fraction.adapted_from):
        return None
    only_images = (
        not imaged.beams and treated and set(imaged.isocentres_mm) <= set(treated.isocentres_mm)
    )
    return None if only_images else f"plan {imaged.label}"
