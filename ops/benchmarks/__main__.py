"""Every speed benchmark in turn: `make bench`, or `python -m ops.benchmarks [NAME...]`.

Each prints its own figures beside its baseline. Run it on a machine that has nothing else to do.
"""

import subprocess
import sys
import time
from pathlib import Path

import click

HERE = Path(__file__).parent
NAMES = sorted(path.stem.removesuffix("_speed") for path in HERE.glob("*_speed.py"))


@click.command(help=__doc__)
@click.argument("names", type=click.Choice(NAMES), nargs=-1)
def main(names):
    chosen, failed = names or NAMES, []
    for number, name in enumerate(chosen, start=1):
        click.secho(f"\n[{number}/{len(chosen)}] {name}", bold=True)
        started_s = time.monotonic()
        command = sys.executable, "-u", "-m", f"ops.benchmarks.{name}_speed"
        if subprocess.run(command, cwd=HERE.parents[1]).returncode:
            failed.append(name)
        click.echo(f"({time.monotonic() - started_s:.0f} s)")
    if failed:
        raise click.ClickException(f"These did not finish: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
