"""How often a cavity 50 mm across is found in one scanned layer, and how often a false one.

python ops/benchmarks/pgt_cavity.py [--fields 100] [--seed 1000]
"""

import argparse
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
from scipy import stats
from tqdm import trange

from isowatch.pgt.data import Spectra
from isowatch.pgt.field import measure_field
from isowatch.pgt.model import fit_model
from isowatch.pgt.spectra import Acquisition
from isowatch.simulate.pgt import (
    PAPER_ENERGIES_MEV,
    Setup,
    calibration_fields,
    scanned_field,
    simulate_spectra,
)
from isowatch.simulate.pgt_bound import cramer_rao

FIELDS_PER_CALIBRATION = 10
CASES = {  # the set-up, events in an inner spot, and the cavity's thickness in mm
    "500 events, 5 mm": (Setup(), 500, 5),
    "1,000 events, 5 mm": (Setup(), 1000, 5),
    "2,000 events, 5 mm": (Setup(), 2000, 5),
    "500 events, 10 mm": (Setup(), 500, 10),
    "500 events, 5 mm, easier than the paper's": (
        replace(Setup(), flat_background=0.1, bunch_growth_per_mev=0, bunch_sigma_ns=0.15),
        500,
        5,
    ),
}


def found(field, centre_mm):
    """A deeper area whose centre lies within the cavity."""
    return any(
        area.range_shift_mm > 0
        and np.hypot(area.x_mm - centre_mm[0], area.y_mm - centre_mm[1]) < 25
        for area in field.areas
    )


def trial(setup, model, energy_mev, events, cavity_mm, rng):
    centre_mm = rng.uniform(-10, 10, 2)
    planned = [
        scanned_field(setup, name, energy_mev, mm, centre_mm=centre_mm, inner_events=events)
        for name, mm in (("reference", 0), ("unchanged", 0), ("changed", cavity_mm))
    ]
    reference, unchanged, changed = (simulate_spectra(setup, field, rng) for field in planned)
    # A test that is told the cavity's place, size and sign, with every spot at the bound.
    spot_mm = bound_mm(setup, energy_mev) * np.sqrt(5000 / planned[2].events)
    z = np.linalg.norm(planned[2].spots.range_shift_mm / spot_mm)
    for against, other, noise in (("reference", reference, 2**0.5), ("calibration", None, 1)):
        yield {
            "against": against,
            "found": found(measure_field(changed, model, other), centre_mm),
            "false alarms": bool(measure_field(unchanged, model, other).areas),
            "ceiling": stats.norm.cdf(z / noise - stats.norm.isf(0.05)),
        }


@cache
def bound_mm(setup, energy_mev):
    return cramer_rao(setup, energy_mev, 2.5).phase_known_mm


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fields", type=int, default=100, help="of each case")
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    rng, rows = np.random.default_rng(options.seed), []
    for batch in trange(options.fields // FIELDS_PER_CALIBRATION, disable=None):
        energy_mev, models = PAPER_ENERGIES_MEV[batch % 2], {}
        for case, (setup, events, cavity_mm) in CASES.items():
            if setup not in models:
                static = [
                    simulate_spectra(setup, f, rng) for f in calibration_fields((energy_mev,))
                ]
                models[setup] = fit_model(Spectra.join(static), Acquisition())[0]
            for _ in range(FIELDS_PER_CALIBRATION):
                outcomes = trial(setup, models[setup], energy_mev, events, cavity_mm, rng)
                rows += [outcome | {"case": case} for outcome in outcomes]
    table = pd.DataFrame(rows)
    print((100 * table.groupby(["case", "against"], sort=False).mean()).round(1).to_string())
    print(table.groupby("against")["false alarms"].agg(["sum", "count"]))
    for setup in dict.fromkeys(setup for setup, _, _ in CASES.values()):
        print("Bounds in mm:", [round(bound_mm(setup, mev), 2) for mev in PAPER_ENERGIES_MEV])


if __name__ == "__main__":
    main()
