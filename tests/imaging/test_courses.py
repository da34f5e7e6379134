"""Acknowledgements, chart reviews and corrections, on simulated courses through the node."""

from copy import deepcopy
from datetime import timedelta

import pytest

from isowatch.course.summary import Summary
from isowatch_services.core.charting import patients, reassignment
from isowatch_services.core.review import acknowledgements, chart_reviews, standing
from isowatch_services.core.review.course_summary import summarise
from isowatch_services.core.tables import Course, Fraction
from isowatch_services.core.tables.courses import Reassignment
from tests.support.charts import checked, played
from tests.support.course_rows import current_check
from tests.support.nodes import rows


@pytest.fixture
def backend():
    return "sqlite"


def summary_of(node, course_id=1) -> Summary:
    with node.database.read() as db:
        return summarise(db, node.settings.time_zone, db.get(Course, course_id))


def verdicts(fractions):
    return [{name: body["verdict"] for name, body in row.checks.items()} for row in fractions]


def test_weight_loss_is_acknowledged_and_goes_into_the_chart_review(node):
    [fraction] = checked(node, played("weight_loss", fractions=1).objects)
    with node.database.write() as db:
        flag = current_check(db, fraction.id, "anatomy")
        limits = {"bound": flag.body["value"] + 2, "expires_on": fraction.day + timedelta(7)}
        acknowledgements.acknowledge(db, flag, "physicist", reason="Replan booked.", **limits)
        standing.refresh(db, flag.fraction)
    assert rows(node, Fraction)[0].review_state == "acknowledged"
    assert rows(node, Course)[0].review_due_on is not None

    summary = summary_of(node)
    [line] = summary.gathered

    assert line.trend["outline_mm"] == pytest.approx(-13, abs=4)
    assert line.delivered_mu == pytest.approx(line.planned_mu)
    assert "Replan booked." in summary.known_findings[0]
    assert chart_reviews.sign(node, 1, "physicist", token=summary.token).treated_fractions == 1


def test_a_fraction_under_a_mistyped_id_joins_its_course_and_leaves_it_again(node):
    objects = deepcopy(played("ordinary", fractions=1).objects)
    for dataset in objects:
        is_of_the_day = dataset.get("FrameOfReferenceUID") != objects[0].FrameOfReferenceUID
        if dataset.Modality == "CT" and is_of_the_day:
            dataset.PatientID = "SIM1"
    apart = checked(node, objects)
    assert len(apart) == 2
    assert "pass" not in [checks["alignment"] for checks in verdicts(apart)]

    with node.database.write() as db:
        pair = patients.named(db, "SIM1"), patients.named(db, "SIM-1")
        reassignment.merge(db, node, *pair, actor="physicist", reason="A dash was left out.")
    [together] = checked(node, [])
    assert (together.chart_id, together.verdict) == (pair[1].id, "pass")
    assert together.checks["alignment"]["verdict"] == "pass"

    with node.database.write() as db:
        reassignment.undo(db, node, db.get(Reassignment, 1), "physicist")
    again = checked(node, [])

    assert [row.id for row in again] == [row.id for row in apart]
    assert verdicts(again) == verdicts(apart)
