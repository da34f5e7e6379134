import pytest

from isowatch.checks.proton_range import Shift, judge_range


@pytest.mark.parametrize(
    ("shifts", "options", "verdict"),
    [
        ([(0.5, 1.0)], {}, "pass"),
        ([(2.0, 0.2)], {}, "pass"),  # real, and well inside
        ([(-7.0, 1.0)], {}, "flag"),
        ([(4.5, 1.0)], {}, "flag"),  # real, and perhaps outside
        ([(0.0, 0.1), (6.0, 1.0)], {}, "flag"),
        ([(9.0, 1.0)], {"doubt": "Spots are missing."}, "flag"),
        ([(0.0, 4.0)], {}, "not_checked"),
        ([(6.0, 4.0)], {}, "not_checked"),
        ([(0.0, 0.1)], {"detectable_mm": 8}, "not_checked"),
        ([(0.0, 0.1)], {"doubt": "Spots are missing."}, "not_checked"),
        ([(float("nan"), 1.0)], {}, "not_checked"),
        ([], {}, "not_checked"),
    ],
)
def test_only_proof_passes(shifts, options, verdict):
    judgement = judge_range([Shift("the field", *shift) for shift in shifts], 5.0, **options)

    assert judgement.verdict == verdict
