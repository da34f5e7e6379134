"""What a second imaging worker adds: a backlog of fractions on PostgreSQL and Redis.

From the repository's root: `python -m ops.benchmarks.workers_speed [PATIENTS]`. Each simulated
patient has two fractions with 4 mm voxels, which are labelled, registered and reported.
"""

import os
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from isowatch_services.core.tables import Job, JobState
from isowatch_services.core.work import jobs
from ops.faults.rigs import Department
from tests.support.charts import fractions, played
from tests.support.nodes import receive, rows, skip_waits
from tests.support.programs import wait_until

FRACTIONS = 2


def work_off(node, courses):
    """Nothing is published while they come, since no scheduler runs."""
    for course in courses:
        receive(node, course)
    skip_waits(node)

    def is_done():
        jobs.publish_due(node)
        return not rows(node, Job, Job.queue == "imaging", Job.state != JobState.DONE)

    started_s = time.perf_counter()
    wait_until(is_done, "the workers", timeout_s=1200)
    return time.perf_counter() - started_s


def measure(workers, courses):
    with TemporaryDirectory() as folder, ExitStack() as stack:
        rig = Department(Path(folder), stack, ("imaging",), may_mount=False, workers=workers)
        rig.start()
        wait_until(lambda: len(rig.ready("imaging")) == workers, "the workers")
        work_off(rig.node, courses[:2])  # the first registration loads and compiles
        seconds = work_off(rig.node, courses[2:])
        assert sum(row.is_checked for row in fractions(rig.node)) == FRACTIONS * len(courses)
        return seconds


def main():
    patients = int(sys.argv[1]) if sys.argv[1:] else 6
    courses = [played("ordinary", FRACTIONS, f"B{n}", seed=n).objects for n in range(patients + 2)]
    print(f"{patients * FRACTIONS} fractions of {patients} patients, on {os.cpu_count()} cores")
    seconds = {}
    for workers in (1, 2):
        seconds[workers] = measure(workers, courses)
        rate = 60 * patients * FRACTIONS / seconds[workers]
        print(
            f"  imaging workers: {workers}, {seconds[workers]:.1f} s, {rate:.0f} fractions a minute"
        )
    print(f"  the second worker multiplies the rate by {seconds[1] / seconds[2]:.2f}")


if __name__ == "__main__":
    main()
