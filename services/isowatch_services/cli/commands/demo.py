from pathlib import Path

import click

from isowatch_services.cli.options import config_option


@click.command("demo")
@click.option("--scans", type=click.IntRange(1, 1000), help="Stop after this many CBCTs.")
@click.option("--seed", type=click.IntRange(0, 2**31), default=0, help="For other bodies.")
@config_option
def command(scans: int | None, seed: int, config_path: Path | None) -> None:
    """Send the node three simulated days, with errors in them.

    If the node is not running, this starts it, and keeps it running until Ctrl-C. The patients stay
    in the node, and their results go to its destinations, so do not use a clinical one.
    """
    from isowatch_services.cli.demo import play
    from isowatch_services.core.settings import load_settings

    play(load_settings(config_path), scans, seed, to_any_node=config_path is None)
