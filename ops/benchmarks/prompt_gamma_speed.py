"""Prompt gammas through a running node, by DICOM and by HTTP, beside the same work in Python.

Usage: python -m ops.benchmarks.prompt_gamma_speed

Each time runs from the first byte sent until the API has the result, with its SR and picture.
"""

import time
from itertools import count
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from isowatch.compton.camera import Camera
from isowatch.formats.compton_events import event_rows
from isowatch.formats.pgt_model import write_model
from isowatch.formats.table_sets import TableSet
from isowatch.formats.tables import write_table
from isowatch.models import open_model, open_shipped_model
from isowatch.pgt.data import Spectra
from isowatch.pgt.model import fit_model
from isowatch.pgt.spectra import Acquisition
from isowatch.pipeline.compton_delivery import analyse_delivery
from isowatch.pipeline.pgt_field import analyse_timing
from isowatch.simulate.compton import Target, simulate_delivery
from isowatch.simulate.pgt import Setup, calibration_fields, scanned_field, simulate_spectra
from isowatch.simulate.pgt_events import write_deliveries
from tests.support.programs import storescu, wait_until
from tests.support.servers import Served, http

ROUNDS = 3
PATIENTS = (f"P{number}" for number in count())


def compton_cases(folder, rng):
    parts = simulate_delivery(Camera(), Target(), 2e8, 20, rng)
    hits, model = np.concatenate([part.hits for part in parts]), open_shipped_model("compton")
    for events in (20_000, 100_000):
        path = folder / f"{events}.parquet"
        write_table(path, event_rows(np.resize(hits, (events, 3, 4))))
        tables = TableSet(path, None, None)
        yield "compton", f"{events:,} events", tables, lambda p=path: analyse_delivery(p, model)


def timing_cases(folder, rng):
    static = Spectra.join([simulate_spectra(Setup(), f, rng) for f in calibration_fields((227.0,))])
    write_model(folder / "timing.json", fit_model(static, Acquisition())[0], "benchmark")
    model = open_model(folder / "timing.json")
    for side in (15, 40):
        field = scanned_field(Setup(), "field", 227, 10, side=side)
        made = write_deliveries(folder / str(side), Setup(), [field], rng)
        tables = TableSet(made.events, made.spots, None)
        yield "pgt", f"{side**2:,} spots", tables, lambda t=made: analyse_timing(t, model)


def in_python(analyse):
    started_s = time.perf_counter()
    analyse().picture()
    return time.perf_counter() - started_s


def through_node(node, kind, tables, by_dicom):
    given = {"detector": kind, "patient_id": next(PATIENTS)}
    wrapped = tables.events.with_suffix(".dcm")
    tables.wrapped(given).save_as(wrapped, enforce_file_format=True)
    files = dict(zip(("events", "spots"), map(Path.read_bytes, tables.files), strict=False))
    url, headers = f"{node.url}/api/v1/prompt-gamma", node.authorization

    started_s = time.perf_counter()
    if by_dicom:
        storescu(node.port, "--required", wrapped)
    else:
        http.post(url, given, files=files, headers=headers).raise_for_status()
    query = {"kind": kind, "patient_id": given["patient_id"]}
    wait_until(lambda: node.results(**query), "the result", every_s=0.05)
    seconds = time.perf_counter() - started_s

    assert node.results(**query)[0]["status"] != "failed"
    return seconds


def main(folder):
    rng = np.random.default_rng(0)
    cases = [*compton_cases(folder, rng), *timing_cases(folder, rng)]
    node = Served(folder, detectors=[{"name": "compton"}, {"name": "pgt"}])
    with node.running():
        node.command("model", "activate", "pgt", folder / "timing.json")
        print(f"Seconds, medians of {ROUNDS}; the gap between two fields is 5")
        for kind, size, tables, analyse in cases:
            python_s = median(in_python(analyse) for _ in range(ROUNDS))
            dicom_s, http_s = (
                median(through_node(node, kind, tables, by_dicom) for _ in range(ROUNDS))
                for by_dicom in (True, False)
            )
            print(f"{kind}, {size}: Python {python_s:.2f}, DICOM {dicom_s:.2f}, HTTP {http_s:.2f}")


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
