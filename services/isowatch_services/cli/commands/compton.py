"""`isowatch compton`: from a Compton camera's events to a proton range."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isowatch.errors import InputError
from isowatch_services.cli.model_options import (
    Number,
    beam_option,
    echo_lines,
    plan_option,
    print_prompt_gamma,
    seed_option,
    steps_option,
    training_seed_option,
)
from isowatch_services.cli.options import (
    EXISTING_FILE,
    EXISTING_PATH,
    FOLDER,
    NEW_FILE,
    json_option,
)

if TYPE_CHECKING:
    from pandas import DataFrame

    from isowatch.models import StoredModel

events_argument = click.argument("events", type=EXISTING_FILE)
model_option = click.option(
    "--model", "model_path", type=EXISTING_PATH, help="From `compton train`.  [default: shipped]"
)
camera_option = click.option(
    "--camera", "camera_path", type=EXISTING_FILE, help="The camera's settings, in TOML."
)


@click.group("compton", context_settings={"show_default": True})
def command() -> None:
    """From a Compton camera's events to a proton range."""


@command.command()
@events_argument
@click.option("--out", type=NEW_FILE, required=True, help="CSV, gzipped CSV or Parquet.")
@model_option
@camera_option
@json_option
def classify(
    events: Path, out: Path, model_path: Path | None, camera_path: Path | None, as_json: bool
) -> None:
    """Add `class` and `probability` to each row.

    They stay empty for an impossible event.
    """
    from isowatch.compton.measurement import left_out_sentences
    from isowatch.formats.compton_camera import read_camera
    from isowatch.formats.tables import write_table
    from isowatch.pipeline.compton_labels import LabelledTable

    _prepare([out], [events, camera_path])
    model = _open(model_path)
    labelled = LabelledTable(events, model, read_camera(camera_path), keep_others=True)
    write_table(out, labelled.rows())
    if as_json:
        print_prompt_gamma("compton", model, labelled.details())
        return
    click.echo(f"Wrote {labelled.table.events:,} events to {out}.")
    echo_lines([*labelled.share_sentences(), *left_out_sentences(labelled.table.left_out)])


@command.command()
@events_argument
@click.option("--out", type=NEW_FILE, required=True, help="The image: NAME.nii or NAME.nii.gz.")
@click.option("--reference", type=EXISTING_FILE, help="Give the shift from this delivery.")
@model_option
@camera_option
@plan_option
@beam_option
@click.option("--raw", is_flag=True, help="Back-project the events as recorded, uncleaned.")
@click.option("--device", type=click.Choice(["cpu", "cuda"], False), default="cpu")
@json_option
def reconstruct(
    events: Path,
    out: Path,
    reference: Path | None,
    model_path: Path | None,
    camera_path: Path | None,
    plan: Path | None,
    beam: str | None,
    raw: bool,
    device: Any,
    as_json: bool,
) -> None:
    """Clean, back-project and find the range.

    NAME.profile.csv and NAME.png, beside the image, hold the depth profile and a picture.
    """
    name, suffix, _ = out.name.lower().rpartition(".nii")
    if out.name.lower().removeprefix(name + suffix) not in ("", ".gz") or not suffix:
        raise click.UsageError("--out must end in .nii or .nii.gz.")
    if beam and not plan:
        raise click.UsageError("--beam needs --plan.")
    profile, picture = (out.with_name(out.name[: len(name)] + s) for s in (".profile.csv", ".png"))
    _prepare([out, profile, picture], [events, reference, camera_path, plan])

    from pandas import DataFrame

    from isowatch.formats.compton_camera import read_camera
    from isowatch.formats.compton_image import write_nifti
    from isowatch.formats.tables import write_table
    from isowatch.pipeline.compton_delivery import analyse_delivery

    model, camera = _open(model_path), read_camera(camera_path)
    result = analyse_delivery(
        events, model, camera, reference=reference, plan=plan, beam=beam, raw=raw, device=device
    )
    write_nifti(out, result.image)
    write_table(profile, DataFrame(result.profile()).round(5))
    picture.write_bytes(result.picture())
    if as_json:
        files = {"image": str(out), "profile": str(profile), "picture": str(picture)}
        print_prompt_gamma("compton", model, result.details() | {"files": files}, result)
        return
    echo_lines([*result.summary(), f"Wrote {out}, {profile.name} and {picture.name}."])


@command.command()
@events_argument
@click.option("--out", type=FOLDER, required=True, help="A folder for the model.")
@camera_option
@steps_option("one for each 25 events")
@click.option("--cross-validate", is_flag=True, help="Measure on all five fifths, not on one.")
@click.option("--from-scratch", is_flag=True, help="Simulate and train all networks anew first.")
@training_seed_option
@json_option
def train(
    events: Path,
    out: Path,
    camera_path: Path | None,
    steps: int | None,
    cross_validate: bool,
    from_scratch: bool,
    seed: int,
    as_json: bool,
) -> None:
    """Fit the Compton classifier to labelled events."""
    from isowatch.formats.compton_camera import read_camera
    from isowatch.formats.compton_events import read_labelled_events

    if out.exists() and any(out.iterdir()) and not (out / "checkpoints").is_dir():
        try:
            _open(out)
        except InputError as error:
            raise InputError(f"{out} is neither empty nor a Compton model.") from error
    camera = read_camera(camera_path)
    hits, labels = read_labelled_events(events, camera.crystals)

    from isowatch.learning import compton_training as training  # last: TensorFlow loads slowly

    simulated = training.simulated_examples(training.DELIVERIES, seed) if from_scratch else []
    start = training.train_on_simulation(simulated, out, seed=seed) if simulated else _open(None)
    options: dict[str, Any] = {"steps": steps, "seed": seed, "cross_validate": cross_validate}
    model = training.fit_to_camera(hits, labels, camera, start, out, rehearsed=simulated, **options)
    held_out = model.description["held_out"]
    if as_json:
        print_prompt_gamma(
            "compton", model, {"events": len(hits), "held_out": held_out, "path": str(out)}
        )
        return
    click.echo(f"Wrote model {model.version} to {out}. On events that were held out:")
    _echo_accuracy(held_out, with_matrix=False)


