from pathlib import Path

import click

from isowatch_services.cli.options import config_option, json_option, print_json


@click.command("retention")
@click.option("--days", type=click.IntRange(1, 36500), help="Show it for another period.")
@click.option("--remove", is_flag=True, help="Remove now, and do not wait for the scheduler.")
@config_option
@json_option
def command(days: int | None, remove: bool, config_path: Path | None, as_json: bool) -> None:
    """Show which old pixel data can go, and what keeps the rest."""
    from tqdm import tqdm

    from isowatch_services.core.node import open_existing_node
    from isowatch_services.core.trail import audit
    from isowatch_services.core.upkeep import retention
    from isowatch_services.core.upkeep.logs import quieten_pydicom

    if days and remove:
        raise click.UsageError("--remove goes by retention.pixel_days alone; leave out --days.")
    quieten_pydicom()
    node = open_existing_node(config_path)
    days = days or node.settings.retention.pixel_days
    if days is None:
        raise click.ClickException(
            "retention.pixel_days is not set, so nothing is removed. Try a period with --days."
        )
    removed = freed = 0
    if remove:
        removed, freed = retention.remove_old(
            node, audit.operator(), lambda ids: tqdm(ids, "Removing", unit=" series", delay=2)
        )
    found = retention.survey(node, days)
    if as_json:
        left = {"removable": len(found.removable), "needed": found.needed}
        print_json({"days": days, "removed": removed, "freed_bytes": freed, **left})
        return
    if remove:
        click.echo(f"Removed {removed:,} series, {freed / 2**20:,.0f} MB.")
    click.echo(f"Of the image series older than {days} days, {len(found.removable):,} can go.")
    for need, count in found.needed.most_common():
        click.echo(f"{count:8,} stay for {need}")
