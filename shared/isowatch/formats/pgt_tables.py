"""Prompt gamma timing tables: the spots of some deliveries, and their events."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from isowatch.errors import InputError
from isowatch.formats.tables import Column, read_batches, read_table
from isowatch.pgt.data import Events, Floats, Spots, groups
from isowatch.pgt.spectra import Acquisition, check_period

MAX_SPOTS = 50_000
MAX_EVENTS = 100_000_000
MAX_DETECTORS = 64
SPOT_LIMITS = {
    "spot": (0, 10**7),
    "x_mm": (-500, 500),
    "y_mm": (-500, 500),
    "beam_energy_mev": (30, 350),
    "range_shift_mm": (-60, 90),
}
_KEYS = [Column("field", "text"), Column("spot", "integer")]
_PLACE = ["x_mm", "y_mm", "beam_energy_mev"]
_DETECTOR = Column("detector", "text", required=False)


@dataclass(frozen=True)
class Tables:
    events: Path
    spots: Path


def read_spots(path: Path, *, with_shifts: bool = False, planned: Spots | None = None) -> Spots:
    """With `planned`, a table without places and energies counts its spots in the plan's order."""
    columns = [
        *_KEYS,
        *(Column(name, required=planned is None) for name in _PLACE),
        Column("layer", required=False, gaps=True),
        *[Column("range_shift_mm", gaps=True)] * with_shifts,
    ]
    table = read_table(path, columns, max_rows=MAX_SPOTS)
    for name in sorted(SPOT_LIMITS.keys() & set(table)):
        low, high = SPOT_LIMITS[name]
        outside = (table[name] < low) | (table[name] > high)
        _refuse(path, table, name, outside, f"It must lie between {low} and {high}.")
    twice = table.duplicated(["field", "spot"])
    _refuse(path, table, "spot", twice, "Its field already has a spot of that number.")
    for name in sorted(set(_PLACE) - set(table)):
        assert planned is not None
        unplanned = table["spot"] >= len(planned)
        _refuse(path, table, "spot", unplanned, f"The beam has only {len(planned)} spots.")
        table[name] = getattr(planned, name)[table["spot"]]
    spots = Spots.from_frame(table)
    return spots[np.lexsort([spots.spot, pd.factorize(spots.field)[0]])]


def read_events(
    path: Path, spots: Spots, acquisition: Acquisition
) -> tuple[Events, dict[str, list[int]]]:
    """The events of `spots`, and by field the spots that have events but are not among them."""
    detectors: dict[str, int] = {}
    unlisted: dict[str, set[int]] = {}
    listed = {name: (pd.Index(spots.spot[rows]), rows) for name, rows in spots.by_field().items()}
    recorded = np.zeros(len(spots), bool)
    parts: dict[str, list[Any]] = {}
    for table in _event_batches(path):
        row = _spot_rows(table, listed, unlisted)
        recorded[row[row >= 0]] = True
        columns = {name: table[name].to_numpy() for name in table.select_dtypes(float)}
        if "detector" in table:
            codes, names = pd.factorize(table["detector"])
            numbers = [detectors.setdefault(name, len(detectors)) for name in names]
            if len(detectors) > MAX_DETECTORS:
                raise InputError(f"{path.name} names more than {MAX_DETECTORS} detectors.")
            columns["detector"] = np.array(numbers, np.int8)[codes]
        kept = row >= 0
        if "energy_mev" in columns:  # most events can go at once, which bounds the memory
            kept &= acquisition.in_window(columns.pop("energy_mev"))
            columns.pop("charge", None)
            columns.pop("clock_s", None)
        for name, values in (columns | {"row": row}).items():
            parts.setdefault(str(name), []).append(values[kept])
    if not recorded.any():
        raise InputError(
            f"No event of {path.name} belongs to a listed spot. Its fields are "
            f"{list(unlisted)[:5]}; those of the spots are {list(listed)[:5]}."
        )
    arrays = {name: np.concatenate(parts.pop(name)) for name in list(parts)}
    check_period(arrays["time_ns"], acquisition.period_ns)
    events = Events(**arrays, detectors=tuple(detectors) or ("",), recorded=recorded)
    return events, {field: sorted(numbers) for field, numbers in unlisted.items()}


def read_beam_off(path: Path) -> dict[str, Floats]:
    """The times of events that were taken without beam, by detector."""
    table = read_table(path, [Column("time_ns"), _DETECTOR])
    if "detector" not in table:
        return {"": table["time_ns"].to_numpy()}
    return {str(name): times.to_numpy() for name, times in table.groupby("detector")["time_ns"]}


def _event_batches(path: Path) -> Iterator[pd.DataFrame]:
    measures = ("energy_mev", "charge", "counts")
    optional = [Column(name, required=False) for name in (*measures, "clock_s")]
    columns = [*_KEYS, Column("time_ns"), _DETECTOR, *optional]
    for table in read_batches(path, columns, max_rows=MAX_EVENTS):
        if not set(measures) & set(table):
            raise InputError(
                f"{path.name} lacks the column energy_mev. Give it, or charge in its place, or "
                "counts if each row is a bin of a ready-made spectrum."
            )
        if "counts" in table:
            impossible = ~table["counts"].between(0, 1e9)
            _refuse(path, table, "counts", impossible, "Give the events as they were counted.")
        too_late = table["time_ns"].abs() > 1e12  # a float could no longer hold picoseconds
        _refuse(path, table, "time_ns", too_late, "Give the time against the RF.")
        yield table


def _spot_rows(
    table: pd.DataFrame, listed: Mapping[str, tuple[Any, Any]], unlisted: dict[str, set[int]]
) -> np.ndarray:
    """Each event's row in the spots, or -1."""
    row, spot = np.full(len(table), -1, np.int32), table["spot"].to_numpy()
    codes, fields = pd.factorize(table["field"])
    for field, events in zip(fields, groups(codes), strict=True):
        if field in listed:
            numbers, rows = listed[field]
            row[events] = np.append(rows, -1)[numbers.get_indexer(spot[events])]
        if len(strays := spot[events][row[events] < 0]):
            unlisted.setdefault(field, set()).update(np.unique(strays).tolist())
    if sum(map(len, unlisted.values())) > MAX_SPOTS:
        raise InputError(f"The events name over {MAX_SPOTS:,} spots that the spots table lacks.")
    return row


def _refuse(path: Path, table: pd.DataFrame, name: str, wrong: Any, fix: str) -> None:
    if wrong.any():
        line = wrong.idxmax()
        raise InputError(f"{path.name}, line {line}: {name} is {table[name][line]:g}. {fix}")
