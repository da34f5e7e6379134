from pathlib import Path

import click

from isowatch_services.cli.options import config_option, json_option, print_json, printable

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red"}


@click.command("doctor")
@click.option(
    "--days",
    type=click.IntRange(1, 3660),
    default=30,
    show_default=True,
    help="Judge each machine's data by the fractions of this many days.",
)
@config_option
@json_option
def command(days: int, config_path: Path | None, as_json: bool) -> None:
    """Test the config, disk, database, models and each peer.

    It also says which checks each machine's data supports. It sends no patient's data, and ends
    with status 1 if a test failed.
    """
    from dataclasses import asdict

    from isowatch_services.cli.doctor import Examination
    from isowatch_services.core.upkeep.logs import quieten_pydicom

    quieten_pydicom()
    examination, findings = Examination(config_path, days), []
    for finding in examination.findings():
        findings.append(finding)
        status = click.style(f"{finding.status:8}", fg=_COLOURS[finding.status])
        click.echo(status + printable(f"{finding.subject:22} {finding.detail}"), err=as_json)
    failures = dict.fromkeys(f.subject for f in findings if f.status == "failed")
    if as_json:
        report = {"findings": list(map(asdict, findings)), "machines": examination.machines}
        print_json({"ok": not failures, **report})
    if failures:
        raise click.ClickException(printable(f"Failed: {', '.join(failures)}."))
