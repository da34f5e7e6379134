from pathlib import Path

import click

from isowatch.errors import InputError
from isowatch_services.cli.options import EXISTING_FILE, NEW_FILE


@click.command("wrap")
@click.argument("events", type=EXISTING_FILE)
@click.argument("spots", type=EXISTING_FILE, required=False)
@click.option("--out", type=NEW_FILE, required=True, help="The new DICOM file.")
@click.option("--detector", help="Its name under [[detectors]] in the node's settings.")
@click.option("--plan", type=EXISTING_FILE, help="The RT Ion Plan; gives the patient and study.")
@click.option("--beam", help="The beam's number or name.  [default: the plan's only beam]")
@click.option("--fraction", type=int, help="The fraction's number; needed with --plan.")
@click.option("--patient-id", help="For a delivery without a plan.")
@click.option("--reference-uid", help="The delivery to compare with.  [default: the first]")
@click.option("--acquired-at", type=click.DateTime(), help="[default: when EVENTS was saved]")
def command(
    events: Path, spots: Path | None, out: Path, plan: Path | None, **options: object
) -> None:
    """Put prompt-gamma tables into a DICOM Raw Data object.

    EVENTS is a Compton camera's table, or a timing detector's, which needs its SPOTS.
    """
    from isowatch.formats.header import Role, read_header
    from isowatch.formats.ion_plan import read_ion_plan
    from isowatch.formats.list_mode import kind_of_events
    from isowatch.formats.table_sets import TableSet

    if out.exists():
        raise InputError(f"{out} exists already, and is left as it is.")
    if kind_of_events(events) is Role.PGT and spots is None:
        raise click.UsageError("Timing events need their table of SPOTS.")
    given = {key: value for key, value in options.items() if value is not None}
    if plan:
        beam = read_ion_plan(plan).beam(str(given["beam"]) if "beam" in given else None)
        header = read_header(plan)
        if given.get("patient_id", header.patient_id) != header.patient_id:
            raise InputError(f"The plan is that of another patient, {header.patient_id!r}.")
        given |= {
            "patient_id": header.patient_id,
            "issuer": header.issuer,
            "patient_name": header.patient_name,
            "study_uid": header.study_uid or None,
            "plan_uid": header.sop_uid,
            "beam": beam.number,
        }
    dataset = TableSet(events, spots, None).wrapped(given)
    out.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(out, enforce_file_format=True)
    click.echo(f"Wrote {out}, delivery {dataset.SOPInstanceUID}.")
