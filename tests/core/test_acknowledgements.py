from datetime import timedelta

import pytest

from isowatch.errors import InputError
from isowatch_services.core.review import acknowledgements, standing
from isowatch_services.core.tables import AuditEvent, Fraction
from isowatch_services.core.tables.courses import Acknowledgement
from tests.support.course_rows import MONDAY, CourseRows, current_check, weight_loss
from tests.support.nodes import rows


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture
def course(node):
    return CourseRows(node)


def acknowledge(node, fraction_id, check="anatomy", **options):
    options = {"reason": "Known.", "bound": 15, "expires_on": MONDAY + timedelta(14)} | options
    with node.database.write() as db:
        result = current_check(db, fraction_id, check)
        return acknowledgements.acknowledge(db, result, "physicist", **options)


def state(node, fraction_id):
    with node.database.read() as db:
        result, fraction = current_check(db, fraction_id, "anatomy"), db.get(Fraction, fraction_id)
        return fraction.verdict, fraction.review_state, acknowledgements.why_returned(db, result)


def test_a_known_finding_stays_a_flag_and_needs_no_review(node, course):
    acknowledge(node, course.treat(0, anatomy=weight_loss()))

    assert state(node, course.treat(14, anatomy=weight_loss(15))) == ("flag", "acknowledged", None)
    assert [(e.actor, e.action) for e in rows(node, AuditEvent)] == [
        ("physicist", "finding acknowledged")
    ]


@pytest.mark.parametrize(
    ("day", "flag", "why"),
    [
        (1, weight_loss(15.1), "worsened past the acknowledged 15 mm"),
        (15, weight_loss(), "expired on 2025-03-17"),
        (1, weight_loss(findings=["swelling"]), "does not cover: swelling"),
        (1, weight_loss() | {"value": None}, "no number"),
        (1, weight_loss(unit="deg"), "no number"),
        (1, weight_loss(numbers={"by_finding": {"weight_loss": 5.1}}), "worsened since"),
    ],
)
def test_it_returns(node, course, day, flag, why):
    acknowledge(
        node, course.treat(0, anatomy=weight_loss(numbers={"by_finding": {"weight_loss": 4}}))
    )

    _, review_state, returned = state(node, course.treat(day, anatomy=flag))

    assert review_state == "open"
    assert why in returned


def test_a_known_rotation_is_bounded_by_its_own_size(node, course):
    def turned(deg, shift_mm):
        return weight_loss(shift_mm, ["rotation"], numbers={"by_finding": {"rotation": deg}})

    acknowledge(node, course.treat(0, shift=turned(4, 2)), "shift", bound=2.5)
    course.treat(1, shift=turned(5, 9))
    course.treat(2, shift=turned(5.1, 1))

    assert [row.review_state for row in rows(node, Fraction)[1:]] == ["acknowledged", "open"]


def test_it_covers_no_other_plan_patient_check_or_earlier_day(node, course):
    acknowledge(node, course.treat(1, anatomy=weight_loss()))

    others = [
        course.treat(2, plan_uid="1.2.4", anatomy=weight_loss()),
        CourseRows(node, "P2").treat(2, anatomy=weight_loss()),
        course.treat(3, anatomy=weight_loss(), motion=weight_loss()),
        course.treat(0, anatomy=weight_loss()),
    ]

    assert [state(node, other)[1] for other in others] == ["open"] * 4


@pytest.mark.parametrize("check", ["identity", "site", "alignment", "applied", "completeness"])
def test_what_was_done_on_one_day_cannot_be_acknowledged(node, course, check):
    with pytest.raises(InputError, match="cannot be acknowledged ahead of time"):
        acknowledge(node, course.treat(0, **{check: weight_loss()}), check)


@pytest.mark.parametrize(
    "options",
    [
        {"reason": " "},
        {"bound": 11.9},
        {"bound": 150},
        {"bound": float("nan")},
        {"expires_on": MONDAY - timedelta(1)},
        {"expires_on": MONDAY + timedelta(61)},
        {"check": "motion"},
    ],
)
def test_it_needs_a_flag_a_reason_and_sane_limits(node, course, options):
    with pytest.raises(InputError):
        acknowledge(node, course.treat(0, anatomy=weight_loss()), **options)

    assert rows(node, Acknowledgement) == []


def test_withdrawing_brings_back_what_it_covered(node, course):
    known_id = acknowledge(node, course.treat(0, anatomy=weight_loss())).id
    later = course.treat(1, anatomy=weight_loss())

    with node.database.write() as db:
        known = db.get(Acknowledgement, known_id)
        acknowledgements.withdraw(db, known, "chief", "The wrong patient's.")
        for fraction in acknowledgements.affected_fractions(db, known):
            standing.refresh(db, fraction)
        with pytest.raises(InputError, match="chief has already"):
            acknowledgements.withdraw(db, known, "other", "Again.")

    assert state(node, later)[1] == "open"
    assert rows(node, AuditEvent)[-1].action == "acknowledgement withdrawn"


def test_a_range_shift_is_known_for_its_own_beam_alone(node, course):
    def deeper(beam):
        return weight_loss(findings=["deeper"], beam=beam)

    acknowledge(node, course.treat(0, range=deeper(1)), "range")
    same, other = course.treat(1, range=deeper(1)), course.treat(2, range=deeper(2))

    states = [rows(node, Fraction, Fraction.id == id_)[0].review_state for id_ in (same, other)]
    assert states == ["acknowledged", "open"]
