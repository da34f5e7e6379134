"""A Compton camera's delivery that came as a DICOM object."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from pydicom import Dataset

from isowatch.checks.proton_range import Shift
from isowatch.compton.camera import Camera
from isowatch.compton.classifier import check_model
from isowatch.formats.compton_events import event_rows
from isowatch.formats.list_mode import EVENTS
from isowatch.formats.outputs import Provenance
from isowatch.formats.parametric_map import write_parametric_map
from isowatch.formats.range_report import RANGE, RANGE_UNCERTAINTY
from isowatch.formats.report import MILLIMETRE, Quantity, own_code
from isowatch.formats.tables import write_table
from isowatch.formats.toml_files import validated
from isowatch.models import StoredModel
from isowatch.pipeline.compton_delivery import DeliveryResult, analyse_delivery
from isowatch.pipeline.prompt_gamma import Inputs, Measured, findings
from isowatch.pipeline.run import Finding, Run
from isowatch.simulate.compton import simulate_delivery
from isowatch.simulate.compton.source import Target

_EMISSION = own_code("EMISSION", "Relative prompt gamma emission")


def analyse(run: Run) -> list[Finding]:
    return findings(run, partial(_measure, run))


def warm_up(model: StoredModel) -> None:
    """A small delivery, so that Numba compiles now and not between a patient's fields."""
    check_model(model)
    batches = simulate_delivery(Camera(), Target(), 1e8, 20, np.random.default_rng(0))
    with TemporaryDirectory() as scratch:
        events = Path(scratch, "events.parquet")
        write_table(events, (event_rows(batch.hits, batch.labels) for batch in batches))
        analyse_delivery(events, model).picture()


def _measure(run: Run, inputs: Inputs) -> Measured:
    result = analyse_delivery(
        inputs.tables[EVENTS],
        inputs.model,
        validated(Camera, run.settings.get("camera") or {}, "The camera's settings"),
        reference=inputs.reference[EVENTS] if inputs.reference else None,
        plan=inputs.plan,
        beam=inputs.beam,
    )
    details = result.details()
    keys = {RANGE: "range_mm", RANGE_UNCERTAINTY: "range_uncertainty_mm"} if result.fall_off else {}
    return Measured(
        result.reason,
        details,
        [Shift("the distal fall-off", *result.shift_mm)] if result.shift_mm else [],
        result.picture,
        [Quantity(code, details[key], MILLIMETRE) for code, key in keys.items()],
        image=partial(_image, result),
    )


def _image(result: DeliveryResult, provenance: Provenance, source: Dataset) -> Dataset:
    """In the plan's frame if the camera's place is known; else in a frame that fuses with none."""
    matrix, frame_uid = result.image.index_to_patient, result.plan and result.plan.frame_uid
    description = "prompt gamma emission"
    if matrix is None or not frame_uid:
        matrix, frame_uid = result.image.index_to_camera, provenance.uid("camera frame")
        description += ", camera frame"
    return write_parametric_map(
        result.image.voxels,
        matrix,
        frame_uid=frame_uid,
        quantity=_EMISSION,
        description=description,
        source=source,
        provenance=provenance,
    )
