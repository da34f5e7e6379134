"""CSV, piece by piece, in which no cell can run as a formula."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

# Where the list separator is another, a spreadsheet starts a new cell in the midst of ours.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[-=+@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r])""")
_PIECE_CHARACTERS = 2**16


def as_csv(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> Iterator[bytes]:
    buffer = io.StringIO()
    buffer.write("\ufeff")  # or Excel guesses another encoding than UTF-8
    writer = csv.writer(buffer)
    writer.writerow(columns)
    for row in rows:
        writer.writerow([_cell(row[column]) for column in columns])
        if buffer.tell() > _PIECE_CHARACTERS:
            yield buffer.getvalue().encode(errors="replace")
            buffer.seek(0)
            buffer.truncate()
    yield buffer.getvalue().encode(errors="replace")


def _cell(value: object) -> object:
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False)
    return _FORMULA.sub(r"\1'", value.replace("\0", "")) if isinstance(value, str) else value
