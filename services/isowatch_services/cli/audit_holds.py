"""The commands of `isowatch audit` that place, list, release and export incident holds."""

from pathlib import Path

import click

from isowatch_services.cli.audit_output import (
    Row,
    open_node,
    progress,
    reason_option,
    report,
    write_new,
)
from isowatch_services.cli.options import NEW_FILE, config_option, json_option, printable

ROW_ID = click.IntRange(1, 2**31 - 1)


@click.command(short_help="Place an incident hold.")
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

    node = open_node(config_path)
    with node.database.write() as db:
        courses = [c for c in patients.named(db, patient_id, issuer).courses if not c.withdrawn_at]
        if not (chosen := [course for course in courses if course_id in (None, course.id)]):
            theirs = ", ".join(f"{course.id} ({course.label})" for course in courses) or "none"
            raise click.ClickException(printable(f"There is no such course. Theirs: {theirs}."))
        placed = [holds.place(db, node, course.id, audit.operator(), reason) for course in chosen]
    for row in placed:
        click.echo(printable(f"Hold {row.id} is on course {row.course_id}, {row.course.label}."))


@click.command("holds")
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

    node = open_node(config_path)
    with node.database.write() as db:
        rows = holds.listed(db, node)
        audit.record(db, audit.operator(), "holds queried")
    report("holds", rows, line, as_json=as_json)


@click.command()
@click.argument("hold_id", type=ROW_ID, metavar="HOLD")
@reason_option
@config_option
def release(hold_id: int, reason: str, config_path: Path | None) -> None:
    """End an incident hold."""
    from isowatch_services.core.trail import audit
    from isowatch_services.core.upkeep import holds

    with open_node(config_path).database.write() as db:
        holds.release(db, hold_id, audit.operator(), reason)
    click.echo(f"Hold {hold_id} is released.")


@click.command(short_help="Write a held course to a zip.")
@click.argument("hold_id", type=ROW_ID, metavar="HOLD")
@click.option("--out", type=NEW_FILE, required=True, help="A new zip file.")
@config_option
def export(hold_id: int, out: Path, config_path: Path | None) -> None:
    """Write a held course's originals, results, tolerances and reviews."""
    from isowatch_services.core.trail import audit
    from isowatch_services.core.upkeep import hold_export

    write_new(out, progress(hold_export.export(open_node(config_path), hold_id, audit.operator())))


COMMANDS = hold, list_holds, release, export
