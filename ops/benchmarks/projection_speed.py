"""The projection classifier beside the paper's VGG-16, and a scan through each way in.

From the repository's root: `python -m ops.benchmarks.projection_speed [FRAMES]`. Needs dcmtk and
the train extra. Every way but Python tracks the diaphragm too.
"""

import os
import sys
import time
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

for _name in ("OPENBLAS_NUM", "OMP_NUM", "TF_NUM_INTRAOP", "TF_NUM_INTEROP"):
    os.environ[f"{_name}_THREADS"] = "1"

import numpy as np  # noqa: E402

from isowatch.projection.classifier import ProjectionClassifier  # noqa: E402
from isowatch.simulate.phantom.patient import make_patient  # noqa: E402
from isowatch.simulate.projections import MACHINES, Patient, ProjectionScan  # noqa: E402
from tests.support.programs import ISOWATCH, run, storescu, wait_until  # noqa: E402
from tests.support.projections import rt_images  # noqa: E402
from tests.support.scans import save  # noqa: E402
from tests.support.servers import Served  # noqa: E402


def simulated_frames(count):
    rng = np.random.default_rng(0)
    patient = Patient.prepare(make_patient(rng, 4.0))
    scan = ProjectionScan.draw(patient, rng, MACHINES["varian-half-fan"])
    return [simulated.frame for simulated in replace(scan, frames=count)]


def binned(frame, step):
    geometry = replace(frame.geometry, pixel_mm=tuple(step * mm for mm in frame.geometry.pixel_mm))
    return replace(frame, intensity=frame.intensity[::step, ::step].copy(), geometry=geometry)


def median_ms(classify, frames):
    classify(frames[0])
    times_s = []
    for frame in frames:
        started_s = time.process_time()
        classify(frame)
        times_s.append(time.process_time() - started_s)
    return 1000 * median(times_s)


def from_python(frames):
    from isowatch.learning.projection_baselines import Baseline

    ours, vgg = ProjectionClassifier(), Baseline.build("vgg16")
    for sized in ([binned(frame, 4) for frame in frames], frames):
        rows, columns = sized[0].intensity.shape
        ours_ms, vgg_ms = median_ms(ours.classify, sized * 10), median_ms(vgg.classify, sized)
        print(
            f"Python, a raw {columns}×{rows} frame: {ours_ms:.1f} ms; VGG-16 in Keras,"
            f" {vgg.network.layers[1].compute_dtype}: {vgg_ms:.0f} ms,"
            f" ratio {vgg_ms / ours_ms:.0f} (aim 10)"
        )


def through_each_way(frames, node, folder):
    def has_results(patient_id):
        kinds = {result["kind"] for result in node.results(patient_id=patient_id)}
        return kinds >= {"projection", "diaphragm"}

    ways = {
        "analyze, cold": lambda paths: run(*ISOWATCH, "analyze", *paths, "--out", folder / "out"),
        "C-STORE": lambda paths: storescu(node.port, *paths),
        "STOW-RS": node.stow,
    }
    for way, send in ways.items():
        patient_id = f"{way} {len(frames)}"
        paths = save(rt_images(frames, patient_id), folder / "frames")
        started_s = time.perf_counter()
        send(paths)
        if not way.startswith("analyze"):
            wait_until(partial(has_results, patient_id), "both results")
        print(
            f"{way}, {len(frames)} frames to both results: {time.perf_counter() - started_s:.1f} s"
        )


def main(count=300):
    frames = simulated_frames(12)
    scan = [replace(f, time_s=at / 15) for at, f in enumerate(islice(cycle(frames), count))]
    with TemporaryDirectory() as scratch, Served(Path(scratch)).running() as node:
        assert node.authorization  # made now, and not while it is timed
        for size in (1, count):
            through_each_way(scan[:size], node, Path(scratch))
    from_python(frames)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
