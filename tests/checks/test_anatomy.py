import pytest

from isowatch.checks.images import ImageMeasurement, judge_anatomy
from isowatch.checks.measurement import Outline
from tests.support.images import protocol


def judge(*changes_mm):
    *earlier, today = (
        ImageMeasurement(likeness=0.9, shared_bone_ml=300, outline=Outline(mm, mm, "", 0.8))
        for mm in changes_mm
    )
    return judge_anatomy(today, earlier, protocol())


def test_a_steady_loss_is_flagged_before_it_reaches_the_tolerance():
    judgement = judge(0, -1, -2.5, -3, -4.5, -6)

    assert judgement.value < judgement.tolerance
    assert judgement.findings == ("weight_loss",)
    assert "drifting" in judgement.reason


@pytest.mark.parametrize(
    "changes_mm",
    [(0, 1, -1, 0, 1, -6), (-6, -6, -6, -6, -6, -6), (-7, -6, -4, -3, -1, 0), (0, -3, -6)],
    ids=["one odd day", "no change", "recovery", "too few"],
)
def test_what_is_no_drift(changes_mm):
    assert judge(*changes_mm).verdict == "pass"


def test_no_skin_in_the_field_is_not_checked():
    measured = ImageMeasurement(likeness=0.9, shared_bone_ml=300)

    assert judge_anatomy(measured, [], protocol()).verdict == "not_checked"
