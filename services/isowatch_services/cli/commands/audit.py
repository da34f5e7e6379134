import json
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isowatch_services.cli.options import (
    NEW_FILE,
    config_option,
    json_option,
    print_json,
    printable,
)

if TYPE_CHECKING:
    from isowatch_services.core.node import Node

Row = dict[str, Any]

_FILTERS = {
    "since": "From this day on, as 2027-01-04.",
    "until": "Up to this day.",
    "patient_id": "Only this patient.",
    "actor": "Only this user's.",
    "action": 'Such as "fraction viewed".',
    "machine": "Only this machine.",
    "check": "A check, or another kind of result.",
    "verdict": "pass, flag, not_checked or not_applicable.",
    "reviewer": "Only what this user signed.",
    "model_version": "Only results of this model.",
}
ROW_ID = click.IntRange(1, 2**31 - 1)
csv_option = click.option(
    "--csv",
    "csv_path",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write CSV to this new file, or with - to standard output.",
)
reason_option = click.option("--reason", required=True, help="It goes in the trail.")


def filters(*names: str) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        for name in reversed(("since", "until", *names)):
            function = click.option(f"--{name.replace('_', '-')}", help=_FILTERS[name])(function)
        return function

    return decorate


@click.group("audit", invoke_without_command=True)
@filters("actor", "action", "patient_id")
@csv_option
@config_option
@json_option
@click.pass_context
def command(context: click.Context, /, **options: Any) -> None:
    """Show who did what, oldest first; or query, verify and hold."""
    if name := context.invoked_subcommand:
        # `audit --config FILE verify` means what `audit verify --config FILE` does.
        shared = {key: options.pop(key) for key in ("config_path", "as_json")}
        context.default_map = {name: {key: value for key, value in shared.items() if value}}
        if any(options.values()):
            raise click.UsageError(f"Put the options after `{name}`.")
        return
    from isowatch_services.core.trail.audit_search import ENTRY_COLUMNS, TrailQuestion, find_entries

    def line(entry: Row) -> str:
        details = json.dumps(entry["details"], ensure_ascii=False) if entry["details"] else ""
        return f"{entry['at']}  {entry['actor']}  {entry['action']}  {details}"

    node, question = _asking(TrailQuestion, options)
    entries = find_entries(node, question, oldest_first=True)
    try:
        _report("events", entries, ENTRY_COLUMNS, line, options)
    finally:  # last, so that it does not list itself, and also when its reader has left
        _record(node, "trail", question, options)


@command.command()
@filters("patient_id", "machine", "check", "verdict", "reviewer", "model_version")
@click.option("--superseded", is_flag=True, help="Results that a rerun has replaced, too.")
@click.option("--limit", type=click.IntRange(1), help="At most so many.  [default: all]")
@csv_option
@config_option
@json_option
def results(limit: int | None, **options: Any) -> None:
    """Results with who reviewed them and when, the latest day first."""
    from isowatch_services.core.trail.audit_search import (
        RESULT_COLUMNS,
        ResultQuestion,
        find_results,
    )

    def line(row: Row) -> str:
        review = row["reviewer"] and f"{row['review']} by {row['reviewer']} at {row['signed_at']}"
        outcome = row["verdict"] or row["region"] or row["status"]
        cells = row["day"], row["patient_id"], row["machine"], row["check"], outcome
        rest = review or "not reviewed", row["model_version"], row["reason"]
        return "  ".join(str(cell) for cell in (*cells, *rest) if cell)

    node, question = _asking(ResultQuestion, options)
    _record(node, "results", question, options)
    _report("results", islice(find_results(node, question), limit), RESULT_COLUMNS, line, options)


@command.command()
@filters("machine", "check")
@click.option(
    "--table",
    type=click.Choice(["flags", "checks", "models"], case_sensitive=False),
    help="Only this one.  [default: all, and with --csv flags]",
)
@csv_option
@config_option
@json_option
def figures(table: str | None, **options: Any) -> None:
    """Flag rates, time to review and model drift, by machine and month."""
    from isowatch_services.core.spreadsheet import as_csv
    from isowatch_services.core.trail import audit_figures

    node, question = _asking(audit_figures.FigureQuestion, options)
    tables = audit_figures.figures(node, question)
    _record(node, "figures", question, options)
    if options["csv_path"]:
        table = table or "flags"
        _write(options["csv_path"], as_csv(audit_figures.COLUMNS[table], tables[table]))
        return
    tables = {name: rows for name, rows in tables.items() if table in (None, name)}
    if options["as_json"]:
        print_json(tables)
        return
    for name, rows in tables.items():
        columns = audit_figures.COLUMNS[name]
        lines = [columns, *([printable(_cell(row[key])) for key in columns] for row in rows)]
        widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
        text = "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        click.echo(f"{name}\n{text if rows else 'Nothing in this period.'}\n")


@command.command()
@config_option
@json_option
def verify(config_path: Path | None, as_json: bool) -> None:
    """Find entries of the trail that were edited or removed. Any gives exit status 1."""
    from isowatch_services.core.trail import audit, chain_check

    report = chain_check.verify(_open(config_path), audit.operator(), _progress)
    if as_json:
        print_json(report.as_json())
    else:
        for fault in report.faults:
            why = f" Explained by {fault.explanation}" if fault.explanation else ""
            click.echo(printable(fault.words + why))
        state = (
            "BROKEN" if report.unexplained else "otherwise intact" if report.faults else "intact"
        )
        latest = f"the latest is {report.latest.id} with seal {report.latest.seal}"
        click.echo(f"The trail is {state}. It has {report.entries} entries; {latest}.")
    raise SystemExit(1 if report.unexplained else 0)


