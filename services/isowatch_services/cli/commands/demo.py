from pathlib import Path

import click

from isowatch_services.cli.options import config_option


@click.command("demo")
@click.option("--scans", type=click.IntRange(1, 1000), default=10, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**31), default=0, show_default=True)
@config_option
def command(scans: int, seed: int, config_path: Path | None) -> None:
    """Send a simulated clinic day to the node.

    If the node is not running, this starts it, and keeps it running until Ctrl-C.
    """
    from isowatch_services.cli.demo import play
    from isowatch_services.core.settings import load_settings

    play(load_settings(config_path), scans, seed)
