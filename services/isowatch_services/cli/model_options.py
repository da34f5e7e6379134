"""Options and output shared by the commands that simulate, train and evaluate."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isowatch import __version__
from isowatch.errors import InputError
from isowatch_services.cli.options import (
    EXISTING_FILE,
    EXISTING_PATH,
    FOLDER,
    NEW_FILE,
    echo_skipped,
    print_json,
    printable,
)

if TYPE_CHECKING:
    from isowatch.formats.files import Skipped
    from isowatch.models import StoredModel
    from isowatch.pipeline.range_result import RangeResult

Decorator = Callable[[Any], Any]

POSITIONS = click.Choice(["HFS", "FFS", "HFP", "FFP"], case_sensitive=False)
_UNFINISHED_RUN = {"checkpoints", "model.onnx", "model.weights.h5", "model.weights.npz"}


class Number(click.FloatRange):
    """A FloatRange lets NaN through."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        if math.isnan(number):
            self.fail(f"{value} is not a number.", param, ctx)
        return number


PLACE_MM = Number(-100_000, 100_000)


def _free_for_a_model(_context: object, _option: object, out: Path) -> Path:
    held = {path.name for path in out.iterdir()} if out.exists() else set()
    if "model.json" in held:
        raise click.UsageError(f"{out} already holds a model. Give --out a new one.")
    if held and not {"checkpoints"} <= held <= _UNFINISHED_RUN:
        raise click.UsageError(f"{out} is neither empty nor an unfinished training run's folder.")
    return out


def _ready_for_a_report(_context: object, _option: object, out: Path) -> Path:
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page: end the name {out} in .html.")
    out.parent.mkdir(parents=True, exist_ok=True)
    return out


def _seed_option(most: int) -> Decorator:
    return click.option("--seed", type=click.IntRange(0, most), default=0, show_default=True)


seed_option, training_seed_option = _seed_option(2**32), _seed_option(2**31)
empty_folder_option = click.option(
    "--out", type=FOLDER, required=True, help="A new or empty folder."
)
model_folder_option = click.option(
    "--out",
    type=FOLDER,
    required=True,
    callback=_free_for_a_model,
    help="A new folder for the model.",
)
active_model_option = click.option(
    "--model", "model_path", type=EXISTING_PATH, help="[default: the active model]"
)
isocentre_option = click.option(
    "--isocentre", type=PLACE_MM, nargs=3, metavar="X Y Z", help="In the CT's frame, in mm."
)
plan_option = click.option("--plan", type=EXISTING_FILE, help="An RT Ion Plan.")
beam_option = click.option("--beam", help="The plan's beam, by number or name.")


def steps_option(default: str) -> Decorator:
    words = f"Batches to train on.  [default: {default}]"
    return click.option("--steps", type=click.IntRange(1, 1_000_000), help=words)


def report_option(kind: str) -> Decorator:
    return click.option(
        "--out",
        type=NEW_FILE,
        default=f"{kind}-report.html",
        show_default=True,
        callback=_ready_for_a_report,
        help="The report.",
    )


def echo_lines(lines: Iterable[str]) -> None:
    for line in lines:
        click.echo(printable(line))


def give_report(
    out: Path, html: str, keys: dict[str, Any], lines: Iterable[str], as_json: bool
) -> None:
    out.write_text(html, encoding="utf-8", errors="backslashreplace")
    if as_json:
        print_json(keys | {"report": str(out)})
    else:
        echo_lines([*lines, f"The report is {out}."])


def announce_model(
    kind: str, model: "StoredModel", as_json: bool, skipped: "Sequence[Skipped] | None" = None
) -> None:
    from isowatch.learning.cards import check_sentences

    if as_json:
        unread = {} if skipped is None else {"skipped": [vars(item) for item in skipped]}
        print_json({"path": str(model.path), "version": model.version} | unread | model.description)
        return
    echo_skipped(skipped or ())
    echo_lines(
        [
            f"Wrote model {model.version} to {model.path}.",
            *check_sentences(model.description),
            f"Measure it with `isowatch evaluate {kind} --model {model.path}`.",
            "The node keeps its present model until you activate this one: see `isowatch model`.",
        ]
    )


def print_prompt_gamma(
    kind: str,
    model: "StoredModel | None",
    keys: dict[str, Any],
    result: "RangeResult | None" = None,
) -> None:
    """In the form of `analyze --json`."""
    head = {
        "kind": kind,
        "patient_id": (result.plan.patient_id or None) if result and result.plan else None,
        "series_uid": None,
        "status": result.status if result else "ok",
        "reason": result.reason if result else None,
    }
    used = model and {"name": model.name, "version": model.version}
    print_json({"results": [head | keys | {"model": used, "version": __version__}]})
