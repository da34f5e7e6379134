"""Options and output that several commands share."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from isowatch.formats.files import Skipped

EXISTING_PATH = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
CONFIG_FILE = Path("isowatch.toml")

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
config_option = click.option(
    "--config",
    "config_path",
    type=EXISTING_FILE,
    envvar="ISOWATCH_CONFIG",
    default=lambda: CONFIG_FILE if CONFIG_FILE.exists() else None,
    help="The node's settings.  [default: ./isowatch.toml]",
)
site_option = click.option(
    "--config",
    "config_path",
    type=EXISTING_FILE,
    help="Use this node's models and settings.  [default: those that ship]",
)


def print_json(report: dict[str, Any]) -> None:
    click.echo(json.dumps(report, allow_nan=False))


def printable(text: str) -> str:
    """Text from a file must not be able to steer the terminal."""
    return "".join(character if character.isprintable() else "?" for character in text)


def echo_skipped(skipped: "Iterable[Skipped]") -> None:
    """One line for each reason: a folder of 500 slices has one cause, not 500."""
    paths = defaultdict(list)
    for item in skipped:
        paths[item.reason].append(item.path)
    for reason, (first, *others) in paths.items():
        more = f" and {len(others)} more" if others else ""
        click.echo(printable(f"Skipped {first}{more}: {reason}"))
