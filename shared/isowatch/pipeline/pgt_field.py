"""Prompt gamma timing from tables to a result, for the command line and the node alike."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from isowatch.errors import InputError
from isowatch.formats.pgt_model import read_model
from isowatch.formats.pgt_tables import Tables, read_events, read_spots
from isowatch.models import StoredModel
from isowatch.pgt.areas import FALSE_ALARM_RATE, Area
from isowatch.pgt.data import Integers, Spectra, Spots
from isowatch.pgt.field import FieldShifts, measure_field
from isowatch.pgt.matching import planned_rows
from isowatch.pgt.spectra import Acquisition, accumulate_layers, make_spectra
from isowatch.pipeline.range_result import RangeResult, planned_beam

if TYPE_CHECKING:
    from isowatch.formats.ion_plan import IonBeam

Missing = Mapping[str, Mapping[str, Sequence[int]]]  # spot numbers, by field and by what they lack
MISSING_WORDS = {
    "not_in_events": "The events table lacks",
    "not_in_spots": "The spots table lacks",
    "not_in_plan": "The plan has no place and energy like that of",
    "not_delivered": "The tables lack the plan's",
}


@dataclass(frozen=True)
class TimingResult(RangeResult):
    fields: tuple[FieldShifts, ...]  # without a reference that lies in the same tables
    missing: Missing

    @property
    def reason(self) -> str | None:
        doubts = {name: missing_sentences(lacks) for name, lacks in self.missing.items()}
        doubts |= {field.name: list(field.doubts) for field in self.fields}
        said = [f"Field {name}: {' '.join(found)}" for name, found in doubts.items() if found]
        return " ".join(said) or None

    def details(self) -> dict[str, Any]:
        """The keys of a `pgt` result."""
        return {
            "spots": [spot for field in self.fields for spot in self._spot_keys(field)],
            "fields": [self._field_keys(field) for field in self.fields],
            "missing": self.missing,
            "plan": self.plan_keys,
        }

    def picture(self, field: int = 0) -> bytes:
        """That field's map, as a PNG."""
        from isowatch.pictures.pgt import draw_field

        return draw_field(self.fields[field])

    def patient_mm(self, area: Area) -> list[float] | None:
        """Where the area's centre crosses the isocentre's plane, in LPS, if the plan tells."""
        try:
            matrix = self.beam.gantry_to_patient() if self.beam else None
        except InputError:
            return None
        return None if matrix is None else (matrix @ [area.x_mm, area.y_mm, 0, 1])[:3].tolist()

    def _field_keys(self, field: FieldShifts) -> dict[str, Any]:
        areas = [
            vars(area)
            | {
                "energies_mev": list(area.energies_mev),
                "spots": list(area.spots),
                "patient_mm": self.patient_mm(area),
            }
            for area in field.areas
        ]
        return {
            "field": field.name,
            "reference": field.reference,
            "status": "uncertain" if field.doubts else "ok",
            "reason": " ".join(field.doubts) or None,
            "mean_shift_mm": field.mean_shift_mm,
            "mean_uncertainty_mm": field.mean_uncertainty_mm,
            "areas": areas,
            "false_alarm_rate": field.false_alarm_rate,
            "detectable_mm": field.detectable_mm,
        }

    def _spot_keys(self, field: FieldShifts) -> list[dict[Any, Any]]:
        numbered = np.isfinite(field.shifts.shift_mm)
        table = field.spots.to_frame()[["field", "spot", "x_mm", "y_mm", "beam_energy_mev"]].assign(
            events=field.events.round().astype(int),
            range_shift_mm=field.shifts.shift_mm.round(3),
            uncertainty_mm=np.where(numbered, field.shifts.uncertainty_mm.round(3), np.nan),
            smoothed_mm=np.nan,
            reason=field.shifts.reasons,
        )
        if field.map:
            table.loc[numbered, "smoothed_mm"] = field.map.at_spots_mm.round(3)
        if self.beam:
            rows = pd.Series(planned_rows(field.spots, plan_spots(self.beam)), dtype="Int64")
            table["plan_spot"] = rows.mask(rows < 0)
        return table.astype(object).where(table.notna(), None).to_dict("records")


