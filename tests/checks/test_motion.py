from dataclasses import replace

import pytest

from isowatch.checks.motion import Breathing, Dome, judge_motion
from isowatch.checks.protocol_defaults import default_protocol

PROTOCOL = default_protocol(None, 2.0)
FREE = Dome(amplitude_mm=14, level_mm=20, drift_mm=0.5, is_held=False, tracked_share=0.9)
HELD = Dome(amplitude_mm=1, level_mm=5, drift_mm=0.5, is_held=True, tracked_share=0.9)


def day(dome, events=0, side="right", **changes):
    return Breathing({side: replace(dome, **changes)}, events)


@pytest.mark.parametrize(
    ("today", "usual", "verdict", "findings"),
    [
        (day(FREE, amplitude_mm=18), FREE, "pass", ()),
        (day(FREE, level_mm=35), FREE, "pass", ()),
        (day(FREE, amplitude_mm=23), FREE, "flag", ("deeper_breathing",)),
        (day(FREE, amplitude_mm=5), FREE, "flag", ("shallower_breathing",)),
        (day(FREE, drift_mm=-9), FREE, "flag", ("drift",)),
        (day(FREE, events=4), FREE, "flag", ("events",)),
        (day(FREE, tracked_share=0.3), FREE, "not_checked", ()),
        (day(FREE, side="left"), FREE, "not_checked", ()),
        (day(HELD, level_mm=8), HELD, "pass", ()),
        (day(HELD, level_mm=15), HELD, "flag", ("held_higher",)),
        (day(HELD, level_mm=None), HELD, "not_checked", ()),
        (day(FREE, level_mm=5), HELD, "flag", ("not_held",)),
    ],
)
def test_a_day_is_held_against_the_earlier_ones(today, usual, verdict, findings):
    judgement = judge_motion(today, [day(usual)] * 2, PROTOCOL, is_first=False)

    assert (judgement.verdict, judgement.findings) == (verdict, findings)


@pytest.mark.parametrize(
    ("is_first", "verdict"), [(True, "not_applicable"), (False, "not_checked")]
)
def test_nothing_to_compare_with_is_no_pass(is_first, verdict):
    assert judge_motion(day(FREE), [], PROTOCOL, is_first=is_first).verdict == verdict


def test_a_slow_change_does_not_become_the_norm():
    days = [day(FREE, amplitude_mm=10 + 0.5 * number) for number in range(20)]

    assert judge_motion(days[-1], days[:-1], PROTOCOL, is_first=False).verdict == "flag"


def test_a_protocol_of_breath_hold_flags_free_breathing_on_the_first_day():
    protocol = replace(PROTOCOL, breath_hold=True)

    assert judge_motion(day(FREE), [], protocol, is_first=True).findings == ("not_held",)
