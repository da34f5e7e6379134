"""`isowatch simulate`: scans and phantoms whose truth is known."""

from collections.abc import Iterator
from pathlib import Path

import click

from isowatch.errors import InputError
from isowatch.simulate.cbct_geometry import GEOMETRIES
from isowatch_services.cli import diaphragm_commands
from isowatch_services.cli.commands import compton, pgt
from isowatch_services.cli.model_options import (
    PLACE_MM,
    POSITIONS,
    Number,
    empty_folder_option,
    isocentre_option,
    seed_option,
)
from isowatch_services.cli.options import EXISTING_PATH, json_option, print_json

REGION_NAMES = ("thorax_abdomen", "head_neck", "pelvis", "extremity")
MAX_COUNT = 10_000

count_option = click.option(
    "--count", type=click.IntRange(1, MAX_COUNT), default=1, show_default=True, help="How many."
)


@click.group("simulate")
def command() -> None:
    """Make scans and phantoms whose truth is known."""


@command.command()
@click.argument("ct", type=EXISTING_PATH, required=False)
@empty_folder_option
@click.option("--geometry", type=click.Choice(list(GEOMETRIES), False), help="The field of view.")
@click.option("--region", type=click.Choice(REGION_NAMES, False), help="Put the isocentre in it.")
@isocentre_option
@click.option("--position", type=POSITIONS)
@click.option(
    "--landmark",
    "landmarks",
    type=(str, PLACE_MM),
    multiple=True,
    metavar="NAME Z",
    help="The height in CT of c7_t1, l2_l3, pubic_symphysis_bottom, ...; gives the labels.",
)
@click.option("--vary-body/--same-body", default=True, help="Change build, pose, gas and implants.")
@click.option("--clean", is_flag=True, help="Leave out the beam's artefacts and noise.")
@count_option
@seed_option
@json_option
def cbct(
    ct: Path | None,
    out: Path,
    geometry: str | None,
    region: str | None,
    isocentre: tuple[float, float, float] | None,
    position: str | None,
    landmarks: tuple[tuple[str, float], ...],
    vary_body: bool,
    clean: bool,
    count: int,
    seed: int,
    as_json: bool,
) -> None:
    """Cone-beam CTs as DICOM, with previews and labels.csv.

    CT is a DICOM folder or zip, or a NIfTI file. Without it, each scan is of a new procedural
    patient, and the regions take turns. Whatever else you leave open is drawn at random.
    """
    import numpy as np
    from tqdm import trange

    from isowatch.geometry.anatomy import Region
    from isowatch.simulate.cbct import ScanSource, simulate_cbct
    from isowatch.simulate.folders import PatientScan, read_source_ct, write_cbcts
    from isowatch.simulate.phantom import make_patient

    if region and isocentre:
        raise click.UsageError("Give --region or --isocentre, not both.")
    if landmarks and not ct:
        raise click.UsageError("--landmark describes a CT; the phantom has its own.")
    known, ct_source, ct_id = True, None, ""
    if ct:
        source = read_source_ct(ct, {name.lower(): z_mm for name, z_mm in landmarks})
        known, ct_id = source.regions_known, source.patient_id
        if region and not known:
            raise InputError(f"The regions of {ct} are unknown. Give --landmark or --isocentre.")
        ct_source = ScanSource.prepare(source.anatomy)

    def scans() -> Iterator[PatientScan]:
        for number in trange(1, count + 1, desc="Simulating", unit="scan", delay=1):
            rng = np.random.default_rng([seed, number])
            # Half of a whole body is limbs, so chance alone would give few other scans.
            site = region or (None if ct else REGION_NAMES[(number - 1) % len(REGION_NAMES)])
            scan = simulate_cbct(
                ct_source or make_patient(rng),
                rng,
                geometry=geometry,
                isocentre_mm=isocentre,
                region=Region(site) if site else None,
                patient_position=position,
                vary_body=vary_body,
                clean=clean,
            )
            yield PatientScan(ct_id or _phantom_id(seed, number), scan, known)

    rows = write_cbcts(scans(), out)
    if as_json:
        print_json({"out": str(out), "scans": rows})
        return
    for row in rows:
        click.echo(f"{out / row['path']}  {row['region'] or '?'}  {row['geometry']}")
    click.echo(f"Previews and labels.csv are in {out}.")
    if not known:
        click.echo("The CT has no landmarks, so the regions in labels.csv are yours to fill in.")


@command.command()
@empty_folder_option
@click.option(
    "--spacing-mm", type=Number(1, 10), default=2.0, show_default=True, help="Of a voxel."
)
@click.option("--dicom", is_flag=True, help="Also write each as a planning CT.")
@count_option
@seed_option
@json_option
def phantom(
    out: Path, spacing_mm: float, dicom: bool, count: int, seed: int, as_json: bool
) -> None:
    """Procedural whole-body patients as NIfTI.

    Each has a preview, and its landmarks in manifest.csv.
    """
    import numpy as np
    from tqdm import trange

    from isowatch.simulate.folders import write_phantoms
    from isowatch.simulate.phantom import make_patient

    patients = (
        (_phantom_id(seed, number), make_patient(np.random.default_rng([seed, number]), spacing_mm))
        for number in trange(1, count + 1, desc="Building", unit="patient", delay=1)
    )
    rows = write_phantoms(patients, out, dicom=dicom)
    if as_json:
        print_json({"out": str(out), "phantoms": rows})
        return
    for row in rows:
        click.echo(out / f"{row['id']}.nii.gz")
    click.echo(f"Previews and manifest.csv are in {out}.")


def _phantom_id(seed: int, number: int) -> str:
    return f"SIM-{seed}-{number:04}"


command.add_command(compton.simulate, "compton")
command.add_command(pgt.simulate, "pgt")
command.add_command(diaphragm_commands.simulate)