def analyse_timing(
    tables: Tables,
    model: StoredModel,
    *,
    reference: Tables | None = None,
    reference_field: str | None = None,
    plan: Path | None = None,
    beam: int | str | None = None,
    accumulate: bool = False,
    false_alarm_rate: float = FALSE_ALARM_RATE,
    progress: Callable[[list[str]], Iterable[str]] = iter,
) -> TimingResult:
    """Range shifts of each field in `tables`. Input that cannot be used raises InputError.

    `reference_field` is looked for in `reference`, or without that in `tables`. Reference tables
    need no field named if they hold one, or one of each measured field's name.
    """
    timing_model = read_model(model)
    ion_plan, ion_beam = planned_beam(plan, beam)
    planned = plan_spots(ion_beam) if ion_beam else None

    def load(source: Tables) -> tuple[Spectra, Missing]:
        spectra, missing = read_spectra(source, timing_model.acquisition, planned=planned)
        return accumulate_layers(spectra) if accumulate else spectra, missing

    spectra, missing = load(tables)
    references, reference_missing = load(reference) if reference else (spectra, missing)
    by_field, by_reference = spectra.spots.by_field(), references.spots.by_field()
    if reference is None and reference_field is not None:
        by_field.pop(reference_field, None)
    if not by_field:
        raise InputError(f"The tables hold no field but the reference, {reference_field!r}.")
    fields = []
    for name in progress(list(by_field)):
        compared, doubts = None, missing_sentences(missing.get(name, {}))
        if reference is not None or reference_field is not None:
            chosen = _reference_name(by_reference, reference_field, name)
            compared = references[by_reference[chosen]]
            lacks = missing_sentences(reference_missing.get(chosen, {}))
            doubts += [f"In the reference: {sentence}" for sentence in lacks]
        field = measure_field(spectra[by_field[name]], timing_model, compared, false_alarm_rate)
        fields.append(replace(field, doubts=(*doubts, *field.doubts)))
    return TimingResult(tuple(fields), missing, plan=ion_plan, beam=ion_beam)


def read_spectra(
    tables: Tables,
    acquisition: Acquisition,
    *,
    with_shifts: bool = False,
    planned: Spots | None = None,
) -> tuple[Spectra, Missing]:
    """A spectrum for each listed spot, and the spots that a table or the plan lacks."""
    spots = read_spots(tables.spots, with_shifts=with_shifts, planned=planned)
    events, unlisted = read_events(tables.events, spots, acquisition)
    assert events.recorded is not None
    missing = {field: {"not_in_spots": numbers} for field, numbers in unlisted.items()}
    for field, rows in spots.by_field().items():
        lacks = {"not_in_events": spots.spot[rows[~events.recorded[rows]]]}
        if planned is not None:
            lacks |= _compare_with_plan(spots[rows], planned)
        for kind, numbers in lacks.items():
            if len(numbers):
                missing.setdefault(field, {})[kind] = numbers.tolist()
    if planned is not None:
        spots = _as_planned(spots, planned)
    return make_spectra(events, spots, acquisition), missing


def plan_spots(beam: "IonBeam") -> Spots:
    if not len(beam.x_mm):
        raise InputError(f"Beam {beam.number} has no scanned spots.")
    table = {"x_mm": beam.x_mm, "y_mm": beam.y_mm, "beam_energy_mev": beam.energy_mev}
    names = {"field": beam.name, "spot": np.arange(len(beam.x_mm)), "layer": beam.layer}
    return Spots.from_frame(pd.DataFrame(table | names))


def missing_sentences(lacks: Mapping[str, Sequence[int]]) -> list[str]:
    return [
        f"{MISSING_WORDS[kind]} spot{'s' * (len(numbers) > 1)} {_runs(numbers)}."
        for kind, numbers in lacks.items()
    ]


def _runs(numbers: Sequence[int], most: int = 12) -> str:
    runs = np.split(numbers, np.flatnonzero(np.diff(numbers) != 1) + 1)
    named = [
        f"{run[0]} to {run[-1]}" if len(run) > 3 else ", ".join(map(str, run))
        for run in runs[:most]
    ]
    rest = sum(map(len, runs[most:]))
    return ", ".join(named) + (f" and {rest} more" if rest else "")


def _compare_with_plan(spots: Spots, planned: Spots) -> dict[str, Integers]:
    rows = planned_rows(spots, planned)
    if np.mean(rows < 0) > 0.5:
        raise InputError(
            f"Most spots of field {spots.field[0]!r} lie at no place and energy of the beam "
            f"{planned.field[0]!r}. Are the plan and the beam the right ones?"
        )
    undelivered = planned_rows(planned, spots) < 0
    return {"not_in_plan": spots.spot[rows < 0], "not_delivered": planned.spot[undelivered]}


def _as_planned(spots: Spots, planned: Spots) -> Spots:
    """The plan's places and energies in place of the logged ones, which scatter round them."""
    rows = planned_rows(spots, planned)
    columns: dict[str, Any] = {
        name: np.where(rows < 0, getattr(spots, name), getattr(planned, name)[rows])
        for name in ("x_mm", "y_mm", "beam_energy_mev")
    }
    return replace(spots, **columns)


def _reference_name(fields: Mapping[str, Integers], wanted: str | None, measured: str) -> str:
    if wanted is None:
        wanted = next(iter(fields)) if len(fields) == 1 else measured
    if wanted not in fields:
        raise InputError(f"There is no reference field {wanted!r}, only {list(fields)[:20]}.")
    return wanted
