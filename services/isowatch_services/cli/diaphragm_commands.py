"""`isowatch simulate projections`, `train diaphragm` and `evaluate diaphragm`."""

from pathlib import Path
from typing import Any

import click

from isowatch_services.cli.model_options import (
    POSITIONS,
    Number,
    active_model_option,
    announce_model,
    empty_folder_option,
    give_report,
    isocentre_option,
    model_folder_option,
    report_option,
    seed_option,
    steps_option,
    training_seed_option,
)
from isowatch_services.cli.options import (
    EXISTING_PATH,
    config_option,
    json_option,
    print_json,
)

MACHINE_NAMES = ("elekta-full-fan", "elekta-half-fan", "varian-full-fan", "varian-half-fan")


@click.command("projections")
@click.argument("ct", type=EXISTING_PATH, required=False)
@empty_folder_option
@click.option(
    "--machine",
    type=click.Choice(MACHINE_NAMES, False),
    default=MACHINE_NAMES[0],
    show_default=True,
)
@click.option("--frames", type=click.IntRange(1, 10_000), default=120, show_default=True)
@click.option("--frames-per-s", type=Number(0.1, 60), default=5.5, show_default=True)
@click.option("--columns", type=click.IntRange(64, 2048), default=512, show_default=True)
@click.option("--arc-deg", type=Number(0, 720), help="[default: the machine's]")
@click.option("--start-deg", type=Number(0, 360), help="The source's first angle.")
@isocentre_option
@click.option("--position", type=POSITIONS, default="HFS", show_default=True)
@click.option("--amplitude-mm", type=Number(0, 40), help="0 is a breath-hold.")
@click.option("--period-s", type=Number(1, 20))
@click.option("--irregularity", type=Number(0, 0.5), help="0 makes all breaths alike.")
@click.option("--clean", is_flag=True, help="Bare ray sums: no couch, scatter, noise or blades.")
@click.option("--masks", is_flag=True, help="Also write each frame's true mask.")
@seed_option
@json_option
def simulate(
    ct: Path | None,
    out: Path,
    machine: str,
    frames: int,
    frames_per_s: float,
    columns: int,
    arc_deg: float | None,
    start_deg: float | None,
    isocentre: tuple[float, float, float] | None,
    position: str,
    clean: bool,
    masks: bool,
    seed: int,
    as_json: bool,
    **breathing: float | None,
) -> None:
    """kV projections of a breathing patient as RT Images.

    CT is a DICOM folder or zip, or a NIfTI file; without it, a procedural patient is scanned.
    Whatever you leave open is drawn at random. The folder also gets truth.csv and a preview.
    """
    from dataclasses import asdict, replace
    from datetime import datetime

    import numpy as np

    from isowatch.formats import rt_image
    from isowatch.simulate.detector import Beam
    from isowatch.simulate.folders import read_source_ct, refuse_occupied
    from isowatch.simulate.phantom import make_patient
    from isowatch.simulate.projection_folders import write_projections
    from isowatch.simulate.projections import MACHINES, Patient, ProjectionScan

    refuse_occupied(out)
    rng = np.random.default_rng(seed)
    source = read_source_ct(ct, {}) if ct else None
    patient = Patient.prepare(source.anatomy if source else make_patient(rng, 2.5))
    panel = replace(MACHINES[machine], columns=columns, **_given(arc_deg=arc_deg))
    scan = ProjectionScan.draw(patient, rng, panel, isocentre, position)
    if breathing["amplitude_mm"] == 0:
        breathing["drift_mm_per_min"] = 0.0
    scan = replace(
        scan,
        frames=frames,
        frames_per_s=frames_per_s,
        beam=Beam() if clean else scan.beam,
        breathing=replace(scan.breathing, **_given(**breathing)),
        **_given(start_deg=start_deg),
    )
    identity = rt_image.ProjectionScan(
        patient_id=source.patient_id if source else f"SIM-PROJ-{seed}",
        patient_name="Simulated^Patient",
        machine="SIMULATED",
        started_at=datetime.now().replace(microsecond=0),
        manufacturer=machine.split("-")[0].capitalize(),
    )
    write_projections(scan, identity, out, with_masks=masks)
    if as_json:
        drawn = {"breathing": asdict(scan.breathing), "beam": asdict(scan.beam)}
        placed = {"isocentre_mm": scan.placement.isocentre_mm, "domes": list(patient.domes)}
        print_json(
            {"out": str(out), "patient_id": identity.patient_id, "frames": frames} | placed | drawn
        )
        return
    click.echo(f"{frames} frames, truth.csv and preview.png are in {out}.")
    if not patient.domes:
        click.echo("No dome was found in the CT, so nothing breathes.")


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


@click.command("diaphragm")
@click.option("--ct-folder", type=EXISTING_PATH, required=True, help="CTs with a manifest.csv.")
@model_folder_option
@steps_option("as the shipped model")
@training_seed_option
@json_option
def train(ct_folder: Path, out: Path, steps: int | None, seed: int, as_json: bool) -> None:
    """Train the diaphragm network on projections of CTs.

    Run the same command again to resume it.
    """
    from isowatch.learning.diaphragm_training import STEPS, train_from_cts

    model = train_from_cts(ct_folder, out, steps=steps or STEPS, seed=seed)
    announce_model("diaphragm", model, as_json)


@click.command("diaphragm")
@click.option("--ct-folder", type=EXISTING_PATH, required=True, help="CTs with a manifest.csv.")
@click.option(
    "--split", type=click.Choice(["validation", "test"]), default="test", show_default=True
)
@click.option("--scans-per-ct", type=click.IntRange(1, 100), default=4, show_default=True)
@click.option("--frames", type=click.IntRange(2, 2000), default=240, show_default=True)
@click.option("--plain", is_flag=True, help="Bare ray sums, with air beyond each CT's ends.")
@active_model_option
@report_option("diaphragm")
@config_option
@json_option
def evaluate(
    ct_folder: Path,
    split: str,
    scans_per_ct: int,
    frames: int,
    plain: bool,
    model_path: Path | None,
    out: Path,
    config_path: Path | None,
    as_json: bool,
) -> None:
    """Score diaphragm tracking, and write an HTML report.

    The scans are simulated, and the Amsterdam shroud is measured on them too.
    """

    from tqdm import tqdm

    from isowatch.diaphragm.segmenter import Segmenter
    from isowatch.learning import diaphragm_evaluation as evaluation
    from isowatch.learning.diaphragm_report import headline_figures, report_html
    from isowatch.learning.patients import seen_by
    from isowatch.simulate.collection import read_split
    from isowatch_services.cli.labels import chosen_model

    model = chosen_model("diaphragm", model_path, config_path)
    subjects = read_split(ct_folder, split)
    cases = evaluation.simulated_cases(
        tqdm(subjects, "Tracking", unit=" CTs"), scans_per_ct, frames, plain=plain
    )
    figures = evaluation.figures_of(evaluation.evaluate(Segmenter(model), cases))
    figures["seen_in_training"] = seen_by(model, (subject.subject for subject in subjects))
    source = (
        f"{'Ray sums' if plain else 'Scans'} simulated from the {split} subjects in {ct_folder}."
    )
    keys = figures | {"source": source, "model": model.version}
    lines = [source, *(f"{name}: {value}" for name, value in headline_figures(figures).items())]
    give_report(out, report_html(figures, model, source), keys, lines, as_json)