@command.command()
@events_argument
@model_option
@camera_option
@json_option
def evaluate(
    events: Path, model_path: Path | None, camera_path: Path | None, as_json: bool
) -> None:
    """Score the Compton classifier on labelled events.

    It prints the accuracy, the confusion matrix and the usable fraction.
    """
    from isowatch.formats.compton_camera import read_camera
    from isowatch.pipeline.compton_labels import LabelledTable

    model = _open(model_path)
    labelled = LabelledTable(events, model, read_camera(camera_path), with_truth=True)
    if as_json:
        print_prompt_gamma("compton", model, labelled.details() | labelled.accuracy())
    else:
        _echo_accuracy(labelled.accuracy())


@command.command()
@events_argument
@click.option("--settings", type=EXISTING_FILE, required=True, help="The network's, in TOML.")
@camera_option
@training_seed_option
@json_option
def baseline(
    events: Path, settings: Path, camera_path: Path | None, seed: int, as_json: bool
) -> None:
    """Train and measure the paper's network.

    It learns from four fifths of the triples, and is measured on the rest.
    """
    from isowatch.formats.compton_camera import read_camera
    from isowatch.formats.compton_events import read_labelled_events
    from isowatch.formats.toml_files import read_toml, validated
    from isowatch.learning.compton_paper import PaperSettings, held_out_report

    chosen = validated(PaperSettings, read_toml(settings), settings.name)
    hits, labels = read_labelled_events(events, read_camera(camera_path).crystals)
    report = held_out_report(hits, labels, chosen, seed)
    if as_json:
        print_prompt_gamma("compton", None, report)
    else:
        _echo_accuracy(report)


@command.command()
@click.option("--out", type=NEW_FILE, required=True, help="CSV, gzipped CSV or Parquet.")
@click.option("--protons", type=Number(1e5, 2e11), default=1e9)
@click.option("--dose-rate", type=Number(0.01, 1000), default=20, help="In kMU/min.")
@click.option("--energy", type=Number(70, 250), default=150, help="The beam's, in MeV.")
@click.option("--material", type=click.Choice(["hdpe", "water"], False), default="hdpe")
@click.option("--shift", type=Number(-30, 30), default=0, help="Of the range, in mm.")
@click.option("--point-deposits", is_flag=True, help="Do not follow the recoil electrons.")
@camera_option
@seed_option
@json_option
def simulate(
    out: Path,
    protons: float,
    dose_rate: float,
    energy: float,
    material: str,
    shift: float,
    point_deposits: bool,
    camera_path: Path | None,
    seed: int,
    as_json: bool,
) -> None:
    """A Compton camera's labelled events from one pencil beam."""
    import numpy as np
    from tqdm import tqdm

    from isowatch.formats.compton_camera import read_camera
    from isowatch.formats.compton_events import event_rows
    from isowatch.formats.tables import write_table
    from isowatch.simulate.compton import Target, batch_count, simulate_delivery

    _prepare([out], [camera_path])
    camera, target = read_camera(camera_path), Target(energy, material, shift)
    rng, sizes = np.random.default_rng(seed), []

    def rows() -> Iterator["DataFrame"]:
        batches = simulate_delivery(camera, target, protons, dose_rate, rng, not point_deposits)
        for batch in tqdm(batches, "Simulating", batch_count(protons), delay=2, leave=False):
            sizes.append(len(batch.hits))
            yield event_rows(batch.hits, batch.labels)

    write_table(out, rows())
    if as_json:
        print_prompt_gamma(
            "compton", None, {"events": sum(sizes), "true_range_mm": target.range_mm}
        )
    else:
        click.echo(f"Wrote {sum(sizes):,} events to {out}. The range is {target.range_mm:.1f} mm.")


def _open(path: Path | None) -> "StoredModel":
    from isowatch.models import open_model, shipped_model_path

    return open_model(path or shipped_model_path("compton"), "compton")


def _prepare(outputs: list[Path], inputs: list[Path | None]) -> None:
    for output in outputs:
        if output.exists() and any(given and given.samefile(output) for given in inputs):
            raise click.UsageError(f"{output} is an input too. Choose another --out.")
        output.parent.mkdir(parents=True, exist_ok=True)


def _echo_accuracy(report: dict[str, dict[str, Any]], *, with_matrix: bool = True) -> None:
    from isowatch.compton.quality import accuracy_lines

    click.echo("\n".join(accuracy_lines(report, with_matrix=with_matrix)))
