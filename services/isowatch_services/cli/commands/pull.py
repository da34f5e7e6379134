from datetime import datetime
from pathlib import Path

import click

from isowatch_services.cli.options import config_option, json_option, print_json, printable

_DATE = click.DateTime(["%Y-%m-%d", "%Y%m%d"])


@click.command("pull")
@click.option("--date", "first", type=_DATE, metavar="DAY", help="As 2027-01-04.  [default: today]")
@click.option("--until", "last", type=_DATE, metavar="DAY", help="The last of several days.")
@click.option("--source", "source_name", metavar="NAME", help="[default: every source]")
@click.option("--patient", "patient_id", metavar="ID", help="This patient alone.")
@config_option
@json_option
def command(
    first: datetime | None,
    last: datetime | None,
    source_name: str | None,
    patient_id: str | None,
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Fetch a day's treatments from a query/retrieve source.

    What was treated or imaged on the day comes, with the plans, structures and CTs that it refers
    to. Nothing is fetched twice. If the node is not running, it analyses them when it starts.
    """
    from isowatch_services.cli.pulling import chosen_sources, pull_from
    from isowatch_services.core.node import open_node
    from isowatch_services.core.settings import load_settings
    from isowatch_services.core.upkeep.logs import quieten_pydicom
    from isowatch_services.exchange.pull.queries import Days

    quieten_pydicom()
    settings = load_settings(config_path)
    first = first or datetime.now(settings.time_zone)
    days = Days(first.date(), (last or first).date())
    if not (days.first.year > 1900 and days.last.year < 3000):
        raise click.UsageError("Give the year in full, as in 2027-01-04.")
    if days.last < days.first:
        raise click.UsageError(f"--until is before --date, {days.first}.")
    sources = chosen_sources(settings, source_name)
    node = open_node(settings)
    reports = [pull_from(node, source, days, patient_id) for source in sources]
    if as_json:
        totals = {key: sum(report[key] for report in reports) for key in ("fetched", "known")}
        print_json({"date": f"{days.first}", "until": f"{days.last}", **totals, "sources": reports})
    else:
        for report in reports:
            line = "{source}: {fetched} objects fetched, {known} here already; {studies} studies."
            click.echo(line.format(**report))
            for item in report["faults"] + report["absent"]:
                click.echo(printable("  Patient {patient_id}: {reason}".format(**item)))
    errors = [report["error"] for report in reports if report["error"]]
    if any(report["faults"] for report in reports):
        errors.append("Not everything arrived. Another pull fetches only what is missing.")
    if errors:
        raise click.ClickException(" ".join(errors))
