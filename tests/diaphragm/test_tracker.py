import pickle
from dataclasses import replace

import numpy as np
import pytest

from isowatch.diaphragm.limits import Limits, RegionOfInterest
from isowatch.diaphragm.scan import track_scan
from isowatch.diaphragm.tracker import Tracker
from tests.support.domes import (
    APEXES_MM,
    Script,
    both,
    breath_mm,
    follow,
    scripted_frames,
    seen,
    true_arc,
)


def worst_miss_mm(frames, side):
    return max(abs(f.dome(side).z_mm - true_arc(side, f.index).v_mm) for f in frames)


def events_of(frames):
    return [(event.kind, event.side, event.index) for f in frames for event in f.events]


def test_sides_hold_through_a_lateral_view_that_the_network_misnames():
    def swapped(at):
        if 68 <= at <= 82:  # 82° to 98°
            return [seen("right", at, 0, 0.7, "left"), seen("left", at, 0, 0.7, "right")]
        return both(at)

    frames = follow(swapped, 110)

    assert worst_miss_mm(frames, "right") < 2
    assert worst_miss_mm(frames, "left") < 2
    assert not events_of(frames)


def test_a_heart_that_scores_higher_than_the_dome_is_rejected():
    def with_heart(at):
        heart = [seen("left", at, lift_mm=45, score=0.9)] * (20 <= at < 40)
        return [seen("right", at), seen("left", at, score=0.6 if heart else 0.9), *heart]

    frames = follow(with_heart, 50)

    assert worst_miss_mm(frames, "left") < 1
    assert not any(frame.left.predicted for frame in frames)


def test_a_hidden_dome_is_predicted_from_the_other_and_reported_lost_once():
    frames = follow(lambda at: both(at)[: 1 if 40 <= at < 52 else 2], 60)

    assert [frame.index for frame in frames if frame.left.predicted] == list(range(40, 52))
    assert worst_miss_mm(frames, "left") < 4  # while it travels 16 mm
    assert events_of(frames) == [("lost", "left", 44)]


def test_prediction_ends_when_nothing_is_seen_for_long():
    limits = Limits(lost_frames=2, predict_s=1.1)
    frames = follow(lambda at: both(at) * (at < 30), 45, limits=limits)

    assert [frame.index for frame in frames[30:] if frame.right] == list(range(30, 35))
    assert events_of(frames) == [("lost", "right", 31), ("lost", "left", 31)]


@pytest.mark.parametrize("score", [0.85, 0.99])
@pytest.mark.parametrize(("limit_mm", "jumps"), [(12, 2), (40, 0)])
def test_a_lasting_shift_is_followed_and_raises_jump_at_the_set_limit(score, limit_mm, jumps):
    def shifted(at):
        return [seen(side, at, 30 * (at >= 30), score) for side in APEXES_MM]

    frames = follow(shifted, 45, limits=Limits(jump_mm=limit_mm))

    events = [event for frame in frames for event in frame.events]
    assert [(e.kind, 30 <= e.index <= 32) for e in events] == [("jump", True)] * jumps
    assert all(event.size_mm == pytest.approx(30, abs=6) for event in events)
    assert frames[-1].right.z_mm == pytest.approx(true_arc("right", 44, 30).v_mm, abs=1)


@pytest.mark.parametrize(("last", "events"), [(30, []), (99, [("jump", "right", 32)])])
def test_a_sideways_shift_is_a_jump_once_it_has_lasted(last, events):
    def shifted(at):
        sighting = seen("right", at, score=0.98)
        arc = sighting.arc.moved_to(sighting.arc.u_mm + 35 * (30 <= at <= last), sighting.arc.v_mm)
        return [replace(sighting, arc=arc)]

    frames = follow(shifted, 36)

    assert events_of(frames) == events
    column = 49.5 + shifted(35)[0].arc.u_mm * 1.5 / 4
    assert frames[-1].right.column == pytest.approx(column, abs=1)


def test_a_dome_that_leaves_a_half_fan_is_null_and_not_lost():
    def on_panel(at):
        return [sighting for sighting in both(at) if sighting.arc.u_mm < 26]

    frames = follow(on_panel, 300, offset_mm=-160)

    for frame in frames:
        for side in APEXES_MM:
            if abs((u_mm := true_arc(side, frame.index).u_mm) - 26.7) > 4:
                assert (frame.dome(side) is None) == (u_mm > 26.7)
    assert not events_of(frames)


def test_a_stray_sighting_starts_no_prediction():
    frames = follow(lambda at: both(at)[:1] * (at == 3), 20)

    assert [frame.index for frame in frames if frame.right or frame.left] == [3]
    assert not events_of(frames)


@pytest.mark.parametrize("region", [{"z_mm": (45, -30)}, {"rows": (33, 70)}])
def test_a_region_of_interest_shuts_out_what_history_cannot(region):
    def with_decoy(at):
        return [seen("right", at, score=0.7), seen("right", at, lift_mm=60, score=0.95)]

    assert worst_miss_mm(follow(with_decoy, 10), "right") > 50
    assert worst_miss_mm(follow(with_decoy, 10, region=RegionOfInterest(**region)), "right") < 1


def test_heights_at_the_patient_are_free_of_the_changing_magnification():
    frames = scripted_frames(150)
    scan = track_scan(frames, Tracker(Script(lambda at: [seen("right", at, lift_mm=70)])))

    true_mm = 90 + breath_mm(np.arange(150))
    assert np.abs([frame.right.z_mm for frame in scan.frames] - true_mm).max() > 5
    assert np.abs(scan.trace.z_mm - true_mm).max() < 1


@pytest.mark.parametrize(("moved", "slipped"), [(["right"], True), (["right", "left"], False)])
def test_one_dome_that_leaps_alone_casts_doubt_on_the_scan(moved, slipped):
    def shifted(at):
        return [seen(side, at, -50 * (at >= 20 and side in moved), 0.99) for side in APEXES_MM]

    assert track_scan(scripted_frames(30), Tracker(Script(shifted))).may_have_slipped == slipped


def test_the_state_does_not_grow():
    tracker, sizes = Tracker(Script(both)), []
    for frame in scripted_frames(200):
        tracker.update(frame)
        sizes.append(len(pickle.dumps(tracker.state)))

    assert sizes[-1] == sizes[10]
