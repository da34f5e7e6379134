"""Which failures count towards setting a job aside."""

import errno

from isowatch_services.core.tables import Job, JobState
from isowatch_services.core.work import jobs
from isowatch_services.core.work.failures import reclaim_expired
from tests.support import scans
from tests.support.nodes import current_results, receive, rows, run_analyses, skip_waits
from tests.support.upkeep import set_all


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
