"""A course written straight into the tables, as the chart job leaves it."""

from datetime import UTC, date, datetime, time, timedelta

from sqlalchemy import select

from isowatch.formats.header import Header, Role
from isowatch_services.core.charting.charts import chart_of
from isowatch_services.core.review import chart_reviews, standing
from isowatch_services.core.review.course_summary import summarise
from isowatch_services.core.tables import Course, Fraction, Result, now

CHECKS = ("alignment", "applied", "identity", "site", "shift", "anatomy", "motion", "completeness")
MONDAY = date(2025, 3, 3)


def weight_loss(value=12.0, findings=("weight_loss",), **more):
    reason = f"The outline has shrunk by {value:g} mm, over the tolerance of 10 mm."
    flag = {"verdict": "flag", "value": value, "findings": list(findings), "reason": reason}
    return flag | {"unit": "mm", "tolerance": 10.0} | more


class CourseRows:
    def __init__(self, node, patient_id="P1", name="Test^Patient", planned=20, **columns):
        self.node = node
        with node.database.write() as db:
            chart = chart_of(db, Header(Role.PLAN, patient_id=patient_id, patient_name=name))
            course = Course(
                chart=chart,
                plan_uids=["1.2.3"],
                label="Larynx",
                planned_fractions=planned,
                treated_fractions=0,
                **{"is_clinical": True} | columns,
            )
            db.add(course)
        self.id, self.chart_id = course.id, chart.id

    def treat(self, day, *, plan_uid="1.2.3", details=None, is_treated=True, **checks):
        """`day` counts from MONDAY, unless it is a date. The checks not named pass."""
        day = day if isinstance(day, date) else MONDAY + timedelta(day)
        with self.node.database.write() as db:
            course = db.get(Course, self.id)
            course.treated_fractions += is_treated
            fraction = Fraction(
                name=str(day),
                chart_id=self.chart_id,
                course=course,
                plan_uid=plan_uid,
                plan_label="Larynx",
                number=course.treated_fractions if is_treated else None,
                at=datetime.combine(day, time(12), self.node.settings.time_zone).astimezone(UTC),
                day=day,
                machine="TrueBeam 1",
                is_treated=is_treated,
                details={"plan_mu": 400.0, "delivered_mu": 400.0} | (details or {}),
            )
            db.add(fraction)
        self.judge(fraction.id, **{name: {} for name in CHECKS} | checks)
        return fraction.id

    def judge(self, fraction_id, **checks):
        with self.node.database.write() as db:
            fraction = db.get(Fraction, fraction_id)
            for name, given in checks.items():
                if earlier := current_check(db, fraction_id, name):
                    earlier.superseded_at = now()
                body = {"check": name, "verdict": "pass", "reason": "Within tolerance."} | given
                result = Result(kind="check", analysis="chart", part=name, body=body, inputs=[])
                result.check_name, result.verdict = name, body["verdict"]
                result.fraction_id, result.predecessor_id = fraction_id, earlier and earlier.id
                db.add(result)
            standing.refresh(db, fraction)
            chart_reviews.refresh(db, self.node.settings, fraction.course)

    def summary(self):
        with self.node.database.read() as db:
            return summarise(db, self.node.settings.time_zone, db.get(Course, self.id))

    def due(self):
        with self.node.database.read() as db:
            course = db.get(Course, self.id)
            return course.review_due_on, course.review_reason

    def sign(self, reviewer="physicist", **options):
        options = {"token": self.summary().token} | options
        return chart_reviews.sign(self.node, self.id, reviewer, **options)


def current_check(db, fraction_id, name):
    query = select(Result).filter_by(fraction_id=fraction_id, check_name=name, superseded_at=None)
    return db.scalar(query)
