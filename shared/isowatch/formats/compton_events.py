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

SAMPLE_EVENTS = 10_000
MOST_OUTSIDE = 0.01  # of the events: more than a few strays mean another camera or frame
MOST_IMPOSSIBLE = 0.5
LEAST_DEPOSIT_MEV = 0.01  # no camera's threshold is lower


@dataclass(frozen=True)
class EventBatch:
    rows: pd.DataFrame
    usable: NDArray[np.bool_]
    hits: Hits  # of the usable rows


@dataclass(frozen=True)
class Overview:
    """A table that has passed its checks."""

    events: int
    left_out: dict[str, int]
    sample: Hits  # usable events, drawn evenly from the whole table


def read_events(
    path: Path, crystals: Crystals, *, keep_others: bool = False
) -> Iterator[EventBatch]:
    """The table in pieces. Call `check_events` first: this only leaves bad rows out."""
    for rows in read_batches(path, COLUMNS, keep_others=keep_others):
        hits = _hits(rows, path)
        usable = ~(has_impossible_energy(hits) | lies_outside(hits, crystals))
        yield EventBatch(rows, usable, hits[usable])


def check_events(path: Path, crystals: Crystals) -> Overview:
    """Go through the table once; refuse it if its units or its frame are not the camera's."""
    rng = np.random.default_rng(0)
    sample, lots, lines = np.empty((0, 3, 4), np.float32), np.empty(0), np.empty(0, np.int64)
    events = impossible = outside = 0
    for rows in read_batches(path, COLUMNS):
        hits = _hits(rows, path)
        bad_energy = has_impossible_energy(hits)
        events, impossible = events + len(hits), impossible + int(bad_energy.sum())
        outside += int((lies_outside(hits, crystals) & ~bad_energy).sum())
        lots = np.concatenate([lots, rng.random(len(hits))])
        kept = np.flatnonzero(lots <= np.sort(lots)[:SAMPLE_EVENTS][-1])
        sample, lots = np.concatenate([sample, hits])[kept], lots[kept]
        lines = np.concatenate([lines, rows.index])[kept]
    _check_energies(sample, path)
    _check_positions(sample, lines, crystals, path)
    usable = ~(has_impossible_energy(sample) | lies_outside(sample, crystals))
    left_out = {"impossible_energy": impossible, "outside_camera": outside}
    return Overview(events, left_out, sample[usable])


def read_labelled_events(path: Path, crystals: Crystals) -> tuple[Hits, Labels]:
    """The usable events and their labels."""
    parts = []
    for rows in read_batches(path, [*COLUMNS, LABEL], max_rows=MAX_LABELLED_ROWS):
        hits = _hits(rows, path)
        labels = pd.Index([int(name) for name in CLASSES]).get_indexer(pd.Index(rows["label"]))
        wrong = (labels < 0) | ((labels >= FIRST_DOUBLE) != is_double(hits))
        if wrong.any():
            raise InputError(
                f"{path.name}, line {rows.index[wrong][0]}: the label is "
                f"{rows['label'][wrong].iloc[0]}. A triple's is one of "
                f"{', '.join(CLASSES[:FIRST_DOUBLE])}; a double's is 12, 21 or 44."
            )
        usable = ~(has_impossible_energy(hits) | lies_outside(hits, crystals))
        parts.append((hits[usable], labels[usable]))
    check_events(path, crystals)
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
    empty = np.isnan(third).sum(axis=1)
    absent = (np.isnan(third) | (third == 0)).all(axis=1)  # some programs pad with zeros
    partial = (empty > 0) & ~absent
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
    if outside.mean() <= MOST_OUTSIDE:
        return
    advice = "Give positions in mm in the camera's frame, or describe this camera with --camera."
    for unit, mm in (("cm", 10), ("m", 1000), ("micrometres", 0.001)):
        if lies_outside(sample * np.float32([1, mm, mm, mm]), crystals).mean() <= MOST_OUTSIDE:
            advice = f"The positions look like {unit}. Give them in mm."
    extent = ", ".join(
        f"{axis} {faces[0]:g} to {faces[-1]:g}"
        for axis, faces in zip("xyz", crystals.faces, strict=True)
    )
    raise InputError(
        f"{path.name}: {outside.mean():.0%} of the events, such as line {lines[outside][0]}, have "
        f"coordinates outside the camera ({extent} mm). {advice}"
    )
