"""`isowatch evaluate`: measure a model on data whose truth is known."""

from pathlib import Path

import click

from isowatch_services.cli import diaphragm_commands, evaluate_checks, projection_models
from isowatch_services.cli.commands import compton, pgt
from isowatch_services.cli.model_options import active_model_option, give_report, report_option
from isowatch_services.cli.options import (
    EXISTING_PATH,
    config_option,
    json_option,
)


@click.group("evaluate")
def command() -> None:
    """Measure a model on labelled data."""


@command.command()
@click.argument("scans", type=EXISTING_PATH, required=False)
@active_model_option
@report_option("region")
@click.option(
    "--ct-folder",
    type=EXISTING_PATH,
    help="In place of SCANS, simulate scans of the test subjects in this folder's manifest.csv.",
)
@click.option(
    "--scans-per-ct",
    type=click.IntRange(1, 1000),
    default=20,
    show_default=True,
    help="With --ct-folder.",
)
@config_option
@json_option
def region(
    scans: Path | None,
    model_path: Path | None,
    out: Path,
    ct_folder: Path | None,
    scans_per_ct: int,
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Score region labelling, and write an HTML report.

    SCANS is a folder with a subfolder for each region, or a CSV with the columns path and region.
    Without it, the scans are those that reviewers corrected in the node.
    """

    from isowatch.learning.region_evaluation import Case, evaluate, simulated_cases
    from isowatch.learning.region_report import report_html, report_json, report_lines
    from isowatch_services.cli.labels import chosen_model, labelled_scans, source_of_labels

    if scans and ct_folder:
        raise click.UsageError("Give SCANS or --ct-folder, not both.")
    model = chosen_model("region", model_path, config_path)
    if ct_folder:
        source = f"Scans simulated from the test subjects in {ct_folder}."
        evaluation = evaluate(model, *simulated_cases(ct_folder, model, scans_per_ct))
    else:
        source = source_of_labels("Scans", scans)
        labelled = labelled_scans(scans, config_path)
        evaluation = evaluate(model, map(Case, labelled), len(labelled))
    keys = report_json(evaluation) | {"source": source}
    lines = report_lines(evaluation.figures, source)
    give_report(out, report_html(evaluation, source), keys, lines, as_json)


command.add_command(compton.evaluate, "compton")
command.add_command(pgt.evaluate, "pgt")
command.add_command(evaluate_checks.command)
command.add_command(diaphragm_commands.evaluate)
command.add_command(projection_models.evaluate)
