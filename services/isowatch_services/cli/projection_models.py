"""`isowatch train projection` and `isowatch evaluate projection`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from isowatch.errors import InputError
from isowatch_services.cli.options import (
    EXISTING_PATH,
    FOLDER,
    NEW_FILE,
    config_option,
    echo_skipped,
    json_option,
    print_json,
    printable,
)

if TYPE_CHECKING:
    from isowatch.formats.files import Skipped
    from isowatch.learning.projection_report import Report

OURS = "isowatch"
_UNFINISHED = {"checkpoints", "model.onnx", "model.weights.npz"}
_PHANTOMS = 40
_angle_option = click.option(
    "--angle", type=click.FloatRange(0, 360), help="Only frames from this side: 0 is the front."
)


@click.command("projection")
@click.argument("scans", type=EXISTING_PATH, required=False)
@click.option("--out", type=FOLDER, required=True, help="A new folder for the model.")
@click.option("--ct-folder", type=EXISTING_PATH, help="In place of SCANS, project these CTs.")
@click.option(
    "--from", "start", type=EXISTING_PATH, help="Start from this model.  [for SCANS: shipped]"
)
@click.option(
    "--architecture",
    type=click.Choice([OURS, "vgg16", "xception", "inception_v3"]),
    default=OURS,
    show_default=True,
    help="The others are the paper's, to compare with. The node cannot run them.",
)
@click.option(
    "--pretrained",
    metavar="FILE",
    help="ImageNet weights: timm's ResNet-18 or VGG-16 as safetensors; for the paper's networks"
    " also a Keras weights file, or `imagenet` to download one.",
)
@_angle_option
@click.option(
    "--steps",
    type=click.IntRange(1, 1_000_000),
    help="Batches to train on.  [default: 300; 8000 on CTs; 100 epochs for the paper's]",
)
@click.option(
    "--curve-steps",
    type=click.IntRange(1, 1_000_000),
    help="Also train this long on three shares of the CTs, for the report's learning curve.",
)
@click.option("--seed", type=click.IntRange(0, 2**31), default=0, show_default=True)
@json_option
def train(
    scans: Path | None,
    out: Path,
    ct_folder: Path | None,
    start: Path | None,
    architecture: str,
    pretrained: str | None,
    angle: float | None,
    steps: int | None,
    curve_steps: int | None,
    seed: int,
    as_json: bool,
) -> None:
    """Fine-tune the projection classifier on labelled series, or train one from CTs.

    SCANS has a folder for each region: head, neck, thorax, abdomen, pelvis, and uncertain for
    phantoms. Run the same command again to resume it.
    """
    from isowatch.models import open_model, shipped_model_path

    is_ours = architecture == OURS
    for wrong, message in (
        (bool(scans) == bool(ct_folder), "Give either SCANS or --ct-folder."),
        (scans and (pretrained or curve_steps), "--pretrained and --curve-steps need --ct-folder."),
        (start and pretrained, "Give --from or --pretrained, not both."),
        (is_ours and angle is not None, "--angle is for the paper's networks."),
        (
            not is_ours and (scans or start or curve_steps),
            "The paper's networks take --ct-folder, and no SCANS, --from or --curve-steps.",
        ),
        (
            out.exists() and {path.name for path in out.iterdir()} - _UNFINISHED,
            f"{out} is neither empty nor an unfinished run's folder. Give --out a new one.",
        ),
    ):
        if wrong:
            raise click.UsageError(message)
    if is_ours and pretrained and not Path(pretrained).is_file():
        raise InputError(f"There is no file {pretrained}.")
    skipped: list[Skipped] = []
    if scans:
        from isowatch.learning import projection_fine_tuning as tuning
        from isowatch.learning.projection_site import site_cases

        first = open_model(start or shipped_model_path("projection"), "projection")
        model = tuning.fine_tune(
            site_cases(scans, skipped), first, out, steps or tuning.STEPS, seed
        )
    elif ct_folder and is_ours:
        from isowatch.learning.projection_training import STEPS, Recipe, train_from_cts

        trunk = Path(pretrained) if pretrained else None
        recipe = Recipe(
            steps or STEPS, seed, trunk, open_model(start, "projection") if start else None
        )
        model = train_from_cts(ct_folder, out, recipe, curve_steps or 0)
    elif ct_folder:
        from isowatch.learning.projection_baselines import BaselineRecipe, train_baseline

        papers = BaselineRecipe(architecture, pretrained, angle, steps, seed)
        model = train_baseline(ct_folder, out, papers)

    if as_json:
        unread = [vars(item) for item in skipped]
        print_json(
            {"path": str(out), "version": model.version, "skipped": unread, **model.description}
        )
        return
    from isowatch.learning.projection_card import describe_check

    echo_skipped(skipped)
    click.echo(f"Wrote model {model.version} to {out}.")
    if is_ours:
        click.echo(describe_check(model.description))
    click.echo(f"Measure it with `isowatch evaluate projection --model {out}`.")


@click.command("projection")
@click.argument("scans", type=EXISTING_PATH, required=False)
@click.option("--model", "model_path", type=EXISTING_PATH, help="[default: the active model]")
@click.option(
    "--out", type=NEW_FILE, default="projection-report.html", show_default=True, help="The report."
)
@click.option(
    "--ct-folder",
    type=EXISTING_PATH,
    help="In place of SCANS, project the test subjects in this folder's manifest.csv.",
)
@click.option(
    "--density",
    type=click.FloatRange(0.01, 100),
    default=1.0,
    show_default=True,
    help="With --ct-folder: scans for each 20 mm along a CT.",
)
@_angle_option
@config_option
@json_option
def evaluate(
    scans: Path | None,
    model_path: Path | None,
    out: Path,
    ct_folder: Path | None,
    density: float,
    angle: float | None,
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Score projection classification by region and angle, and write an HTML report.

    SCANS has a folder for each region: head, neck, thorax, abdomen, pelvis, and uncertain for
    phantoms.
    """
    if bool(scans) == bool(ct_folder) or (scans and angle is not None):
        raise click.UsageError("Give either SCANS, or --ct-folder with its options.")
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page: end the name {out} in .html.")
    from datetime import datetime
    from itertools import chain
    from math import ceil

    from isowatch.learning import projection_cases, projection_evaluation
    from isowatch.learning.projection_report import Report
    from isowatch.learning.projection_site import site_cases
    from isowatch.models import open_model
    from isowatch.projection.classifier import ProjectionClassifier
    from isowatch.simulate.collection import read_collection
    from isowatch_services.cli.labels import chosen_model

    if model_path and (model := open_model(model_path)).kind == "projection baseline":
        from isowatch.learning.projection_baselines import Baseline

        classify = Baseline.load(model).classify
        angle = model.description["angle_deg"] if angle is None else angle
    else:
        model = chosen_model("projection", model_path, config_path)
        classify = ProjectionClassifier(model).classify
    skipped: list[Skipped] = []
    if scans:
        source, cases = f"Series and labels from {scans}.", site_cases(scans, skipped)
    elif ct_folder:
        side = "" if angle is None else f", from {angle:g}° only"
        source = f"Projections simulated from the test subjects in {ct_folder}{side}."
        subjects = [subject for subject in read_collection(ct_folder) if subject.split == "test"]
        phantoms = ceil(_PHANTOMS * density) if angle is None else 0
        cases = chain(
            projection_cases.simulated_cases(subjects, density, angle),
            projection_cases.phantom_cases(phantoms, "test"),
        )
    report = Report(model, projection_evaluation.evaluate(classify, cases), source, skipped)
    out.parent.mkdir(parents=True, exist_ok=True)
    html = report.as_html(datetime.now().astimezone())
    out.write_text(html, encoding="utf-8", errors="backslashreplace")
    if as_json:
        print_json(report.as_json() | {"report": str(out)})
    else:
        _echo_summary(report)
        click.echo(f"The report is {out}.")


def _echo_summary(report: "Report") -> None:
    from isowatch.learning.reports import percent

    figures = report.evaluation.figures
    shares = {"Frames right": figures.frames, "Series right": figures.series}
    shares |= {f"  {region}, recall": metrics.recall for region, metrics in figures.regions.items()}
    click.echo(printable(report.source))
    for name, share in (shares | {"Phantoms called uncertain": figures.phantom_series}).items():
        if share:
            interval = f"95% interval {percent(share.low)} to {percent(share.high)}"
            click.echo(f"{name}: {percent(share.value)} of {share.cases} ({interval})")
        else:
            click.echo(f"{name}: not tested")
    echo_skipped(report.skipped)
    if seen := len(report.seen_in_training):
        click.echo(f"These figures are too good: the model has seen {seen} of these patients.")
