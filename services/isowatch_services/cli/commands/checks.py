from datetime import datetime
from pathlib import Path

import click

from isowatch_services.cli.options import config_option, json_option, print_json, printable


def _filled(_context: click.Context, _parameter: click.Parameter, value: str) -> str:
    if not value.strip():
        raise click.BadParameter("it cannot be empty.")
    return value.strip()


machine_argument = click.argument("machine", callback=_filled)
physicist_option = click.option(
    "--by", "physicist", required=True, callback=_filled, help="The physicist who answers for it."
)
note_option = click.option("--note", default="", help="Such as where the test's report is kept.")


@click.group("checks")
def command() -> None:
    """Commission a machine's chart checks, or run them again."""


@command.command()
@machine_argument
@physicist_option
@note_option
@config_option
def commission(machine: str, physicist: str, note: str, config_path: Path | None) -> None:
    """Record that a machine's checks have been tested.

    `isowatch evaluate checks` is such a test.
    """
    name = _record(config_path, machine, physicist, note, is_commissioned=True)
    click.echo(printable(f"From now on, the results of {name} say that it is commissioned."))


@command.command()
@machine_argument
@physicist_option
@note_option
@config_option
def decommission(machine: str, physicist: str, note: str, config_path: Path | None) -> None:
    """Take a commissioning back, such as after an upgrade."""
    name = _record(config_path, machine, physicist, note, is_commissioned=False)
    click.echo(printable(f"From now on, the results of {name} say that it is not commissioned."))


@command.command()
@config_option
@json_option
def machines(config_path: Path | None, as_json: bool) -> None:
    """List the machines, and whether each is commissioned."""
    from isowatch_services.core.charting.commissioning import commissioned_machines, known_machines
    from isowatch_services.core.node import open_existing_node

    node = open_existing_node(config_path)
    with node.database.read() as db:
        commissioned = commissioned_machines(db, node.settings.clinic)
        entries = {
            name: commissioned.get(key)
            for key, name in known_machines(db, node.settings.clinic).items()
        }
    rows = [
        {
            "machine": name,
            "commissioned": entry is not None,
            "by": entry and entry.physicist,
            "on": entry
            and entry.recorded_at.astimezone(node.settings.time_zone).date().isoformat(),
        }
        for name, entry in entries.items()
    ]
    if as_json:
        print_json({"machines": rows})
        return
    for row in rows:
        state = f"commissioned by {row['by']} on {row['on']}" if row["by"] else "not commissioned"
        click.echo(printable(f"{row['machine']}: {state}"))
    if not rows:
        click.echo("No machine has sent anything, and none is in the config.")


@command.command()
@click.option("--patient", "patient_id", help="This patient's fractions alone.")
@click.option("--since", type=click.DateTime(["%Y-%m-%d"]), help="From this day on.")
@click.option(
    "--analyses", is_flag=True, help="Analyse each series again too, as after an upgrade."
)
@config_option
def again(
    patient_id: str | None, since: datetime | None, analyses: bool, config_path: Path | None
) -> None:
    """Check fractions again under the present config. A changed verdict reopens its review."""
    from isowatch_services.core.charting.rechecking import check_again
    from isowatch_services.core.node import open_existing_node
    from isowatch_services.core.trail import audit

    if not (patient_id or since):
        raise click.UsageError("Say which, with --patient, --since or both.")
    node, day = open_existing_node(config_path), since and since.date()
    count = check_again(node, patient_id, day, audit.operator(), analyses=analyses)
    click.echo(f"The imaging worker will check {count} patient{'s' * (count != 1)} again.")


def _record(
    config_path: Path | None, machine: str, physicist: str, note: str, *, is_commissioned: bool
) -> str:
    from isowatch_services.core.charting.commissioning import record_commissioning
    from isowatch_services.core.node import open_existing_node
    from isowatch_services.core.tables import Commissioning
    from isowatch_services.core.trail import audit

    node = open_existing_node(config_path)
    entry = Commissioning(
        machine=machine, physicist=physicist, note=note, is_commissioned=is_commissioned
    )
    with node.database.write() as db:
        record_commissioning(db, node.settings.clinic, entry, audit.operator())
    return entry.machine
