"""The Compton simulator beside Geant4, the authors' labelled events and the paper's shares.

Usage: python ops/benchmarks/compton_simulator.py ../shared/data/prompt-gamma [PICTURE]
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy.stats import ks_2samp

from isowatch.compton.camera import Camera, Readout
from isowatch.compton.events import (
    CLASS_RELATED_HITS,
    CLASS_SLOTS,
    FIRST_DOUBLE,
    has_split_deposit,
    reordered,
    separations_mm,
)
from isowatch.formats.compton_events import read_labelled_events
from isowatch.simulate.compton.crystals import detect
from isowatch.simulate.compton.readout import delivery_time_us, read_out
from isowatch.simulate.compton.source import Target, emit, photons_at_camera

PROTONS = 3e8  # as in the Geant4 camera run
PROMPT_ONLY = {"annihilation_gammas": 0, "capture_gammas": 0}
PAPER_TRUE_TRIPLES = {20: 6 * 0.079, 100: 6 * 0.018, 180: 0.056}
ENERGY_BINS = np.geomspace(0.05, 8, 50)


def births(folder, rng):
    runs = pd.read_csv(folder / "geant4_runs.csv", index_col="run")
    for run in ("water_70", "hdpe_150_incl", "water_250"):
        known, about = pd.read_parquet(folder / f"geant4_{run}.parquet"), runs.loc[run]
        ours = emit(Target(about.energy_mev, about.material, **PROMPT_ONLY), about.protons, rng)
        yield f"{run}: depth of birth (mm)", "Geant4", known.depth_mm, ours[:, 3], 50


def pixels(folder, rng):
    known, camera = pd.read_parquet(folder / "geant4_camera.parquet"), Camera()
    ours = detect(camera, photons_at_camera(camera, Target(**PROMPT_ONLY), PROTONS, rng), rng)
    sizes = known.groupby("gamma").size(), np.unique(ours.gamma, return_counts=True)[1]
    yield "pixels fired by a gamma", "Geant4", *sizes, np.arange(0.5, 10)
    yield "energy in a pixel (MeV)", "Geant4", known.energy_mev, ours.hits[:, 0], ENERGY_BINS
    yield "z of a hit (mm)", "Geant4", known.z_mm, ours.hits[:, 3], np.arange(-105, 106, 5)


def triples(folder, rng):
    camera = Camera(readout=Readout(noise_mev=0, relative_energy_blur=0, position_blur_mm=0))
    photons = photons_at_camera(camera, Target(), PROTONS, rng)
    fired = {tracks: detect(camera, photons, rng, electron_tracks=tracks) for tracks in (0, 1)}
    for rate, paper in PAPER_TRUE_TRIPLES.items():
        shares = []
        for hits in fired.values():
            labels = read_out(camera, hits, delivery_time_us(PROTONS, rate), rng).labels
            shares.append(np.mean(CLASS_RELATED_HITS[labels[labels < FIRST_DOUBLE]] == 3))
        print(
            f"True triples at {rate} kMU/min: paper {paper:.1%}, point deposits {shares[0]:.1%}, "
            f"electron tracks {shares[1]:.1%}"
        )
    events = read_out(camera, fired[0], delivery_time_us(PROTONS, 5), rng)
    theirs = read_labelled_events(folder / "umbc_triples.csv.gz", camera.crystals)
    true = [
        reordered(hits, CLASS_SLOTS[labels])[(labels < 6) & ~has_split_deposit(hits)]
        for hits, labels in (theirs, (events.hits, events.labels))
    ]
    yield "true triple: total (MeV)", "authors", *(t[:, :, 0].sum(1) for t in true), ENERGY_BINS
    yield "true triple: first hit (MeV)", "authors", *(t[:, 0, 0] for t in true), ENERGY_BINS
    apart_mm = (separations_mm(t)[:, 2] for t in true)
    yield "true triple: first to second hit (mm)", "authors", *apart_mm, np.arange(0, 40)


def main(folder, picture=None):
    rng, figure = np.random.default_rng(0), Figure((12, 8), layout="constrained")
    comparisons = (found for part in (births, pixels, triples) for found in part(folder, rng))
    for axes, found in zip(figure.subplots(3, 3).flat, comparisons, strict=True):
        name, source, known, ours, bins = found
        gap = ks_2samp(known, ours).statistic
        print(f"{name}: {source} {len(known):,}, ours {len(ours):,}; largest CDF gap {gap:.3f}")
        bins = np.histogram_bin_edges(known, bins)
        for label, values in ((source, known), ("isowatch", ours)):
            # The authors' events are a sample of unknown size, so only shapes compare.
            scale = len(known) / len(values) if source == "authors" else 1
            axes.stairs(np.histogram(values, bins)[0] * scale, bins, label=label)
        axes.set(xlabel=name, xscale="log" if "MeV" in name else "linear")
        axes.legend(frameon=False, fontsize=8)
    start, camera = time.process_time(), Camera()
    detect(camera, photons_at_camera(camera, Target(), 1e8, rng), rng)
    print(f"{10 * (time.process_time() - start):.1f} s of one core for 1e9 protons")
    if picture:
        figure.savefig(picture, dpi=80)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
