"""What the commands of `isowatch audit` share: their node, and text, JSON and files out."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isowatch_services.cli.options import printable

if TYPE_CHECKING:
    from isowatch_services.core.node import Node

Row = dict[str, Any]

reason_option = click.option("--reason", required=True, help="It goes in the trail.")


def open_node(config_path: Path | None) -> "Node":
    from isowatch_services.core.node import open_existing_node

    return open_existing_node(config_path)


def report(
    name: str,
    rows: Iterable[Row],
    line: Callable[[Row], str],
    *,
    as_json: bool,
    csv_path: Path | None = None,
    columns: Sequence[str] = (),
) -> None:
    """Each form streams, since five years are millions of rows."""
    from isowatch_services.core.spreadsheet import as_csv

    if csv_path:
        write_new(csv_path, as_csv(columns, progress(rows)))
    elif as_json:
        opening, has_begun = f'{{"{name}": [', False
        for row in rows:
            click.echo((", " if has_begun else opening) + json.dumps(row), nl=False)
            has_begun = True
        click.echo("]}" if has_begun else opening + "]}")
    else:
        for row in rows:
            click.echo(printable(line(row)))


def write_new(path: Path, pieces: Iterable[bytes]) -> None:
    """Private, never over another file, and not left half written."""
    if path == Path("-"):
        click.open_file("-", "wb").writelines(pieces)
        return
    if path.exists():
        raise click.ClickException(f"{path} exists. Name a new file.")
    path.touch(0o600, exist_ok=False)
    try:
        with path.open("wb") as file:
            file.writelines(pieces)
    except BaseException:
        path.unlink()
        raise
    click.echo(f"Wrote {path}.", err=True)


def progress(items: Iterable[Any]) -> Any:
    from tqdm import tqdm

    return tqdm(items, disable=None, delay=1, leave=False)


def as_table(columns: Sequence[str], rows: Iterable[Row]) -> str:
    cells = (["" if row[key] is None else str(row[key]) for key in columns] for row in rows)
    lines = [columns, *([printable(cell) for cell in line] for line in cells)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
