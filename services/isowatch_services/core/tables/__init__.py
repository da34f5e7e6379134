"""The database's tables. A change here needs a migration in `migrations/versions`."""

from isowatch_services.core.tables import courses, tracking, upkeep
from isowatch_services.core.tables.access import AuditEvent, Token, User
from isowatch_services.core.tables.base import Row, now
from isowatch_services.core.tables.exchange import Delivery
from isowatch_services.core.tables.fractions import (
    Chart,
    Commissioning,
    Course,
    Fraction,
    FractionSeries,
    Measurement,
    Mention,
)
from isowatch_services.core.tables.jobs import Heartbeat, Job, JobState
from isowatch_services.core.tables.objects import FolderFile, Series, StoredObject
from isowatch_services.core.tables.results import Activation, Output, Result
from isowatch_services.core.tables.reviews import Review

__all__ = [
    "Activation",
    "AuditEvent",
    "Chart",
    "Commissioning",
    "Course",
    "Delivery",
    "FolderFile",
    "Fraction",
    "FractionSeries",
    "Heartbeat",
    "Job",
    "JobState",
    "Measurement",
    "Mention",
    "Output",
    "Result",
    "Review",
    "Row",
    "Series",
    "StoredObject",
    "Token",
    "User",
    "courses",
    "now",
    "tracking",
    "upkeep",
]
