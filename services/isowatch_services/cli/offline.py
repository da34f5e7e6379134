"""What `analyze` and `track` share: their site, and the report of their results."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import click
from tqdm import tqdm

from isowatch.checks.verdict import Verdict
from isowatch.formats.files import Skipped
from isowatch.pipeline.offline import Analysed, Site, save_documents
from isowatch.pipeline.wording import headline, sentence
from isowatch_services.cli.options import echo_skipped, print_json, printable

Result = dict[str, Any]


def chosen_site(config_path: Path | None) -> Site:
    if config_path is None:
        return Site()
    from isowatch_services.core.site import site_of  # the database's imports take half a second

    return site_of(config_path)


def report(
    items: Iterable[Analysed | Skipped], out: Path | None, as_json: bool, if_none: str
) -> None:
    """Save and print each result as it comes. Fails unless one analysis succeeded."""
    if out:
        out.mkdir(parents=True, exist_ok=True)
    results: list[Result] = []
    skipped: list[Skipped] = []
    checks: list[Result] = []  # they come before their fraction, and are printed under it
    for item in items:
        if isinstance(item, Skipped):
            skipped.append(item)
            continue
        files = save_documents(item, out) if out else []
        result = item.result | {"files": list(map(str, files))}
        results.append(result)
        if result["kind"] == "check" and "protocol" in result:
            checks.append(result)
        elif not as_json:
            lines = _fraction(result, checks) if result["kind"] == "fraction" else _series(result)
            tqdm.write("\n".join(map(printable, lines)))
            checks = []
    if as_json:
        print_json({"results": results, "skipped": list(map(asdict, skipped))})
    else:
        echo_skipped(skipped)
        _echo_verdicts(results)
    if not results:
        raise click.ClickException(if_none)
    if all(result["status"] == "failed" for result in results):
        raise click.ClickException(printable(f"No analysis succeeded. {results[0]['reason']}"))


def _series(result: Result) -> Iterator[str]:
    phase = f", phase {result['phase']}" if result.get("phase") else ""
    subject = f"{result['patient_id'] or 'No ID'}, series {result['series_uid']}{phase}"
    if result["status"] != "ok":  # "no answer" does not say to what
        subject += f", {result['kind']}"
    yield f"{subject}: {headline(result)}. {sentence(result)}".strip()
    yield from (f"  {file}" for file in result["files"])


def _fraction(result: Result, checks: list[Result]) -> Iterator[str]:
    parts = (
        result["patient_id"] or "No ID",
        result["plan_label"] or "no plan",
        result["number"] and f"fraction {result['number']}",
        result["at"][:16].replace("T", " ") if result["at"] else "undated",
        result["machine"],
    )
    yield f"{', '.join(filter(None, parts))}: {_words(result)}. {sentence(result)}"
    yield from (f"  {file}" for file in result["files"])
    for check in checks:
        yield f"  {check['check']:13}{_words(check):15}{sentence(check)}"
        yield from (f"{'':30}{file}" for file in check["files"])


def _words(result: Result) -> str:
    return str(result["verdict"]).replace("_", " ")


def _echo_verdicts(results: list[Result]) -> None:
    verdicts = Counter(result["verdict"] for result in results if result["kind"] == "fraction")
    if verdicts:
        click.echo(
            f"Fractions: {verdicts[Verdict.FLAG]} flagged, {verdicts[Verdict.NOT_CHECKED]} not"
            f" fully checked, {verdicts[Verdict.PASS]} passed."
        )
