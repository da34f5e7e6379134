"""Which failures count towards setting a job aside."""

import errno
from types import SimpleNamespace

import pytest
from sqlalchemy.exc import OperationalError

from isowatch_services.core.tables import Job, JobState, Output
from isowatch_services.core.work import failures, jobs, worker
from isowatch_services.core.work.failures import reclaim_expired
from tests.support import scans
from tests.support.nodes import analysed, current_results, receive, rows, run_analyses, skip_waits
from tests.support.upkeep import set_all

sqlite_only = pytest.mark.parametrize("backend", ["sqlite"])


def lose_worker(node, task):
    skip_waits(node)
    [job] = rows(node, Job, Job.task == task)
    assert jobs.claim(node, job.id)
    set_all(node, Job, lease_ends_at=jobs.after(-1))
    reclaim_expired(node)
    return rows(node, Job, Job.task == task)[0]


def test_a_chart_job_that_keeps_losing_its_worker_is_set_aside_with_its_cause(node):
    receive(node, scans.cbct()[:1])

    tries = [lose_worker(node, "chart") for _ in range(3)]

    assert [job.state for job in tries] == [JobState.WAITING] * 2 + [JobState.SET_ASIDE]
    assert "worker died" in tries[-1].error


def test_one_lost_worker_after_a_long_full_disk_sets_nothing_aside(node):
    def meet_a_full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    receive(node, scans.cbct()[:1])
    for _ in range(5):
        run_analyses(node, meet_a_full_disk)

    assert lose_worker(node, "region").state == JobState.WAITING
    assert current_results(node) == []
    assert [lose_worker(node, "region").state for _ in range(2)][-1] == JobState.SET_ASIDE


@sqlite_only
def test_a_database_that_is_away_as_the_job_ends_is_waited_for_and_is_no_crash(
    make_node, monkeypatch
):
    node = make_node(work={"attempts": 1})
    receive(node, scans.cbct()[:1])
    write, refusals = node.database.write, iter(range(3))

    def away_for_a_while():
        if next(refusals, None) is None:
            return write()
        raise OperationalError("BEGIN", {}, ConnectionRefusedError())

    def meet_an_outage(node, _lease):
        monkeypatch.setattr(node.database, "write", away_for_a_while)
        node.database.write()

    monkeypatch.setattr(worker, "_RETRY_S", 0)
    run_analyses(node, meet_an_outage)

    [job] = rows(node, Job, Job.task == "region")
    assert (job.state, job.lease_token, current_results(node)) == (JobState.WAITING, None, [])


@sqlite_only
def test_leases_are_not_reclaimed_until_workers_could_renew_them(node, monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: moment_s)
    monkeypatch.setattr(failures, "time", clock)
    moment_s = 0
    database, steady_at = failures.Steadiness(node), []

    for moment_s in (*range(12), *range(60, 72)):  # away in between
        steady_at += [moment_s] * database.is_steady
        database.note_answer()

    assert steady_at == [9, 10, 11, 69, 70, 71]


@sqlite_only
def test_a_damaged_earlier_report_does_not_stop_the_scheduler(make_node):
    node = make_node(work={"attempts": 1})
    *early, late = scans.cbct()
    analysed(node, early)
    [report] = rows(node, Output, Output.document == "sr")
    node.store.path(report.digest).write_bytes(b"")
    receive(node, [late])

    assert lose_worker(node, "region").state == JobState.SET_ASIDE
    assert [result.body["status"] for result in current_results(node)] == ["failed"]
