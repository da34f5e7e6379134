"""What was found, and with which model."""

from datetime import date, datetime
from typing import TYPE_CHECKING, Any

from sqlalchemy import ForeignKey
from sqlalchemy.orm import Mapped, mapped_column, relationship

from isowatch_services.core.tables.base import Row, now

if TYPE_CHECKING:
    from isowatch_services.core.tables.exchange import Delivery
    from isowatch_services.core.tables.fractions import Fraction
    from isowatch_services.core.tables.objects import Series
    from isowatch_services.core.tables.reviews import Review


class Result(Row):
    """Never changed, but for the mark that a later run has superseded it."""

    __tablename__ = "results"

    # An analysis belongs to a series, a chart check to a fraction, and the range check to both.
    series_id: Mapped[int | None] = mapped_column(ForeignKey("series.id"), index=True)
    fraction_id: Mapped[int | None] = mapped_column(ForeignKey("fractions.id"), index=True)
    analysis: Mapped[str]
    kind: Mapped[str] = mapped_column(index=True)
    part: Mapped[str]
    body: Mapped[dict[str, Any]]
    inputs: Mapped[list[str]] = mapped_column(deferred=True)  # the objects' digests; 20 kB
    predecessor_id: Mapped[int | None] = mapped_column(ForeignKey("results.id"))
    created_at: Mapped[datetime] = mapped_column(default=now)
    superseded_at: Mapped[datetime | None]

    # Copies from the body and the subject, for audits to search by.
    patient_key: Mapped[str | None]
    machine: Mapped[str | None]
    day: Mapped[date | None]  # the clinic's, of the scan or the treatment
    check_name: Mapped[str | None]
    verdict: Mapped[str | None]
    model_version: Mapped[str | None]

    series: Mapped["Series | None"] = relationship(back_populates="results")
    fraction: Mapped["Fraction | None"] = relationship(back_populates="results")
    outputs: Mapped[list["Output"]] = relationship(order_by="Output.id")
    reviews: Mapped[list["Review"]] = relationship(back_populates="result", order_by="Review.id")
    deliveries: Mapped[list["Delivery"]] = relationship(back_populates="result")

    def digest_of(self, document: str) -> str | None:
        return next((o.digest for o in self.outputs if o.document == document), None)


class Output(Row):
    __tablename__ = "outputs"

    result_id: Mapped[int] = mapped_column(ForeignKey("results.id"), index=True)
    document: Mapped[str]
    digest: Mapped[str]


class Activation(Row):
    """The newest that is not rolled back decides the model."""

    __tablename__ = "activations"

    kind: Mapped[str]
    machine: Mapped[str]  # "" for every machine
    name: Mapped[str]
    version: Mapped[str]
    activated_at: Mapped[datetime] = mapped_column(default=now)
    rolled_back_at: Mapped[datetime | None]
