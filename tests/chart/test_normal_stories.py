"""The days that really happen, and that must not be flagged."""

import pytest

from isowatch.checks.verdict import Check
from isowatch.simulate.department import write_treatment_table
from tests.support.charts import checked_offline, played, saved


@pytest.fixture
def unflagged(tmp_path):
    def check(story, fractions=1):
        treatment = played(story, fractions)
        if treatment.table_rows:
            write_treatment_table(treatment, tmp_path / "treatments.csv")
        found = checked_offline(saved(treatment.objects, tmp_path))
        clinical = [fraction for fraction in found if fraction["clinical"]]
        assert len(clinical) == len(treatment.truths)
        assert [f[c]["reason"] for f in clinical for c in Check if f[c]["verdict"] == "flag"] == []
        return found

    return check


def verdicts(fraction, *checks):
    return {fraction[check]["verdict"] for check in checks or set(Check) - {Check.MOTION}}


@pytest.mark.parametrize(
    "story",
    [
        "offline_review",
        "twice_a_day",
        "over_midnight",
        "two_plans",
        "two_isocentres",
        "no_records",
        "centred_couch",
        "imaged_at_the_skin_marks",
    ],
)
def test_everything_passes(unflagged, story):
    assert all(verdicts(fraction) == {"pass"} for fraction in unflagged(story))


def test_an_error_corrected_before_the_beam_is_a_note(unflagged):
    (fraction,) = unflagged("corrected_before_the_beam")

    assert [scan["purpose"] for scan in fraction["scans"]] == ["setup", "repeat"]
    assert verdicts(fraction) == {"pass"}
    assert any("corrected before the beam" in note for note in fraction["alignment"]["notes"])


def test_a_verification_scan_needs_no_registration_and_is_measured(unflagged):
    (fraction,) = unflagged("verified")

    assert [s["purpose"] for s in fraction["scans"]] == ["setup", "verification", "during", "after"]
    assert any(note.startswith("On the verification") for note in fraction["alignment"]["notes"])


def test_the_phases_of_a_4d_scan_are_one_acquisition(unflagged):
    (fraction,) = unflagged("four_dimensional")

    assert (len(fraction["scans"]), verdicts(fraction)) == (1, {"pass"})


@pytest.mark.parametrize(("story", "is_held"), [("free_breathing", False), ("breath_hold", True)])
def test_breathing_as_before_passes(unflagged, story, is_held):
    motion = unflagged(story, 2)[-1]["motion"]

    assert (motion["verdict"], motion["numbers"]["breath_hold"]) == ("pass", is_held)


def test_an_interrupted_and_continued_fraction_is_one(unflagged):
    (fraction,) = unflagged("interrupted")

    assert (fraction["number"], verdicts(fraction)) == (1, {"pass"})
    assert "Override at beam Arc 2: Partial treatment." in fraction["completeness"]["notes"]


def test_a_replan_is_counted_on_and_checked_against_its_own_ct(unflagged):
    first, second = unflagged("replan", 2)

    assert [(f["number"], f["planned_fractions"]) for f in (first, second)] == [(1, 2), (2, 2)]
    assert verdicts(first) == verdicts(second) == {"pass"}


def test_an_adapted_plan_is_not_compared_with_the_scan_that_it_was_drawn_on(unflagged):
    adapted, scheduled = unflagged("adapted_daily", 2)

    assert verdicts(adapted, "alignment", "anatomy", "shift") == {"not_applicable"}
    assert verdicts(adapted, "identity", "site", "applied", "completeness") == {"pass"}
    assert (scheduled["number"], verdicts(scheduled)) == (2, {"pass"})


@pytest.mark.parametrize(
    ("story", "cause"), [("kv_pair", "kV pair"), ("private_registration", "private form")]
)
def test_a_set_up_that_cannot_be_checked_is_listed_with_the_reason(unflagged, story, cause):
    (fraction,) = unflagged(story)

    assert (fraction["alignment"]["verdict"], fraction["completeness"]["verdict"]) == (
        "not_checked",
        "pass",
    )
    assert cause in fraction["alignment"]["reason"]


def test_a_scan_in_the_planning_frame_has_its_match_checked(unflagged):
    (fraction,) = unflagged("in_the_planning_frame")

    assert fraction["alignment"]["verdict"] == "pass"
    assert "match checked, couch not verified" in fraction["applied"]["reason"]


@pytest.mark.parametrize("story", ["verification_plan", "morning_qa"])
def test_qa_is_not_clinical(unflagged, story):
    qa, *clinical = unflagged(story)

    assert (qa["clinical"], qa["completeness"]["verdict"]) == (False, "not_applicable")
    assert all(fraction["number"] == 1 for fraction in clinical)
