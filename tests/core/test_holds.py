import hashlib
import io
import json
import re
import zipfile

import pytest
from sqlalchemy import update

from isowatch.errors import InputError
from isowatch_services.core.tables import Course, FractionSeries, Output, StoredObject, now
from isowatch_services.core.tables.access import Hold
from isowatch_services.core.upkeep import hold_export, holds
from tests.support import scans
from tests.support.audit_rows import Audited, sqlite_only
from tests.support.charts import checked, played
from tests.support.nodes import receive, rows
from tests.support.review_rows import flag


def held_course(node):
    course = Audited(node)
    fraction = course.treat(0, site=flag(), details={"protocol": {"shift_mm": 10}})
    course.review(fraction, "site", comment="As first seen.")
    series_id = receive(node, scans.cbct(patient_id="P1")[:2])[0].series_id
    with node.database.write() as db:
        db.add(FractionSeries(fraction_id=fraction, series_id=series_id))
    with node.database.write() as db:
        holds.place(db, node, course.id, "ann", "Incident 17")
    return course, fraction


def exported(node):
    return zipfile.ZipFile(io.BytesIO(b"".join(hold_export.export(node, 1, "ann"))))


def test_a_hold_lasts_until_it_is_released_even_if_its_course_joins_another(node):
    course, _ = held_course(node)
    later, strangers = Audited(node), Audited(node, "P2")

    def held():
        with node.database.read() as db:
            courses = (db.get(Course, one.id) for one in (course, later, strangers))
            return [holds.is_held(db, one) for one in courses], holds.held_series(db)

    assert held() == ([True, False, False], {1})
    with node.database.write() as db:
        db.get(Course, course.id).withdrawn_at = now()
        db.delete(db.get(FractionSeries, 1))
    assert held() == ([True, True, False], {1})
    with node.database.write() as db:
        holds.release(db, 1, "bob", "Closed.")
    assert held() == ([False] * 3, set())
    with node.database.write() as db, pytest.raises(InputError, match="bob has already"):
        holds.release(db, 1, "ann", "Again.")


def test_the_export_has_the_course_as_it_stood_and_its_originals_unchanged(node):
    course, fraction = held_course(node)
    course.judge(fraction, site={"tolerance": 20.0})

    archive = exported(node)

    then, present = (json.loads(archive.read(f"{name}.json")) for name in ("as-held", "at-export"))
    (site,) = (result for result in then["results"] if result["check_name"] == "site")
    assert (site["body"]["tolerance"], site["superseded_at"]) == (3, None)
    assert site["reviews"][0]["comment"] == "As first seen."
    assert then["fractions"][0]["details"]["protocol"] == {"shift_mm": 10}
    assert (then["fractions"][0]["verdict"], present["fractions"][0]["verdict"]) == ("flag", "pass")
    for stored in rows(node, StoredObject):
        original = archive.read(f"originals/1-cbct/{stored.digest}.dcm")
        assert original == node.store.path(stored.digest).read_bytes()
    sums = dict(line.split()[::-1] for line in archive.read("SHA256SUMS").decode().splitlines())
    assert set(archive.namelist()) - set(sums) == {"SHA256SUMS"}
    assert sums == {name: hashlib.sha256(archive.read(name)).hexdigest() for name in sums}
    assert sums["as-held.json"] in archive.read("trail.csv").decode()
    assert not {"WARNING.txt", "MISSING.txt"} & set(sums)


@sqlite_only
def test_a_checked_course_is_exported_with_all_that_was_received_and_written(node):
    (fraction,) = checked(node, played("poor_match", fractions=1).objects)
    with node.database.write() as db:
        holds.place(db, node, fraction.course_id, "ann", "Incident 17")

    archive = exported(node)

    names = " ".join(archive.namelist())
    assert [row.header.role for row in rows(node, StoredObject) if row.digest not in names] == []
    assert len(re.findall(r"outputs/\S+\.(dcm|png)", names)) == len(rows(node, Output))
    assert b"alignment,flag" in archive.read("as-held.csv")


@sqlite_only
def test_an_altered_snapshot_and_a_lost_file_are_named(node):
    held_course(node)
    lost = rows(node, StoredObject)[0].digest
    node.store.path(lost).unlink()
    with node.database.write() as db:
        db.execute(update(Hold).values(snapshot=Hold.snapshot + " "))

    archive = exported(node)

    assert "WARNING.txt" in archive.namelist()
    assert lost in archive.read("MISSING.txt").decode()
