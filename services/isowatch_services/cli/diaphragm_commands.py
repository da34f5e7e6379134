"""`isowatch simulate projections`, `train diaphragm` and `evaluate diaphragm`."""

import math
from pathlib import Path
from typing import Any

import click

from isowatch.errors import InputError
from isowatch_services.cli.options import (
    EXISTING_PATH,
    FOLDER,
    NEW_FILE,
    config_option,
    json_option,
    print_json,
)

MACHINE_NAMES = ("elekta-full-fan", "elekta-half-fan", "varian-full-fan", "varian-half-fan")
POSITIONS = ("HFS", "FFS", "HFP", "FFP")
_seed_option = click.option("--seed", type=click.IntRange(0, 2**31), default=0, show_default=True)


@click.command("projections")
@click.argument("ct", type=EXISTING_PATH, required=False)
@click.option("--out", type=FOLDER, required=True, help="A new or empty folder.")
@click.option(
    "--machine",
    type=click.Choice(MACHINE_NAMES, False),
    default=MACHINE_NAMES[0],
    show_default=True,
)
@click.option("--frames", type=click.IntRange(1, 10_000), default=120, show_default=True)
@click.option("--frames-per-s", type=click.FloatRange(0.1, 60), default=5.5, show_default=True)
@click.option("--columns", type=click.IntRange(64, 2048), default=512, show_default=True)
@click.option("--arc-deg", type=click.FloatRange(0, 720), help="[default: the machine's]")
@click.option("--start-deg", type=click.FloatRange(0, 360), help="The source's first angle.")
@click.option("--isocentre", type=float, nargs=3, metavar="X Y Z", help="In the CT's frame, in mm.")
@click.option("--position", type=click.Choice(POSITIONS, False), default="HFS", show_default=True)
@click.option("--amplitude-mm", type=click.FloatRange(0, 40), help="0 is a breath-hold.")
@click.option("--period-s", type=click.FloatRange(1, 20))
@click.option("--irregularity", type=click.FloatRange(0, 0.5), help="0 makes all breaths alike.")
@click.option("--clean", is_flag=True, help="Bare ray sums: no couch, scatter, noise or blades.")
@click.option("--masks", is_flag=True, help="Also write each frame's true mask.")
@_seed_option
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
    """kV projections of a breathing patient as RT Images, with truth.csv and a preview.

    CT is a DICOM folder or zip, or a NIfTI file; without it, a procedural patient is scanned.
    Whatever you leave open is drawn at random.
    """
    from dataclasses import asdict, replace
    from datetime import datetime

    import numpy as np

    from isowatch.formats import rt_image
    from isowatch.simulate.detector import Beam
    from isowatch.simulate.folders import read_source_ct
    from isowatch.simulate.phantom import make_patient
    from isowatch.simulate.projection_folders import write_projections
    from isowatch.simulate.projections import MACHINES, Patient, ProjectionScan

    numbers = (*(isocentre or ()), frames_per_s, arc_deg, start_deg, *breathing.values())
    if not all(math.isfinite(number or 0) for number in numbers):
        raise click.UsageError("The options take finite numbers.")
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty. Choose a new folder.")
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
@click.option("--out", type=FOLDER, required=True, help="A new folder for the model.")
@click.option("--steps", type=click.IntRange(1, 1_000_000), help="[default: as the shipped model]")
@_seed_option
@json_option
def train(ct_folder: Path, out: Path, steps: int | None, seed: int, as_json: bool) -> None:
    """Train the diaphragm network on projections of CTs. Run it again to resume."""
    if out.exists() and {path.name for path in out.iterdir()} - {"checkpoints", "model.onnx"}:
        raise click.UsageError(f"{out} is neither empty nor an unfinished training run's folder.")
    from isowatch.learning.diaphragm_training import STEPS, train_from_cts

    model = train_from_cts(ct_folder, out, steps=steps or STEPS, seed=seed)
    if as_json:
        print_json({"path": str(out), "version": model.version, **model.description})
    else:
        click.echo(
            f"Wrote model {model.version} to {out}. Measure it with `isowatch evaluate diaphragm`."
        )


@click.command("diaphragm")
@click.option("--ct-folder", type=EXISTING_PATH, required=True, help="CTs with a manifest.csv.")
@click.option(
    "--split", type=click.Choice(["validation", "test"]), default="test", show_default=True
)
@click.option("--scans-per-ct", type=click.IntRange(1, 100), default=4, show_default=True)
@click.option("--frames", type=click.IntRange(2, 2000), default=240, show_default=True)
@click.option("--plain", is_flag=True, help="Bare ray sums, with air beyond each CT's ends.")
@click.option("--model", "model_path", type=EXISTING_PATH, help="[default: the active model]")
@click.option(
    "--out", type=NEW_FILE, default="diaphragm-report.html", show_default=True, help="The report."
)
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
    """Measure the tracker and the Amsterdam shroud on simulated scans, and write an HTML report."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"The report is a web page: end the name {out} in .html.")
    from datetime import datetime

    from tqdm import tqdm

    from isowatch.diaphragm.segmenter import Segmenter
    from isowatch.learning import diaphragm_evaluation as evaluation
    from isowatch.learning.diaphragm_report import headline_figures, report_html
    from isowatch.simulate.collection import read_collection
    from isowatch_services.cli.labels import chosen_model

    model = chosen_model("diaphragm", model_path, config_path)
    subjects = [subject for subject in read_collection(ct_folder) if subject.split == split]
    if not subjects:
        raise InputError(f"{ct_folder} has no CT in the {split} split.")
    out.parent.mkdir(parents=True, exist_ok=True)
    cases = evaluation.simulated_cases(
        tqdm(subjects, "Tracking", unit=" CTs"), scans_per_ct, frames, plain=plain
    )
    figures = evaluation.figures_of(evaluation.evaluate(Segmenter(model), cases))
    trained_on = set(model.description.get("training", {}).get("subjects", []))
    figures["seen_in_training"] = sorted(trained_on & {subject.subject for subject in subjects})
    source = (
        f"{'Ray sums' if plain else 'Scans'} simulated from the {split} subjects in {ct_folder}."
    )
    html = report_html(figures, model, source, datetime.now().astimezone())
    out.write_text(html, encoding="utf-8", errors="backslashreplace")
    if as_json:
        print_json(figures | {"source": source, "model": model.version, "report": str(out)})
        return
    click.echo(source)
    for name, value in headline_figures(figures).items():
        click.echo(f"{name}: {value}")
    click.echo(f"The report is {out}.")