@command.command()
@reason_option
@config_option
def explain(reason: str, config_path: Path | None) -> None:
    """Record why the trail has its present faults, such as a restore, so that new ones show."""
    from isowatch_services.core.review.acknowledgements import required_reason
    from isowatch_services.core.trail import audit, chain_check

    node, reason = _open(config_path), required_reason(reason)
    for fault in chain_check.explain(node, audit.operator(), reason, _progress):
        click.echo(f"Explained: {fault.words}")


@command.command()
@click.argument("patient_id")
@click.option("--issuer", help="Where the ID has several.")
@click.option("--course", "course_id", type=ROW_ID, help="One course.  [default: all of theirs]")
@reason_option
@config_option
def hold(
    patient_id: str,
    issuer: str | None,
    course_id: int | None,
    reason: str,
    config_path: Path | None,
) -> None:
    """Keep a patient's courses from retention, and record how they stand."""
    from isowatch_services.core.charting import patients
    from isowatch_services.core.trail import audit
    from isowatch_services.core.upkeep import holds

    node = _open(config_path)
    with node.database.write() as db:
        courses = [c for c in patients.named(db, patient_id, issuer).courses if not c.withdrawn_at]
        if not (chosen := [course for course in courses if course_id in (None, course.id)]):
            theirs = ", ".join(f"{course.id} ({course.label})" for course in courses) or "none"
            raise click.ClickException(printable(f"There is no such course. Theirs: {theirs}."))
        placed = [holds.place(db, node, course.id, audit.operator(), reason) for course in chosen]
    for row in placed:
        click.echo(printable(f"Hold {row.id} is on course {row.course_id}, {row.course.label}."))


@command.command("holds")
@config_option
@json_option
def list_holds(config_path: Path | None, as_json: bool) -> None:
    """Show the incident holds."""
    from isowatch_services.core.trail import audit
    from isowatch_services.core.upkeep import holds

    def line(row: Row) -> str:
        state = f"released by {row['released_by']}" if row["released_at"] else "held"
        cells = row["id"], row["placed_at"], row["patient_id"], row["label"], state, row["reason"]
        return "  ".join(map(str, cells))

    node = _open(config_path)
    with node.database.write() as db:
        rows = holds.listed(db, node)
        audit.record(db, audit.operator(), "holds queried")
    _report("holds", rows, (), line, {"as_json": as_json, "csv_path": None})


@command.command()
@click.argument("hold_id", type=ROW_ID, metavar="HOLD")
@reason_option
@config_option
def release(hold_id: int, reason: str, config_path: Path | None) -> None:
    """End an incident hold."""
    from isowatch_services.core.trail import audit
    from isowatch_services.core.upkeep import holds

    with _open(config_path).database.write() as db:
        holds.release(db, hold_id, audit.operator(), reason)
    click.echo(f"Hold {hold_id} is released.")


@command.command()
@click.argument("hold_id", type=ROW_ID, metavar="HOLD")
@click.option("--out", type=NEW_FILE, required=True, help="A new zip file.")
@config_option
def export(hold_id: int, out: Path, config_path: Path | None) -> None:
    """Write a held course's originals, results, tolerances and reviews."""
    from isowatch_services.core.trail import audit
    from isowatch_services.core.upkeep import hold_export

    _write(out, _progress(hold_export.export(_open(config_path), hold_id, audit.operator())))


@command.command()
@config_option
def recount(config_path: Path | None) -> None:
    """Count every day's results again, after the database was changed by other means."""
    from isowatch_services.core.trail import tallies

    node = _open(config_path)
    tallies.outdate_all(node)
    for day in _progress(sorted(tallies.stale_days(node))):
        tallies.count_day(node, day)


def _open(config_path: Path | None) -> "Node":
    from isowatch_services.core.node import open_existing_node

    return open_existing_node(config_path)


def _asking(kind: Any, options: Row) -> "tuple[Node, Any]":
    from isowatch.formats.toml_files import validated

    if options["as_json"] and options["csv_path"]:
        raise click.UsageError("Give --json or --csv, not both.")
    given = {key: value for key, value in options.items() if key in kind.model_fields}
    return _open(options["config_path"]), validated(kind, given, "The query")


def _record(node: "Node", what: str, question: Any, options: Row) -> None:
    from isowatch_services.core.trail import audit

    action = f"{what} {'exported' if options['csv_path'] else 'queried'}"
    with node.database.write() as db:
        audit.record(db, audit.operator(), action, **question.asked())


def _report(
    name: str, rows: Iterable[Row], columns: Sequence[str], line: Callable[[Row], str], options: Row
) -> None:
    """Each form streams, since five years are millions of rows."""
    from isowatch_services.core.spreadsheet import as_csv

    if options["csv_path"]:
        _write(options["csv_path"], as_csv(columns, _progress(rows)))
    elif options["as_json"]:
        opening, has_begun = f'{{"{name}": [', False
        for row in rows:
            click.echo((", " if has_begun else opening) + json.dumps(row), nl=False)
            has_begun = True
        click.echo("]}" if has_begun else opening + "]}")
    else:
        for row in rows:
            click.echo(printable(line(row)))


def _write(path: Path, pieces: Iterable[bytes]) -> None:
    """Private, never over another file, and not left half written."""
    if path == Path("-"):
        click.open_file("-", "wb").writelines(pieces)
        return
    if path.exists():
        raise click.ClickException(f"{path} exists. Name a new file.")
    path.touch(0o600, exist_ok=False)
    try:
        with path.open("wb") as file:
            file.writelines(pieces)
    except BaseException:
        path.unlink()
        raise
    click.echo(f"Wrote {path}.", err=True)


def _cell(value: object) -> str:
    return "" if value is None else str(value)


def _progress(items: Iterable[Any]) -> Any:
    from tqdm import tqdm

    return tqdm(items, disable=None, delay=1, leave=False)
