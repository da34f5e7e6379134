"""The embedded node's speed: each way in beside Orthanc, last slice to SR, and `--help`.

From the repository's root: `python -m ops.benchmarks.node_speed [SCAN ...]`. A SCAN is a folder or
zip of one series. The default is a small simulated CBCT, then real scans from `../shared/data`, or
without those a large simulated one. Needs Orthanc and dcmtk.
"""

import shutil
import sys
import time
from collections import defaultdict
from datetime import datetime
from functools import cached_property
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from pydicom import uid
from sqlalchemy import update

from isowatch.formats.dicom import read_dicom
from isowatch.formats.header import Role, header_of
from isowatch.formats.inventory import find_objects
from isowatch.geometry.anatomy import Region
from isowatch.simulate.cbct import simulate_cbct
from isowatch.simulate.dicom_series import ct_series
from isowatch.simulate.phantom import make_patient
from isowatch_services.core.node import open_existing_node
from isowatch_services.core.tables import Job, JobState, now
from tests.support import scans
from tests.support.nodes import rows
from tests.support.programs import ISOWATCH, REPOSITORY, run, storescu, wait_until
from tests.support.servers import Orthanc, Served, http

ROUNDS = 7
VENDOR = REPOSITORY.parent / "shared" / "data" / "vendor"
REAL = "truebeam_catphan/cbct.zip", "pancreas_patient/cbct1.zip", "pancreas_patient/planning_ct.zip"


def simulated_images():
    rng = np.random.default_rng(0)
    scan = simulate_cbct(make_patient(rng), rng, geometry="varian_half_fan", region=Region.PELVIS)
    return ct_series(scan.volume, patient_id="B", patient_name="B^B", acquired_at=datetime.now())


def inputs(scratch):
    paths = [Path(name) for name in sys.argv[1:]]
    if not paths:
        yield "simulated", scans.cbct()
        paths = [VENDOR / name for name in REAL if VENDOR.is_dir()]
    if not paths:
        yield "simulated", simulated_images()
    for path in paths:
        files = find_objects([path], scratch)
        yield "/".join(path.parts[-2:]), [read_dicom(file.path) for file in files]


def as_new_patient(images, folder):
    names = {"SeriesInstanceUID": uid.generate_uid(), "PatientID": uid.generate_uid()[-16:]}
    for image in images:
        image.update(names | {"SOPInstanceUID": uid.generate_uid()})
    shutil.rmtree(folder, ignore_errors=True)
    return scans.save(images, folder)


def seconds(action, *arguments):
    started_s = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started_s


class Bench:
    def __init__(self, folder):
        for part in ("pacs", "rival"):
            (folder / part).mkdir()
        self.pacs, self.rival = Orthanc(folder / "pacs"), Orthanc(folder / "rival")
        self.served = Served(folder, destinations=[self.pacs.destination])
        self.scan = folder / "scan"

    @cached_property
    def node(self):
        return open_existing_node(self.served.config)

    def delivered(self):
        return self.pacs.get("/statistics").json()["CountInstances"]

    def settle(self):
        """Our work on one scan must not fall into Orthanc's time for the next."""
        is_open = Job.state.in_((JobState.WAITING, JobState.RUNNING))
        with self.node.database.write() as db:
            db.execute(update(Job).where(is_open).values(due_at=now()))
        wait_until(lambda: not rows(self.node, Job, is_open), "the node's work")

    def post_to_orthanc(self, paths):
        for path in paths:
            url = f"http://127.0.0.1:{self.rival.http_port}/instances"
            http.post(url, path.read_bytes()).raise_for_status()

    def measure(self, images):
        times_s = defaultdict(list)
        for _ in range(ROUNDS):
            as_new_patient(images, self.scan)
            before = self.delivered()
            times_s["Orthanc"].append(seconds(storescu, self.rival.port, self.scan))
            times_s["DICOM"].append(seconds(storescu, self.served.port, self.scan))
            if header_of(images[0]).role is Role.CBCT:  # its SR goes first
                times_s["SR"].append(seconds(self.wait_for_more_than, before))
            self.settle()
        paths = as_new_patient(images, self.scan)
        times_s["Orthanc HTTP"].append(seconds(self.post_to_orthanc, paths))
        times_s["HTTP"].append(seconds(self.served.stow, paths))
        self.settle()
        as_new_patient(images, self.scan)
        times_s["import"].append(seconds(self.served.command, "import", self.scan))
        self.settle()
        times_s["analyze"].append(seconds(run, *ISOWATCH, "analyze", self.scan))
        return times_s

    def wait_for_more_than(self, count):
        wait_until(lambda: self.delivered() > count, "a result", every_s=0.02)


def report(name, images, times_s):
    typical_s = {what: median(times) for what, times in times_s.items()}
    print(f"{name}: {images[0].Columns}×{images[0].Rows}×{len(images)}")
    for way, ours, theirs in (
        (f"C-STORE, median of {ROUNDS} (target 0.8)", "DICOM", "Orthanc"),
        ("STOW-RS beside POST /instances, once", "HTTP", "Orthanc HTTP"),
    ):
        ours_s, theirs_s = typical_s[ours], typical_s[theirs]
        print(
            f"  {way}: {len(images) / ours_s:.0f} slices/s, Orthanc {len(images) / theirs_s:.0f},"
            f" ratio {theirs_s / ours_s:.2f}"
        )
    if "SR" in times_s:
        print(
            f"  last slice to SR in the PACS: {typical_s['SR']:.2f} s,"
            f" worst {max(times_s['SR']):.2f} (target 2)"
        )
    print(f"  cold: import {typical_s['import']:.2f} s, analyze {typical_s['analyze']:.2f} s")


def main():
    with TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        with bench.pacs.running(), bench.rival.running(), bench.served.running():
            assert bench.served.authorization  # made now, and not while it is timed
            for name, images in inputs(Path(scratch)):
                report(name, images, bench.measure(images))
    help_s = median(seconds(run, *ISOWATCH, "--help") for _ in range(ROUNDS))
    print(f"--help: {help_s:.3f} s (target 0.3)")


if __name__ == "__main__":
    main()
