"""The database is the truth; Celery is the engine."""

import subprocess
import sys

import pytest
from sqlalchemy import update

from isowatch_services.core.intake import analyse_again
from isowatch_services.core.tables import Job, JobState, Result, Series, StoredObject
from isowatch_services.core.work import jobs
from isowatch_services.core.work.analysis import analyse
from isowatch_services.core.work.failures import reclaim_expired
from tests.support import scans
from tests.support.nodes import current_results, receive, rows, run_analyses, skip_waits
from tests.support.programs import free_ports
from tests.support.servers import write_config


def set_jobs(node, **values):
    with node.database.write() as db:
        db.execute(update(Job).values(values))


def messages(node):
    return list((node.settings.data_dir / "broker").glob("*.imaging.msg"))


def claimed(node):
    skip_waits(node)
    return jobs.claim(node, rows(node, Job)[0].id)


def test_an_object_is_not_indexed_without_its_job(node):
    with node.database.write() as db:
        Job.__table__.drop(db.connection())

    with pytest.raises(Exception, match="jobs"):
        receive(node, scans.cbct()[:1])

    assert rows(node, StoredObject) == []


def test_a_job_waits_for_the_quiet_time(make_node):
    node = make_node(work={"quiet_s": 600})
    (receipt,) = receive(node, scans.cbct()[:1])

    jobs.publish_due(node)
    assert messages(node) == []
    assert jobs.claim(node, rows(node, Job)[0].id) is None
    jobs.start_now(node, receipt.series_id)
    jobs.publish_due(node)
    assert len(messages(node)) == 1


def test_a_job_whose_message_was_lost_is_published_again(node):
    receive(node, scans.cbct()[:1])
    skip_waits(node)
    jobs.publish_due(node)
    for message in messages(node):
        message.unlink()

    set_jobs(node, published_at=jobs.after(60))
    jobs.publish_due(node)
    assert messages(node) == []
    set_jobs(node, published_at=jobs.after(-10))
    jobs.publish_due(node)
    assert len(messages(node)) == len(rows(node, Job))


def test_a_backlog_is_not_published_whole_again_between_two_jobs(node):
    with node.database.write() as db:
        for number in range(40):
            jobs.request(db, "imaging", f"work {number}", jobs.after(-20))
    jobs.publish_due(node)
    set_jobs(node, published_at=jobs.after(-10))

    jobs.publish_due(node)

    assert 40 < len(messages(node)) < 45


def test_a_job_outlasts_a_broker_that_is_down(make_node):
    node = make_node(broker_url=f"redis://127.0.0.1:{free_ports(1)[0]}/0")
    receive(node, scans.cbct()[:1])
    skip_waits(node)

    jobs.publish_due(node)

    assert rows(node, Job)[0].state == JobState.WAITING


def test_two_messages_for_one_job_give_one_lease(node):
    receive(node, scans.cbct()[:1])

    assert claimed(node)
    assert claimed(node) is None


def test_a_worker_that_lost_its_lease_commits_nothing(node):
    receive(node, scans.cbct())
    slow = claimed(node)
    set_jobs(node, lease_ends_at=jobs.after(-1))
    reclaim_expired(node)
    successor = claimed(node)

    analyse(node, slow)
    assert rows(node, Result) == []
    analyse(node, successor)
    assert len(rows(node, Result)) == 1


def test_a_renewed_lease_is_not_reclaimed(node):
    receive(node, scans.cbct()[:1])
    lease = claimed(node)
    set_jobs(node, lease_ends_at=jobs.after(-1))

    jobs.renew(node, lease)
    reclaim_expired(node)

    assert rows(node, Job)[0].lease_token == lease.token


def test_a_result_is_dropped_when_a_slice_came_during_the_work(node):
    *early, late = scans.cbct()
    receive(node, early)
    lease = claimed(node)
    receive(node, [late])

    analyse(node, lease)
    assert rows(node, Result) == []
    run_analyses(node)
    assert rows(node, Result)[0].body["slices"] == len(early) + 1


def test_a_job_that_keeps_raising_is_set_aside_as_failed_and_can_be_tried_again(node):
    def crash(node, lease):
        raise MemoryError("no room")

    receive(node, scans.cbct())
    for _ in range(node.settings.work.attempts):
        assert current_results(node) == []
        run_analyses(node, crash)

    (failed,) = current_results(node)
    assert (rows(node, Job)[0].state, failed.body["status"]) == (JobState.SET_ASIDE, "failed")
    assert "MemoryError: no room" in failed.body["reason"]

    with node.database.write() as db:
        analyse_again(db, db.get(Series, failed.series_id))
    run_analyses(node)
    assert [result.body["region"] for result in current_results(node)] == ["pelvis"]


def test_a_job_that_hangs_ends_its_worker_and_is_set_aside(make_node, tmp_path):
    limits = {"time_limit_s": 0.5, "attempts": 1}
    node = make_node(work=limits)
    receive(node, scans.cbct()[:1])
    skip_waits(node)
    url = node.database.engine.url.render_as_string()
    config = write_config(tmp_path, data_dir="node", database_url=url, work=limits)
    hang = f"""
import pathlib, time
from isowatch_services.core import node
from isowatch_services.core.work import worker
opened = node.open_existing_node(pathlib.Path({str(config)!r}))
worker.run_job(opened, 1, lambda *_: time.sleep(600))
"""

    ended = subprocess.run([sys.executable, "-c", hang], capture_output=True, timeout=120)
    set_jobs(node, lease_ends_at=jobs.after(-1))
    reclaim_expired(node)

    assert b"Timeout" in ended.stderr
    assert "ran past the time limit" in current_results(node)[0].body["reason"]
