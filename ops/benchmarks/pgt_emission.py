"""The timing simulator's emission in PMMA against the Geant4 tables.

python ops/benchmarks/pgt_emission.py ../shared/data/prompt-gamma
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from isowatch.simulate.pgt import PAPER_ENERGIES_MEV, emission


def compare(folder, energy_mev):
    run = f"pmma_{energy_mev:g}"
    depth_mm, arrival_ns, gammas = (
        row[0] for row in emission(np.full(1, energy_mev), np.zeros(1), 0.5)
    )
    protons = pd.read_parquet(folder / "geant4_depth.parquet").query("run == @run")
    protons = protons[protons.depth_mm.between(1, 0.97 * depth_mm[-1])]
    late_ns = np.interp(protons.depth_mm, depth_mm, arrival_ns) - protons.mean_time_ns
    # Gammas that can leave 3 to 5 MeV in a crystal.
    born = pd.read_parquet(folder / f"geant4_{run}.parquet").query("3 <= energy_mev <= 6.5")

    def largest_gap(theirs, ours):
        shares = np.searchsorted(np.sort(theirs), ours) / len(theirs)
        return 100 * np.abs(shares - gammas.cumsum() / gammas.sum()).max()

    return {
        "arrival, largest gap in ps": 1000 * late_ns.abs().max(),
        "depth, largest gap in % of gammas": largest_gap(born.depth_mm, depth_mm),
        "time, largest gap in % of gammas": largest_gap(born.time_ns, arrival_ns),
    }


if __name__ == "__main__":
    gaps = {f"{mev:g} MeV": compare(Path(sys.argv[1]), mev) for mev in PAPER_ENERGIES_MEV}
    print(pd.DataFrame(gaps).round(1))
