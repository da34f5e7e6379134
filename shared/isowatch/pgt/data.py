"""The values that the prompt gamma timing steps pass round."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]

BINS = 2048
RF_MHZ = 106.3
SAME_ENERGY_MEV = 0.1  # about 0.2 mm of range
SAME_PLACE_MM = 2.0
MIN_EVENTS = 100
LIGHT_MM_PER_NS = 299.792458


@dataclass(frozen=True)
class Spots:
    """One entry for each spot of one or more deliveries. NaN marks what is not known."""

    field: NDArray[np.object_]
    spot: Integers
    x_mm: Floats
    y_mm: Floats
    beam_energy_mev: Floats
    range_shift_mm: Floats
    layer: Floats

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> "Spots":
        table = table.reindex(columns=[column.name for column in fields(cls)])
        return cls(
            table.pop("field").to_numpy(object),
            table.pop("spot").to_numpy(np.int64),
            *table.to_numpy(float).T,
        )

    @classmethod
    def join(cls, parts: Sequence["Spots"]) -> "Spots":
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(vars(self)).dropna(axis="columns", how="all")

    def __len__(self) -> int:
        return len(self.spot)

    def __getitem__(self, rows: Integers | Flags) -> "Spots":
        return Spots(*(column[rows] for column in vars(self).values()))

    def by_field(self) -> dict[str, Integers]:
        return {str(self.field[rows[0]]): rows for rows in groups(self.field)}

    def by_energy(self) -> Iterator[tuple[float, Integers]]:
        """Rising energies with their rows. Logged energies that differ by rounding are one."""
        order = np.argsort(self.beam_energy_mev, kind="stable")
        rising_mev = self.beam_energy_mev[order]
        start = 0
        while start < len(order):
            end = int(np.searchsorted(rising_mev, rising_mev[start] + 2 * SAME_ENERGY_MEV, "right"))
            yield float(np.median(rising_mev[start:end])), np.sort(order[start:end])
            start = end

    def by_field_and_energy(self) -> Iterator[Integers]:
        """The sets of spots that share an accelerator phase."""
        for _, rows in self.by_energy():
            for of_field in groups(self.field[rows]):
                yield rows[of_field]


@dataclass(frozen=True)
class Events:
    """Detected gammas. Those without a charge are all within the energy window."""

    row: Integers  # of the event's spot in a `Spots`
    time_ns: Floats
    charge: Floats | None = None
    clock_s: Floats | None = None
    detector: Integers | None = None  # index into `detectors`
    detectors: tuple[str, ...] = ("",)
    counts: Floats | None = None  # of a ready-made spectrum's bin, which starts at `time_ns`
    recorded: Flags | None = None  # for each spot: had it any event, even outside the window?

    def __getitem__(self, kept: Integers | Flags) -> "Events":
        arrays: dict[str, Any] = {
            name: column[kept]
            for name, column in vars(self).items()
            if isinstance(column, np.ndarray) and name != "recorded"
        }
        return replace(self, **arrays)

    def by_detector(self) -> Iterator[tuple[str, "Events"]]:
        for index, name in enumerate(self.detectors):
            yield name, self if self.detector is None else self[self.detector == index]


@dataclass(frozen=True)
class Spectra:
    """Counts over one RF period, a row of `BINS` for each spot."""

    spots: Spots
    counts: Floats
    period_ns: float
    detectors: tuple[str, ...] = ("",)

    @property
    def events(self) -> Floats:
        return np.asarray(self.counts.sum(axis=1, dtype=float))

    def __getitem__(self, rows: Integers | Flags) -> "Spectra":
        return replace(self, spots=self.spots[rows], counts=self.counts[rows])

    @staticmethod
    def join(parts: Sequence["Spectra"]) -> "Spectra":
        counts = np.concatenate([part.counts for part in parts])
        return replace(parts[0], spots=Spots.join([part.spots for part in parts]), counts=counts)


@dataclass(frozen=True)
class Shifts:
    """Range shifts and their errors, whose covariance is diag(own_mm²) + shared_mm·shared_mmᵀ."""

    shift_mm: Floats  # NaN where a spot has no number
    own_mm: Floats
    shared_mm: sparse.csr_array  # a column for each error that spots have in common
    reasons: NDArray[np.object_]  # why a spot has no number, or None
    doubts: tuple[str, ...] = ()  # why the numbers that are given may be wrong

    @classmethod
    def none(cls, reasons: Sequence[str] | NDArray[np.object_]) -> "Shifts":
        unknown = np.full(len(reasons), np.nan)
        return cls(unknown, unknown, sparse.csr_array((len(reasons), 0)), np.array(reasons, object))

    @classmethod
    def merge(cls, parts: Iterable[tuple[Integers, "Shifts"]]) -> "Shifts":
        """Independent parts, each with its rows in the whole."""
        rows, shifts = zip(*parts, strict=True)
        return cls(
            np.concatenate([part.shift_mm for part in shifts]),
            np.concatenate([part.own_mm for part in shifts]),
            sparse.csr_array(sparse.block_diag([part.shared_mm for part in shifts], "csr")),
            np.concatenate([part.reasons for part in shifts]),
            tuple(dict.fromkeys(doubt for part in shifts for doubt in part.doubts)),
        )[np.argsort(np.concatenate(rows))]

    @property
    def uncertainty_mm(self) -> Floats:
        """One standard deviation."""
        return np.asarray(np.sqrt(self.own_mm**2 + self.shared_mm.power(2).sum(axis=1)))

    def __getitem__(self, rows: Integers) -> "Shifts":
        numbers = self.shift_mm[rows], self.own_mm[rows], self.shared_mm[rows]
        return Shifts(*numbers, self.reasons[rows], self.doubts)


def groups(labels: NDArray[Any]) -> list[Integers]:
    """The rows of each distinct label, in order of first appearance."""
    codes, _ = pd.factorize(labels)
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.cumsum(np.bincount(codes))[:-1]) if len(codes) else []
