"""`isowatch evaluate`: measure a model on data whose truth is known."""

from pathlib import Path

import click

from isowatch.errors import InputError
from isowatch_services.cli import diaphragm_commands, evaluate_checks, projection_models
from isowatch_services.cli.commands import compton
from isowatch_services.cli.options import (
    EXISTING_PATH,
    NEW_FILE,
    config_option,
    json_option,
    print_json,
)


@click.group("evaluate")
def command() -> None:
    """Measure a model on labelled data."""


@command.command()
@click.argument("scans", type=EXISTING_PATH, required=False)
@click.option("--model", "model_path", type=EXISTING_PATH, help="[default: the active model]")
@click.option(
    "--out", type=NEW_FILE, default="region-report.html", show_default=True, help="The report."
)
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
    from datetime import datetime

    from isowatch.learning.region_evaluation import Case, evaluate, simulated_cases
    from isowatch.learning.region_report import describe, report_html, report_json
    from isowatch_services.cli.labels import chosen_model, labelled_scans

    if scans and ct_folder:
        raise click.UsageError("Give SCANS or --ct-folder, not both.")
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page: end the name {out} in .html.")
    out.parent.mkdir(parents=True, exist_ok=True)
    model = chosen_model("region", model_path, config_path)
    if ct_folder:
        source = f"Scans simulated from the test subjects in {ct_folder}."
        evaluation = evaluate(model, *simulated_cases(ct_folder, model, scans_per_ct))
    else:
        source = f"Scans and labels from {scans}." if scans else _CORRECTIONS_SOURCE
        labelled = labelled_scans(scans, config_path)
        evaluation = evaluate(model, map(Case, labelled), len(labelled))
    html = report_html(evaluation, source, datetime.now().astimezone())
    out.write_text(html, encoding="utf-8", errors="backslashreplace")

    figures = evaluation.figures
    if as_json:
        print_json(report_json(evaluation) | {"source": source, "report": str(out)})
        return
    click.echo(f"{source}\nRight: {describe(figures.accuracy)}")
    click.echo(", ".join(f"{count} {answer}" for answer, count in figures.answers.items()))
    recalls = {name: metrics.recall for name, metrics in figures.regions.items()}
    for name, estimate in (recalls | figures.groups).items():
        click.echo(f"  {name}: {describe(estimate) if estimate else 'not tested'}")
    if seen := len(figures.patients_seen_in_training):
        click.echo(f"These figures are too good: the model has seen {seen} of these patients.")
    click.echo(f"The report is {out}.")


_CORRECTIONS_SOURCE = (
    "Scans that reviewers corrected in the node. They were chosen for being hard, so the figures"
    " are lower than those of a usual day."
)


command.add_command(compton.evaluate, "compton")
command.add_command(evaluate_checks.command)
command.add_command(diaphragm_commands.evaluate)
command.add_command(projection_models.evaluate)
