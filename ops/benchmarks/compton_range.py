"""The range's precision against protons and dose rate, and its error on other beams.

Usage: python ops/benchmarks/compton_range.py precision [PICTURE]
       python ops/benchmarks/compton_range.py beams ../shared/data/prompt-gamma
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from compton_cleaning import CAMERA, RATES, STYLES, delivery
from matplotlib.figure import Figure
from tqdm import trange

from isowatch.compton.camera import Beam, Camera
from isowatch.compton.falloff import find_fall_off
from isowatch.compton.guesses import gauges_of
from isowatch.compton.measurement import Measurement
from isowatch.compton.origins import Origins, find_origins
from isowatch.models import open_shipped_model
from isowatch.simulate.compton import Target, simulate_delivery
from isowatch.simulate.compton.crystals import PixelHits
from isowatch.simulate.compton.readout import delivery_time_us, read_out

NETWORK = open_shipped_model("compton").onnx_session("origins.onnx")
UNIT_PROTONS, UNITS, ROUNDS = 2.5e8, 12, 8
BEAMS = {
    "150 MeV, HDPE, 10 mm short": (Target(range_shift_mm=-10), 150),
    "150 MeV, HDPE, 10 mm deep": (Target(range_shift_mm=10), 150),
    "150 MeV, HDPE, no delayed gammas": (Target(annihilation_gammas=0, capture_gammas=0), 150),
    "70 MeV, water": (Target(70, "water"), 40),
    "110 MeV, HDPE, ending 60 mm off centre": (Target(110), 150),
    "150 MeV, water": (Target(150, "water"), 150),
    "250 MeV, water": (Target(250, "water"), 380),
}


def origins_of(hits, camera=CAMERA):
    return find_origins(hits, gauges_of(hits), camera, NETWORK)


def error_mm(origins, target, camera=CAMERA):
    """The range's error and stated uncertainty; NaN where the fit gives no range."""
    found = find_fall_off(origins, camera)
    if Measurement(camera, 0, len(origins), {}, {}, found).doubt:
        return np.nan, np.nan
    return camera.beam.entrance_z_mm - found.z_mm - target.range_mm, found.uncertainty_mm


def precision(picture=None):
    rng, rows = np.random.default_rng(3), []
    for _ in trange(ROUNDS):
        units = defaultdict(list)
        for _ in range(UNITS):
            for key, (hits, _) in delivery(rng, UNIT_PROTONS, 1).items():
                units[key].append(origins_of(hits))
        for key, parts in units.items():
            for size in (1, 4, 12):
                for first in range(0, UNITS, size):
                    error = error_mm(Origins.joined(parts[first : first + size]), Target())
                    rows.append((*key, size * UNIT_PROTONS, *error))
    runs = pd.DataFrame(rows, columns=["style", "kmu_per_min", "protons", "error", "stated"])
    table = runs.groupby(["style", "kmu_per_min", "protons"]).agg(
        runs=("error", "size"),
        answered=("error", "count"),
        bias_mm=("error", "mean"),
        scatter_mm=("error", "std"),
        stated_mm=("stated", "mean"),
    )
    print(table.round(2).to_string())
    spread = runs.error - runs.groupby(["style", "kmu_per_min", "protons"]).error.transform("mean")
    print(f"Scatter over stated uncertainty, all runs: {(spread / runs.stated).std():.2f}")
    if picture:
        draw(table[table.answered >= 0.75 * table.runs], picture)


def draw(table, path):
    figure = Figure((10, 4), layout="constrained")
    for axes, style in zip(figure.subplots(1, 2, sharey=True, sharex=True), STYLES, strict=True):
        for index, rate in enumerate(RATES):
            part, colour = table.loc[style, rate], f"C{index}"
            doubt_mm = part.scatter_mm / np.sqrt(2 * (part.answered - 1))
            label = f"{rate} kMU/min"
            axes.errorbar(part.index, part.scatter_mm, doubt_mm, fmt="o", c=colour, label=label)
            axes.plot(part.index, part.stated_mm, colour)
        axes.set(xscale="log", yscale="log", xlabel="protons", title=style)
        axes.set_yticks([1, 1.5, 3, 5, 10, 20], ["1", "1.5", "3", "5", "10", "20"])
        axes.minorticks_off()
        axes.set_xticks([2.5e8, 1e9, 3e9], ["2.5×10⁸", "10⁹", "3×10⁹"])
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("mm; points: scatter, lines: stated")
    axes.legend()
    figure.savefig(path, dpi=80)


def beams(folder):
    rng = np.random.default_rng(4)
    for name, (target, entrance_z_mm) in BEAMS.items():
        camera = Camera(beam=Beam(entrance_z_mm=entrance_z_mm))
        protons = 1e9 if target.beam_mev > 200 else 2e9
        parts = simulate_delivery(camera, target, protons, 20, rng)
        origins = origins_of(np.concatenate([part.hits for part in parts]), camera)
        print("{}: {:+.1f} ± {:.1f} mm".format(name, *error_mm(origins, target, camera)))
    known = pd.read_parquet(folder / "geant4_camera.parquet").sort_values(["gamma", "order"])
    columns = "gamma", ["energy_mev", "x_mm", "y_mm", "z_mm"], "initial_mev", "origin_z_mm"
    pixels = PixelHits(*(known[column].to_numpy() for column in columns))
    hits = read_out(CAMERA, pixels, delivery_time_us(3e8, 20), rng).hits.astype(np.float32)
    print("Geant4, 3e8 protons: {:+.1f} ± {:.1f} mm".format(*error_mm(origins_of(hits), Target())))


if __name__ == "__main__":
    {"precision": precision, "beams": beams}[sys.argv[1]](*map(Path, sys.argv[2:]))
