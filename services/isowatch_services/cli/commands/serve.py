from pathlib import Path

import click

from isowatch_services.cli.options import config_option
from isowatch_services.core import SERVICES


@click.command("serve")
@click.argument("service", type=click.Choice(SERVICES), required=False)
@config_option
def command(service: str | None, config_path: Path | None) -> None:
    """Run every service on this machine, or one."""
    from isowatch_services.cli.supervisor import run_service, supervising
    from isowatch_services.core.node import Node
    from isowatch_services.core.settings import load_settings

    settings = load_settings(config_path)
    if service:
        run_service(service, settings)
        return
    with supervising(Node(settings)) as supervisor:
        while True:
            supervisor.poll()
