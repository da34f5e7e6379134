from datetime import datetime

import pytest

from isowatch.errors import InputError
from isowatch.formats.record import read_beams
from isowatch.formats.treatment_table import is_treatment_table, records_of

HEADER = "patient_id,date,time,machine,plan_label,beam,mu,"
HEADER += "couch_lateral_mm,couch_longitudinal_mm,couch_vertical_mm"
ROW = "007,2027-01-14,14:30,LINAC1,Prostate,Arc 1,250.5,12,950,-130"


def records(tmp_path, text):
    (path := tmp_path / "treatments.csv").write_text(
        text, encoding="utf-8", errors="surrogateescape"
    )
    assert is_treatment_table(path)
    return records_of(path)


def test_a_row_becomes_a_record(tmp_path):
    (record,) = records(tmp_path, f"{HEADER}\n{ROW}\n{ROW}\n")

    (beam,) = read_beams(record, None, None)
    assert (record.PatientID, beam.plan_label, beam.name, beam.mu) == (
        "007",
        "Prostate",
        "Arc 1",
        250.5,
    )
    assert (beam.at, beam.couch.position_mm) == (datetime(2027, 1, 14, 14, 30), (12, 950, -130))


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeffTreatments of Thursday\n\n{HEADER.upper()}\n\n{ROW}\n\n",
        f"{HEADER}\n{ROW}".replace(",", ";").replace("250.5", "250,5"),
        f"{HEADER.replace('_mm', ' (cm)')}\n{ROW.replace('12,950,-130', '1.2,95,-13')}",
        f"{HEADER.replace(',time', '')}\n{ROW.replace('14,14:30', '14T14:30:00')}",
        *(
            f"{HEADER}\n{ROW.replace('2027-01-14,14:30', when)}"
            for when in (
                "14.01.2027,14:30",
                "14/1/2027,14:30:00",
                "1/14/27,2:30 PM",
                "14-Jan-2027,14:30",
                "20270114,14:30",
            )
        ),
    ],
)
def test_a_table_as_people_save_it_gives_the_same_record(tmp_path, text):
    assert records(tmp_path, text) == records(tmp_path, f"{HEADER}\n{ROW}")


def test_one_clear_date_settles_the_order_of_the_others(tmp_path):
    rows = [ROW.replace("2027-01-14", day) for day in ("03/02/2027", "13/02/2027")]

    found = records(tmp_path, "\n".join([HEADER, *rows]))

    assert [record.TreatmentDate for record in found] == ["20270203", "20270213"]


def test_a_corrected_row_replaces_the_first(tmp_path):
    (first,), (second,) = (records(tmp_path, f"{HEADER}\n{ROW[:-3]}{mm}") for mm in (130, 131))

    assert first.SOPInstanceUID == second.SOPInstanceUID
    assert first != second


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("2027-01-14", "03/02/2027", "line 2: date .* ambiguous"),
        ("2027-01-14", "January", "no whole date"),
        ("2027-01-14", "27-01-14", "the day or the year"),
        ("Prostate", "Sch\udce4del", "plan_label is not in UTF-8"),
        ("14:30", "", "without a time of day"),
        ("14:30", "25:61", "no date"),
        ("Prostate", "", "names no plan"),
        ("007", "", "patient_id is empty"),
        (",950", ",", "no longitudinal value"),
        ("lateral_mm", "lateral", "rename the column couch_lateral"),
        ("250.5", "-1", "mu is negative"),
        ("-130", f"-130\n{ROW[:-1]}1", "line 3: an earlier row"),
    ],
)
def test_a_doubtful_table_is_refused_with_the_line(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        records(tmp_path, f"{HEADER}\n{ROW}".replace(old, new))
