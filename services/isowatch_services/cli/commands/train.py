from pathlib import Path

import click

from isowatch_services.cli import diaphragm_commands, projection_models
from isowatch_services.cli.commands import compton, pgt
from isowatch_services.cli.model_options import (
    announce_model,
    model_folder_option,
    steps_option,
    training_seed_option,
)
from isowatch_services.cli.options import (
    EXISTING_PATH,
    config_option,
    json_option,
)


@click.group("train")
def command() -> None:
    """Train a model, or fine-tune it on your own scans."""


@command.command("region")
@click.argument("scans", type=EXISTING_PATH, required=False)
@model_folder_option
@click.option(
    "--from", "start", type=EXISTING_PATH, help="Start from this model.  [default: shipped]"
)
@click.option("--ct-folder", type=EXISTING_PATH, help="Train from scratch on these CTs instead.")
@steps_option("300; 7000 from scratch")
@training_seed_option
@config_option
@json_option
def region(
    scans: Path | None,
    out: Path,
    start: Path | None,
    ct_folder: Path | None,
    steps: int | None,
    seed: int,
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Fine-tune the region model on labelled scans.

    SCANS is a folder with a folder for each region, or a CSV of labels. Without it, the reviewers'
    corrections in the node are used. Run the same command again to resume it.
    """
    from isowatch.models import open_model, shipped_model_path

    if ct_folder and (scans or start):
        raise click.UsageError("--ct-folder trains from scratch, so it takes no SCANS or --from.")
    if ct_folder:
        from isowatch.learning import region_training

        model = region_training.train_from_cts(
            ct_folder, out, steps=steps or region_training.STEPS, seed=seed
        )
    else:
        from isowatch_services.cli.labels import labelled_scans

        labelled = labelled_scans(scans, config_path)
        starting_model = open_model(start or shipped_model_path("region"), "region")
        from isowatch.learning import region_fine_tuning  # last: TensorFlow takes seconds to load

        model = region_fine_tuning.fine_tune(
            labelled, starting_model, out, steps=steps or region_fine_tuning.STEPS, seed=seed
        )

    announce_model("region", model, as_json)


command.add_command(compton.train, "compton")
command.add_command(pgt.fit, "pgt")
command.add_command(diaphragm_commands.train)
command.add_command(projection_models.train)
