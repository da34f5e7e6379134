from pathlib import Path

import click

from isowatch_services.cli.options import EXISTING_PATH, FOLDER, json_option, site_option

Span = tuple[float, float] | None
Vector = tuple[float, float, float] | None


@click.command("track")
@click.argument("paths", metavar="PATH...", type=EXISTING_PATH, nargs=-1, required=True)
@click.option("--out", type=FOLDER, help="For the CSV, SR, SEG and picture.")
@click.option(
    "--z-mm", type=float, nargs=2, metavar="FROM TO", help="Seek apexes at these heights."
)
@click.option("--columns", type=float, nargs=2, metavar="FROM TO", help="And in these columns.")
@click.option("--rows", type=float, nargs=2, metavar="FROM TO", help="And in these rows.")
@click.option("--side", type=click.Choice(["right", "left"], False), help="The surrogate's dome.")
@click.option("--slope", type=float, nargs=3, metavar="X Y Z", help="Tumour mm for each dome mm.")
@click.option(
    "--intercept-mm",
    type=float,
    nargs=3,
    metavar="X Y Z",
    help="The tumour, from the isocentre, when the dome is level with that.",
)
@click.option("--lost-frames", type=int, help="Missed frames that raise `lost`.  [default: 5]")
@click.option("--jump-mm", type=float, help="The step that raises `jump`.  [default: 12]")
@click.option("--model", "model_path", type=EXISTING_PATH, help="[default: the one that ships]")
@site_option
@json_option
def command(
    paths: tuple[Path, ...],
    out: Path | None,
    z_mm: Span,
    columns: Span,
    rows: Span,
    side: str | None,
    slope: Vector,
    intercept_mm: Vector,
    lost_frames: int | None,
    jump_mm: float | None,
    model_path: Path | None,
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Track the diaphragm in kV projections.

    With --side, --slope and --intercept-mm, it also estimates a tumour's position from it.
    """
    if len({value is None for value in (side, slope, intercept_mm)}) > 1:
        raise click.UsageError("A surrogate needs all of --side, --slope and --intercept-mm.")
    from isowatch.diaphragm.limits import Limits, RegionOfInterest
    from isowatch.diaphragm.surrogate import Surrogate
    from isowatch.formats.toml_files import validated
    from isowatch.models import open_model
    from isowatch.pipeline.diaphragm_files import track_paths
    from isowatch_services.cli.offline import chosen_site, report
    from isowatch_services.core.upkeep.logs import quieten_pydicom

    quieten_pydicom()
    given = {}
    for name, kind, values in (
        ("limits", Limits, {"lost_frames": lost_frames, "jump_mm": jump_mm}),
        ("region", RegionOfInterest, {"z_mm": z_mm, "columns": columns, "rows": rows}),
        ("surrogate", Surrogate, {"side": side, "slope": slope, "intercept_mm": intercept_mm}),
    ):
        if chosen := {key: value for key, value in values.items() if value is not None}:
            given[name] = validated(kind, chosen, "The options").model_dump(exclude_unset=True)
    site = chosen_site(config_path)
    if model_path:
        site = site.with_models([open_model(model_path, "diaphragm").path])
    items = track_paths(paths, site, given, with_documents=bool(out))
    report(items, out, as_json, "There are no kV frames there that can be read.")
    if slope and not (out or as_json):
        click.echo("The tumour's positions are in the CSV of --out, and in --json.")
