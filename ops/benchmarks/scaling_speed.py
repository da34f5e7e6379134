"""Processor time and memory at the usual size and at ten times that.

From the repository's root: `python -m ops.benchmarks.scaling_speed [CASE ...]`. Each measurement
runs in a forked process; memory is how far its peak rose. Neither should grow more than tenfold.
"""

import multiprocessing
import re
import sys
import time
import zipfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from pydicom import uid

from isowatch.formats.ct_scan import read_ct_series
from isowatch.formats.files import find_files
from isowatch.formats.tables import Column, read_table, write_table
from isowatch.formats.treatment_table import records_of
from isowatch.geometry.volume import Volume
from isowatch_services.core.intake import take_in_copy
from isowatch_services.core.node import Node
from isowatch_services.core.settings import Settings
from isowatch_services.core.upkeep.backup.saving import back_up
from tests.support import scans
from tests.support.paper_chart import PaperChart

CASES = {}  # by name: what its size counts, the usual size, and what prepares its work


def case(unit, usual):
    return lambda prepare: CASES.setdefault(prepare.__name__, (unit, usual, prepare))[2]


def slices(folder, count, side):
    hu = np.random.default_rng(0).integers(-1000, 1000, (count, side, side), np.int16)
    return scans.save(scans.images_of(Volume(hu, (1.0, 1.0, 2.0), (0.0, 0.0, 0.0))), folder / "ct")


@case("slices of 512×512 decoded", 88)
def ct(folder, size):
    return partial(read_ct_series, slices(folder, size, 512))


@case("slices stored, then sent again", 88)
def intake(folder, size):
    paths, node = slices(folder, size, 64), Node(Settings(data_dir=folder / "node"))
    return lambda: [take_in_copy(node, path, "LINAC").is_new for path in paths * 2]


@case("objects backed up twice", 100)
def backup(folder, size):
    node = Node(Settings(data_dir=folder / "node"))
    for path in slices(folder, size, 64):
        take_in_copy(node, path, "LINAC")
    return lambda: [back_up(node, folder / "backup", "bench") for _ in range(2)]


@case("rows of events read", 300_000)
def table(folder, size):
    names = ["e1", "x1", "y1", "z1"]
    values = np.random.default_rng(0).normal(size=(size, len(names))).round(3)
    write_table(folder / "events.csv", pd.DataFrame(values, columns=names))
    return partial(read_table, folder / "events.csv", list(map(Column, names)))


@case("rows of treatments made into records", 200)
def treatments(folder, size):
    rows = "".join(f"P{n},2026-06-01,09:00,L1,Lung\n" for n in range(size))
    (folder / "day.csv").write_text("patient_id,date,time,machine,plan_label\n" + rows)
    return partial(records_of, folder / "day.csv")


@case("files unpacked from a zip", 900)
def unzip(folder, size):
    with zipfile.ZipFile(folder / "scan.zip", "w") as archive:
        for _ in range(size):
            archive.writestr(uid.generate_uid(), bytes(4096))
    return lambda: list(find_files([folder / "scan.zip"], folder))


@case("fractions of one patient assembled and judged, without images", 30)
def chart(folder, size):
    paper = PaperChart(folder)
    plan = paper.plan(fractions=size)
    for day in range(size):
        paper.fraction(plan, day, day + 1)
    return partial(paper.checked, paper.sources())


def memory_mb(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(name, size):
    with TemporaryDirectory() as folder:
        work = CASES[name][2](Path(folder), size)
        Path("/proc/self/clear_refs").write_text("5")  # forget this process's earlier peak
        before_mb, started_s = memory_mb("VmRSS"), time.process_time()
        work()
        return time.process_time() - started_s, memory_mb("VmHWM") - before_mb


def main():
    print("| job | size | processor s | × | memory MB |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or CASES:
        unit, usual, _ = CASES[name]
        found = []
        for size in (usual, 10 * usual):
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
                found.append(child.submit(measure, name, size).result())
        (small_s, small_mb), (large_s, large_mb) = found
        print(
            f"| {unit} | {usual:,} → {10 * usual:,} | {small_s:.2f} → {large_s:.2f}"
            f" | {large_s / small_s:.1f} | {small_mb:.0f} → {large_mb:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
