import csv
import gzip

import numpy as np
import pandas as pd
import pytest

from isowatch.errors import InputError
from isowatch.formats import tables
from isowatch.formats.tables import Column, column_names, read_batches, read_table, write_table


def packed(content):
    """Without a time stamp, which would give the test another name in each process."""
    return gzip.compress(content, mtime=0)


COLUMNS = [
    Column("field", "text"),
    Column("spot", "integer"),
    Column("x_mm"),
    Column("protons", required=False, gaps=True),
]
EXPECTED = {"field": ["A", "B b"], "spot": [0, 1], "x_mm": [1.5, -2.25]}


@pytest.fixture
def saved(tmp_path):
    def save(text):
        path = tmp_path / "spots.csv"
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return save


@pytest.mark.parametrize(
    "text",
    [
        "field,spot,x_mm\nA,0,1.5\nB b,1,-2.25\n",
        "\ufeffField;SPOT;X (mm)\r\nA;0;1,5\r\nB b;1;-2,25",
        "field\tspot\tx_mm\rA\t0\t1.5\rB b\t1\t-2.25\r",
        "Room 2, Monday, run one, raw data\n\nx_mm,note,field,spot\n1.5,,A,0\n-2.25,odd,B b,1\n",
        'field, spot, x_mm,\n\nA, 0.0, 1.5,\n   \n"B b", 1,\N{MINUS SIGN}225e-2\n,,,\n,,,,,\n',
        packed(b"field,spot,x_mm\nA,0,1.5\nB b,1,-2.25\n"),
    ],
)
def test_tables_as_people_save_them_read_alike(saved, text):
    assert read_table(saved(text), COLUMNS).to_dict("list") == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("field,spot,x_mm\n\n", "no rows"),
        ("field,x_mm\nA,1\n", "lacks the column spot. It has: field, x_mm"),
        ("field,spot,x_mm,X_MM\nA,1,2,3\n", "two columns named x_mm"),
        ("Title\nfield,spot,x_mm\n\nA,0,1\n \nA,1,2 mm\n", "line 6: x_mm is '2 mm'"),
        ("field,spot,x_mm\nA,0,\n", "line 2: x_mm is empty"),
        ("field,spot,x_mm\n ,0,1\n", "line 2: field is"),
        ("field,spot,x_mm\nA,0,inf\n", "finite"),
        ("field,spot,x_mm\nA,0.5,1\n", "whole number"),
        ("field,spot,x_mm\nA,0,1,5\n", "line 2: 'A,0,1,5' has 4 cells"),
        ("field,spot,x_mm\nA,0,1\nA,1", "line 3: 'A,1' has 2 cells"),
        ('field,spot,x_mm\nA,0,"1,500"\n', "plain number"),
        ("field;spot;x_mm\nA;0;1,5\nA;1;1.500\n", "both points and commas"),
        (packed(b"field,spot,x_mm\nA,0,1.5\n")[:-9], "damaged"),
        (b"PAR1" + bytes(40) + b"\x20\0\0\0PAR1", "damaged"),
        (b"PAR1 and nothing more", "damaged"),
    ],
)
def test_a_bad_table_gets_a_message_that_names_the_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_table(saved(text), COLUMNS)


def test_gaps_read_as_nan_and_other_columns_are_kept_on_request(saved):
    path = saved("Note,field,spot,x_mm,protons\n007,A,0,1,\nx,A,1,2,5\n")

    table = read_table(path, COLUMNS, keep_others=True)

    np.testing.assert_array_equal(table["protons"], [np.nan, 5])
    assert list(table["note"]) == ["007", "x"]
    assert list(table) == column_names(path) == ["note", "field", "spot", "x_mm", "protons"]


def test_batches_cover_every_row_once_and_keep_line_numbers(saved, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_CHARACTERS", 100)
    path = saved("field,spot,x_mm\n" + "".join(f"A,{i},0.5\n" for i in range(100)))

    batches = list(read_batches(path, COLUMNS))

    assert len(batches) > 5
    assert pd.concat(batches)["spot"].to_dict() == {i + 2: i for i in range(100)}


@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz", "t.PARQUET"])
def test_what_is_written_reads_back_up_to_the_row_limit(tmp_path, name):
    frame = pd.DataFrame(EXPECTED)
    write_table(tmp_path / name, [frame[:1], frame[1:]])

    assert read_table(tmp_path / name, COLUMNS, max_rows=2).to_dict("list") == EXPECTED
    with pytest.raises(InputError, match="more than 1 rows"):
        read_table(tmp_path / name, COLUMNS, max_rows=1)


def test_written_text_cannot_run_as_a_formula(tmp_path):
    write_table(tmp_path / "t.csv", pd.DataFrame({"=a": ["=1+1", "@x", "-1+A1", "-2.5", "a=b"]}))

    cells = [row[0] for row in csv.reader((tmp_path / "t.csv").read_text().splitlines())]
    assert cells == ["'=a", "'=1+1", "'@x", "'-1+A1", "-2.5", "a=b"]
    assert read_table(tmp_path / "t.csv", [Column("a", "text")])["a"].iloc[0] == "=1+1"


def test_a_failed_write_leaves_no_file(tmp_path):
    def batches():
        yield pd.DataFrame(EXPECTED)
        raise InputError("line 9")

    with pytest.raises(InputError):
        write_table(tmp_path / "t.csv", batches())
    assert not list(tmp_path.iterdir())
