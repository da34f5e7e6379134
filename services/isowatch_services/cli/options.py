"""Options and output that several commands share."""

import json
from pathlib import Path
from typing import Any

import click

EXISTING_PATH = click.Path(exists=True, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
config_option = click.option(
    "--config",
    "config_path",
    type=EXISTING_FILE,
    envvar="ISOWATCH_CONFIG",
    help="The node's settings.  [default: ./isowatch.toml]",
)


def print_json(report: dict[str, Any]) -> None:
    click.echo(json.dumps(report, allow_nan=False))
