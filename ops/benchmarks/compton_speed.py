"""The Compton analysis against its baselines, in one run.

Usage: python ops/benchmarks/compton_speed.py [--cpu-time]
       python ops/benchmarks/compton_speed.py --stream     (memory for ten million events)
"""

import math
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numba
import numpy as np
import pandas as pd

from isowatch.compton.backprojection import back_project
from isowatch.compton.camera import Camera
from isowatch.compton.classifier import Classifier
from isowatch.compton.cones import clean, make_cones
from isowatch.compton.events import is_double
from isowatch.formats.compton_events import HIT_COLUMNS, event_rows
from isowatch.formats.tables import write_table
from isowatch.models import open_shipped_model
from isowatch.pipeline.compton_delivery import analyse_delivery
from isowatch.pipeline.compton_labels import LabelledTable
from isowatch.simulate.compton import Target, simulate_delivery

CAMERA, MODEL = Camera(), open_shipped_model("compton")
ISOWATCH = Path(sys.executable).with_name("isowatch")
clock = time.process_time if "--cpu-time" in sys.argv else time.perf_counter


def seconds(work, repeats=3):
    """The best of a few runs; the first also warms up."""
    times = []
    for _ in range(repeats):
        start = clock()
        work()
        times.append(clock() - start)
    return min(times)


def table(path, hits, events):
    write_table(path, event_rows(np.resize(hits, (events, 3, 4))))
    return path


def classifying(folder, hits):
    """Triples alone, which are all that the paper's network takes. One thread each."""
    os.environ["TF_NUM_INTRAOP_THREADS"] = os.environ["TF_NUM_INTEROP_THREADS"] = "1"
    from isowatch.learning.compton_paper import PaperScaling, PaperSettings, paper_network

    triples = hits[~is_double(hits)]
    scaling, network = PaperScaling(triples), paper_network(PaperSettings())
    short = table(folder / "short.csv", triples, 4096)

    def paper():
        read = pd.read_csv(short)[HIT_COLUMNS].to_numpy(np.float32).reshape(-1, 3, 4)
        return network.predict(scaling.features(read), 1024, 0).argmax(axis=1)

    theirs = 4096 / seconds(paper, 2)
    print(f"Table to labels, the paper's 512 layers: {theirs:,.0f} triples/s")
    for events in (4096, 100_000):
        path = table(folder / "triples.csv", triples, events)
        ours = events / seconds(lambda p=path: list(LabelledTable(p, MODEL, CAMERA).rows()))
        print(f"  ours, {events:,} in a CSV: {ours:,.0f} triples/s, {ours / theirs:.0f} times")


@numba.njit(parallel=True, fastmath=True)
def every_voxel(image, x_mm, y_mm, z_mm, apex_mm, axis, cosine, by_angles):
    for i in numba.prange(len(x_mm)):
        for cone in range(len(cosine)):
            (u, v, w), cos = axis[cone], cosine[cone]
            x, angle, sin = x_mm[i] - apex_mm[cone, 0], math.acos(cos), math.sqrt(1 - cos * cos)
            for j in range(len(y_mm)):
                y = y_mm[j] - apex_mm[cone, 1]
                for k in range(len(z_mm)):
                    z = z_mm[k] - apex_mm[cone, 2]
                    height, squared = x * u + y * v + z * w, x * x + y * y + z * z
                    if by_angles:
                        reach = math.sqrt(squared)
                        off = reach * math.sin(math.acos(min(height / reach, 1)) - angle)
                    else:
                        off = math.sqrt(abs(squared - height * height)) * cos - height * sin
                    image[i, j, k] += max(0, 1 - off * off / 36)


def projecting(hits):
    classifier, grid = Classifier(MODEL, CAMERA), CAMERA.grid
    cleaned = clean(hits, classifier.probabilities(hits, classifier.survey(hits)))
    cones = make_cones(*cleaned, CAMERA.reconstruction)
    voxels, image = np.prod(grid.voxels), np.zeros(grid.voxels, np.float32)
    axes = [grid.centres_mm(axis).astype(np.float32) for axis in range(3)]
    ours = len(cones) * voxels / seconds(lambda: back_project(cones, grid, 6))
    print(f"Back-projection on {numba.get_num_threads()} threads: {ours:.2g} cone-voxels/s")
    for name, by_angles, count in (("with angles, as CORE", True, 30), ("without", False, 300)):
        some = *axes, cones.apex_mm[:count], cones.axis[:count], cones.cosine[:count], by_angles
        plain = count * voxels / seconds(lambda given=some: every_voxel(image, *given), 2)
        print(f"  every cone and voxel, {name}: {plain:.2g}; ours is {ours / plain:.0f} times that")


def whole(folder, hits, events):
    path = table(folder / "delivery.csv", hits, events)
    warm_s = seconds(lambda: analyse_delivery(path, MODEL))
    print(f"{events:,} events to a range, warm: {warm_s:.2f} s")
    for name, out in (("reconstruct", "image.nii"), ("classify", "classes.csv")):
        start = time.perf_counter()
        run(name, path, folder / out)
        print(f"  `isowatch compton {name}`, start to exit: {time.perf_counter() - start:.2f} s")


def run(name, path, out):
    subprocess.run([ISOWATCH, "compton", name, path, "--out", out], check=True, capture_output=True)


def streaming(folder, hits):
    rows = event_rows(np.resize(hits, (100_000, 3, 4)))
    write_table(folder / "long.parquet", (rows for _ in range(100)))
    run("reconstruct", folder / "long.parquet", folder / "image.nii")
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"Ten million events: {used.ru_maxrss / 1024:.0f} MB, {used.ru_utime:.0f} core-seconds")


def main():
    parts = simulate_delivery(CAMERA, Target(), 6e8, 20, np.random.default_rng(5))
    hits = np.concatenate([part.hits for part in parts])
    with TemporaryDirectory() as scratch:
        if "--stream" in sys.argv:
            streaming(Path(scratch), hits)
            return
        for events in (20_000, 100_000):
            whole(Path(scratch), hits, events)
        projecting(hits)
        classifying(Path(scratch), hits)


if __name__ == "__main__":
    main()
