"""Dates and times in a table's cells. A date that can be read in two ways is refused."""

import re
from datetime import datetime
from pathlib import Path

import pandas as pd
from dateutil import parser

from isowatch.errors import InputError

# Two defaults that differ in every field show what a cell left out.
_DEFAULTS = datetime(2000, 1, 1, 0), datetime(2004, 3, 2, 1)
_YEAR_FIRST = re.compile(r"\d{4}")
_DOTTED = re.compile(r"\d{1,2}\.\d{1,2}\.")
_NO_CENTURY = re.compile(r"\d\d-\d\d-\d\d(?!\d)")
_DAY_OR_MONTH = re.compile(r"(\d{1,2})[-/ ](\d{1,2})[-/ ]\d")


def read_times(days: pd.Series, times: pd.Series | None, path: Path) -> pd.Series:
    """On the clinic's clock. The time of day stands in a column of its own, or after the date."""
    cells = days if times is None else (days + " " + times).str.strip().rename(str(days.name))
    return _read(cells, path, with_time=True)


def read_days(cells: pd.Series, path: Path) -> pd.Series:
    return _read(cells, path, with_time=False)


def _read(cells: pd.Series, path: Path, *, with_time: bool) -> pd.Series:
    spellings = cells[cells != ""].drop_duplicates()
    pairs = [(int(m[1]), int(m[2])) for m in map(_DAY_OR_MONTH.match, spellings) if m]
    day_first, month_first = (any(pair[place] > 12 for pair in pairs) for place in (0, 1))
    moments = {}
    for line, cell in spellings.items():
        try:
            moments[cell] = _moment(
                cell, None if day_first == month_first else day_first, with_time
            )
        except (ValueError, OverflowError) as error:
            example = "2027-01-04" + " 14:30" * with_time
            cause = "no date" if isinstance(error, parser.ParserError | OverflowError) else error
            raise InputError(
                f"{path.name}, line {line}: {cells.name} is {cell!r}, which is {cause}."
                f" Write it as {example}."
            ) from error
    return pd.to_datetime(cells.map(moments))


def _moment(cell: str, day_first: bool | None, with_time: bool) -> datetime:
    """`day_first` is what the column's other cells prove, if anything."""
    if _NO_CENTURY.match(cell):
        raise ValueError("ambiguous: the day or the year may come first")
    pair = _DAY_OR_MONTH.match(cell)
    if pair and day_first is None and int(pair[1]) != int(pair[2]):
        raise ValueError("ambiguous: the day or the month may come first")
    day_first = bool(_DOTTED.match(cell) or (pair and day_first))
    first, second = (
        parser.parse(
            cell, default=default, dayfirst=day_first, yearfirst=bool(_YEAR_FIRST.match(cell))
        )
        for default in _DEFAULTS
    )
    if first.date() != second.date() or not 1880 <= first.year <= 2200:
        raise ValueError("no whole date")
    if not with_time and str(first.year) not in cell:
        raise ValueError("ambiguous: it has no century")
    if with_time and first != second:
        raise ValueError("without a time of day")
    if first.tzinfo:
        raise ValueError("in a time zone of its own; times are the clinic's")
    return first
