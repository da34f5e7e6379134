"""Machines that send scans with dcmtk's storescu, and send again only what got no success."""

import os
import threading
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from pydicom import uid
from scipy import ndimage

from isowatch.geometry.anatomy import Region
from isowatch.geometry.volume import Volume
from tests.support import scans
from tests.support.programs import program, run

SLICES = 10
SCANS_A_PATIENT = 2
NAME = "Faultrun^Secret"
PATIENT_PREFIX = "FAULTRUN"
_LATE = {3: "soon", 8: "afterwards"}  # of each fifteen scans
_RETRY_S = 2.0


@dataclass(frozen=True)
class Scan:
    series_uid: str
    paths: list[Path]
    late: str = ""  # when its last two slices follow: "soon", or "afterwards"


def make_scans(folder, count, side=32):
    """One simulated pelvis, `side` pixels wide, under a new identity each time."""
    whole = scans.scan_of(Region.PELVIS)
    zoom = np.array([SLICES, side, side]) / whole.hu.shape
    spacing_mm = tuple((whole.spacing_mm / zoom[::-1]).tolist())
    images = scans.images_of(
        Volume(ndimage.zoom(whole.hu, zoom, order=1), spacing_mm, whole.origin_mm), "-", NAME
    )
    made = []
    for number in range(count):
        day = f"{datetime(2026, 6, 1) + timedelta(days=number % SCANS_A_PATIENT):%Y%m%d}"
        shared = {
            "PatientID": f"{PATIENT_PREFIX}{number // SCANS_A_PATIENT}",
            **dict.fromkeys(("AcquisitionDate", "SeriesDate", "ContentDate"), day),
            **{f"{k}UID": uid.generate_uid() for k in ("StudyInstance", "SeriesInstance")},
            "FrameOfReferenceUID": uid.generate_uid(),
        }
        for image in images:
            image.update(shared | {"SOPInstanceUID": uid.generate_uid()})
        paths = scans.save(images, folder / str(number))
        made.append(Scan(shared["SeriesInstanceUID"], paths, _LATE.get(number % 15, "")))
    return made


class Senders:
    """They take scans in turn, as far as `allow` lets them."""

    def __init__(self, port, made, count):
        self._port, self._waiting = port, iter(made)
        self._storescu, self._allowed = program("storescu"), threading.Semaphore(0)
        self._stopped = threading.Event()
        self.sent, self.retries = [], []
        self._threads = [
            threading.Thread(target=self._run, args=(f"LINAC{n + 1}",)) for n in range(count)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        self._allowed.release(len(self._threads))
        for thread in self._threads:
            thread.join()

    def allow(self, scans):
        for _ in range(scans):
            self._allowed.release()

    def send_the_rest(self):
        """Slices of scans whose results have been delivered, so that each needs a revision."""
        late = [path for scan in self.sent if scan.late == "afterwards" for path in scan.paths[-2:]]
        self._send("LINAC1", late)

    def _run(self, title):
        while self._allowed.acquire() and not self._stopped.is_set():
            scan = next(self._waiting)
            self._send(title, scan.paths[:-2] if scan.late else scan.paths)
            if scan.late == "soon":
                self._stopped.wait(_RETRY_S)  # often while it is being analysed
                self._send(title, scan.paths[-2:])
            self.sent.append(scan)

    def _send(self, title, paths):
        """An acknowledged object is never sent again, which would hide its loss."""
        command = self._storescu, "-v", "-R", "-aet", title, "-aec", "ISOWATCH", "127.0.0.1"
        environment = os.environ | {"TCP_NODELAY": "1"}
        while paths and not self._stopped.is_set():
            said = run(*command, self._port, *paths, check=False, env=environment)
            parts = (said.stdout + said.stderr).split("Sending file: ")[1:]
            stored = {p.partition("\n")[0] for p in parts if "Store Response (Success)" in p}
            if paths := [path for path in paths if str(path) not in stored]:
                self.retries.append(len(paths))
                self._stopped.wait(_RETRY_S)
