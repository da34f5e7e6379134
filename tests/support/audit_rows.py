"""Results with what audits search by, and reviews that came a known time after them."""

from datetime import timedelta

import pytest
from sqlalchemy import select

from isowatch.formats.header import Header, Role
from isowatch.keys import key_of
from isowatch_services.core.review import standing
from isowatch_services.core.tables import Fraction, Result, Review, Series, User
from isowatch_services.core.work.results import make_searchable
from tests.support.course_rows import CourseRows, current_check

sqlite_only = pytest.mark.parametrize("backend", ["sqlite"])


class Audited(CourseRows):
    def __init__(self, node, patient_id="P1", machine="TB1", **options):
        super().__init__(node, patient_id, f"Doe^{patient_id}", **options)
        self.patient_id, self.machine = patient_id, machine
        self.is_clinical = options.get("is_clinical", True)

    def judge(self, fraction_id, **checks):
        shared = {"kind": "check", "status": "ok", "patient_id": self.patient_id}
        super().judge(fraction_id, **{name: shared | body for name, body in checks.items()})
        with self.node.database.write() as db:
            fraction = db.get(Fraction, fraction_id)
            fraction.machine, fraction.is_clinical = self.machine, self.is_clinical
            for result in fraction.results:
                make_searchable(result, key_of(self.patient_id), self.machine, fraction.day)

    def review(self, fraction_id, check, reviewer="ann", hours=1, **columns):
        with self.node.database.write() as db:
            if not db.scalar(select(User).filter_by(name=reviewer)):
                db.add(User(name=reviewer, role="reviewer", password_hash="", session_key=reviewer))
            result = current_check(db, fraction_id, check)
            signed_at = result.created_at + timedelta(hours=hours)
            values = {"comment": "", "reviewer": reviewer, "signed_at": signed_at} | columns
            db.add(Review(result=result, **values))
            standing.refresh(db, result.fraction)


def labelled(node, day, count, uncertain=0, machine="TB1", version="v1"):
    with node.database.write() as db:
        header = Header(Role.CBCT, patient_id="L", machine=machine)
        key = key_of(str(day), machine, version)
        series = Series(key=key, patient_key=key_of("L"), role="cbct", header=header, sender="X")
        for number in range(count):
            is_sure = number >= uncertain
            body = {"kind": "region", "patient_id": "L", "model": {"name": "m", "version": version}}
            body |= {"status": "ok", "region": "pelvis"} if is_sure else {"status": "uncertain"}
            body |= {"reason": None if is_sure else "Two regions fit.", "notes": []}
            body |= {"complete": True, "also_shows": []}
            body["probabilities"] = {"pelvis": 0.9 if is_sure else 0.5, "extremity": 0.1}
            result = Result(series=series, kind="region", analysis="region", part="", body=body)
            result.inputs = []
            make_searchable(result, series.patient_key, machine, day)
            db.add(result)
