"""`isowatch evaluate checks`: how many injected errors the image checks find."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from isowatch.errors import InputError
from isowatch_services.cli.model_options import give_report, report_option
from isowatch_services.cli.options import (
    EXISTING_PATH,
    config_option,
    json_option,
)

if TYPE_CHECKING:
    from isowatch.checks.injection import Trial
    from isowatch.checks.known_fractions import KnownFraction
    from isowatch.models import StoredModel
    from isowatch.pipeline.fraction_checks import FractionChecks


@click.command("checks")
@click.argument("paths", nargs=-1, type=EXISTING_PATH)
@click.option("--machine", help="Only this machine's fractions.")
@click.option(
    "--fractions",
    "most",
    type=click.IntRange(1, 100_000),
    default=300,
    show_default=True,
    help="The latest this many; with --ct-folder, how many to simulate.",
)
@click.option(
    "--ct-folder",
    type=EXISTING_PATH,
    help="In place of your own, simulate fractions from the CTs in this folder's manifest.csv.",
)
@click.option(
    "--split",
    type=click.Choice(["train", "validation", "test"]),
    default="test",
    show_default=True,
    help="With --ct-folder.",
)
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@report_option("checks")
@config_option
@json_option
def command(
    paths: tuple[Path, ...],
    machine: str | None,
    most: int,
    ct_folder: Path | None,
    split: str,
    seed: int,
    out: Path,
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Count the injected errors that the image checks flag.

    PATHS are DICOM files, folders or zips. Without them, the fractions are the node's. Nothing is
    changed in either. The report gives each rate, the ROC curves and every mistake.
    """
    from tempfile import TemporaryDirectory

    from isowatch.learning.checks_report import ChecksReport
    from isowatch.pipeline.own_fractions import OwnFractions
    from isowatch.simulate.collection import read_split
    from isowatch.simulate.fraction_cases import simulated_fractions
    from isowatch_services.cli.labels import chosen_model

    if ct_folder and (paths or machine):
        raise click.UsageError("--ct-folder goes with neither PATHS nor --machine.")
    model = chosen_model("region", None, config_path)
    left_out: list[str] = []
    if ct_folder:
        subjects = read_split(ct_folder, split)
        source = f"Fractions simulated from the {len(subjects)} {split} CTs in {ct_folder}."
        trials = _trials(simulated_fractions(subjects, most, seed), most, model, seed, left_out)
    else:
        where = ", ".join(map(str, paths)) or "the node"
        source = f"Fractions{f' on {machine}' if machine else ''} from {where}, taken as correct."
        with TemporaryDirectory() as scratch:
            own = OwnFractions(_assembled(paths, Path(scratch), config_path, model), machine, most)
            left_out = own.left_out
            trials = _trials(own, len(own), model, seed, left_out)
    if not trials:
        why = f" The first of {len(left_out)} left out is {left_out[0]}" if left_out else ""
        raise InputError(f"No fraction has a CBCT, a plan with its CT, and an online match.{why}")

    report = ChecksReport(source, model, trials, left_out)
    give_report(out, report.as_html(), report.as_json(), report.lines(), as_json)


def _trials(
    fractions: Iterable["KnownFraction"],
    count: int,
    model: "StoredModel",
    seed: int,
    left_out: list[str],
) -> list["Trial"]:
    from tqdm import tqdm

    from isowatch.checks.injection import run_trials
    from isowatch.region.labeller import RegionLabeller

    labeller, trials = RegionLabeller(model), []
    for fraction in tqdm(fractions, "Injecting errors", count, unit=" fractions", delay=2):
        try:
            for trial in run_trials(fraction, labeller, seed):
                trials.append(trial)  # one by one, so that a failure keeps the earlier ones
        except (InputError, FileNotFoundError) as error:
            left_out.append(f"Some trials of {fraction.name}: {error}")
    return trials


def _assembled(
    paths: tuple[Path, ...], scratch: Path, config_path: Path | None, model: "StoredModel"
) -> list["FractionChecks"]:
    from sqlalchemy import select

    from isowatch.pipeline.own_fractions import fractions_in
    from isowatch_services.core.charting.chart_inputs import load_chart
    from isowatch_services.core.node import open_existing_node
    from isowatch_services.core.site import site_of
    from isowatch_services.core.tables import Chart

    if paths:
        return fractions_in(paths, scratch, site_of(config_path).clinic, model)
    node = open_existing_node(config_path)
    with node.database.read() as db:
        chart_ids = db.scalars(select(Chart.id).order_by(Chart.id)).all()
    charts = (load_chart(node, chart_id) for chart_id in chart_ids)
    return [checks for inputs in charts for _, checks in inputs.chart.checks(inputs.context)]
