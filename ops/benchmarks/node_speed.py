"""The embedded node's speed: receiving beside Orthanc, last slice to SR, and `--help`.

From the repository's root: `python -m ops.benchmarks.node_speed [CBCT ...]`. A CBCT is a folder or
zip of one series; without one, a 512×512×88 scan is simulated. Needs Orthanc and dcmtk.
"""

import sys
import time
from datetime import datetime
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from pydicom import uid

from isowatch.formats.dicom import read_dicom
from isowatch.formats.inventory import find_objects
from isowatch.geometry.anatomy import Region
from isowatch.simulate.cbct import simulate_cbct
from isowatch.simulate.dicom_series import ct_series
from isowatch.simulate.phantom import make_patient
from tests.support.programs import ISOWATCH, run, storescu, wait_until
from tests.support.scans import save
from tests.support.servers import Orthanc, Served

ROUNDS = 11


def simulated_images():
    rng = np.random.default_rng(0)
    scan = simulate_cbct(make_patient(rng), rng, geometry="varian_half_fan", region=Region.PELVIS)
    return ct_series(scan.volume, patient_id="B", patient_name="B^B", acquired_at=datetime.now())


def as_new_series(images, folder):
    series_uid = uid.generate_uid()
    for image in images:
        image.SeriesInstanceUID, image.SOPInstanceUID = series_uid, uid.generate_uid()
    save(images, folder)
    return folder


def seconds(action, *arguments):
    started_s = time.perf_counter()
    action(*arguments)
    return time.perf_counter() - started_s


def wait_for(pacs, count):
    def arrived():
        return pacs.get("/statistics").json()["CountInstances"] >= count

    wait_until(arrived, "a result", every_s=0.02)


def measure(name, images, folder):
    for part in ("pacs", "rival"):
        (folder / part).mkdir()
    pacs, rival = Orthanc(folder / "pacs"), Orthanc(folder / "rival")
    node = Served(folder, destinations=[pacs.destination])
    theirs_s, ours_s, report_s = [], [], []
    with pacs.running(), rival.running(), node.running():
        for _ in range(ROUNDS):
            scan = as_new_series(images, folder / "scan")
            delivered = len(pacs.get("/instances").json())
            theirs_s.append(seconds(storescu, rival.port, scan))
            ours_s.append(seconds(storescu, node.port, scan))
            report_s.append(seconds(wait_for, pacs, delivered + 1))  # the SR goes first
            time.sleep(1)  # the SEG follows
    count = len(images)
    print(f"{name}: {images[0].Columns}×{images[0].Rows}×{count}, medians of {ROUNDS}")
    print(
        f"  slices/s in: {count / median(ours_s):.0f}, Orthanc {count / median(theirs_s):.0f},"
        f" ratio {median(theirs_s) / median(ours_s):.2f} (target 0.8)"
    )
    print(
        f"  last slice to SR in the PACS: {median(report_s):.2f} s, first {report_s[0]:.2f},"
        f" worst {max(report_s):.2f} (target 2)"
    )
    print(f"  analyze, cold: {seconds(run, *ISOWATCH, 'analyze', scan):.2f} s")


def main():
    for source in sys.argv[1:] or [None]:
        with TemporaryDirectory() as scratch:
            if source:
                files = find_objects([Path(source)], Path(scratch))
                images = [read_dicom(file.path) for file in files]
            measure(source or "simulated", images if source else simulated_images(), Path(scratch))
    help_s = median(seconds(run, *ISOWATCH, "--help") for _ in range(ROUNDS))
    print(f"--help: {help_s:.3f} s (target 0.3)")


if __name__ == "__main__":
    main()
