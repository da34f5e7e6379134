"""The diaphragm tracker's speed and memory: from Python, the command line and the listener.

From the repository's root: `python -m ops.benchmarks.diaphragm_speed`. Needs dcmtk.
`projection_speed` times the final result of a lone frame and of a scan, over DICOM and HTTP.
"""

import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pynetdicom import AE

from isowatch.diaphragm.shroud import shroud_column, shroud_signal_mm
from isowatch.diaphragm.tracker import Tracker
from isowatch.diaphragm.view import View
from isowatch.formats.rt_image import ProjectionScan, rt_image
from tests.support import domes
from tests.support.programs import ISOWATCH, run, storescu, wait_until
from tests.support.scans import save
from tests.support.servers import Served, http

FRAMES = 300
PAPER_S = 0.5
LIVE_FRAMES_PER_S = 15


def raw_frames(columns):
    """Three whole breaths of square frames, repeated with the clock running on."""
    scan = domes.scan(45, arc_deg=0)
    few = [each.frame for each in replace(scan, machine=replace(scan.machine, columns=columns))]
    return [replace(f, time_s=at / 5) for at, f in enumerate(islice(cycle(few), FRAMES))]


def from_python(frames):
    tracker, times_ms = Tracker(), []
    tracker.update(frames[0])
    started_s = time.process_time()
    for frame in frames:
        before_s = time.perf_counter()
        tracker.update(frame)
        times_ms.append(1000 * (time.perf_counter() - before_s))
    cpu_ms = 1000 * (time.process_time() - started_s) / FRAMES
    started_s = time.process_time()
    shroud_signal_mm([shroud_column(View.of(frame)) for frame in frames])
    shroud_ms = 1000 * (time.process_time() - started_s) / FRAMES
    print(
        f"Python: {1000 / np.mean(times_ms):.0f} frames/s (target 30), 99% within"
        f" {np.quantile(times_ms, 0.99):.1f} ms (target 50), {cpu_ms:.1f} ms of CPU a frame"
    )
    print(f"  {1000 * PAPER_S / cpu_ms:.0f} times the paper's published rate on a GPU")
    print(f"  the shroud, which gives no apex and is not causal: {shroud_ms:.1f} ms a frame")
    tracemalloc.start()
    held_kb = []
    for part in (frames[:30], frames[30:180]):
        for frame in part:
            tracker.update(frame)
        held_kb.append(tracemalloc.get_traced_memory()[0] / 1000)
    tracemalloc.stop()
    print("  memory held after 30 and 180 more frames: {:.0f} and {:.0f} kB".format(*held_kb))


def send_paced(port, images, sent_s):
    sender = AE()
    sender.add_requested_context(images[0].SOPClassUID, images[0].file_meta.TransferSyntaxUID)
    association = sender.associate("127.0.0.1", port, ae_title="ISOWATCH", max_pdu=0)
    started_s = time.perf_counter()
    for at, image in enumerate(images):
        time.sleep(max(started_s + at / LIVE_FRAMES_PER_S - time.perf_counter(), 0))
        sent_s.append(started_s + at / LIVE_FRAMES_PER_S)
        assert association.send_c_store(image).Status == 0
    association.release()


def served_times_s(node, patient_id):
    """When each frame first appeared in the API."""
    times_s = []

    def all_served():
        query = {"patient_id": patient_id}
        answer = http.get(f"{node.url}/api/v1/tracking", params=query, headers=node.authorization)
        for trace in answer.json()["traces"]:
            times_s.extend([time.perf_counter()] * (trace["frames_tracked"] - len(times_s)))
        return len(times_s) == FRAMES

    wait_until(all_served, "the provisional trace", every_s=0.05)
    return np.array(times_s)


def through_the_listener(frames, folder):
    def images(patient_id):
        identity = ProjectionScan(patient_id)
        return [rt_image(frame, identity, at + 1) for at, frame in enumerate(frames)]

    save(images("burst"), folder / "frames")
    for label, options in (("", ()), (" with its files", ("--out", folder / "out"))):
        started_s = time.perf_counter()
        run(*ISOWATCH, "track", folder / "frames", *options)
        print(f"isowatch track{label}, cold: {time.perf_counter() - started_s:.1f} s")
    node = Served(folder)
    with node.running(), ThreadPoolExecutor() as threads:
        assert node.authorization
        sent_s = []
        sending = threads.submit(send_paced, node.port, images("paced"), sent_s)
        lags_s = served_times_s(node, "paced") - sent_s
        sending.result()
        print(
            f"Listener at {LIVE_FRAMES_PER_S} frames/s, from exposure to the API: median"
            f" {np.median(lags_s):.2f} s, worst {lags_s.max():.2f} s, last {lags_s[-1]:.2f} s"
        )
        wait_until(lambda: node.results(kind="diaphragm"), "the final result", every_s=0.5)
        started_s = time.perf_counter()
        sending = threads.submit(storescu, node.port, folder / "frames")
        rate = FRAMES / (served_times_s(node, "burst")[-1] - started_s)
        sending.result()
        print(f"Listener, unpaced: {rate:.0f} frames/s stored, tracked and served (target 15)")


def main():
    for columns in (256, 1024):
        frames = raw_frames(columns)
        print(f"{FRAMES} frames of {columns}×{columns}")
        from_python(frames)
    with TemporaryDirectory() as scratch:
        through_the_listener(frames, Path(scratch))


if __name__ == "__main__":
    main()
