from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from isowatch_services.cli.options import config_option, json_option, print_json, printable

if TYPE_CHECKING:
    from isowatch_services.core.node import Node
    from isowatch_services.core.tables.courses import Reassignment

issuer_option = click.option("--issuer", help="Of PATIENT_ID, where several have given it out.")
to_issuer_option = click.option("--to-issuer", help="The same for the right patient.")
reason_option = click.option("--reason", required=True, help="For the audit trail.")


@click.group("patient")
def command() -> None:
    """Show and merge patients; list due chart reviews."""


@command.command()
@click.argument("patient_id")
@issuer_option
@config_option
@json_option
def show(patient_id: str, issuer: str | None, config_path: Path | None, as_json: bool) -> None:
    """List a patient's series and corrections.

    Their numbers are those that `move` and `undo` take.
    """
    from isowatch.names import person
    from isowatch_services.core.charting import patients, reassignment
    from isowatch_services.core.node import open_existing_node
    from isowatch_services.core.trail import audit

    with open_existing_node(config_path).database.write() as db:
        chart = patients.named(db, patient_id, issuer)
        audit.record(db, audit.operator(), "patient viewed", patient_id=chart.patient_id)
        series = [
            {
                "number": one.id,
                "role": one.role,
                "acquired_at": one.header.acquired_at and one.header.acquired_at.isoformat(),
                "machine": one.header.machine,
                "series_uid": one.header.series_uid,
            }
            for one in patients.series_of(db, chart)
        ]
        changes = [_described(change) for change in reassignment.of_chart(db, chart.id)]
    if as_json:
        who = {"patient_id": chart.patient_id, "issuer": chart.issuer, "name": chart.patient_name}
        print_json({**who, "series": series, "corrections": changes})
        return
    click.echo(printable(f"{person(chart.patient_name)}, {patients.label(chart)}"))
    for one in series:
        words = {key: value or "" for key, value in one.items()}
        line = "{number:6}  {role:14} {acquired_at:19.19}  {machine:16} {series_uid}"
        click.echo(printable(line.format_map(words)))
    for change in changes:
        _echo(change)


@command.command()
@click.argument("patient_id")
@click.option("--into", "target_id", required=True, help="The ID that stays.")
@reason_option
@issuer_option
@to_issuer_option
@click.option("--same-person", is_flag=True, help="Merge although birth dates or sexes differ.")
@config_option
@json_option
def merge(
    patient_id: str,
    target_id: str,
    reason: str,
    issuer: str | None,
    to_issuer: str | None,
    same_person: bool,
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Merge one patient into another.

    All that PATIENT_ID has, and all that comes for it later, goes to the other.
    """
    from isowatch_services.core.charting import patients, reassignment
    from isowatch_services.core.node import open_existing_node
    from isowatch_services.core.trail import audit

    node = open_existing_node(config_path)
    with node.database.write() as db:
        change = reassignment.merge(
            db,
            node,
            patients.named(db, patient_id, issuer),
            patients.named(db, target_id, to_issuer),
            actor=audit.operator(),
            reason=reason,
            despite_differences=same_person,
        )
    _complete(node, change, as_json)


@command.command()
@click.argument("patient_id")
@click.argument("series", nargs=-1, required=True)
@click.option("--to", "target_id", required=True, help="The right patient's ID.")
@reason_option
@issuer_option
@to_issuer_option
@config_option
@json_option
def move(
    patient_id: str,
    series: tuple[str, ...],
    target_id: str,
    reason: str,
    issuer: str | None,
    to_issuer: str | None,
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Move series or prompt-gamma tables to their right patient.

    Each of SERIES is a UID or a number from `show`. For data without an ID, PATIENT_ID is "".
    """
    from isowatch_services.core.charting import patients, reassignment
    from isowatch_services.core.node import open_existing_node
    from isowatch_services.core.trail import audit

    node = open_existing_node(config_path)
    with node.database.write() as db:
        source = patients.named(db, patient_id, issuer)
        change = reassignment.move(
            db,
            node,
            source,
            patients.named(db, target_id, to_issuer),
            patients.series_named(db, source, series),
            actor=audit.operator(),
            reason=reason,
        )
    _complete(node, change, as_json)


@command.command()
@click.argument("correction", type=click.IntRange(1, 2**31 - 1))
@config_option
@json_option
def undo(correction: int, config_path: Path | None, as_json: bool) -> None:
    """Undo a merge or a move, by its number."""
    from isowatch_services.core.charting import reassignment
    from isowatch_services.core.node import open_existing_node
    from isowatch_services.core.tables.courses import Reassignment
    from isowatch_services.core.trail import audit

    node = open_existing_node(config_path)
    with node.database.write() as db:
        change = db.get(Reassignment, correction)
        if change is None:
            raise click.ClickException(f"There is no correction {correction}.")
        reassignment.undo(db, node, change, audit.operator())
    _complete(node, change, as_json)


@command.command()
@config_option
@json_option
def due(config_path: Path | None, as_json: bool) -> None:
    """List the chart reviews that are due. They are signed on the dashboard."""
    from isowatch_services.core.node import open_existing_node
    from isowatch_services.core.review import chart_reviews
    from isowatch_services.core.review.course_summary import today
    from isowatch_services.core.trail import audit

    node = open_existing_node(config_path)
    with node.database.write() as db:
        audit.record(db, audit.operator(), "chart reviews viewed")
    with node.database.read() as db:
        reviews = [
            {
                "patient_id": course.chart.patient_id,
                "issuer": course.chart.issuer,
                "course": course.label,
                "due_on": str(course.review_due_on),
                "reason": course.review_reason,
            }
            for course in chart_reviews.due_by(db, today(node.settings.time_zone))
        ]
    if as_json:
        print_json({"due": reviews})
        return
    lines = ["{due_on}  {patient_id:16} {course:20} {reason}".format_map(one) for one in reviews]
    click.echo("\n".join(map(printable, lines)) or "No chart review is due.")


def _complete(node: "Node", change: "Reassignment", as_json: bool) -> None:
    """A running node would do this too, but the command's answer should be the outcome."""
    from isowatch_services.core.charting.reassignment import follow

    follow(node, change.source_id)
    with node.database.read() as db:
        described = _described(db.get_one(type(change), change.id))
    if as_json:
        print_json(described)
    else:
        _echo(described)
        click.echo("The node runs the checks again.")
    if described["state"] == "incomplete":
        raise click.ClickException("Not every series could be moved.")


def _described(change: "Reassignment") -> dict[str, Any]:
    from isowatch_services.core.charting.patients import label

    return {
        "correction": change.id,
        "kind": "merge" if change.is_merge else "move",
        "from": label(change.source),
        "to": label(change.target),
        "state": change.state,
        "series": [{"number": moved.series_id, "fault": moved.fault} for moved in change.moves],
        "reason": change.reason,
        "by": change.actor,
    }


def _echo(change: dict[str, Any]) -> None:
    line = "Correction {correction}, {state}: {kind} of {count} series from {from} to {to}."
    click.echo(printable(line.format(count=len(change["series"]), **change)))
    for series in change["series"]:
        if series["fault"]:
            click.echo(printable(f"Series {series['number']} stayed. {series['fault']}"))
