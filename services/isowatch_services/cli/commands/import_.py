from pathlib import Path

import click

from isowatch_services.cli.options import (
    EXISTING_PATH,
    config_option,
    echo_skipped,
    json_option,
    print_json,
    printable,
)


@click.command("import")
@click.argument("paths", metavar="PATH...", type=EXISTING_PATH, nargs=-1, required=True)
@click.option("--patient-id", help="For XIM, HND and HIS files that name no patient.")
@click.option("--patient-name", help="For those files, as FAMILY^GIVEN.")
@click.option("--issuer", help="For those files: who issued the patient's ID.")
@click.option("--machine", help="For those files: the treatment machine.")
@click.option("--patient-position", help="For those files: HFS, FFS, HFP, FFP and so on.")
@click.option("--acquired-at", type=click.DateTime(), help="For those files that give no date.")
@config_option
@json_option
def command(
    paths: tuple[Path, ...], config_path: Path | None, as_json: bool, **described: object
) -> None:
    """Bring files, folders and zips into the node.

    The files are copied. If the node is not running, it analyses them when it starts.
    XIM, HND and HIS projections become RT Images. DICOM files are stored unchanged.
    """
    from dataclasses import asdict

    from isowatch.formats.files import Skipped
    from isowatch_services.core.importing import import_paths
    from isowatch_services.core.node import open_node
    from isowatch_services.core.settings import load_settings
    from isowatch_services.core.trail import audit
    from isowatch_services.core.upkeep.logs import quieten_pydicom
    from isowatch_services.core.work import jobs

    quieten_pydicom()
    node = open_node(load_settings(config_path))
    given = {key: value for key, value in described.items() if value is not None}
    outcomes = list(import_paths(node, paths, "import", given))
    skipped = [outcome for outcome in outcomes if isinstance(outcome, Skipped)]
    receipts = [outcome for outcome in outcomes if not isinstance(outcome, Skipped)]
    series_ids = {receipt.series_id for receipt in receipts}
    for series_id in series_ids:
        jobs.start_now(node, series_id)
    new = sum(receipt.is_new for receipt in receipts)
    counts = {"stored": new, "known": len(receipts) - new, "series": len(series_ids)}
    with node.database.write() as db:
        audit.record(db, audit.operator(), "files imported", **counts)
    if as_json:
        print_json(counts | {"skipped": [asdict(item) for item in skipped]})
    else:
        click.echo(
            "{stored} objects stored, {known} known already, in {series} series".format(**counts)
            + f" ({node.settings.data_dir})."
        )
        echo_skipped(skipped)
    if not receipts:
        cause = f" {skipped[0].path}: {skipped[0].reason}" if skipped else ""
        raise click.ClickException(printable(f"Nothing there can be imported.{cause}"))
