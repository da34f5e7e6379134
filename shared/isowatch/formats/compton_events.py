"""Compton event tables in and out."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from isowatch.compton.camera import Crystals
from isowatch.compton.events import (
    CLASSES,
    FIRST_DOUBLE,
    MAX_DEPOSIT_MEV,
    Hits,
    Labels,
    has_impossible_energy,
    is_double,
    lies_outside,
)
from isowatch.errors import InputError
from isowatch.formats.tables import Column, read_batches

HIT_COLUMNS = [f"{quantity}{slot}" for slot in "123" for quantity in "exyz"]
COLUMNS = [Column(name, gaps=name.endswith("3")) for name in HIT_COLUMNS]
LABEL = Column("label", "integer")
MAX_LABELLED_ROWS = 5_000_000

HELD_EVENTS = 500_000
SAMPLE_EVENTS = 10_000
MOST_OUTSIDE = 0.05  # of the events: more than a few strays mean another camera or frame
MOST_IMPOSSIBLE = 0.5
LEAST_DEPOSIT_MEV = 0.01  # no camera's threshold is lower


@dataclass(frozen=True)
class EventBatch:
    rows: pd.DataFrame
    usable: NDArray[np.bool_]
    hits: Hits  # of the usable rows


class EventTable:
    """A table whose units and frame are the camera's. A long one is read again, not held."""

    def __init__(
        self, path: Path, crystals: Crystals, *, labelled: bool = False, keep_others: bool = False
    ) -> None:
        self.path, self._crystals = path, crystals
        self._columns, self._keep_others = COLUMNS + [LABEL] * labelled, keep_others
        self._held: list[EventBatch] | None = []
        self.events = 0
        self.left_out = {"impossible_energy": 0, "outside_camera": 0}
        rng = np.random.default_rng(0)
        sample, lots, lines = np.empty((0, 3, 4), np.float32), np.empty(0), np.empty(0, np.int64)
        for hits, batch in self._read():
            impossible = int(has_impossible_energy(hits[~batch.usable]).sum())
            self.events += len(hits)
            self.left_out["impossible_energy"] += impossible
            self.left_out["outside_camera"] += len(hits) - len(batch.hits) - impossible
            if self._held is not None:
                self._held = [*self._held, batch] if self.events <= HELD_EVENTS else None
            lots = np.concatenate([lots, rng.random(len(hits))])
            kept = np.flatnonzero(lots <= np.sort(lots)[:SAMPLE_EVENTS][-1])
            sample, lots = np.concatenate([sample, hits])[kept], lots[kept]
            lines = np.concatenate([lines, batch.rows.index])[kept]
        _check_energies(sample, path)
        _check_positions(sample, lines, crystals, path)
        self.sample: Hits = sample[self._usable(sample)]  # drawn evenly from the whole table

    def batches(self) -> Iterator[EventBatch]:
        return iter(self._held or (batch for _, batch in self._read()))

    def labels(self, batch: EventBatch) -> Labels:
        """Of the batch's usable rows."""
        given = batch.rows["label"][batch.usable]
        labels = pd.Index([int(name) for name in CLASSES]).get_indexer(pd.Index(given))
        wrong = (labels < 0) | ((labels >= FIRST_DOUBLE) != is_double(batch.hits))
        if wrong.any():
            raise InputError(
                f"{self.path.name}, line {given.index[wrong][0]}: the label is "
                f"{given[wrong].iloc[0]}. A triple's is one of "
                f"{', '.join(CLASSES[:FIRST_DOUBLE])}; a double's is 12, 21 or 44."
            )
        return labels

    def _read(self) -> Iterator[tuple[Hits, EventBatch]]:
        for rows in read_batches(self.path, self._columns, keep_others=self._keep_others):
            hits = _hits(rows, self.path)
            usable = self._usable(hits)
            yield hits, EventBatch(rows, usable, hits if usable.all() else hits[usable])

    def _usable(self, hits: Hits) -> NDArray[np.bool_]:
        return ~(has_impossible_energy(hits) | lies_outside(hits, self._crystals))


def read_labelled_events(path: Path, crystals: Crystals) -> tuple[Hits, Labels]:
    """The usable events and their labels."""
    table = EventTable(path, crystals, labelled=True)
    if table.events > MAX_LABELLED_ROWS:
        raise InputError(f"{path.name} has more than {MAX_LABELLED_ROWS:,} events to train on.")
    parts = [(batch.hits, table.labels(batch)) for batch in table.batches()]
    return np.concatenate([part[0] for part in parts]), np.concatenate([part[1] for part in parts])


def event_rows(hits: Hits, labels: Labels | None = None) -> pd.DataFrame:
    """Events as `write_table` takes them."""
    rows = pd.DataFrame(hits.reshape(-1, len(HIT_COLUMNS)), columns=HIT_COLUMNS)
    if labels is not None:
        rows["label"] = np.array(CLASSES, dtype=np.int64)[labels]
    return rows


def _hits(rows: pd.DataFrame, path: Path) -> Hits:
    hits = np.empty((len(rows), 3, 4), dtype=np.float32)
    hits.reshape(len(rows), -1)[:] = rows[HIT_COLUMNS].to_numpy().clip(-1e9, 1e9)
    third = hits[:, 2]
    empty = np.isnan(third.T)
    absent = np.logical_and.reduce(empty | (third.T == 0))  # some programs pad with zeros
    partial = np.logical_or.reduce(empty) & ~absent
    if partial.any():
        raise InputError(
            f"{path.name}, line {rows.index[partial][0]}: only some of e3, x3, y3 and z3 are "
            "filled in. Fill in all four for a triple, or none for a double."
        )
    third[absent] = np.nan
    return hits


def _check_energies(sample: Hits, path: Path) -> None:
    for slot in range(3):
        energies = sample[:, slot, 0][np.isfinite(sample[:, slot, 0])]
        typical = float(np.median(energies)) if len(energies) else 1.0
        if typical > MAX_DEPOSIT_MEV or 0 < typical < LEAST_DEPOSIT_MEV:
            unit = "eV" if typical > 2e4 else "keV" if typical > 1 else "GeV"
            raise InputError(
                f"{path.name}: e{slot + 1} is typically {typical:.4g}, which looks like {unit}. "
                "Give energies in MeV."
            )
    if has_impossible_energy(sample).mean() > MOST_IMPOSSIBLE:
        raise InputError(
            f"{path.name}: most events have an energy that is not between 0 and "
            f"{MAX_DEPOSIT_MEV:g} MeV. Give deposited energies in MeV, not normalised."
        )


def _check_positions(
    sample: Hits, lines: NDArray[np.int64], crystals: Crystals, path: Path
) -> None:
    outside = lies_outside(sample, crystals)
    if outside.mean() <= MOST_OUTSIDE or outside.sum() <= min(3, len(sample) / 4):
        return
    advice = "Give positions in mm in the camera's frame, or describe this camera with --camera."
    for unit, mm in (("cm", 10), ("m", 1000), ("micrometres", 0.001)):
        if (
            lies_outside(sample * np.array([1, mm, mm, mm], np.float32), crystals).mean()
            <= MOST_OUTSIDE
        ):
            advice = f"The positions look like {unit}. Give them in mm."
    extent = ", ".join(
        f"{axis} {faces[0]:g} to {faces[-1]:g}"
        for axis, faces in zip("xyz", crystals.faces, strict=True)
    )
    raise InputError(
        f"{path.name}: {outside.mean():.0%} of the events, such as line {lines[outside][0]}, have "
        f"coordinates outside the camera ({extent} mm). {advice}"
    )
