"""The projection classifier beside the paper's VGG-16, on one core, and a whole scan through it.

python -m ops.benchmarks.projection_speed [FRAMES]
"""

import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

for _name in ("OPENBLAS_NUM", "OMP_NUM", "TF_NUM_INTRAOP", "TF_NUM_INTEROP"):
    os.environ[f"{_name}_THREADS"] = "1"

import numpy as np  # noqa: E402

from isowatch.formats.rt_image import ProjectionScan as Identity  # noqa: E402
from isowatch.formats.rt_image import rt_image  # noqa: E402
from isowatch.projection.classifier import ProjectionClassifier  # noqa: E402
from isowatch.simulate.phantom.patient import make_patient  # noqa: E402
from isowatch.simulate.projections import MACHINES, Patient, ProjectionScan  # noqa: E402


def simulated_frames(count):
    rng = np.random.default_rng(0)
    patient = Patient.prepare(make_patient(rng, 4.0))
    scan = ProjectionScan.draw(patient, rng, MACHINES["varian-half-fan"])
    return [simulated.frame for simulated in replace(scan, frames=count)]


def median_ms(classify, frames):
    classify(frames[0])
    times_s = []
    for frame in frames:
        started_s = time.process_time()
        classify(frame)
        times_s.append(time.process_time() - started_s)
    return 1000 * median(times_s)


def analyse_cold(frames, count):
    """Wall time of the classification alone in a new process, with its SR and picture."""
    program = (
        "import sys; from isowatch.pipeline.routes import ROUTES; ROUTES.pop('diaphragm', None);"
        " from isowatch_services.cli.main import main; main(sys.argv[1:])"
    )
    with TemporaryDirectory() as scans, TemporaryDirectory() as out:
        identity = Identity("BENCH")
        for number in range(count):
            frame = replace(frames[number % len(frames)], time_s=number / 15)
            image = rt_image(frame, identity, number)
            image.save_as(Path(scans, str(number)), enforce_file_format=True)
        started_s, before = time.perf_counter(), os.times()
        command = [sys.executable, "-c", program, "analyze", scans, "--out", out]
        subprocess.run(command, check=True, capture_output=True)
        return time.perf_counter() - started_s, sum(os.times()[2:4]) - sum(before[2:4])


def main(count=900):
    frames = simulated_frames(12)
    ours_ms = median_ms(ProjectionClassifier().classify, frames * 10)
    print(f"isowatch, from a raw 1024×768 frame: {ours_ms:.1f} ms")
    for size in (1, count):
        wall_s, cpu_s = analyse_cold(frames, size)
        print(f"analyze, cold, {size} RT Images: {wall_s:.1f} s ({cpu_s:.1f} s of CPU)")

    from isowatch.learning.projection_baselines import Baseline

    vgg = Baseline.build("vgg16")
    vgg_ms, precision = median_ms(vgg.classify, frames), vgg.network.layers[1].compute_dtype
    print(f"VGG-16 in Keras, {precision}: {vgg_ms:.0f} ms, ratio {vgg_ms / ours_ms:.0f} (aim 10)")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
