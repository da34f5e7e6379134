import json
from datetime import datetime
from pathlib import Path

import click

from isowatch_services.cli.options import config_option, json_option, print_json, printable


@click.command("audit")
@click.option("--since", type=click.DateTime(["%Y-%m-%d"]), help="From this day on.")
@click.option("--actor", help="Only this user's.")
@config_option
@json_option
def command(
    since: datetime | None, actor: str | None, config_path: Path | None, as_json: bool
) -> None:
    """Show who did what, oldest first."""
    from sqlalchemy import select

    from isowatch_services.core.node import open_existing_node
    from isowatch_services.core.tables import AuditEvent

    node = open_existing_node(config_path)
    zone = node.settings.time_zone
    query = select(AuditEvent).order_by(AuditEvent.id)
    if since:
        query = query.where(AuditEvent.at >= since.replace(tzinfo=zone))
    if actor:
        query = query.where(AuditEvent.actor.in_([actor, actor.casefold()]))
    with node.database.read() as db:
        events = [
            {
                "at": event.at.astimezone(zone).isoformat(timespec="seconds"),
                "actor": event.actor,
                "action": event.action,
                "details": event.details,
            }
            for event in db.scalars(query)
        ]
    if as_json:
        print_json({"events": events})
        return
    for event in events:
        details = json.dumps(event["details"], ensure_ascii=False) if event["details"] else ""
        click.echo(printable(f"{event['at']}  {event['actor']}  {event['action']}  {details}"))
