"""Tables in and out: CSV, gzipped CSV and Parquet, with columns found by name."""

import csv
import gzip
import io
import itertools
import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from isowatch.errors import InputError

MAX_ROWS = 50_000_000
HEADER_SEARCH_LINES = 50
MAX_LINE_CHARACTERS = 100_000
BATCH_CHARACTERS = 8_000_000
BATCH_ROWS = 100_000  # of a Parquet file


@dataclass(frozen=True)
class Column:
    name: str  # in lower case
    kind: Literal["number", "integer", "text"] = "number"
    required: bool = True  # an optional column that the file lacks is absent from the result
    gaps: bool = False  # empty cells are allowed, and read as missing (NaN)


def column_names(path: Path) -> list[str]:
    """The table's column names, in lower case with underscores between words."""
    try:
        return _find_layout(path, ()).names
    except _UNREADABLE as error:
        raise _unreadable(path, error) from error


def read_table(
    path: Path, columns: Sequence[Column], *, max_rows: int = MAX_ROWS, keep_others: bool = False
) -> pd.DataFrame:
    """The whole table. See `read_batches`."""
    return pd.concat(read_batches(path, columns, max_rows=max_rows, keep_others=keep_others))


def read_batches(
    path: Path, columns: Sequence[Column], *, max_rows: int = MAX_ROWS, keep_others: bool = False
) -> Iterator[pd.DataFrame]:
    """The table in pieces of a few megabytes, each indexed by its lines in the file.

    Numbers are finite float64, or NaN in a gap. `keep_others` keeps the columns that were not
    asked for as well, unchecked. A table without rows, or with too many, is an error.
    """
    rows = 0
    decimal_marks: set[str] = set()
    try:
        layout = _find_layout(path, [column.name for column in columns])
        wanted = _present_columns(layout, columns)
        for lines, cells in _batches(layout, None if keep_others else wanted, max_rows):
            rows += len(lines)
            _check_row_count(path, rows, max_rows)
            for name in cells.keys() & wanted.keys():
                cells[name] = _convert(cells[name], wanted[name], lines, layout, decimal_marks)
            if len(lines):
                yield pa.table(cells).to_pandas().set_axis(pd.Index(lines, name="line"))
    except _UNREADABLE as error:
        raise _unreadable(path, error) from error
    if not rows:
        raise InputError(f"{path.name} has column names but no rows.")


def write_table(path: Path, batches: pd.DataFrame | Iterable[pd.DataFrame]) -> None:
    """Write Parquet, gzipped CSV or CSV, as the name ends. A failure leaves no file behind."""
    frames = [batches] if isinstance(batches, pd.DataFrame) else batches
    tables = (pa.Table.from_pandas(frame, preserve_index=False) for frame in frames)
    suffix = path.suffix.lower()
    if suffix != ".parquet":
        tables = (_without_formulas(table) for table in tables)
    first = next(tables)
    open_writer = pq.ParquetWriter if suffix == ".parquet" else pyarrow.csv.CSVWriter
    partial = path.with_name(f".{path.name}.partial")
    try:
        with (
            pa.output_stream(str(partial), "gzip" if suffix == ".gz" else None) as stream,
            open_writer(stream, first.schema) as writer,
        ):
            for table in itertools.chain([first], tables):
                writer.write_table(table.cast(first.schema))
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


_UNREADABLE = (pa.ArrowException, csv.Error, EOFError, OSError, zlib.error)


@dataclass(frozen=True)
class _Layout:
    path: Path
    names: list[str]
    separator: str | None = None  # None for Parquet
    header_line: int = 0

    def place(self, line: int) -> str:
        return f"{self.path.name}, {'line' if self.separator else 'row'} {line}"


def _unreadable(path: Path, error: Exception) -> InputError:
    if isinstance(error, OSError) and error.errno:
        raise error  # the disk's fault, not the file's
    return InputError(f"{path.name} is damaged, or is no CSV or Parquet table: {error}")


def _check_row_count(path: Path, rows: int, max_rows: int) -> None:
    if rows > max_rows:
        raise InputError(f"{path.name} has more than {max_rows:,} rows. Split it.")


