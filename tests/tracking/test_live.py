from dataclasses import replace
from datetime import timedelta

import pytest
from sqlalchemy import update

from isowatch.diaphragm.tracker import Tracker
from isowatch.formats.rt_image import ProjectionScan, rt_image
from isowatch_services.core.tables import Job, JobState, now
from isowatch_services.core.tables.tracking import LivePoint, LiveTrace
from isowatch_services.core.work.worker import run_job
from isowatch_services.scheduler import live_traces
from isowatch_services.tracking.live import track_arrivals
from tests.dashboard.conftest import api  # noqa: F401
from tests.support import domes
from tests.support.audit_rows import sqlite_only
from tests.support.nodes import receive, rows, run_analyses
from tests.support.projections import rt_images


def frames(count):
    return [each.frame for each in domes.breathing_frames()[:count]]


def run_tracking(node, work=track_arrivals):
    turns = 0
    while waiting := rows(node, Job, Job.queue == "tracking", Job.state == JobState.WAITING):
        assert not waiting[0].error
        run_job(node, waiting[0].id, work)
        turns += 1
    return turns


def test_the_api_serves_a_growing_trace_with_its_events_and_then_names_the_result(node, api):  # noqa: F811
    scan = frames(14)
    scan[8:] = [replace(frame, intensity=0 * frame.intensity) for frame in scan[8:]]
    images, client = rt_images(scan), api()
    receive(node, images[:5])
    run_tracking(node)

    (listed,) = client.get("/api/v1/tracking?patient_id=P1").json["traces"]
    first = client.get(f"/api/v1/tracking/{listed['id']}").json
    receive(node, images[5:])
    run_tracking(node)
    rest = client.get(f"/api/v1/tracking/{listed['id']}?start={first['next_start']}").json

    tracker = Tracker()
    unbroken = [tracker.update(frame).right.row for frame in scan]
    served = [frame["right"]["row"] for frame in first["frames"] + rest["frames"]]
    assert served == pytest.approx(unbroken, abs=0.01)
    assert (len(first["frames"]), first["events"], rest["result"]) == (5, [], None)
    assert [(event["kind"], event["index"]) for event in rest["events"]] == [("lost", 12)] * 2
    assert client.get("/api/v1/tracking?patient_id=P2").json["traces"] == []
    run_analyses(node)
    (final,) = client.get("/api/v1/results?kind=diaphragm").json["results"]
    assert client.get(f"/api/v1/tracking/{listed['id']}").json["result"] == final["id"]


@sqlite_only
def test_a_long_object_is_tracked_in_turns(node):
    receive(node, [rt_image(frames(30), ProjectionScan("P1"), 1)])

    assert run_tracking(node) == 2
    assert [point.body["frame_number"] for point in rows(node, LivePoint)] == list(range(1, 31))


@sqlite_only
def test_a_frame_that_comes_during_a_job_wastes_no_work(node, monkeypatch):
    images = rt_images(frames(3))
    receive(node, images[:2])
    late, seen, real_update = images[2:], [], Tracker.update

    def update_while_sending(tracker, frame, index):
        seen.append(index)
        receive(node, [late.pop()] if late else [])
        return real_update(tracker, frame, index)

    monkeypatch.setattr(Tracker, "update", update_while_sending)
    run_tracking(node)

    assert seen == [point.number for point in rows(node, LivePoint)] == [0, 1, 2]


def test_traces_go_after_a_day(node):
    for patient_id in ("old", "new"):
        receive(node, rt_images(frames(1), patient_id))
    run_tracking(node)
    old, new = rows(node, LiveTrace)
    with node.database.write() as db:
        db.execute(update(LiveTrace).filter_by(id=old.id).values(updated_at=now() - timedelta(2)))

    live_traces.tick(node)

    assert [point.trace_id for point in rows(node, LivePoint)] == [new.id]
