from dataclasses import asdict
from pathlib import Path

import click

from isowatch_services.cli.options import FOLDER, config_option, json_option, print_json


@click.command("backup")
@click.argument("folder", type=FOLDER)
@click.option("--keep", type=click.IntRange(1), help="Snapshots to keep.  [default: all]")
@click.option("--verify", is_flag=True, help="Read back the earlier copies, and mend them.")
@config_option
@json_option
def command(
    folder: Path, keep: int | None, verify: bool, config_path: Path | None, as_json: bool
) -> None:
    """Copy the node, running or not, into FOLDER.

    Each run adds a snapshot of the database, models and keys, and the objects that FOLDER lacks.
    The backup holds patient data and is not encrypted.
    """
    from isowatch_services.core.node import open_node
    from isowatch_services.core.settings import load_settings
    from isowatch_services.core.trail import audit
    from isowatch_services.core.upkeep.backup.saving import back_up
    from isowatch_services.core.upkeep.logs import quieten_pydicom

    quieten_pydicom()
    settings = load_settings(config_path)
    if not (settings.data_dir / "objects").is_dir():  # an empty node would pass for a backup
        raise click.ClickException(f"There is no node in {settings.data_dir}.")
    saved = back_up(
        open_node(settings), folder, audit.operator(), config=config_path, keep=keep, verify=verify
    )
    if as_json:
        print_json(asdict(saved))
    else:
        click.echo(
            f"Snapshot {saved.snapshot} in {folder}: {saved.files:,} files, of which"
            f" {saved.copied:,} are new ({saved.copied_bytes / 2**20:,.1f} MB)."
        )
    if lost := saved.missing + saved.damaged:
        raise click.ClickException(
            f"The node's store lacks {len(saved.missing)} files and has {len(saved.damaged)}"
            f" damaged, such as {lost[0]}. The snapshot holds all the rest."
        )
