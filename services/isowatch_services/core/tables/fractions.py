"""Patients, their courses and their fractions, as the chart checks assemble them."""

from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from isowatch_services.core.tables.base import Row, now

if TYPE_CHECKING:
    from isowatch_services.core.tables.objects import Series
    from isowatch_services.core.tables.results import Result


class Chart(Row):
    """A patient: an issuer and an ID."""

    __tablename__ = "charts"

    key: Mapped[str] = mapped_column(unique=True)
    patient_key: Mapped[str] = mapped_column(index=True)  # of the ID alone, as a series has it
    patient_id: Mapped[str]
    issuer: Mapped[str]
    patient_name: Mapped[str]

    courses: Mapped[list["Course"]] = relationship(back_populates="chart", order_by="Course.id")


class Course(Row):
    """A plan together with its replans and daily adaptations."""

    __tablename__ = "courses"

    chart_id: Mapped[int] = mapped_column(ForeignKey("charts.id"), index=True)
    plan_uids: Mapped[list[str]]
    label: Mapped[str]
    is_clinical: Mapped[bool]
    planned_fractions: Mapped[int | None]
    treated_fractions: Mapped[int]
    # Days on which a chart review is wanted, and why; None while none is.
    review_due_on: Mapped[date | None] = mapped_column(index=True)
    review_reason: Mapped[str | None]
    withdrawn_at: Mapped[datetime | None]  # it turned out to be part of another, or not theirs

    chart: Mapped[Chart] = relationship(back_populates="courses")
    fractions: Mapped[list["Fraction"]] = relationship(
        back_populates="course", order_by="Fraction.at"
    )


class Fraction(Row):
    """One treatment, or an image taken for one. Without a chart, it is a machine's silence."""

    __tablename__ = "fractions"

    name: Mapped[str]  # the `fraction_id` of its results
    chart_id: Mapped[int | None] = mapped_column(ForeignKey("charts.id"), index=True)
    course_id: Mapped[int | None] = mapped_column(ForeignKey("courses.id"), index=True)
    plan_uid: Mapped[str] = mapped_column(default="")
    plan_label: Mapped[str] = mapped_column(default="")
    number: Mapped[int | None]  # counted over the course
    at: Mapped[datetime]
    day: Mapped[date] = mapped_column(index=True)  # the clinic's
    machine: Mapped[str]
    region: Mapped[str | None]
    is_clinical: Mapped[bool] = mapped_column(default=True)
    is_treated: Mapped[bool] = mapped_column(default=False)
    is_imaged: Mapped[bool] = mapped_column(default=False)
    is_checked: Mapped[bool] = mapped_column(default=False)  # alignment gave a pass or a flag
    details: Mapped[dict[str, Any]] = mapped_column(default=dict)  # see pipeline/fraction_summary
    withdrawn_at: Mapped[datetime | None]  # later objects showed it to be part of another

    # How it stands, kept by `standing.refresh` so that lists need read no results.
    verdict: Mapped[str | None]  # None until its first checks have run
    severity: Mapped[int] = mapped_column(default=0)
    reason: Mapped[str] = mapped_column(default="")
    review_state: Mapped[str] = mapped_column(default="open")

    chart: Mapped[Chart | None] = relationship()
    course: Mapped[Course | None] = relationship(back_populates="fractions")
    members: Mapped[list["FractionSeries"]] = relationship(
        cascade="all, delete-orphan", order_by="FractionSeries.id"
    )
    results: Mapped[list["Result"]] = relationship(back_populates="fraction", order_by="Result.id")


class FractionSeries(Row):
    """A series that a fraction is made of, or is checked against."""

    __tablename__ = "fraction_series"

    fraction_id: Mapped[int] = mapped_column(ForeignKey("fractions.id"), index=True)
    series_id: Mapped[int] = mapped_column(ForeignKey("series.id"), index=True)

    series: Mapped["Series"] = relationship()


class Measurement(Row):
    """The slow part of a check, kept so that a late record does not repeat a registration."""

    __tablename__ = "measurements"

    fingerprint: Mapped[str] = mapped_column(unique=True)
    found: Mapped[dict[str, Any]]


class Mention(Row):
    """A UID that a patient's objects hold or lack. It finds an object sent under another's ID."""

    __tablename__ = "mentions"

    key: Mapped[str] = mapped_column(index=True)
    chart_id: Mapped[int] = mapped_column(ForeignKey("charts.id"), index=True)
    is_held: Mapped[bool]


class Commissioning(Row):
    """A physicist's word that a machine's checks were tested. The newest of a machine counts."""

    __tablename__ = "commissionings"

    machine: Mapped[str]
    physicist: Mapped[str]
    note: Mapped[str]
    is_commissioned: Mapped[bool]
    recorded_at: Mapped[datetime] = mapped_column(default=now)
