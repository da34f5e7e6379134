import pytest

from isowatch.checks.verdict import Check
from tests.support.charts import checked_offline, played, saved


@pytest.mark.parametrize(
    ("story", "fractions", "finding"),
    [
        ("one_vertebra_off", 1, "vertebra_off"),
        ("poor_match", 1, None),
        ("moved_before_the_beam", 1, None),
        ("couch_not_moved", 1, "couch_position"),
        ("other_plan_treated", 1, "other_plan"),
        ("superseded_plan", 3, "superseded_plan"),
        ("wrong_patient", 1, None),
        ("wrong_birth_date", 1, "birth_date"),
        ("phantom_under_a_clinical_plan", 1, None),
        ("wrong_site", 1, "wrong_site"),
        ("wrong_side", 1, "wrong_side"),
        ("large_correction", 1, "shift_inferior"),
        ("weight_loss", 1, "weight_loss"),
        ("deeper_breathing", 2, "deeper_breathing"),
        ("shallow_breath_hold", 2, "held_higher"),
        ("not_matched", 1, "no_registration"),
        ("slices_lost", 1, "slices_missing"),
        ("never_continued", 2, "not_continued"),
    ],
)
def test_the_planted_error_is_flagged_by_its_check_and_nothing_else_is(
    tmp_path, story, fractions, finding
):
    treatment = played(story, fractions)

    found = checked_offline(saved(treatment.objects, tmp_path))

    for fraction, truth in zip(found, treatment.truths, strict=True):
        flags = {
            check: fraction[check]["findings"] for check in Check if fraction[check]["findings"]
        }
        if truth.error:
            assert fraction[truth.error]["verdict"] == fraction["verdict"] == "flag"
            assert finding in (None, *flags[truth.error])
        else:
            assert flags == {}
