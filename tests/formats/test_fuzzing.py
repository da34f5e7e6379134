"""Our own parsers: what is written reads back, and damage gets a sentence, not a crash."""

import csv
import gzip
import json
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from functools import cache
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from isowatch.errors import InputError
from isowatch.formats import list_mode
from isowatch.formats.header import read_header
from isowatch.formats.outputs import encode
from isowatch.formats.record import read_beams
from isowatch.formats.tables import Column, read_table, write_table
from isowatch.formats.toml_files import read_toml
from isowatch.formats.treatment_table import records_of
from isowatch_services.core.settings import load_settings
from tests.support.paper_chart import PaperChart
from tests.support.seeded import ODD_TEXT, damaged, give_odd_values, seeded

pytestmark = [
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.usefixtures("as_tolerant_as_the_node"),
]

COLUMNS = [Column("name", "text"), Column("count", "integer"), Column("mm", gaps=True)]
TABLE = b'name,count,mm\nleft,1,2.5\n"a,b",-2,\nright,3,1e3\n'
EVENTS = b"field,spot,time_ns,energy_mev\nA,0,1.5,4.4\n"
TREATMENTS = (
    b"patient_id,date,time,machine,plan_label,birth_date,beam,fraction,mu,status,couch_lateral_cm,"
    b"couch_longitudinal_cm,couch_vertical_cm,couch_rotation_deg\n"
    + b"P1,2026-06-01,09:10,LINAC1,Lung,1950-02-03,1,3,120.5,complete,1.5,90,-12,359.5\n"
    + b"P2,2026-06-02,14:00:05,LINAC1,Head,1960-12-13,Arc,4,80,interrupted,0,80,-10,0\n"
)
SETTINGS = b"""data_dir = "node"
time_zone = "Europe/Berlin"
watched_folders = ["in"]
listener = {port = 104, ae_title = "NODE", callers = [{ae_title = "A", host = "10.0.0.1"}]}
retention.pixel_days = 400
[[destinations]]
name = "pacs"
host = "pacs"
port = 104
ae_title = "PACS"
[[machines]]
name = "LINAC1"
aliases = ["TB1"]
"""
DELIVERY = list_mode.Delivery(patient_id="P1", plan_uid="1.2.3", beam=1, fraction=2)
words = st.text(st.characters(categories=["L", "N", "P", "S"]), min_size=1, max_size=8)
numbers = st.floats(allow_nan=False, allow_infinity=False)
table_rows = st.lists(
    st.tuples(words, st.integers(-(2**53), 2**53), numbers), min_size=1, max_size=5
)


@cache
def wrapped_events():
    with TemporaryDirectory() as folder:
        (events := Path(folder, "events.csv")).write_bytes(EVENTS)
        return encode(list_mode.wrap({"events": events}, DELIVERY, "1", datetime(2026, 6, 1)))


@seeded(40)
@given(table_rows, st.sampled_from(["t.csv", "t.csv.gz", "t.parquet"]))
def test_a_table_reads_back_as_it_was_written(tmp_path, rows, name):
    # An apostrophe before a formula is the writer's own mark, and is taken off.
    rows = [(text.lstrip("'") or "x", count, mm) for text, count, mm in rows]
    write_table(tmp_path / name, pd.DataFrame(rows, columns=["name", "count", "mm"]))

    assert list(read_table(tmp_path / name, COLUMNS).itertuples(index=False)) == rows


@seeded(40)
@given(
    table_rows, st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.permutations([0, 1, 2])
)
def test_separator_line_ending_and_column_order_change_nothing(
    tmp_path, rows, separator, end, order
):
    rows = [(f"x{text}", count, mm) for text, count, mm in rows]
    mark = "," if separator == ";" else "."
    cells = [("Name", "COUNT", "mm"), *((t, n, repr(mm).replace(".", mark)) for t, n, mm in rows)]
    with (tmp_path / "t.csv").open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=separator, lineterminator=end)
        writer.writerows([row[index] for index in order] for row in cells)

    table = read_table(tmp_path / "t.csv", COLUMNS)

    assert list(table[["name", "count", "mm"]].itertuples(index=False)) == rows


@seeded(150)
@given(
    damaged(TABLE, ODD_TEXT)
    | damaged(gzip.compress(TABLE, mtime=0))
    | damaged(pd.read_csv(BytesIO(TABLE)).to_parquet(store_schema=False))
)
def test_a_damaged_table_gives_what_was_asked_for_or_a_sentence(saved, content):
    with suppress(InputError):
        table = read_table(saved(content), COLUMNS)
        assert table["name"].notna().all()
        assert (table["count"].dtype, table["mm"].dtype) == ("int64", "float64")
        assert not (table["mm"].abs() == float("inf")).any()


