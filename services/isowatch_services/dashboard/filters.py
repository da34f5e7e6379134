"""Template filters."""

from collections.abc import Mapping
from datetime import date, datetime
from typing import Any

from flask import Blueprint

from isowatch.names import person
from isowatch_services.core.tables import now
from isowatch_services.dashboard.context import node
from isowatch_services.dashboard.standing import region_words

_UNITS = {"mm": " mm", "deg": "°", "s": " s", "hu": " HU", "gy": " Gy", "cc": " cm³"}

blueprint = Blueprint("filters", __name__)
blueprint.add_app_template_filter(region_words)
blueprint.add_app_template_filter(person)


@blueprint.app_template_filter()
def clinic_time(moment: datetime, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    return moment.astimezone(node.settings.time_zone).strftime(form)


@blueprint.app_template_filter()
def percent(probability: float) -> str:
    """Never 100%: no test set could show that."""
    return "over 99.9%" if probability > 0.999 else f"{probability:.1%}"


@blueprint.app_template_filter()
def long_day(day: date) -> str:
    return f"{day:%A} {day.day} {day:%B %Y}"


@blueprint.app_template_filter()
def gist(reason: str) -> tuple[str, str]:
    """The first sentence, and the rest."""
    first, stop, rest = reason.partition(". ")
    return first + stop.strip(), rest


@blueprint.app_template_filter()
def words(name: str) -> str:
    return name.replace("_", " ")


@blueprint.app_template_filter()
def key_words(key: str) -> str:
    """A result's key without the unit that `figure` gives its value."""
    stem, _, suffix = key.rpartition("_")
    return words(stem if stem and suffix in _UNITS else key).capitalize()


@blueprint.app_template_filter()
def figure(value: object, key: str = "") -> str:
    """Any JSON value as text, with the unit that its key ends in."""
    match value:
        case None:
            return "none"
        case bool():
            return "yes" if value else "no"
        case Mapping():
            return "; ".join(f"{key_words(k).lower()} {figure(v, k)}" for k, v in value.items())
        case list():
            text = ", ".join(map(figure, value)) or "none"
        case float():
            text = f"{round(value, 2) + 0.0:g}"
        case _:
            text = str(value)
    return text + _UNITS.get(key.rpartition("_")[2], "")


@blueprint.app_template_filter()
def measure(body: Mapping[str, Any]) -> str:
    """A check's value: in mm to a tenth, unless it would then read as its tolerance."""
    value, unit = body["value"], body.get("unit", "mm") or ""
    if unit == "mm" and round(value, 1) != body.get("tolerance"):
        value = round(value, 1)
    return f"{figure(value)} {'unlike' if body['check'] == 'identity' else unit}"


@blueprint.app_template_filter()
def when(moment: datetime) -> str:
    is_today = clinic_time(moment, "%F") == clinic_time(now(), "%F")
    return clinic_time(moment, "today at %H:%M" if is_today else "on %a %Y-%m-%d at %H:%M")
