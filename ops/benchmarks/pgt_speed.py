"""Prompt gamma timing's speed: features, one layer, growth to 10,000 spots, and the command line.

python ops/benchmarks/pgt_speed.py
"""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from scipy import stats

from isowatch.formats.pgt_model import write_model
from isowatch.models import open_model
from isowatch.pgt.data import Spectra
from isowatch.pgt.features import FEATURE_NAMES, features
from isowatch.pgt.model import fit_model
from isowatch.pgt.spectra import Acquisition
from isowatch.pipeline.pgt_field import analyse_timing
from isowatch.simulate.pgt import Setup, calibration_fields, scanned_field, simulate_spectra
from isowatch.simulate.pgt_events import write_deliveries


def scipy_features(counts, period_ns):
    """One spot's features as their definitions read, from its events' bin centres."""
    bin_ns = period_ns / len(counts)
    centres = (np.arange(len(counts)) + 0.5) * bin_ns
    times = np.repeat(centres, counts.astype(int))
    percents = [10, 20, 25, 30, 35, 40, 50, 60, 65, 70, 75, 80, 90]
    at = dict(zip(percents, np.percentile(times, percents, method="inverted_cdf"), strict=True))
    window = np.convolve(counts, np.ones(64), "valid")
    high = np.flatnonzero(window >= window.max() / 2)
    slope = np.correlate(counts, np.repeat([-1.0, 1.0], 32), "valid")
    found = {
        "mean": times.mean(),
        "variance": times.var(),
        "skewness": stats.skew(times),
        "kurtosis": stats.kurtosis(times),
        "standard_deviation": times.std(),
        "variation": stats.variation(times),
        "median": at[50],
        "percentile_10": at[10],
        "percentile_90": at[90],
        "mode": stats.mode(times).mode,
        "mean_deviation": np.abs(times - times.mean()).mean(),
        "median_deviation": np.abs(times - at[50]).mean(),
        "entropy": stats.entropy(counts, base=2),
        "uniformity": np.sum((counts / len(times)) ** 2),
        "area": len(times),
        "t1_to_t2": np.ptp(high) * bin_ns,
        "fall_off": (slope.argmin() + 32) * bin_ns,
    }
    for low, top in [(25, 75), (20, 80), (30, 70), (35, 65), (40, 60), (50, 90)]:
        found[f"range_{low}_{top}"] = at[top] - at[low]
    for low, top in [(10, 90), (20, 80), (50, 90)]:
        kept = times[(times >= at[low]) & (times <= at[top])]
        found[f"robust_deviation_{low}_{top}"] = np.abs(kept - kept.mean()).mean()
    for low, top in [(25, 75), (35, 65)]:
        found[f"dispersion_{low}_{top}"] = (at[top] - at[low]) / (at[top] + at[low])
    return [found[name] for name in FEATURE_NAMES]


def timed(work, repeats=5):
    """The least wall time and the least processor time, in s."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter(), time.process_time()
        work()
        times.append((time.perf_counter() - start[0], time.process_time() - start[1]))
    return np.min(times, axis=0)


def main(folder):
    setup, rng = Setup(), np.random.default_rng(0)
    static = Spectra.join([simulate_spectra(setup, f, rng) for f in calibration_fields((227.0,))])
    counts, period_ns = static.counts.astype(float), setup.period_ns
    ours = timed(lambda: features(counts, period_ns))
    loop = timed(lambda: [scipy_features(row, period_ns) for row in counts], 3)
    print("Times are wall (processor).")
    print(
        f"Features of 400 spots: {ours[0] * 1e3:.1f} ms, SciPy loop {loop[0] * 1e3:.0f} ms: "
        "{:.0f} ({:.0f}) times as fast".format(*loop / ours)
    )
    model_path = folder / "model.json"
    write_model(model_path, fit_model(static, Acquisition())[0], "benchmark")
    model = open_model(model_path, "pgt")

    for side, suffix in [(15, "parquet"), (15, "csv"), (32, "parquet"), (100, "parquet")]:
        field = scanned_field(setup, "field", 227, 10, side=side)
        tables = write_deliveries(folder / str(side), setup, [field], rng, suffix=suffix)

        def to_map(tables=tables):
            result = analyse_timing(tables, model)
            return result.details(), result.picture()

        wall_s, processor_s = timed(to_map, 5 if side == 15 else 1)
        tracemalloc.start()
        to_map()
        peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(
            f"{side**2:,} spots, {suffix} to result and PNG: {wall_s:.3f} ({processor_s:.3f}) s, "
            f"{1e3 * processor_s / side**2:.2f} ms a spot; arrays peak at {peak_mb:.0f} MB"
        )
        if suffix == "parquet" and side < 100:
            program = Path(sys.executable).with_name("isowatch")
            call = [program, "pgt", "predict", tables.events, tables.spots, "--model", model_path]
            cold_s, _ = timed(lambda call=call: subprocess.check_output([*call, "--json"]), 3)
            print(f"  the command, cold: {cold_s:.2f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
