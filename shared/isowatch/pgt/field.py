"""One delivery's result: each spot's shift, the map, the deviating areas and what is in doubt."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import KDTree

from isowatch.pgt.areas import FALSE_ALARM_RATE, Area, find_areas, mean_shift
from isowatch.pgt.data import Flags, Floats, Shifts, Spectra, Spots
from isowatch.pgt.estimator import UNLIKE
from isowatch.pgt.maps import RangeMap, range_map
from isowatch.pgt.matching import difference, partners
from isowatch.pgt.model import TimingModel, listed

MAX_UNMEASURED_SHARE = 0.2  # of the spots
PATCH_SPOTS, MAX_UNMEASURED_IN_PATCH = 9, 6


@dataclass(frozen=True)
class FieldShifts:
    spots: Spots
    events: Floats
    shifts: Shifts
    reference: str | None
    doubts: tuple[str, ...]
    false_alarm_rate: float
    # None or empty where no spot has a number.
    mean_shift_mm: float | None = None
    mean_uncertainty_mm: float | None = None
    areas: tuple[Area, ...] = ()
    detectable_mm: float | None = None
    map: RangeMap | None = None

    @property
    def name(self) -> str:
        return str(self.spots.field[0])

    def summary(self) -> list[str]:
        if self.mean_shift_mm is None:
            return ["No spot has a range shift."]
        sentences = [f"Mean shift {self.mean_shift_mm:+.1f} ± {self.mean_uncertainty_mm:.1f} mm."]
        if lost := np.isnan(self.shifts.shift_mm).sum():
            sentences.append(f"Spots without a number: {lost} of {len(self.spots)}.")
        for number, area in enumerate(self.areas, start=1):
            energies = " to ".join(dict.fromkeys(f"{energy:g}" for energy in area.energies_mev))
            where = (
                f"{area.diameter_mm:g} mm across, at x {area.x_mm:.0f}, y {area.y_mm:.0f} mm"
                if area.diameter_mm
                else "all spots"
            )
            shift = f"{area.range_shift_mm:+.1f} ± {area.uncertainty_mm:.1f} mm"
            sentences.append(f"Deviating area {number}: {shift}, {where}, {energies} MeV.")
        if not self.areas:
            sentences.append("No deviating area.")
        sentences.append(
            f"At {self.false_alarm_rate * 100:g}% false alarms, a shift of "
            f"{self.detectable_mm:.1f} mm over 50 mm is found nine times in ten."
        )
        return sentences


def measure_field(
    spectra: Spectra,
    model: TimingModel,
    reference: Spectra | None = None,
    false_alarm_rate: float = FALSE_ALARM_RATE,
) -> FieldShifts:
    """Shifts from the reference delivery, or without one from the calibration's zero."""
    spots, reference_name, doubts = spectra.spots, None, []
    if reference is None:
        shifts = model.estimate(spectra)
    else:
        reference_name = str(reference.spots.field[0])
        # Deliveries from two files may share a name. No table can hold an empty one.
        unnamed = replace(reference.spots, field=np.full(len(reference.spots), "", object))
        both = model.estimate(Spectra.join([spectra, replace(reference, spots=unnamed)]))
        shifts = difference(both, partners(spots, reference.spots))
        if sorted(spectra.detectors) != sorted(reference.detectors):
            doubts.append("The reference was taken with other detectors.")
    doubts += shifts.doubts
    numbered = np.flatnonzero(np.isfinite(shifts.shift_mm))
    causes = Counter(shifts.reasons[np.isnan(shifts.shift_mm)])
    lost = causes.total()
    # A spectrum that does not fit may be the very deviation that is looked for.
    if lost > MAX_UNMEASURED_SHARE * len(spots) or causes[UNLIKE] > 1 + len(spots) // 200:
        cause = causes.most_common(1)[0][0]
        doubts.append(f"{lost} of {len(spots)} spots have no number, most often because {cause}.")
    elif (patch_mm := _unmeasured_patch(spots, np.isnan(shifts.shift_mm))) is not None:
        doubts.append("The spots round x {:.0f}, y {:.0f} mm have no number.".format(*patch_mm))
    elif layers_mev := _unmeasured_layers(spots, np.isnan(shifts.shift_mm)):
        doubts.append(f"Most spots at {listed(layers_mev)} MeV have no number.")
    result = FieldShifts(
        spots, spectra.events, shifts, reference_name, tuple(doubts), false_alarm_rate
    )
    if not len(numbered):
        return result
    mean_mm, uncertainty_mm = mean_shift(shifts[numbered])
    search = find_areas(spots, shifts, false_alarm_rate)
    return replace(
        result,
        mean_shift_mm=mean_mm,
        mean_uncertainty_mm=uncertainty_mm,
        areas=search.areas,
        detectable_mm=search.detectable_mm,
        map=range_map(spots[numbered], shifts[numbered]),
    )


def _unmeasured_patch(spots: Spots, unmeasured: Flags) -> Floats | None:
    """The middle of a patch in which a deviation could hide, if there is one."""
    places_mm = np.column_stack([spots.x_mm, spots.y_mm])
    if unmeasured.sum() <= MAX_UNMEASURED_IN_PATCH:
        return None
    _, near = KDTree(places_mm).query(places_mm[unmeasured], min(PATCH_SPOTS, len(spots)))
    lost = unmeasured[near].sum(axis=1)
    if lost.max() <= MAX_UNMEASURED_IN_PATCH:
        return None
    worst_mm = places_mm[unmeasured][lost == lost.max()]
    return np.asarray(worst_mm[np.linalg.norm(worst_mm - worst_mm.mean(axis=0), axis=1).argmin()])


def _unmeasured_layers(spots: Spots, unmeasured: Flags) -> list[float]:
    """Their energies. Seen along the beam, the other layers' spots would cover the gap."""
    return [
        energy_mev
        for energy_mev, rows in spots.by_energy()
        if unmeasured[rows].sum() > MAX_UNMEASURED_IN_PATCH * max(1, len(rows) / PATCH_SPOTS)
    ]
