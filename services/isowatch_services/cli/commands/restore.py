from dataclasses import asdict
from pathlib import Path

import click

from isowatch_services.cli.options import FOLDER, config_option, json_option, print_json


@click.command("restore")
@click.argument("folder", type=FOLDER)
@click.option("--snapshot", metavar="NAME", help="[default: the newest]")
@click.option("--check", is_flag=True, help="Verify the backup, and restore nothing.")
@click.option("--partly", is_flag=True, help="Go on although objects are missing or damaged.")
@config_option
@json_option
def command(
    folder: Path,
    snapshot: str | None,
    check: bool,
    partly: bool,
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Bring back the node that was backed up into FOLDER.

    The settings say where it goes: a data_dir, and a database of either kind, that hold no node.
    """
    from isowatch_services.core.node import keep_files_private
    from isowatch_services.core.settings import load_settings
    from isowatch_services.core.trail import audit
    from isowatch_services.core.upkeep.backup import restoring

    keep_files_private()
    if check:
        found, done = restoring.check(folder, snapshot), "verified"
    else:
        settings = load_settings(config_path)
        found = restoring.restore(settings, folder, audit.operator(), snapshot, partly=partly)
        done = f"restored into {settings.data_dir}"
    if as_json:
        print_json(asdict(found))
    else:
        click.echo(f"Snapshot {found.snapshot}: {found.files - len(found.lost):,} files {done}.")
    faults = [f"{len(found.lost)} files are missing or damaged."] if found.lost else []
    if found.trail_faults:
        faults += ["The trail:", *found.trail_faults, "Record why with `isowatch audit explain`."]
    if faults:
        raise click.ClickException(" ".join(faults))
