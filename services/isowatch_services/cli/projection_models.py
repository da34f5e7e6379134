"""`isowatch train projection` and `isowatch evaluate projection`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from isowatch.errors import InputError
from isowatch_services.cli.model_options import (
    Number,
    active_model_option,
    announce_model,
    give_report,
    model_folder_option,
    report_option,
    steps_option,
    training_seed_option,
)
from isowatch_services.cli.options import (
    EXISTING_PATH,
    config_option,
    echo_skipped,
    json_option,
)

if TYPE_CHECKING:
    from isowatch.formats.files import Skipped

OURS = "isowatch"
_PHANTOMS = 40
_angle_option = click.option(
    "--angle", type=Number(0, 360), help="Only frames from this side: 0 is the front."
)


@click.command("projection")
@click.argument("scans", type=EXISTING_PATH, required=False)
@model_folder_option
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
@steps_option("300; 8000 on CTs; 100 epochs for the paper's")
@click.option(
    "--curve-steps",
    type=click.IntRange(1, 1_000_000),
    help="Also train this long on three shares of the CTs, for the report's learning curve.",
)
@training_seed_option
@config_option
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
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Fine-tune the projection classifier, or train one anew.

    SCANS has a folder for each region: head, neck, thorax, abdomen, pelvis, and uncertain for
    phantoms. Without it or --ct-folder, the reviewers' corrections in the node are used. Run the
    same command again to resume it.
    """
    from isowatch.models import open_model, shipped_model_path

    is_ours = architecture == OURS
    for wrong, message in (
        (scans and ct_folder, "Give SCANS or --ct-folder, not both."),
        (
            not ct_folder and (pretrained or curve_steps),
            "--pretrained and --curve-steps need --ct-folder.",
        ),
        (start and pretrained, "Give --from or --pretrained, not both."),
        (is_ours and angle is not None, "--angle is for the paper's networks."),
        (
            not is_ours and (not ct_folder or start or curve_steps),
            "The paper's networks take --ct-folder, and no SCANS, --from or --curve-steps.",
        ),
    ):
        if wrong:
            raise click.UsageError(message)
    if is_ours and pretrained and not Path(pretrained).is_file():
        raise InputError(f"There is no file {pretrained}.")
    skipped: list[Skipped] = []
    if not ct_folder:
        from isowatch_services.cli.labels import labelled_series

        cases = labelled_series(scans, config_path, skipped)
        first = open_model(start or shipped_model_path("projection"), "projection")

        from isowatch.learning import projection_fine_tuning as tuning

        model = tuning.fine_tune(cases, first, out, steps or tuning.STEPS, seed)
    elif is_ours:
        from isowatch.learning.projection_training import STEPS, Recipe, train_from_cts

        trunk = Path(pretrained) if pretrained else None
        recipe = Recipe(
            steps or STEPS, seed, trunk, open_model(start, "projection") if start else None
        )
        model = train_from_cts(ct_folder, out, recipe, curve_steps or 0)
    else:
        from isowatch.learning.projection_baselines import BaselineRecipe, train_baseline

        papers = BaselineRecipe(architecture, pretrained, angle, steps, seed)
        model = train_baseline(ct_folder, out, papers)

    announce_model("projection", model, as_json, skipped)


@click.command("projection")
@click.argument("scans", type=EXISTING_PATH, required=False)
@active_model_option
@report_option("projection")
@click.option(
    "--ct-folder",
    type=EXISTING_PATH,
    help="In place of SCANS, project the test subjects in this folder's manifest.csv.",
)
@click.option(
    "--density",
    type=Number(0.01, 100),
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
    """Score projection classes, and write an HTML report.

    SCANS has a folder for each region: head, neck, thorax, abdomen, pelvis, and uncertain for
    phantoms. Without it or --ct-folder, the series are those that reviewers corrected in the node.
    """
    if (scans and ct_folder) or (angle is not None and not ct_folder):
        raise click.UsageError("Give either SCANS, or --ct-folder with its options.")
    from itertools import chain
    from math import ceil

    from isowatch.learning import projection_cases, projection_evaluation
    from isowatch.learning.projection_report import Report
    from isowatch.models import open_model
    from isowatch.projection.classifier import ProjectionClassifier
    from isowatch.simulate.collection import read_split
    from isowatch_services.cli.labels import chosen_model, labelled_series, source_of_labels

    if model_path and (model := open_model(model_path)).kind == "projection baseline":
        from isowatch.learning.projection_baselines import Baseline

        classify = Baseline.load(model).classify
        angle = model.description["angle_deg"] if angle is None else angle
    else:
        model = chosen_model("projection", model_path, config_path)
        classify = ProjectionClassifier(model).classify
    skipped: list[Skipped] = []
    if not ct_folder:
        source = source_of_labels("Series", scans)
        cases = labelled_series(scans, config_path, skipped)
    else:
        side = "" if angle is None else f", from {angle:g}° only"
        source = f"Projections simulated from the test subjects in {ct_folder}{side}."
        subjects = read_split(ct_folder, "test")
        phantoms = ceil(_PHANTOMS * density) if angle is None else 0
        cases = chain(
            projection_cases.simulated_cases(subjects, density, angle),
            projection_cases.phantom_cases(phantoms, "test"),
        )
    report = Report(model, projection_evaluation.evaluate(classify, cases), source, skipped)
    if not as_json:
        echo_skipped(skipped)
    give_report(out, report.as_html(), report.as_json(), report.lines(), as_json)