def _starts_with(path: Path, signature: bytes) -> bool:
    with path.open("rb") as file:
        return file.read(len(signature)) == signature


def _open_text(path: Path) -> TextIO:
    opener = gzip.open if _starts_with(path, b"\x1f\x8b") else open
    return opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace")


def _plain_name(heading: str) -> str:
    return "_".join(re.findall(r"[^\W_]+", heading.lower()))


def _find_layout(path: Path, expected: Collection[str]) -> _Layout:
    """The header is the first line with the most expected names, then the most words."""
    if _starts_with(path, b"PAR1"):
        return _Layout(path, [_plain_name(name) for name in pq.read_schema(path).names])
    with _open_text(path) as file:
        lines = [file.readline(MAX_LINE_CHARACTERS) for _ in range(HEADER_SEARCH_LINES)]
    candidates = [
        _Layout(path, [_plain_name(cell) for cell in cells], separator, number)
        for number, line in enumerate(lines, start=1)
        for separator in ",;\t"
        for cells in csv.reader([line], delimiter=separator, skipinitialspace=True)
    ]
    layout = max(
        candidates,
        key=lambda layout: (
            len(set(layout.names).intersection(expected)),
            len({name for name in layout.names if name[:1].isalpha()}),
        ),
    )
    if not any(layout.names):
        raise InputError(f"{path.name} is empty.")
    return layout


def _present_columns(layout: _Layout, columns: Sequence[Column]) -> dict[str, Column]:
    missing = [c.name for c in columns if c.required and c.name not in layout.names]
    if missing:
        found = ", ".join(filter(None, layout.names))[:200]
        raise InputError(
            f"{layout.path.name} lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}. "
            f"It has: {found}. A table is Parquet, or CSV in UTF-8 with a row of column names."
        )
    for column in columns:
        if layout.names.count(column.name) > 1:
            raise InputError(f"{layout.path.name} has two columns named {column.name}. Keep one.")
    return {column.name: column for column in columns if column.name in layout.names}


def _batches(
    layout: _Layout, only: Collection[str] | None, max_rows: int
) -> Iterator[tuple[np.ndarray, dict[str, pa.Array]]]:
    """Line numbers and unconverted cells by column, without the blank rows."""
    kept = {name: i for i, name in enumerate(layout.names) if name and (not only or name in only)}
    tables = _csv_tables(layout) if layout.separator else _parquet_tables(layout.path, max_rows)
    next_line = layout.header_line + 1
    for table in tables:
        lines = np.arange(next_line, next_line + table.num_rows)
        next_line += table.num_rows
        blank = np.ones(table.num_rows, dtype=bool)
        for cells in table.columns:
            if blank.any():
                blank &= np.asarray((_trimmed(cells) if _is_text(cells) else cells).is_null())
        if blank.any():
            table, lines = table.filter(~blank), lines[~blank]
        yield lines, {name: table.column(index) for name, index in kept.items()}


def _parquet_tables(path: Path, max_rows: int) -> Iterator[pa.RecordBatch]:
    with pq.ParquetFile(path, pre_buffer=False, buffer_size=1 << 20) as file:
        _check_row_count(path, file.metadata.num_rows, max_rows)
        yield from file.iter_batches(BATCH_ROWS, use_threads=False)


def _csv_tables(layout: _Layout) -> Iterator[pa.Table]:
    """Every cell as text, one row for each line, so that an error can name its line."""
    keys = [str(index) for index in range(len(layout.names))]
    options = (
        pyarrow.csv.ReadOptions(use_threads=False, column_names=keys),
        pyarrow.csv.ParseOptions(delimiter=layout.separator, ignore_empty_lines=False),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(keys, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        ),
    )
    next_line = layout.header_line + 1
    with _open_text(layout.path) as file:
        for _ in range(layout.header_line):
            file.readline(MAX_LINE_CHARACTERS)
        while text := file.read(BATCH_CHARACTERS) + file.readline(MAX_LINE_CHARACTERS):
            try:
                table = pyarrow.csv.read_csv(pa.py_buffer(text.encode()), *options)
            except pa.ArrowInvalid:
                even = _even_rows(text, layout, next_line)
                table = pyarrow.csv.read_csv(pa.py_buffer(even.encode()), *options)
            next_line += table.num_rows
            yield table


