import json
from collections.abc import Callable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isowatch_services.cli import audit_holds
from isowatch_services.cli.audit_output import (
    Row,
    as_table,
    open_node,
    progress,
    reason_option,
    report,
    write_new,
)
from isowatch_services.cli.options import config_option, json_option, print_json, printable

if TYPE_CHECKING:
    from isowatch_services.core.node import Node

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
csv_option = click.option(
    "--csv",
    "csv_path",
    type=click.Path(dir_okay=False, allow_dash=True, path_type=Path),
    help="Write CSV to this new file, or with - to standard output.",
)


def filters(*names: str) -> Callable[[Any], Any]:
    def decorate(function: Any) -> Any:
        for name in reversed(("since", "until", *names)):
            function = click.option(f"--{name.replace('_', '-')}", help=_FILTERS[name])(function)
        return function

    return decorate


@click.group("audit", commands=audit_holds.COMMANDS, invoke_without_command=True)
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
        report("events", entries, line, columns=ENTRY_COLUMNS, **_form(options))
    finally:  # last, so that it does not list itself, and also when its reader has left
        _record(node, "trail", question, options)


@command.command(short_help="Results, with who reviewed them and when.")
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
    rows = islice(find_results(node, question), limit)
    report("results", rows, line, columns=RESULT_COLUMNS, **_form(options))


@command.command(short_help="Flag rates, time to review and model drift.")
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
        write_new(options["csv_path"], as_csv(audit_figures.COLUMNS[table], tables[table]))
        return
    tables = {name: rows for name, rows in tables.items() if table in (None, name)}
    if options["as_json"]:
        print_json(tables)
        return
    for name, rows in tables.items():
        text = as_table(audit_figures.COLUMNS[name], rows) if rows else "Nothing in this period."
        click.echo(f"{name}\n{text}\n")


@command.command(short_help="Find edited or removed entries of the trail.")
@config_option
@json_option
def verify(config_path: Path | None, as_json: bool) -> None:
    """Find entries of the trail that were edited or removed. Any gives exit status 1."""
    from isowatch_services.core.trail import audit, chain_check

    walked = chain_check.verify(open_node(config_path), audit.operator(), progress)
    if as_json:
        print_json(walked.as_json())
    else:
        for fault in walked.faults:
            why = f" Explained by {fault.explanation}" if fault.explanation else ""
            click.echo(printable(fault.words + why))
        state = (
            "BROKEN" if walked.unexplained else "otherwise intact" if walked.faults else "intact"
        )
        latest = f"the latest is {walked.latest.id} with seal {walked.latest.seal}"
        click.echo(f"The trail is {state}. It has {walked.entries} entries; {latest}.")
    raise SystemExit(1 if walked.unexplained else 0)


@command.command(short_help="Record why the trail has its faults.")
@reason_option
@config_option
def explain(reason: str, config_path: Path | None) -> None:
    """Record why the trail has its present faults, such as a restore, so that new ones show."""
    from isowatch_services.core.review.acknowledgements import required_reason
    from isowatch_services.core.trail import audit, chain_check

    node, reason = open_node(config_path), required_reason(reason)
    for fault in chain_check.explain(node, audit.operator(), reason, progress):
        click.echo(f"Explained: {fault.words}")


@command.command(short_help="Count every day's results again.")
@config_option
def recount(config_path: Path | None) -> None:
    """Count every day's results again, after the database was changed by other means."""
    from isowatch_services.core.trail import tallies

    node = open_node(config_path)
    tallies.outdate_all(node)
    for day in progress(sorted(tallies.stale_days(node))):
        tallies.count_day(node, day)


def _asking(kind: Any, options: Row) -> "tuple[Node, Any]":
    from isowatch.formats.toml_files import validated

    if options["as_json"] and options["csv_path"]:
        raise click.UsageError("Give --json or --csv, not both.")
    given = {key: value for key, value in options.items() if key in kind.model_fields}
    return open_node(options["config_path"]), validated(kind, given, "The query")


def _record(node: "Node", what: str, question: Any, options: Row) -> None:
    from isowatch_services.core.trail import audit

    action = f"{what} {'exported' if options['csv_path'] else 'queried'}"
    with node.database.write() as db:
        audit.record(db, audit.operator(), action, **question.asked())


def _form(options: Row) -> Row:
    return {key: options[key] for key in ("as_json", "csv_path")}
