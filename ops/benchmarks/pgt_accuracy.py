"""The default estimator on new deliveries of the simulator, beside the bound and the paper's best.

python ops/benchmarks/pgt_accuracy.py [--repeats 12] [--seed 1000]
"""

import argparse
from functools import cache

import numpy as np
import pandas as pd
from tqdm import trange

from isowatch.pgt.data import Spectra
from isowatch.pgt.model import fit_model
from isowatch.pgt.spectra import Acquisition
from isowatch.simulate.pgt import (
    PAPER_CAVITIES_MM,
    PAPER_ENERGIES_MEV,
    Setup,
    calibration_fields,
    simulate_spectra,
    static_field,
)
from isowatch.simulate.pgt_bound import cramer_rao

SHIFTS_MM = {"calibrated": PAPER_CAVITIES_MM, "between": (2.5, 7.5, 15), "beyond": (-10, -5, 30)}
FITTED_MEV, UNFITTED_MEV = (100.0, 130.0, 162.0, 195.0, 227.0), (115.0, 146.0, 178.0, 211.0)


def trial(setup, rng):
    fields = calibration_fields(FITTED_MEV)
    spectra = Spectra.join([simulate_spectra(setup, field, rng) for field in fields])
    papers = spectra[np.isin(spectra.spots.beam_energy_mev, PAPER_ENERGIES_MEV)]
    default, forward = (fit_model(papers, Acquisition(), m)[0] for m in ("spectrum", "forward"))
    interpolating = fit_model(spectra, Acquisition())[0]
    for energy_mev in (*PAPER_ENERGIES_MEV, *UNFITTED_MEV):
        fitted = energy_mev in PAPER_ENERGIES_MEV
        for kind, shifts_mm in SHIFTS_MM.items():
            for shift_mm in shifts_mm if fitted or kind == "between" else ():
                field = simulate_spectra(setup, static_field("new", energy_mev, shift_mm), rng)
                found = (default if fitted else interpolating).estimate(field)
                yield pd.DataFrame(
                    {
                        "energy": f"{energy_mev:g} MeV" if fitted else "unfitted energies",
                        "shifts": kind,
                        "error": found.shift_mm - shift_mm,
                        "stated": found.uncertainty_mm,
                        "bound": bound_mm(setup, energy_mev, shift_mm),
                        "forward": forward.estimate(field).shift_mm - shift_mm,
                    }
                )


def summary(spots):
    rms = spots[["error", "bound", "forward"]].pow(2).mean() ** 0.5
    given = spots.dropna(subset="error")
    return pd.Series(
        {
            "RMSE": rms.error,
            "bound": rms.bound,
            "ratio": rms.error / rms.bound,
            "95% holds": 100 * np.mean(given.error.abs() < 1.96 * given.stated),
            "% no number": 100 * spots.error.isna().mean(),
            "forward, 4": rms.forward,
        }
    )


@cache
def bound_mm(setup, energy_mev, shift_mm):
    return cramer_rao(setup, energy_mev, shift_mm).as_delivered_mm


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=12)
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    seeds = trange(options.seed, options.seed + options.repeats, disable=None)
    spots = pd.concat(t for seed in seeds for t in trial(Setup(), np.random.default_rng(seed)))
    fitted = spots[spots.energy != "unfitted energies"]
    spots = pd.concat(
        [spots, fitted.assign(shifts="all"), fitted.assign(energy="both", shifts="all")]
    )
    print(spots.groupby(["energy", "shifts"]).apply(summary).round(2).to_string())
    for energy_mev in PAPER_ENERGIES_MEV:
        print(f"{energy_mev:g} MeV, 10 mm:", cramer_rao(Setup(), energy_mev))


if __name__ == "__main__":
    main()
