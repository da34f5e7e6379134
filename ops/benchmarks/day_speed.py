"""How fast a node with two imaging workers gets through a day's fractions, sent over DICOM.

    python -m ops.benchmarks.day_speed [FRACTIONS]

Each is another simulated patient's first, with 512×512 scans, so nothing is found in a cache. The
time runs from the first CBCT slice to the last SR and picture; the plans have come before.
"""

import subprocess
import sys
import time
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sqlalchemy import func, select

from isowatch.geometry.anatomy import Region
from isowatch.simulate.treatment import Treatment
from isowatch_services.core.node import open_existing_node
from isowatch_services.core.tables import Fraction, Heartbeat, Job, JobState
from ops.benchmarks.alignment_speed import on_a_scanners_grid
from tests.support.charts import saved
from tests.support.programs import ISOWATCH, storescu, wait_until
from tests.support.servers import Served

REGIONS = (Region.PELVIS, Region.THORAX_ABDOMEN, Region.HEAD_NECK)
START = datetime(2026, 6, 1, 8)
A_DAY = 300


class FullSize(Treatment):
    scan_voxel_mm = None

    def series(self, volume, at, **how):
        is_planning = how.get("scanner") == "planning_ct"
        return super().series(on_a_scanners_grid(volume) if is_planning else volume, at, **how)


def write_patient(folder, number):
    rng = np.random.default_rng(number)
    treatment = FullSize(f"B{number}", REGIONS[number % len(REGIONS)], "LINAC1", rng, START)
    plan = treatment.plan("Plan", 25)
    planned = len(treatment.objects)
    treatment.ordinary(plan, [START])
    saved(treatment.objects[:planned], folder / f"plan{number}")
    saved(treatment.objects[planned:], folder / f"day{number}")


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 12
    with TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for number in range(count):
            write_patient(folder, number)
        served = Served(folder)
        second = [*ISOWATCH, "serve", "imaging", "--config", served.config]
        with served.running(), subprocess.Popen(second, stderr=subprocess.DEVNULL) as worker:
            node = open_existing_node(served.config)

            def number_of(column, *conditions):
                with node.database.read() as db:
                    return db.scalar(select(func.count(column)).where(*conditions))

            def is_idle():
                return not number_of(Job.id, Job.state != JobState.DONE)

            try:
                wait_until(
                    lambda: number_of(Heartbeat.id, Heartbeat.service == "imaging") == 2,
                    "a second worker",
                )
                storescu(served.port, *folder.glob("plan*"))
                wait_until(is_idle, "the plans")
                started_s = time.perf_counter()
                for day in folder.glob("day*"):
                    storescu(served.port, day)
                wait_until(is_idle, "the checks", timeout_s=3600)
                seconds = time.perf_counter() - started_s
            finally:
                worker.terminate()
            assert number_of(Fraction.id, Fraction.is_checked) == count
    print(
        f"{count} fractions in {seconds:.1f} s: at that rate, {A_DAY} take"
        f" {A_DAY * seconds / count / 60:.1f} minutes"
    )


if __name__ == "__main__":
    main()
