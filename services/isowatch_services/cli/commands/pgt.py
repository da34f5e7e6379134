"""`isowatch pgt`: range shifts by prompt gamma timing."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isowatch.errors import InputError
from isowatch_services.cli.model_options import (
    Number,
    beam_option,
    echo_lines,
    empty_folder_option,
    plan_option,
    print_prompt_gamma,
    seed_option,
)
from isowatch_services.cli.options import (
    EXISTING_FILE,
    FOLDER,
    NEW_FILE,
    json_option,
    print_json,
    printable,
)

if TYPE_CHECKING:
    from isowatch.pipeline.pgt_field import Missing

METHODS = ("spectrum", "forward", "lasso", "mean", "std")
MAX_SIMULATED_EVENTS = 20_000_000  # in the energy window
_QUALITY = (
    "{energy_mev:g} MeV, {spots} spots: RMSE {rmse_mm:.2f} mm, bias {bias_mm:+.2f} mm, stated"
    " uncertainty {uncertainty_mm:.2f} mm; the 95% interval holds in {interval_holds:.0%}"
)

events_argument = click.argument("events", type=EXISTING_FILE)
spots_argument = click.argument("spots", type=EXISTING_FILE)
model_option = click.option("--model", type=EXISTING_FILE, required=True, help="From `pgt fit`.")


@click.group("pgt", context_settings={"show_default": True})
def command() -> None:
    """Range shifts by prompt gamma timing."""


@command.command()
@events_argument
@spots_argument
@click.option("--out", type=NEW_FILE, required=True, help="The model, a JSON file.")
@click.option("--name", help="The model's name.  [default: that of its file]")
@click.option(
    "--method",
    type=click.Choice(METHODS, False),
    default="spectrum",
    help="The whole spectrum's likelihood, or one of the paper's regressions.",
)
@click.option("--features", type=click.IntRange(1, 20), default=4, help="For forward and lasso.")
@click.option("--across-energies", is_flag=True, help="One regression for all energies.")
@click.option("--rf-mhz", type=float, default=106.3, help="The accelerator's frequency.")
@click.option("--window", type=(float, float), default=(3, 5), metavar="LOW HIGH", help="In MeV.")
@click.option("--beam-off", type=EXISTING_FILE, help="Events that show the time non-linearity.")
@click.option(
    "--settling-spots",
    type=click.IntRange(0),
    help="Leave out each delivery's first spots.  [default: 30 for a regression, else 0]",
)
@json_option
def fit(
    events: Path,
    spots: Path,
    out: Path,
    name: str | None,
    method: Any,
    features: int,
    across_energies: bool,
    rf_mhz: float,
    window: tuple[float, float],
    beam_off: Path | None,
    settling_spots: int | None,
    as_json: bool,
) -> None:
    """Calibrate timing on spots of known range shift."""
    from dataclasses import replace

    from tqdm import tqdm

    from isowatch.formats.pgt_model import write_model
    from isowatch.formats.pgt_tables import Tables, read_beam_off
    from isowatch.models import open_model
    from isowatch.pgt.linearity import measure_ripples
    from isowatch.pgt.model import fit_model, fit_quality, ripple_warning
    from isowatch.pgt.spectra import Acquisition
    from isowatch.pipeline.pgt_field import read_spectra

    if out.exists() and out.stat().st_size:
        try:
            open_model(out, "pgt")
        except InputError as error:
            raise InputError(f"{out} exists and is no pgt model. Choose another --out.") from error
    acquisition = Acquisition(rf_mhz, window)
    flat = read_beam_off(beam_off) if beam_off else {}
    ripples = {key: measure_ripples(times, acquisition.period_ns) for key, times in flat.items()}
    acquisition = replace(acquisition, ripples=ripples)
    spectra, missing = read_spectra(Tables(events, spots), acquisition, with_shifts=True)
    _warn_of(missing)
    with tqdm(total=len(list(spectra.spots.by_energy())), unit="energy", disable=None) as bar:
        model, used = fit_model(
            spectra,
            acquisition,
            method,
            feature_count=features,
            across_energies=across_energies,
            settling_spots=settling_spots,
            on_energy_done=bar.update,
        )
    write_model(out, model, name or out.stem)
    quality = fit_quality(model, spectra[used])
    notes = [*filter(None, [ripple_warning(spectra[used], acquisition)])]
    if as_json:
        keys = {"method": method, "energies": quality, "missing": missing, "spots": []}
        print_prompt_gamma("pgt", open_model(out), keys | {"notes": notes})
        return
    click.echo(f"Fitted on {used.sum()} of {len(used)} spots; wrote {out}. On those spots:")
    echo_lines([*(_QUALITY.format(**row) for row in quality), *notes])


@command.command()
@events_argument
@spots_argument
@model_option
@json_option
def evaluate(events: Path, spots: Path, model: Path, as_json: bool) -> None:
    """Score a timing model on spots of known range shift.

    Give other deliveries than those that it was fitted on.
    """
    from isowatch.formats.pgt_model import read_model
    from isowatch.formats.pgt_tables import Tables
    from isowatch.models import open_model
    from isowatch.pgt.model import fit_quality
    from isowatch.pipeline.pgt_field import read_spectra

    stored = open_model(model, "pgt")
    timing = read_model(stored)
    spectra, missing = read_spectra(Tables(events, spots), timing.acquisition, with_shifts=True)
    _warn_of(missing)
    quality = fit_quality(timing, spectra)
    if not quality:
        raise InputError("No spot has both a range_shift_mm and a number. Try `pgt predict`.")
    unscored = len(spectra.spots) - sum(int(row["spots"]) for row in quality)
    if as_json:
        keys = {"energies": quality, "unscored": unscored, "missing": missing, "spots": []}
        print_prompt_gamma("pgt", stored, keys)
        return
    echo_lines(_QUALITY.format(**row) for row in quality)
    click.echo(f"Spots without a number or a known shift: {unscored} of {len(spectra.spots)}.")


@command.command()
@events_argument
@spots_argument
@model_option
@click.option("--reference", metavar="FIELD", help="Subtract this delivery's shifts.")
@click.option(
    "--reference-tables",
    type=(EXISTING_FILE, EXISTING_FILE),
    metavar="EVENTS SPOTS",
    help="Where the reference is, if not in the same tables.",
)
@plan_option
@beam_option
@click.option("--accumulate", is_flag=True, help="Add up repeated layers.")
@click.option(
    "--false-alarms",
    type=Number(0.001, 0.5),
    default=0.04,
    help="The share of unchanged fields that may show a deviating area.",
)
@click.option("--out", type=FOLDER, help="Gets range_shifts.csv and each field's map.")
@json_option
def predict(
    events: Path,
    spots: Path,
    model: Path,
    reference: str | None,
    reference_tables: tuple[Path, Path] | None,
    plan: Path | None,
    beam: str | None,
    accumulate: bool,
    false_alarms: float,
    out: Path | None,
    as_json: bool,
) -> None:
    """A range shift for each spot, and the areas that deviate."""
    import pandas as pd
    from tqdm import tqdm

    from isowatch.formats.pgt_tables import Tables
    from isowatch.formats.tables import write_table
    from isowatch.models import open_model
    from isowatch.pipeline.pgt_field import analyse_timing

    if beam and not plan:
        raise click.UsageError("--beam needs --plan.")
    inputs = [events, spots, model, *(reference_tables or ())]
    if out and (out / "range_shifts.csv").resolve() in {path.resolve() for path in inputs}:
        raise InputError("range_shifts.csv in --out is one of the inputs. Choose another folder.")
    stored = open_model(model, "pgt")
    result = analyse_timing(
        Tables(events, spots),
        stored,
        reference=Tables(*reference_tables) if reference_tables else None,
        reference_field=reference,
        plan=plan,
        beam=beam,
        accumulate=accumulate,
        false_alarm_rate=false_alarms,
        progress=lambda fields: tqdm(fields, unit="field", disable=None, delay=1),
    )
    details = result.details()
    table = pd.DataFrame(details["spots"])
    if out:
        out.mkdir(parents=True, exist_ok=True)
        write_table(out / "range_shifts.csv", table)
        for index, field in enumerate(result.fields):
            plain_name = re.sub(r"[^\w.-]+", "_", field.name)[:50]
            (out / f"map_{index + 1}_{plain_name}.png").write_bytes(result.picture(index))
    if as_json:
        print_prompt_gamma("pgt", stored, details, result)
        return
    if not out:
        shown = table[["field", "spot", "events", "range_shift_mm", "uncertainty_mm", "reason"]]
        echo_lines(shown.fillna({"reason": ""}).to_string(index=False, na_rep="-").split("\n"))
    for field in result.fields:
        echo_lines([f"{field.name}:", *(f"  {sentence}" for sentence in field.summary())])
    echo_lines([f"Status: {result.status}. {result.reason or ''}".strip()])


@command.command()
@empty_folder_option
@click.option(
    "--energy", "energies", type=float, multiple=True, help="In MeV.  [default: 162, 227]"
)
@click.option("--shift", "shifts", type=float, multiple=True, default=(0, 5, 10, 20), help="In mm.")
@click.option("--spots", type=click.IntRange(1, 2000), default=100, help="In a static field.")
@click.option("--events", type=click.IntRange(1, 10**6), default=5000, help="In a static spot.")
@click.option("--layers", type=click.IntRange(1, 16), default=1, help="Repeat the scanned layer.")
@click.option("--detectors", type=click.IntRange(1, 16), default=1, help="In a ring.")
@click.option("--raw", is_flag=True, help="Charges with gain drift, and non-linear times.")
@click.option(
    "--format", "suffix", type=click.Choice(["parquet", "csv", "csv.gz"]), default="parquet"
)
@plan_option
@beam_option
@seed_option
@json_option
def simulate(
    out: Path,
    energies: tuple[float, ...],
    shifts: tuple[float, ...],
    spots: int,
    events: int,
    layers: int,
    detectors: int,
    raw: bool,
    suffix: str,
    plan: Path | None,
    beam: str | None,
    seed: int,
    as_json: bool,
) -> None:
    """Timing events of the paper's experiment.

    There are static fields to calibrate on, and scanned ones. With --plan, the scanned fields
    follow that beam, and the static ones span its energies.
    """
    import numpy as np
    from tqdm import tqdm

    from isowatch.formats.ion_plan import read_ion_plan
    from isowatch.formats.tables import write_table
    from isowatch.pipeline.pgt_field import plan_spots
    from isowatch.simulate import pgt
    from isowatch.simulate.folders import refuse_occupied
    from isowatch.simulate.pgt_events import beam_off_events, write_deliveries

    if beam and not plan:
        raise click.UsageError("--beam needs --plan.")
    refuse_occupied(out)
    setup, rng, shifts = pgt.Setup(), np.random.default_rng(seed), tuple(dict.fromkeys(shifts))
    if plan:
        ion_beam = read_ion_plan(plan).beam(beam)
        planned, weight = plan_spots(ion_beam), ion_beam.weight
        ends_mev = np.floor(ion_beam.energy_mev.min()), np.ceil(ion_beam.energy_mev.max())
        energies = energies or tuple(np.linspace(*ends_mev, 5).round().tolist())
        scanned = [
            pgt.planned_field(setup, f"cavity_{mm:g}mm", planned, weight, mm) for mm in shifts
        ]
    energies = tuple(dict.fromkeys(energies or pgt.PAPER_ENERGIES_MEV))
    if not plan:
        scanned = [
            pgt.scanned_field(setup, f"{mev:g}MeV_{mm:g}mm", mev, mm, layers=layers)
            for mev in energies
            for mm in shifts
        ]
    sets = {"static": pgt.calibration_fields(energies, shifts, spots, events), "scanned": scanned}
    total = detectors * sum(field.events.sum() for fields in sets.values() for field in fields)
    if total > MAX_SIMULATED_EVENTS:
        raise InputError(f"That makes {total:,.0f} events; the limit is {MAX_SIMULATED_EVENTS:,}.")
    out.mkdir(parents=True, exist_ok=True)
    for stem, fields in sets.items():
        shown = tqdm(fields, stem, unit="field", disable=None)
        write_deliveries(out / stem, setup, shown, rng, detectors=detectors, raw=raw, suffix=suffix)
    if raw:
        write_table(out / f"beam_off.{suffix}", beam_off_events(setup, rng, detectors))
    files = [str(path) for path in sorted(out.iterdir())]
    if as_json:
        print_json({"out": str(out), "files": files})
    else:
        echo_lines(files)


@command.command()
@click.option("--repeats", type=click.IntRange(1, 100), default=5, help="Experiments to average.")
@click.option("--plot", type=NEW_FILE, help="A PNG of R² and RMSE against the features' number.")
@seed_option
@json_option
def paper(repeats: int, plot: Path | None, seed: int, as_json: bool) -> None:
    """The paper's results table, beside ours on simulated data."""
    from tqdm import trange

    from isowatch.pictures.pgt_study import save_study
    from isowatch.simulate.pgt_paper import results_table, run_study

    if plot and (plot.suffix.lower() != ".png" or not plot.parent.is_dir()):
        raise click.UsageError("--plot takes a .png file in a folder that exists.")
    study = run_study(trange(seed, seed + repeats, unit="experiment", disable=None))
    if plot:
        save_study(plot, study)
    table = results_table(study)
    if as_json:
        scores = study.scores.reset_index().to_dict("records")
        print_json(vars(study) | {"scores": scores, "table": table.to_dict("index")})
        return
    click.echo(f"RMSE in mm (R²) at 5,000 events a spot; simulated, mean of {repeats} experiments")
    click.echo(table.to_string())
    click.echo("The bound is for unbiased estimates. Regressions lean towards the mean shift.")
    click.echo("\nMost often among the first four features:")
    for model, names in study.first_features.items():
        click.echo(f"  {model}: {', '.join(names)}")


def _warn_of(missing: "Missing") -> None:
    from isowatch.pipeline.pgt_field import missing_sentences

    for field, lacks in missing.items():
        click.echo(printable(f"Field {field}: {' '.join(missing_sentences(lacks))}"), err=True)
