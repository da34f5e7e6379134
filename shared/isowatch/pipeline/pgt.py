"""Prompt gamma timing of a delivery that came as a DICOM object."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import ndtri

from isowatch.checks.proton_range import DEFAULT_TOLERANCE_MM, Shift
from isowatch.errors import InputError
from isowatch.formats.list_mode import EVENTS, SPOTS
from isowatch.formats.pgt_model import read_model
from isowatch.formats.pgt_tables import Tables
from isowatch.models import StoredModel
from isowatch.pgt.field import FieldShifts
from isowatch.pipeline.pgt_field import analyse_timing
from isowatch.pipeline.prompt_gamma import Inputs, Measured, findings
from isowatch.pipeline.run import Finding, Run

_SPOT_FALSE_ALARMS = 0.001  # for a field whose every spot lies at the very tolerance
_UNDERSTATED = (
    "A regression understates shifts, so it cannot show that they are small. Fit the default"
    " estimator."
)


def analyse(run: Run) -> list[Finding]:
    tolerance_mm = run.settings.get("tolerance_mm", DEFAULT_TOLERANCE_MM)
    return findings(run, partial(_measure, tolerance_mm))


def warm_up(model: StoredModel) -> None:
    read_model(model)


def _measure(tolerance_mm: float, inputs: Inputs) -> Measured:
    timing = analyse_timing(
        _tables(inputs.tables, "delivery"),
        inputs.model,
        reference=_tables(inputs.reference, "reference") if inputs.reference else None,
        plan=inputs.plan,
        beam=inputs.beam,
    )
    fields = timing.fields
    most_deviating = max(range(len(fields)), key=lambda index: len(fields[index].areas))
    return Measured(
        timing.reason,
        timing.details(),
        [shift for field in fields for shift in _shifts(field, tolerance_mm)],
        lambda: timing.picture(most_deviating),
        detectable_mm=max(field.detectable_mm or 0 for field in fields),
        no_proof=None if read_model(inputs.model).calibration else _UNDERSTATED,
    )


def _tables(tables: Mapping[str, Path], which: str) -> Tables:
    if SPOTS not in tables:
        raise InputError(f"The {which} has timing events but no table of spots.")
    return Tables(tables[EVENTS], tables[SPOTS])


def _shifts(field: FieldShifts, tolerance_mm: float) -> Iterator[Shift]:
    if field.mean_shift_mm is not None and field.mean_uncertainty_mm is not None:
        yield Shift(f"field {field.name}", field.mean_shift_mm, field.mean_uncertainty_mm)
    for number, area in enumerate(field.areas, start=1):
        where = f"area {number} of field {field.name}, at x {area.x_mm:.0f}, y {area.y_mm:.0f} mm"
        yield Shift(where, area.range_shift_mm, area.uncertainty_mm)
    # An area is 20 mm across at least, which would dilute one spot's shift.
    shift_mm, uncertainty_mm = field.shifts.shift_mm, field.shifts.uncertainty_mm
    at_least_mm = np.abs(shift_mm) + ndtri(_SPOT_FALSE_ALARMS / len(shift_mm)) * uncertainty_mm
    if (at_least_mm > tolerance_mm).any():
        row = np.nanargmax(at_least_mm)
        where = f"spot {field.spots.spot[row]} of field {field.name}"
        yield Shift(where, float(shift_mm[row]), float(uncertainty_mm[row]))
