"""Decisions on a fraction bind to what was shown, and last only while that holds."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from sqlalchemy import update

from isowatch.errors import InputError
from isowatch_services.core.charting.charts import request_chart
from isowatch_services.core.review import acknowledgements, decisions, standing
from isowatch_services.core.review.reviews import OutdatedError
from isowatch_services.core.tables import AuditEvent, Fraction, Job, JobState, Result, Review, now
from isowatch_services.core.tables.courses import Acknowledgement
from isowatch_services.core.tables.reviews import Decision
from isowatch_services.core.work.results import as_reviewed
from tests.support import scans
from tests.support.charts import checked
from tests.support.course_rows import weight_loss
from tests.support.nodes import analysed, rows
from tests.support.projections import rt_images, scan_of
from tests.support.review_rows import Patient, change, flag, form_of, not_checked, row_of

on_both_databases = pytest.mark.parametrize("backend", ["sqlite", "postgresql"])


@pytest.fixture
def backend():
    return "sqlite"


def decide(reviewer, fraction_id, name, **typed):
    shown = form_of(reviewer.get(f"/fractions/{fraction_id}"), name)
    return reviewer.post(f"/fractions/{fraction_id}/review", **shown | typed)


@on_both_databases
def test_accepting_signs_every_check_and_leads_to_the_next_flag(node, visitor):
    mild = Patient(node, "Mild").fraction(anatomy=flag())
    Patient(node, "Elsewhere").fraction(site=flag(), region="pelvis", machine="Two")
    worst = Patient(node, "Worst").fraction(identity=flag())
    reviewer = visitor("reviewer")
    page = reviewer.get(f"/fractions/{worst}")
    path = f"/fractions/{worst}/review?machine=TrueBeam+1"

    assert "TrueBeam 1 is not commissioned" in page.text
    assert "tolerance 3 mm" in page.text
    assert reviewer.post(path, **form_of(page, "accepted"), comment=" ").status_code == 400
    answer = reviewer.post(path, **form_of(page, "accepted"), comment="New hip.")

    assert answer.location == f"/fractions/{mild}?machine=TrueBeam+1"
    assert row_of(node, worst).review_state == "accepted"
    assert [review.comment for review in rows(node, Review)] == [""] * 7 + ["New hip."]
    assert len(rows(node, AuditEvent, AuditEvent.action == "fraction accepted")) == 1


@pytest.mark.parametrize("event", ["rerun", "new data", "withdrawal"])
def test_nobody_signs_what_they_were_not_shown(node, visitor, event):
    patient, reviewer = Patient(node, "P"), visitor("reviewer")
    fraction_id = patient.fraction()
    shown = form_of(reviewer.get(f"/fractions/{fraction_id}"), "accepted")
    stamp = reviewer.get(f"/fractions/{fraction_id}/stamp").json
    if event == "rerun":
        patient.judge(fraction_id, alignment=flag())
    elif event == "withdrawal":
        change(node, fraction_id, withdrawn_at=now())
    else:
        with node.database.write() as db:
            request_chart(db, patient.chart_id)

    answer = reviewer.post(f"/fractions/{fraction_id}/review", **shown, comment="Fine.")

    assert (answer.status_code, rows(node, Review)) == (409, [])
    assert reviewer.get(f"/fractions/{fraction_id}/stamp").json != stamp


@on_both_databases
def test_of_reviewers_who_sign_at_once_only_one_does(node):
    fraction_id = Patient(node, "P").fraction(alignment=flag())
    with node.database.read() as db:
        seen = decisions.Seen.of(db.get(Fraction, fraction_id))
    together = Barrier(4)

    def sign(name):
        together.wait()
        try:
            with node.database.write() as db:
                decisions.decide(db, fraction_id, name, Decision.ACCEPTED, seen, comment="Fine.")
        except OutdatedError as error:
            return str(error)

    with ThreadPoolExecutor(4) as pool:
        refusals = list(filter(None, pool.map(sign, "abcd")))

    (winner,) = {review.reviewer for review in rows(node, Review)}
    assert refusals == [f"{winner} has reviewed this meanwhile. Nothing was signed."] * 3


def test_a_rerun_reopens_only_for_a_changed_verdict_a_new_finding_or_a_worse_number(node, visitor):
    patient, reviewer = Patient(node, "P"), visitor("reviewer")

    def state_after(*reruns):
        fraction_id = patient.fraction(alignment=flag())
        decide(reviewer, fraction_id, "accepted", comment="Fine.")
        for checks in reruns:
            patient.judge(fraction_id, **checks)
        return row_of(node, fraction_id).review_state

    assert state_after({"alignment": flag(value=9.2), "shift": {}}) == "accepted"
    assert state_after({"alignment": flag(value=9.2)}, {"alignment": flag(value=9.4)}) == "open"
    assert state_after({"alignment": flag(findings=["offset", "vertebra_off"])}) == "open"
    assert state_after({"alignment": flag("It is 9 mm off, and turned by 9°.")}) == "open"
    assert state_after({"site": not_checked()}) == "open"
    assert state_after({"alignment": {}}, {"alignment": flag()}) == "open"


def test_accepting_one_reason_for_no_check_does_not_accept_another(node, visitor):
    patient = Patient(node, "P")
    fraction_id = patient.fraction(completeness=not_checked("No record has come."))
    decide(visitor("reviewer"), fraction_id, "accepted")
    assert row_of(node, fraction_id).review_state == "accepted"

    patient.judge(fraction_id, completeness=not_checked("The records show half of the MU."))

    assert row_of(node, fraction_id).review_state == "open"


def test_a_pass_cannot_be_signed_while_its_patients_job_is_set_aside(node, visitor):
    patient, reviewer = Patient(node, "P"), visitor("reviewer")
    fraction_id = patient.fraction()
    shown = form_of(reviewer.get(f"/fractions/{fraction_id}"), "accepted")
    with node.database.write() as db:
        request_chart(db, patient.chart_id)
        db.execute(update(Job).values(state=JobState.SET_ASIDE))

    reviewer.post(f"/fractions/{fraction_id}/review", **shown)

    assert rows(node, Review) == []
    with pytest.raises((InputError, OutdatedError), match="could not be checked"):
        patient.sign()


def test_an_escalation_stays_until_its_outcome_is_recorded(node, visitor):
    patient, reviewer = Patient(node, "P"), visitor("reviewer")
    fraction_id = patient.fraction(alignment=flag())
    refused = decide(reviewer, fraction_id, "escalated", comment="Replan <now>?")
    assert (refused.status_code, "Replan &lt;now&gt;?" in refused.text) == (400, True)
    assert decide(reviewer, fraction_id, "accepted", decision="resolved").status_code == 400

    decide(reviewer, fraction_id, "escalated", owner="oncologist", comment="Replan?")
    patient.judge(fraction_id, site=flag())
    assert row_of(node, fraction_id).review_state == "open"
    patient.judge(fraction_id, alignment={}, site={})

    assert row_of(node, fraction_id).review_state == "escalated"
    assert "to oncologist" in reviewer.get("/").text
    assert 'name="listed"' not in reviewer.get("/").text
    assert decide(reviewer, fraction_id, "resolved", decision="accepted").status_code == 400
    decide(reviewer, fraction_id, "resolved", comment="No replan is needed.")
    assert row_of(node, fraction_id).review_state == "resolved"
    history = reviewer.get(f"/fractions/{fraction_id}").text
    assert history.index("<q>Replan?") < history.index("<q>No replan is needed.")


def test_a_known_finding_hides_nothing_else_and_returns(node, visitor):
    patient, reviewer = Patient(node, "P"), visitor("reviewer")
    first = patient.fraction(3, anatomy=weight_loss(12), alignment=flag())
    same = patient.fraction(2, anatomy=weight_loss(13))
    blind = patient.fraction(1, anatomy=weight_loss(13), alignment=not_checked())
    worse = patient.fraction(0, anatomy=weight_loss(16))
    typed = {"comment": "Seen by the dietitian.", "expires_on": row_of(node, worse).day}

    assert decide(reviewer, first, "acknowledged", bound="wide", **typed).status_code == 400
    answer = decide(reviewer, first, "acknowledged", bound="14,5", **typed)

    assert answer.location == f"/fractions/{first}"
    states = [row_of(node, id_).review_state for id_ in (first, same, blind, worse)]
    assert states == ["open", "acknowledged", "open", "open"]
    assert row_of(node, blind).reason == "No registration has come."
    assert "worsened past the acknowledged 14.5 mm" in reviewer.get(f"/fractions/{worse}").text

    decide(reviewer, first, "accepted", comment="Within the margin.")
    assert row_of(node, first).review_state == "accepted"
    with node.database.write() as db:
        known = db.get(Acknowledgement, 1)
        acknowledgements.withdraw(db, known, "reviewer", "It was a mistake.")
        for fraction in acknowledgements.affected_fractions(db, known):
            standing.refresh(db, fraction)
    assert {row_of(node, id_).review_state for id_ in (first, same)} == {"open"}


def test_a_label_is_corrected_from_the_fractions_page_and_its_checks_run_again(node, visitor):
    (fraction,) = checked(node, scans.cbct())
    (label,) = rows(node, Result, Result.kind == "region")
    reviewer, path = visitor("reviewer"), f"/results/{label.id}/review"
    assert f'action="{path}"' in reviewer.get(f"/fractions/{fraction.id}").text

    answer = reviewer.post(path, region="extremity", fraction=fraction.id)

    page = reviewer.get(answer.location).text
    assert ("CBCT: extremity" in page, "being checked again" in page) == (True, True)
    check = rows(node, Result, Result.kind == "check")[0]
    assert reviewer.post(f"/results/{check.id}/review").status_code == 404


def test_checking_again_leaves_the_fraction_pending_and_unsignable(node, visitor):
    fraction_id, reviewer = Patient(node, "P").fraction(), visitor("reviewer")

    reviewer.post(f"/fractions/{fraction_id}/again")

    page = reviewer.get(f"/fractions/{fraction_id}").text
    assert "It is being checked again" in page
    assert 'class="badge pass"' not in page
    assert 'name="decision"' not in page


def test_a_projections_label_is_corrected_to_one_of_its_own_classes(node, visitor):
    analysed(node, rt_images(scan_of("neck")))
    (label,) = rows(node, Result, Result.kind == "projection")
    reviewer, path = visitor("reviewer"), f"/results/{label.id}/review"
    assert '<option value="abdomen">' in reviewer.get(f"/scans/{label.series_id}").text

    assert reviewer.post(path, region="head_neck").status_code == 400
    assert reviewer.post(path, region="abdomen").status_code == 303

    with node.database.read() as db:  # as the site check reads it
        assert as_reviewed(db.get(Result, label.id))["region"] == "abdomen"
