from pathlib import Path
from typing import Any

import click

from isowatch_services.cli.options import (
    EXISTING_FILE,
    EXISTING_PATH,
    FOLDER,
    echo_skipped,
    json_option,
    print_json,
    printable,
)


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
@click.option(
    "--config", "config_path", type=EXISTING_FILE, help="Use this node's models and detectors."
)
@json_option
def command(
    paths: tuple[Path, ...],
    out: Path | None,
    capture: bool,
    model_paths: tuple[Path, ...],
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Analyse files, folders and zips, with no server."""
    from dataclasses import asdict

    from isowatch.formats.files import Skipped
    from isowatch.pipeline.offline import Site, analyse_paths, save_documents
    from isowatch_services.core.upkeep.logs import quieten_pydicom

    quieten_pydicom()
    if out:
        out.mkdir(parents=True, exist_ok=True)
    site = Site()
    if config_path:
        from isowatch_services.core.site import site_of

        site = site_of(config_path)
    results, skipped = [], []
    for item in analyse_paths(
        paths, site.with_models(model_paths), with_documents=bool(out), with_capture=capture
    ):
        if isinstance(item, Skipped):
            skipped.append(item)
            continue
        files = save_documents(item, out) if out else []
        results.append(item.result | {"files": [str(file) for file in files]})
        if not as_json:
            click.echo(printable(_describe(item.result)))
            click.echo("".join(f"  {file}\n" for file in files), nl=False)
    if as_json:
        print_json({"results": results, "skipped": [asdict(item) for item in skipped]})
    else:
        echo_skipped(skipped)
    if not results:
        raise click.ClickException("Nothing there can be analysed.")
    if all(result["status"] == "failed" for result in results):
        raise click.ClickException(printable(f"No analysis succeeded. {results[0]['reason']}"))


def _describe(result: dict[str, Any]) -> str:
    from isowatch.pipeline.wording import headline, sentence

    phase = f", phase {result['phase']}" if result.get("phase") else ""
    subject = f"{result['patient_id'] or 'No ID'}, series {result['series_uid']}{phase}"
    if result["kind"] == "fraction":
        subject = (
            f"{result['patient_id'] or 'No ID'}, {result['plan_label'] or 'no plan'},"
            f" {result['at'] or 'undated'}"
        )
    elif "protocol" in result:  # one of a fraction's checks
        subject = result["patient_id"] or "No ID"
    return f"{subject}: {headline(result)}. {sentence(result)}".strip()
