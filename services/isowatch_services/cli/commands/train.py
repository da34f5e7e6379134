from pathlib import Path

import click

from isowatch_services.cli import diaphragm_commands, projection_models
from isowatch_services.cli.options import (
    EXISTING_PATH,
    FOLDER,
    config_option,
    json_option,
    print_json,
)


@click.group("train")
def command() -> None:
    """Train a model, or fine-tune it on your own scans."""


@command.command("region")
@click.argument("scans", type=EXISTING_PATH, required=False)
@click.option("--out", type=FOLDER, required=True, help="A new folder for the model.")
@click.option(
    "--from", "start", type=EXISTING_PATH, help="Start from this model.  [default: shipped]"
)
@click.option("--ct-folder", type=EXISTING_PATH, help="Train from scratch on these CTs instead.")
@click.option(
    "--steps",
    type=click.IntRange(1, 1_000_000),
    help="Batches to train on.  [default: 300; 7000 from scratch]",
)
@click.option("--seed", type=click.IntRange(0, 2**31), default=0, show_default=True)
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
    _refuse_to_overwrite(out)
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

    if as_json:
        print_json({"path": str(out), "version": model.version, **model.description})
        return
    from isowatch.learning.region_card import describe_checks

    click.echo(f"Wrote model {model.version} to {out}.")
    for line in describe_checks(model.description):
        click.echo(line)
    click.echo(
        "The node keeps its present model until you activate this one: see `isowatch model`."
    )


def _refuse_to_overwrite(out: Path) -> None:
    held = {path.name for path in out.iterdir()} if out.exists() else set()
    if "model.json" in held:  # written last, so the run has finished
        raise click.UsageError(f"{out} already holds a model. Give --out a new folder.")
    if held and not {"checkpoints"} <= held <= {"checkpoints", "model.onnx", "model.weights.h5"}:
        raise click.UsageError(f"{out} is neither empty nor an unfinished training run's folder.")


command.add_command(diaphragm_commands.train)
command.add_command(projection_models.train)
