"""The filters of the day's list. They live in the URL, and follow a reviewer from flag to flag."""

from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

from flask import abort, request
from sqlalchemy import ColumnElement, select

from isowatch.checks.verdict import Verdict
from isowatch.geometry.anatomy import Region
from isowatch_services.core.planner import unindexed
from isowatch_services.core.review import course_summary
from isowatch_services.core.review.standing import ReviewState
from isowatch_services.core.tables import Fraction, Result
from isowatch_services.core.trail.audit_search import CHECKS
from isowatch_services.dashboard.context import node
from isowatch_services.dashboard.standing import Standing

CHOICES = {"region": tuple(Region), "check": CHECKS, "review": tuple(ReviewState)}
_CONCERNS = (Verdict.FLAG, Verdict.NOT_CHECKED)


@dataclass(frozen=True)
class Selection:
    day: date
    is_today: bool
    machine: str
    region: str
    check: str  # fractions in which this check flagged, or could not run
    review: str
    qa: bool

    @classmethod
    def from_request(cls) -> "Selection":
        asked = {name: value.strip() for name, value in request.args.items()}
        today = course_summary.today(node.settings.time_zone)
        try:
            day = date.fromisoformat(asked.get("day") or today.isoformat())
        except ValueError:
            day = date.min
        if not date.min.year < day.year < date.max.year:
            abort(400, "Write the day as 2027-01-04.")
        chosen = {name: asked.get(name, "").lower() for name in CHOICES}
        for name, value in chosen.items():
            if value and value not in CHOICES[name]:  # an empty list would look like a quiet day
                abort(400, f"The {name} must be one of {', '.join(CHOICES[name])}.")
        machine = asked.get("machine", "").replace("\0", "")
        return cls(day, day == today, machine, **chosen, qa=asked.get("qa") == "1")

    @cached_property
    def arguments(self) -> dict[str, Any]:
        """For `url_for`. Today is left out, so that an open page moves on at midnight."""
        given = {
            "day": "" if self.is_today else self.day.isoformat(),
            **{name: getattr(self, name) for name in ("machine", *CHOICES)},
            "qa": "1" if self.qa else "",
        }
        return {name: value for name, value in given.items() if value}

    @property
    def is_narrowed(self) -> bool:
        return any([self.machine, self.region, self.check, self.review])

    def conditions(self) -> list[ColumnElement[bool]]:
        """On fractions, of any day."""
        conditions = [Fraction.withdrawn_at.is_(None), Fraction.is_clinical == (not self.qa)]
        for column, value in (
            (Fraction.machine, self.machine),
            (Fraction.region, self.region),
            (Fraction.review_state, self.review),
        ):
            if value:
                conditions.append(unindexed(column) == value)
        if self.check:
            concern = select(Result.id).filter_by(kind="check", superseded_at=None)
            concern = concern.where(
                Result.fraction_id == Fraction.id,
                unindexed(Result.check_name) == self.check,
                unindexed(Result.verdict).in_(_CONCERNS),
            )
            conditions += [Fraction.severity > 0, concern.exists()]
        return conditions

    def admits(self, item: Standing) -> bool:
        """The same filters, for a series that belongs to no fraction."""
        bodies = [shown.result.body for shown in item.results]
        has = (
            (self.machine, [item.series.header.machine or item.series.sender]),
            (self.region, [shown.region for shown in item.results]),
            (self.check, [b.get("check") for b in bodies if b.get("verdict") in _CONCERNS]),
            (self.review, [ReviewState.ACCEPTED if item.is_reviewed else ReviewState.OPEN]),
        )
        return all(not wanted or wanted in values for wanted, values in has)
