"""Reduce the Geant4 runs to the emission table that the Compton simulator ships with.

Usage: python ops/benchmarks/compton_emission_table.py ../shared/data/prompt-gamma
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

from isowatch.simulate.compton.source import EMISSION_FILE

# The QGSP_BIC runs with carbon are left out: their 4.44 MeV line ends 18 mm early.
RUNS = {
    "hdpe": ["hdpe_150_incl"],
    "water": ["water_70", "water_110", "water_150", "water_200", "water_250"],
}
EDGES_MM = np.array([*range(-4, 8), 8, 10, 13, 16, 20, 25, 32, 40, 55, 75, 110, 160, 250, 400.0])
ENERGY_STEP_MEV = 0.004
SURVIVAL_MM = 850.0  # primaries fall by a factor of e over this depth, in both materials


def main(folder: Path) -> None:
    runs = pd.read_csv(folder / "geant4_runs.csv", index_col="run")
    tables = {}
    for material, names in RUNS.items():
        counts, proton_mm = 0, 0
        for name in names:
            gammas, run = pd.read_parquet(folder / f"geant4_{name}.parquet"), runs.loc[name]
            bins = EDGES_MM, np.arange(0, 11, ENERGY_STEP_MEV)
            counts += np.histogram2d(run.r80_mm - gammas.depth_mm, gammas.energy_mev, bins)[0]
            survivors = np.exp(-(run.r80_mm - EDGES_MM).clip(0) / SURVIVAL_MM)
            proton_mm += run.protons * SURVIVAL_MM * np.diff(survivors)
        tables[f"{material}_counts"] = counts.astype(np.uint16)
        tables[f"{material}_proton_mm"] = np.maximum(proton_mm, 1)
    np.savez_compressed(
        EMISSION_FILE,
        residual_range_edges_mm=EDGES_MM,
        energy_step_mev=ENERGY_STEP_MEV,
        survival_mm=SURVIVAL_MM,
        **tables,
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