@seeded(20)
@given(
    st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1)),
    st.tuples(*[st.integers(-20000, 20000)] * 3),
    st.sampled_from([("mm", 10), ("cm", 100)]),
)
def test_a_row_of_treatments_becomes_a_record_that_says_the_same(saved, at, tenths_mm, unit):
    couch = ",".join(f"couch_{axis}_{unit[0]}" for axis in ("lateral", "longitudinal", "vertical"))
    values = ",".join(str(tenths / unit[1]) for tenths in tenths_mm)
    row = f"007,{at:%Y-%m-%d,%H:%M:%S},L1,Lung,{values}"
    [record] = records_of(saved(f"patient_id,date,time,machine,plan_label,{couch}\n{row}".encode()))

    [beam] = read_beams(record, None, ZoneInfo("UTC"))

    assert (record.PatientID, beam.at) == ("007", at.replace(microsecond=0))
    assert beam.couch.position_mm == pytest.approx([tenths / 10 for tenths in tenths_mm])


@seeded(60)
@given(damaged(TREATMENTS, ODD_TEXT))
def test_a_damaged_table_of_treatments_gives_valid_records_or_a_sentence(saved, content):
    with suppress(InputError):
        for record in records_of(saved(content)):
            assert read_header(saved(encode(record), "record")).patient_id


@seeded(30)
@given(st.dictionaries(st.text("abc", min_size=1), st.integers() | words, max_size=4))
def test_a_toml_key_reads_alike_in_either_case_and_with_hyphens(saved, values):
    lines = [f"MY-{k.upper()} = {json.dumps(v, ensure_ascii=False)}" for k, v in values.items()]

    assert read_toml(saved("\n".join(lines).encode())) == {f"my_{k}": v for k, v in values.items()}


@pytest.mark.parametrize("value", ["10.0.0.1", "“secret”", "True", "2,5", r'"C:\Users"', '"secret'])
def test_a_value_that_is_not_toml_is_named_by_its_key_alone(saved, value):
    with pytest.raises(InputError, match="Check the value of host") as raised:
        read_toml(saved(f"port = 1\nhost = {value}".encode()))

    assert "secret" not in str(raised.value)


@seeded(100)
@given(damaged(SETTINGS, [*ODD_TEXT, b"\\u0000", b"~x", b"[", b"/", b"true"]))
@example(b"a = " + b"[" * 5000)
@example(b'data_dir = "~nobody-has-this-name/node"')
@example(b'data_dir = "a\\u0000"')
@example(b'time_zone = "Europe"')
def test_damaged_settings_load_or_get_a_sentence(saved, content):
    assert load_settings(saved(SETTINGS)).retention.pixel_days == 400
    with suppress(InputError):
        assert load_settings(saved(content)).data_dir.is_absolute()


@seeded(15)
@given(st.binary(max_size=300), words.filter(lambda word: "\\" not in word), st.integers(0, 999))
def test_list_mode_tables_come_back_byte_for_byte(saved, tmp_path, spots, patient_id, beam):
    tables = {"events": saved(EVENTS, "e.csv"), "spots": saved(spots, "s.csv")}
    delivery = list_mode.Delivery(patient_id=patient_id, beam=beam)
    path = saved(encode(list_mode.wrap(tables, delivery, "1", datetime(2026, 6, 1))))

    back = list_mode.unwrap(path, tmp_path / "out")

    assert (back["events"].read_bytes(), back["spots"].read_bytes()) == (EVENTS, spots)
    assert (read_header(path).patient_id, read_header(path).beam) == (patient_id, beam)


@seeded(200)
@given(st.deferred(lambda: damaged(wrapped_events())))
def test_a_damaged_list_mode_object_gives_the_true_events_or_a_sentence(saved, tmp_path, content):
    with suppress(InputError):
        read_header(saved(content))
        assert list_mode.unwrap(saved(content), tmp_path / "out")["events"].read_bytes() == EVENTS


@pytest.fixture(scope="module")
def one_fraction(tmp_path_factory):
    chart = PaperChart(tmp_path_factory.mktemp("chart"))
    chart.fraction(chart.plan(), 0, 1)
    return chart, chart.objects


@seeded(40)
@given(st.randoms(use_true_random=True))
def test_odd_values_in_a_plan_record_or_match_never_stop_the_chart(one_fraction, rng):
    chart, sound = one_fraction
    chart.objects = deepcopy(sound)
    for dataset in rng.sample(chart.objects, 3):
        give_odd_values(dataset, rng, 4)

    for checks in chart.checked():
        assert len(checks.results) == 9
        json.dumps(checks.results, allow_nan=False)
        assert checks.results["fraction"]["verdict"] != "pass"  # it has no anatomy to pass on
