from pathlib import Path

import click

from isowatch.errors import InputError
from isowatch_services.cli.options import CONFIG_FILE, NEW_FILE

TEMPLATE = Path(__file__).parents[1] / "isowatch.toml"


@click.command("init")
@click.option(
    "--config",
    "path",
    type=NEW_FILE,
    default=CONFIG_FILE,
    envvar="ISOWATCH_CONFIG",
    show_default=True,
    help="Where to write it.",
)
def command(path: Path) -> None:
    """Write a commented settings file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        path.touch(mode=0o600, exist_ok=False)  # it may come to hold a database's password
    except FileExistsError:
        raise InputError(f"{path} exists already, and is left as it is.") from None
    path.write_bytes(TEMPLATE.read_bytes())
    named = "" if path == CONFIG_FILE else f", each with --config {path}"
    click.echo(f"Wrote {path}. Edit it, then run `isowatch doctor` and `isowatch serve`{named}.")
