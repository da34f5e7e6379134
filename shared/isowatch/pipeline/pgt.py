"""Prompt gamma timing of a delivery that came as a DICOM object."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from isowatch.checks.proton_range import Shift
from isowatch.errors import InputError
from isowatch.formats.list_mode import EVENTS, SPOTS
from isowatch.formats.pgt_model import read_model
from isowatch.formats.pgt_tables import Tables
from isowatch.models import StoredModel
from isowatch.pgt.field import FieldShifts
from isowatch.pipeline.pgt_field import analyse_timing
from isowatch.pipeline.prompt_gamma import Inputs, Measured, findings
from isowatch.pipeline.run import Finding, Run


def analyse(run: Run) -> list[Finding]:
    return findings(run, _measure)


def warm_up(model: StoredModel) -> None:
    read_model(model)


def _measure(inputs: Inputs) -> Measured:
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
        [shift for field in fields for shift in _shifts(field)],
        lambda: timing.picture(most_deviating),
        detectable_mm=max(field.detectable_mm or 0 for field in fields),
    )


def _tables(tables: Mapping[str, Path], which: str) -> Tables:
    if SPOTS not in tables:
        raise InputError(f"The {which} has timing events but no table of spots.")
    return Tables(tables[EVENTS], tables[SPOTS])


def _shifts(field: FieldShifts) -> Iterator[Shift]:
    if field.mean_shift_mm is not None and field.mean_uncertainty_mm is not None:
        yield Shift(f"field {field.name}", field.mean_shift_mm, field.mean_uncertainty_mm)
    for number, area in enumerate(field.areas, start=1):
        where = f"area {number} of field {field.name}, at x {area.x_mm:.0f}, y {area.y_mm:.0f} mm"
        yield Shift(where, area.range_shift_mm, area.uncertainty_mm)