def _even_rows(text: str, layout: _Layout, first_line: int) -> str:
    """Give blank and over-long empty rows the header's width; name any other uneven row."""
    assert layout.separator
    width = len(layout.names)
    named_width = max(index for index, name in enumerate(layout.names) if name) + 1
    even = io.StringIO()
    writer = csv.writer(even, delimiter=layout.separator)
    rows = csv.reader(io.StringIO(text), delimiter=layout.separator, skipinitialspace=True)
    for line, cells in enumerate(rows, start=first_line):
        if "".join(cells[width:] if len(cells) >= named_width else cells).strip():
            raise InputError(
                f"{layout.place(line)}: {layout.separator.join(cells)[:80]!r} has {len(cells)} "
                f"cells under {named_width} column names. Complete the line or remove it."
            )
        writer.writerow((cells + [""] * width)[:width])
    return even.getvalue()


def _is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def _trimmed(cells: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(cells.cast(pa.string()))
    empty = pc.equal(text, "")
    return pc.if_else(empty, None, text) if pc.any(empty).as_py() else text


def _convert(
    cells: pa.Array, column: Column, lines: np.ndarray, layout: _Layout, decimal_marks: set[str]
) -> pa.Array:
    def refuse(wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            row = int(np.argmax(wrong))
            value = cells[row].as_py()
            shown = "empty" if value is None else repr(str(value)[:40])
            raise InputError(f"{layout.place(lines[row])}: {column.name} is {shown}. {problem}")

    if column.kind == "text":
        text = _trimmed(cells)
        if layout.separator and pc.any(pc.starts_with(text, "'")).as_py():
            text = pc.replace_substring_regex(text, r"^'([=+@-])", r"\1")  # see _without_formulas
        if not column.gaps:
            refuse(np.asarray(text.is_null()), "Fill it in or remove the line.")
        return text
    if _is_text(cells) and layout.separator in (";", "\t"):
        # Where both marks occur, one of them groups thousands, and 1.234 could be either.
        for mark in ".,":
            marked = np.asarray(pc.match_substring(cells, mark).fill_null(False))
            decimal_marks.update(mark * bool(marked.any()))
            if len(decimal_marks) > 1:
                refuse(marked, "The table's numbers have both points and commas. Use one.")
    try:
        numbers = cells.cast(pa.float64(), safe=False)
    except pa.ArrowInvalid:
        text = pc.replace_substring(_trimmed(cells), "\N{MINUS SIGN}", "-")
        if "," in decimal_marks:
            text = pc.replace_substring(text, ",", ".")
        valid = pc.match_substring_regex(text, r"(?i)^([+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan)$")
        refuse(~np.asarray(valid.fill_null(True)), "Write a plain number, such as -1234.5.")
        numbers = text.cast(pa.float64())
    values = np.asarray(numbers)
    refuse(np.isinf(values), "Write a finite number.")
    if not column.gaps:
        refuse(np.isnan(values), "Write a number or remove the line.")
    if column.kind == "integer":
        refuse((values % 1 > 0) | (np.abs(values) > 2**53), "Write a whole number.")
    return pa.array(values if column.gaps or column.kind == "number" else values.astype(np.int64))


def _without_formulas(table: pa.Table) -> pa.Table:
    """Put an apostrophe before text that a spreadsheet would run. Signed numbers stay."""

    def as_text(cells: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if not _is_text(cells):
            return cells
        number = pc.match_substring_regex(cells, r"^\s*[+-][\d.,]+([eE][+-]?\d+)?\s*$")
        marked = pc.replace_substring_regex(cells, r"^(\s*[=+@-]|[\t\r])", r"'\1")
        return pc.if_else(number, cells, marked)

    names = as_text(pa.array(table.column_names)).to_pylist()
    return pa.table([as_text(cells) for cells in table.columns], names)
