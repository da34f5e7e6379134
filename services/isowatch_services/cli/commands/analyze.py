from pathlib import Path

import click

from isowatch_services.cli.options import EXISTING_PATH, FOLDER, json_option, site_option


@click.command("analyze")
@click.argument("paths", metavar="PATH...", type=EXISTING_PATH, nargs=-1, required=True)
@click.option("--out", type=FOLDER, help="A folder for the SR, SEG and pictures.")
@click.option("--capture", is_flag=True, help="With --out, write a Secondary Capture too.")
@click.option(
    "--model",
    "model_paths",
    type=EXISTING_PATH,
    multiple=True,
    help="Use this model for its kind of analysis.  [default: those that ship]",
)
@site_option
@json_option
def command(
    paths: tuple[Path, ...],
    out: Path | None,
    capture: bool,
    model_paths: tuple[Path, ...],
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Analyse files, folders and zips, with no server.

    To have a fraction checked, give its CBCT, registration and treatment record together with the
    plan, structure set and planning CT.
    """
    from isowatch.pipeline.offline import analyse_paths
    from isowatch_services.cli.offline import chosen_site, report
    from isowatch_services.core.upkeep.logs import quieten_pydicom

    quieten_pydicom()
    site = chosen_site(config_path).with_models(model_paths)
    items = analyse_paths(paths, site, with_documents=bool(out), with_capture=capture)
    report(items, out, as_json, "Nothing there can be analysed.")
